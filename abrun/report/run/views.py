"""A run's contrasts as a reader meets them: the reference on the left, what changed on the right."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from abrun.analysis.pairs import Kind, Pairing, pairs_of
from abrun.record.figures import Cell, Contrast, EpisodeSummary, Pair
from abrun.record.results import RunResult
from abrun.record.trials import Condition, TrialSummary
from abrun.settings import NO_FAULT

Side = TypeVar("Side")
KINDS: tuple[Kind, ...] = ("harms", "comparisons", "clean")
QUESTIONS: dict[Kind, str] = {
    "harms": "What the fault cost",
    "comparisons": "What the fix won back",
    "clean": "What the fix costs on clean episodes",
}


class View:
    """In a harm the clean twin is the reference. Between arms the first is."""

    def __init__(self, result: RunResult, kind: Kind, number: int) -> None:
        self.result, self.kind = result, kind
        self.contrast: Contrast = getattr(result, kind)[number]
        self.key = f"{kind}-{number + 1}"
        self.is_harm = kind == "harms"
        self.sign = 1 if self.is_harm else -1
        """Turns a stored delta into the right side minus the left."""
        c = self.contrast
        self.left, self.right = self.ordered(c.totals)
        self.names = ("clean", "faulted") if self.is_harm else (c.arms[0], c.arms[1])
        self.only_left, self.only_right = self.ordered([c.cells.first_only, c.cells.second_only])

    def ordered(self, sides: list[Side]) -> tuple[Side, Side]:
        return (sides[1], sides[0]) if self.is_harm else (sides[0], sides[1])

    @cached_property
    def counted(self) -> list[Pair]:
        return [pair for pair in self.contrast.trials if pair.counts]

    @property
    def place(self) -> list[str]:
        """The task and the model, where the run has several."""
        c, design = self.contrast, self.result.design
        return [name for name, of in ((c.task, design.tasks), (c.model, design.models)) if len(of) > 1]

    @property
    def label(self) -> str:
        """What sets it apart from the others of its kind."""
        several = len(self.result.design.arms) > (1 if self.is_harm else 2)
        fault = [] if self.contrast.fault == NO_FAULT else [self.contrast.fault]
        return " / ".join([*fault, *([self.right.arm] if several or not fault else []), *self.place])

    @property
    def cells(self) -> list[tuple[str, str, int]]:
        """Pairs by the sides that completed: each outcome, its name and its count."""
        cells = self.contrast.cells
        return [
            ("both", "both", cells.both),
            ("worse", f"only {self.names[0]}", self.only_left),
            ("better", f"only {self.names[1]}", self.only_right),
            ("neither", "neither", cells.neither),
        ]

    def outcome(self, pair: Pair) -> str:
        if not pair.counts:
            return "void" if pair.void else "not_fired"
        left, right = self.ordered(pair.episodes)
        if left.completed == right.completed:
            return "both" if left.completed else "neither"
        return "worse" if left.completed else "better"

    def every_pair(self, trials: Sequence[TrialSummary]) -> list[tuple[Pair, str]]:
        """With its outcome. Those that picked a scan's cell, or came after a decision, are set aside."""
        c = self.contrast
        found = [(pair, self.outcome(pair)) for pair in c.trials]
        if sets_trials_aside(self.result):
            held = {pair.trial for pair in c.trials}
            rest = (t for t in trials if (t.model, t.task) == (c.model, c.task) and t.trial not in held)
            first, second = (Condition(side.fault, side.arm) for side in c.totals)
            found += [(pair, "aside") for pair in pairs_of(rest, Pairing(self.kind, first, second))]
        return sorted(found, key=lambda entry: entry[0].trial)

    @property
    def telling(self) -> str:
        """The outcome that shows what was found."""
        if self.only_left or self.only_right:
            return "worse" if self.only_left >= self.only_right else "better"
        return "repeated" if self.left.repeated_writes or self.right.repeated_writes else ""

    def link(self, show: str = "", trial: int | None = None) -> str:
        """To its pairs in the page, or those of them with the outcome `show`."""
        wanted = {"pairs": self.key, "show": show, "trial": trial}
        return "#" + urlencode({key: value for key, value in wanted.items() if value})

    @property
    def damage(self) -> tuple[float, float, float]:
        """How much worse the right side is: the share of episodes ruined, then failed, then the turns."""
        left, right, c = self.left, self.right, self.contrast
        failed = left.completed - right.completed
        repeated = (right.repeated_writes or 0) - (left.repeated_writes or 0)
        ruined = max(failed, repeated, right.poison_admitted - left.poison_admitted)
        if not c.pairs:
            return -1, 0, 0
        return ruined / c.pairs, failed / c.pairs, self.sign * c.turn_delta.mean if c.turn_delta else 0


def sets_trials_aside(result: RunResult) -> bool:
    return result.experiment.scan or result.experiment.until_decided


def views(result: RunResult, *kinds: Kind) -> list[View]:
    """Of these kinds, or of all. With no fault a comparison would only repeat `clean`."""
    found = [View(result, kind, n) for kind in kinds or KINDS for n in range(len(getattr(result, kind)))]
    return [
        v for v in found if not (result.clean and v.kind == "comparisons" and v.contrast.fault == NO_FAULT)
    ]


def worst_first(found: list[View]) -> list[View]:
    return sorted(found, key=lambda view: view.damage, reverse=True)


def leading(result: RunResult) -> View | None:
    """The contrast that a report opens with: the worst harm, where there is one."""
    if (spots := result.scan and result.scan.weak_spots) and (
        view := harms_by_cell(result).get(cell_key(spots[0]))
    ):
        return view
    if harms := worst_first(views(result, "harms")):
        return harms[0]
    return max(views(result), key=_stakes, default=None)


def largest_first(found: list[View]) -> list[View]:
    """Between arms a large gain matters as much as a large loss."""
    return sorted(found, key=_stakes, reverse=True)


def _stakes(view: View) -> tuple[float, ...]:
    return bool(view.contrast.pairs), *map(abs, view.damage[1:]), view.damage[0]


def cell_key(of: Contrast | Cell) -> tuple[str | None, ...]:
    return of.model, of.task, of.fault, of.arm


def harms_by_cell(result: RunResult) -> dict[tuple[str | None, ...], View]:
    return {cell_key(view.contrast): view for view in views(result, "harms")}


def episodes(result: RunResult, *, counted: bool = False) -> Iterator[tuple[View, Pair, EpisodeSummary]]:
    """Each episode of the trials once, with the first pair that holds it."""
    seen: set[tuple[str, str, str]] = set()
    for view in views(result):
        for pair in view.counted if counted else view.contrast.trials:
            for episode in pair.episodes:
                if (key := (pair.id, episode.fault, episode.arm)) not in seen:
                    seen.add(key)
                    yield view, pair, episode
