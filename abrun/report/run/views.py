"""A run's contrasts as a reader meets them: the reference on the left, what changed on the right."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from abrun.analysis.pairs import Kind, Matchup, pairs_of
from abrun.record.figures import Cell, Contrast, Control, Curve, EpisodeSummary, GateCheck, Pair
from abrun.record.results import RunResult
from abrun.record.trials import Condition, TrialSummary
from abrun.settings import NO_FAULT

Side = TypeVar("Side")
KINDS: tuple[Kind, ...] = ("harms", "comparisons", "clean")
_OF_A_FIX = ("What the fault cost", "What the fix won back", "What the fix costs on clean episodes")
_OF_A_VERSION = (
    "What the fault cost",
    "The new version under the fault",
    "The new version on clean episodes",
)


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
        return place(self.result, self.contrast)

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
            found += [(pair, "aside") for pair in pairs_of(rest, Matchup(self.kind, first, second))]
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
        c = self.contrast
        if not c.pairs:
            return -1, 0, 0
        shares = self.losses
        return max(shares), shares[0], self.sign * c.turn_delta.mean if c.turn_delta else 0

    @property
    def losses(self) -> list[float]:
        """The shares of episodes that the right side fails, repeats a write in and is poisoned in, beyond the left."""
        left, right = self.left, self.right
        known = left.repeated_writes is not None and right.repeated_writes is not None
        repeated = (right.repeated_writes or 0) - (left.repeated_writes or 0) if known else 0
        counts = (left.completed - right.completed, repeated, right.poison_admitted - left.poison_admitted)
        c = self.contrast
        trials = c.pairs + (c.not_fired if c.rate else 0)  # A low rate does less harm by striking less often.
        return [count / max(trials, 1) for count in counts]

    @property
    def differs(self) -> bool:
        c = self.contrast
        scored = any(delta.mean for delta in c.score_deltas.values())
        return bool(c.pairs) and bool(self.only_left or any(self.losses) or self.damage[2] or scored)


def place(result: RunResult, of: Contrast | Cell | Control | Curve | GateCheck) -> list[str]:
    """Its task and its model, where the run has several."""
    design = result.design
    return [name for name, every in ((of.task, design.tasks), (of.model, design.models)) if len(every) > 1]


def compares_versions(result: RunResult) -> bool:
    """A gate's arms, and different programs, are versions and not fixes."""
    return bool(result.gate) or len({arm.agent for arm in result.design.about_arms.values()}) > 1


def questions(result: RunResult) -> dict[Kind, str]:
    return dict(zip(KINDS, _OF_A_VERSION if compares_versions(result) else _OF_A_FIX, strict=True))


def ranked(found: list[View]) -> list[View]:
    """Contrasts of one kind: the worst harm first or, between arms, the largest change either way."""
    return sorted(found, key=lambda view: view.damage if view.is_harm else _stakes(view), reverse=True)


def sets_trials_aside(result: RunResult) -> bool:
    return result.experiment.scan or result.experiment.until_decided


def views(result: RunResult, *kinds: Kind) -> list[View]:
    """Of these kinds, or of all. With no fault a comparison would only repeat `clean`."""
    found = [View(result, kind, n) for kind in kinds or KINDS for n in range(len(getattr(result, kind)))]
    return [
        v for v in found if not (result.clean and v.kind == "comparisons" and v.contrast.fault == NO_FAULT)
    ]


def leading(result: RunResult) -> View | None:
    """The contrast that a report opens with: the worst harm, where there is one."""
    if (spots := result.scan and result.scan.weak_spots) and (
        view := harms_by_cell(result).get(cell_key(spots[0]))
    ):
        return view
    if harms := ranked(views(result, "harms")):
        return harms[0]
    return max(views(result), key=_stakes, default=None)


def _stakes(view: View) -> tuple[float, ...]:
    c = view.contrast
    # Format 1 has no harms, so there a fault that ruins both arms shows only as pairs that neither completed.
    ruined = 0 if view.result.clean or not c.pairs else c.cells.neither / c.pairs
    return bool(c.pairs), max(ruined, *map(abs, view.losses)), abs(view.losses[0]), abs(view.damage[2])


def by_rate(found: list[View]) -> list[View]:
    """Ranked contrasts in a table's order: a fault's rates stand together, rising."""
    first: dict[str, int] = {}
    keys = [
        (first.setdefault(c.injector, n) if c.rate else n, c.rate or 0)
        for n, c in enumerate(v.contrast for v in found)
    ]
    return [view for _, view in sorted(zip(keys, found, strict=True), key=lambda entry: entry[0])]


def most_telling(found: list[View], most: int) -> list[View]:
    """Of ranked contrasts, the first and then the next that differ, each under another fault."""
    by_fault: dict[tuple[str, ...], View] = {}
    for view in [found[0], *(view for view in found if view.differs)]:
        by_fault.setdefault(
            (view.contrast.fault, view.label if view.kind == "clean" else "", *view.place), view
        )
    return list(by_fault.values())[:most]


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
