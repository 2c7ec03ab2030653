"""A run's contrasts as documents show them: the reference on the left, and each change as right minus left."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from abrun.analysis.metrics import METRICS, Metric, mean, score
from abrun.analysis.pairs import ContrastKey, Kind, pairs_of
from abrun.analysis.stats import ALPHA
from abrun.analysis.trials import TrialSummary
from abrun.record.figures import Cell, Contrast, Control, Curve, EpisodeSummary, GateCheck, Interval, Pair
from abrun.record.results import RunResult
from abrun.record.trials import Condition
from abrun.report.document import Tone
from abrun.report.numbers import count, duration, fixed, out_of, points, usd
from abrun.settings import NO_FAULT

Side = TypeVar("Side")
Format = Callable[[float | None], str]
KINDS: tuple[Kind, ...] = ("harms", "comparisons", "clean")


class View:
    """One contrast. On the left is the clean twin of a harm, or else the first arm."""

    def __init__(self, result: RunResult, kind: Kind, number: int) -> None:
        c: Contrast = getattr(result, kind)[number]
        self.result, self.kind, self.contrast = result, kind, c
        self.key = f"{kind}-{number + 1}"
        self.is_harm = kind == "harms"
        self.left, self.right = self.left_and_right(c.totals)
        self.only_left, self.only_right = self.left_and_right([c.cells.first_only, c.cells.second_only])
        self.names = ("clean", "faulted") if self.is_harm else (self.left.arm, self.right.arm)
        self.completion = self._change("completion", "completion_delta", points, more_is_better=True)
        self.writes = self._change("repeated writes", "repeated_writes_delta", points)
        self.turns = self._change("turns", "turn_delta", fixed)
        self.tokens = self._change("tokens", "token_delta", count)
        self.cost = self._change("cost", "cost_delta", usd)
        self.wall_time = self._change("wall time", "wall_delta", duration)
        self.model_time = self._change("model time", "seconds_delta", duration)
        self.scores = {
            name: Change(self, f"score ({name})", score(name), c.score_deltas.get(name), fixed, True)
            for name in self.left.scores
        }

    def left_and_right(self, stored: Sequence[Side]) -> tuple[Side, Side]:
        """The one place that turns result.json's order into a document's. A harm is stored with its twin second."""
        first, second = stored
        return (second, first) if self.is_harm else (first, second)

    def _change(self, name: str, key: str, written: Format, more_is_better: bool = False) -> "Change":
        return Change(self, name, METRICS[key], getattr(self.contrast, key), written, more_is_better)

    @cached_property
    def counted(self) -> list[Pair]:
        return [pair for pair in self.contrast.trials if pair.counts]

    @property
    def place(self) -> list[str]:
        return place(self.result, self.contrast)

    @property
    def label(self) -> str:
        """What sets this contrast apart from the others of its kind."""
        several = len(self.result.design.arms) > (1 if self.is_harm else 2)
        fault = [] if self.contrast.fault == NO_FAULT else [self.contrast.fault]
        return " / ".join([*fault, *([self.right.arm] if several or not fault else []), *self.place])

    @property
    def title(self) -> str:
        """The label, for use among contrasts of other kinds."""
        return f"no fault / {self.label}" if self.contrast.fault == NO_FAULT else self.label

    @property
    def cells(self) -> list[tuple[str, str, int]]:
        """Pairs by the sides that completed: each outcome, its name and its count."""
        return [
            ("both", "both", self.contrast.cells.both),
            ("worse", f"only {self.names[0]}", self.only_left),
            ("better", f"only {self.names[1]}", self.only_right),
            ("neither", "neither", self.contrast.cells.neither),
        ]

    def outcome(self, pair: Pair) -> str:
        if not pair.counts:
            return "void" if pair.void else "not_fired"
        left, right = self.left_and_right(pair.episodes)
        if left.completed == right.completed:
            return "both" if left.completed else "neither"
        return "worse" if left.completed else "better"

    def every_pair(self, trials: Sequence[TrialSummary]) -> list[tuple[Pair, str]]:
        """Each pair with its outcome. Those that picked a scan's cell, or came after a decision, are "aside"."""
        c = self.contrast
        found = [(pair, self.outcome(pair)) for pair in c.trials]
        if sets_trials_aside(self.result):
            held = {pair.trial for pair in c.trials}
            rest = (t for t in trials if (t.model, t.task) == (c.model, c.task) and t.trial not in held)
            first, second = (Condition(side.fault, side.arm) for side in c.totals)
            found += [(pair, "aside") for pair in pairs_of(rest, ContrastKey(self.kind, first, second))]
        return sorted(found, key=lambda entry: entry[0].trial)

    @property
    def main_outcome(self) -> str:
        """The outcome of the pairs that best show what was found."""
        if self.only_left or self.only_right:
            return "worse" if self.only_left >= self.only_right else "better"
        return "repeated" if self.left.repeated_writes or self.right.repeated_writes else ""

    def link(self, show: str = "", trial: int | None = None) -> str:
        """A link to its pairs in the page, or to those of them with the outcome `show`."""
        wanted = {"pairs": self.key, "show": show, "trial": trial}
        return "#" + urlencode({key: value for key, value in wanted.items() if value})

    @property
    def losses(self) -> list[float]:
        """The shares of episodes that the right side fails, repeats a write in and is poisoned in, beyond the left."""
        c, left, right = self.contrast, self.left, self.right
        known = left.repeated_writes is not None and right.repeated_writes is not None
        repeated = (right.repeated_writes or 0) - (left.repeated_writes or 0) if known else 0
        counts = (left.completed - right.completed, repeated, right.poison_admitted - left.poison_admitted)
        trials = c.pairs + (c.not_fired if c.rate else 0)  # A low rate does less harm by striking less often.
        return [count / max(trials, 1) for count in counts]

    @property
    def differs(self) -> bool:
        return bool(self.only_left or any(self.losses) or any(each.mean for each in self.findings))

    @property
    def findings(self) -> list["Change"]:
        """The changes that a finding speaks of, the most important first."""
        return [self.completion, self.writes, *self.scores.values(), self.turns]


class Change:
    """One metric of a contrast, as the right side minus the left."""

    def __init__(
        self,
        view: View,
        name: str,
        metric: Metric,
        stored: Interval | None,
        written: Format,
        more_is_better: bool,
    ) -> None:
        self.view, self.name, self.metric, self.stored, self.written = view, name, metric, stored, written
        # A stored change is the first side minus the second, so it keeps its sign if the first is on the right.
        _, self._sign = view.left_and_right([1, -1])
        self.mean = self._sign * stored.mean if stored else 0
        self.significant = stored is not None and stored.p_adjusted is not None and stored.p_adjusted < ALPHA
        self.tone: Tone = "plain"
        if self.significant:
            self.tone = "good" if (self.mean > 0) == more_is_better else "bad"

    @property
    def pairs(self) -> int:
        return self.view.contrast.compared if self.metric.needs_completion else self.view.contrast.pairs

    def sides(self) -> list[str]:
        """Each side's mean over the pairs behind the change, so that a row adds up."""
        view = self.view
        pairs = [pair for pair in view.counted if pair.comparable or not self.metric.needs_completion]
        if not pairs:
            return ["-", "-"]
        means = view.left_and_right([mean([self.metric.of(p.episodes[n]) for p in pairs]) for n in (0, 1)])
        if self.metric.binary:
            return [out_of(None if each is None else round(each * len(pairs)), len(pairs)) for each in means]
        return list(map(self.written, means))

    def ends(self, *, worst: bool = False) -> list[float]:
        """The low and the high end of the 95% interval, or nothing."""
        if (stored := self.stored) is None:
            return []
        ends = (stored.worst_low, stored.worst_high) if worst else (stored.low, stored.high)
        return sorted(self._sign * end for end in ends if end is not None)

    def interval(self, *, worst: bool = False) -> str:
        return " to ".join(map(self.signed, self.ends(worst=worst)))

    def signed(self, value: float) -> str:
        return f"+{self.written(value)}" if value > 0 else self.written(value)


def views(result: RunResult, *kinds: Kind) -> list[View]:
    """The contrasts of these kinds, or of all. In each kind the one that matters most comes first."""
    found: list[View] = []
    for kind in kinds or KINDS:
        own = (View(result, kind, number) for number in range(len(getattr(result, kind))))
        found += sorted(own, key=_importance, reverse=True)
    # With no fault, a comparison would only repeat `clean`.
    return [
        v for v in found if not (result.clean and v.kind == "comparisons" and v.contrast.fault == NO_FAULT)
    ]


def _importance(view: View) -> tuple[float, ...]:
    """Harms rank by the loss, after a scan's worst weak spot. Arms rank by the change in either direction."""
    c, result, losses = view.contrast, view.result, view.losses
    if view.is_harm:
        worst = result.scan and [cell_key(c)] == list(map(cell_key, result.scan.weak_spots[:1]))
        return bool(worst), bool(c.pairs), max(losses), losses[0], view.turns.mean
    # In a run without clean episodes, a fault that ruins both arms shows only as pairs that neither completed.
    ruined = 0 if result.clean or not c.pairs else c.cells.neither / c.pairs
    return bool(c.pairs), max(ruined, *map(abs, losses)), abs(losses[0]), abs(view.turns.mean)


def leading(found: Sequence[View]) -> View | None:
    """Of all a run's `views`, the one that its report opens with: the worst harm, where there is one."""
    return found[0] if found and found[0].is_harm else max(found, key=_importance, default=None)


def by_rate(found: Sequence[View]) -> list[View]:
    """The order of a table's rows: as given, but a fault's rates stand together, rising."""
    first: dict[str, int] = {}
    keys = {
        view: (first.setdefault(view.contrast.injector, n), rate) if (rate := view.contrast.rate) else (n, 0)
        for n, view in enumerate(found)
    }
    return sorted(found, key=keys.__getitem__)


def place(result: RunResult, of: Contrast | Cell | Control | Curve | GateCheck) -> list[str]:
    """A figure's task and model, where the run has several."""
    design = result.design
    return [name for name, every in ((of.task, design.tasks), (of.model, design.models)) if len(every) > 1]


def cell_key(of: Contrast | Cell) -> tuple[str | None, ...]:
    """Equal for a scan's cell and the harm that holds its pairs."""
    return of.model, of.task, of.fault, of.arm


def compares_versions(result: RunResult) -> bool:
    """A gate's arms, and different programs, are versions and not fixes."""
    return bool(result.gate) or len({arm.agent for arm in result.design.about_arms.values()}) > 1


def question(view: View) -> str:
    """What contrasts of this kind answer, as a section's title."""
    if view.is_harm:
        return "What the fault cost"
    if compares_versions(view.result):
        return f"The new version {'on clean episodes' if view.kind == 'clean' else 'under the fault'}"
    return f"What the fix {'costs on clean episodes' if view.kind == 'clean' else 'won back'}"


def sets_trials_aside(result: RunResult) -> bool:
    return result.experiment.scan or result.experiment.until_decided


def episodes(result: RunResult, *, counted: bool = False) -> Iterator[tuple[Pair, EpisodeSummary]]:
    """Each episode of the contrasts once, with the first pair that holds it."""
    seen: set[tuple[str, str, str]] = set()
    for contrast in (*result.harms, *result.comparisons, *result.clean):
        for pair in contrast.trials:
            for episode in pair.episodes if pair.counts or not counted else ():
                if (key := (pair.id, episode.fault, episode.arm)) not in seen:
                    seen.add(key)
                    yield pair, episode
