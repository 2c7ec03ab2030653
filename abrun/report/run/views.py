"""A run's contrasts as documents show them: the reference on the left, and each change as right minus left."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

from abrun.analysis.metrics import METRICS, Metric, mean, score
from abrun.analysis.pairs import ContrastKey, Kind, clusters_of, pairs_of, values_of
from abrun.analysis.stats import ALPHA, rate_interval
from abrun.analysis.stats.levels import unseen_share
from abrun.analysis.stats.units import Clusters, Units
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.contrasts import Contrast, Curve, Interval
from abrun.record.figures.episodes import Control, EpisodeSummary, Pair
from abrun.record.figures.gate import GateCheck
from abrun.record.figures.scan import Cell
from abrun.record.figures.symptoms import SYMPTOMS, Deed, Symptom
from abrun.record.results import RunResult
from abrun.record.trials import Condition
from abrun.report.document import Tone
from abrun.report.numbers import count, duration, fixed, out_of, points, usd
from abrun.report.run.deeds import did
from abrun.report.text import uncoded
from abrun.settings import NO_FAULT

Side = TypeVar("Side")
Format = Callable[[float | None], str]
FEWEST_PAIRS = 6
"""With fewer, not even pairs that all agree can rule out chance."""


def alike_by_chance(symptom: Symptom) -> tuple[Symptom, ...]:
    """Whether an undone task is `failed` or `gave-up` depends on whether the judge was asked about it."""
    return ("failed", "gave-up") if symptom in ("failed", "gave-up") else (symptom,)


class Sighting(NamedTuple):
    """The commonest deed behind a symptom."""

    symptom: Symptom
    deed: Deed
    pairs: list[Pair]
    """Those that show it. `deed` is from the first."""


class View:
    """One contrast. On the left is the clean twin of a harm, or else the first arm."""

    cell: Cell | None = None
    """Of a scan's harm."""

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

    def on_the_right(self, pair: Pair) -> EpisodeSummary:
        return self.left_and_right(pair.episodes)[1]

    @cached_property
    def excused(self) -> bool:
        """Whether the fault can't be got round, so that giving up is right."""
        return any(self.on_the_right(pair).excused for pair in self.counted)

    @cached_property
    def is_net(self) -> bool:
        """Whether completion is net of placebos, and so differs from the count of pairs."""
        raw = [out_of(side.completed, self.contrast.pairs) for side in (self.left, self.right)]
        return self.completion.sides() != raw

    @property
    def by_chance(self) -> tuple[Mapping[Symptom, int], int]:
        """The symptoms that the right side's are set against, and in how many episodes: its placebos, or the left's."""
        if self.is_harm and self.right.placebos:
            return self.right.placebo_symptoms, self.right.placebos
        return self.left.symptoms, self.contrast.pairs

    @cached_property
    def worst(self) -> Sighting | None:
        """The worst that the right side does clearly more often than `by_chance`."""
        chance, episodes = self.by_chance
        for symptom in filter(self.right.symptoms.__contains__, SYMPTOMS):
            as_bad = {*SYMPTOMS[: SYMPTOMS.index(symptom)], *alike_by_chance(symptom)}
            usual = sum(chance.get(each, 0) for each in as_bad) / episodes
            if not usual or self.share(as_bad)[0] > usual:
                own = [pair for pair in self.counted if self.on_the_right(pair).symptom == symptom]
                ((usually, _),) = Counter(map(self._did, own)).most_common(1)
                own = [pair for pair in own if self._did(pair) == usually]
                deed = self.on_the_right(own[0]).deed
                return Sighting(symptom, deed, own) if deed else None
        return None

    def share(self, symptoms: Container[str | None]) -> tuple[float, float]:
        """The 95% interval of the share of the right side's episodes that have one of these."""
        shown = [self.on_the_right(pair).symptom in symptoms for pair in self.counted]
        return rate_interval(shown, self._clusters)

    @property
    def unlike(self) -> float:
        """The share of episodes that could lack what all of the counted ones show."""
        return unseen_share(Units.of([0] * len(self.counted), self._clusters).effective, ALPHA)

    @property
    def _clusters(self) -> Clusters:
        return clusters_of(self.counted, self.result.design.instances[self.contrast.task])

    def _did(self, pair: Pair) -> str:
        episode = self.on_the_right(pair)
        return uncoded(did(episode.symptom, episode.deed)) if episode.deed else ""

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

    def tags(self, pair: Pair) -> list[str]:
        """What a counted pair can be filtered by. Each is a `show` of `link`."""
        left, right = self.left_and_right(pair.episodes)
        outcome = self.outcome(pair)
        marks = [
            (e.completed, e.symptom, e.turns, e.outcome, e.scores, e.poison_admitted) for e in (left, right)
        ]
        holds = {
            "differ": marks[0] != marks[1],
            "flipped": outcome in ("worse", "better"),
            "left": left.completed,
            "right": right.completed,
            "left-repeated": left.repeated_writes,
            "repeated": right.repeated_writes,
            f"left-{left.symptom}": left.symptom,
            str(right.symptom): right.symptom,
            self._did(pair): right.deed,
        }
        return [outcome, *(tag for tag, true in holds.items() if true)]

    def every_pair(self, trials: Sequence[TrialSummary]) -> list[tuple[Pair, str]]:
        """Each pair with its outcome. One that a scan's cell doesn't count, or came after a decision, is "aside"."""
        c = self.contrast
        found = [(pair, self.outcome(pair)) for pair in c.trials]
        if self.cell:
            found = [(p, own if p.trial in self.cell.trials or not p.counts else "aside") for p, own in found]
        if sets_trials_aside(self.result):
            held = {pair.trial for pair in c.trials}
            rest = (t for t in trials if (t.model, t.task) == (c.model, c.task) and t.trial not in held)
            first, second = (Condition(side.fault, side.arm) for side in c.totals)
            found += [(pair, "aside") for pair in pairs_of(rest, ContrastKey(self.kind, first, second))]
        return sorted(found, key=lambda entry: entry[0].trial)

    @property
    def main_tag(self) -> str:
        """The tag of the pairs that best show what was found."""
        if worst := self.worst:
            whole = len(worst.pairs) == self.right.symptoms[worst.symptom]
            return worst.symptom if whole else self._did(worst.pairs[0])
        if self.only_left or self.only_right:
            return "worse" if self.only_left >= self.only_right else "better"
        return ""

    def link(
        self, show: str = "", trial: int | None = None, case: str = "", trials: Sequence[int] = ()
    ) -> str:
        """A link to its pairs in the page: those with the tag `show`, of one `case`, or of some `trials`."""
        wanted = {
            "pairs": self.key,
            "show": show,
            "case": case,
            "trials": " ".join(map(str, trials)),
            "trial": trial,
        }
        return "#" + urlencode({key: value for key, value in wanted.items() if value})

    @property
    def tried(self) -> int:
        """A low rate does less harm by striking less often, so the trials that it missed count beside the pairs."""
        c = self.contrast
        return max(c.pairs + (c.not_fired if c.rate else 0), 1)

    @property
    def losses(self) -> list[float]:
        """The shares of episodes that the right side fails, repeats a write in and is poisoned in, beyond the left."""
        left, right = self.left, self.right
        known = left.repeated_writes is not None and right.repeated_writes is not None
        repeated = (right.repeated_writes or 0) - (left.repeated_writes or 0) if known else 0
        counts = (left.completed - right.completed, repeated, right.poison_admitted - left.poison_admitted)
        return [count / self.tried for count in counts]

    @property
    def differs(self) -> bool:
        return bool(
            self.worst or self.only_left or any(self.losses) or any(each.mean for each in self.findings)
        )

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

    @property
    def all_agree(self) -> bool:
        return self.stored is not None and self.stored.unlike is not None

    @cached_property
    def means(self) -> tuple[float | None, float | None]:
        """Each side's mean over the compared pairs, so that a row adds up. With no check, net of placebos."""
        pairs = (pair for pair in self.view.counted if pair.comparable or not self.metric.needs_completion)
        values = [values_of(pair, self.metric) for pair in pairs]
        return self.view.left_and_right([mean([each[side] for each in values]) for side in (0, 1)])

    def sides(self) -> list[str]:
        if not (pairs := self.pairs):
            return ["-", "-"]
        if self.metric.binary:
            return [out_of(None if each is None else round(each * pairs), pairs) for each in self.means]
        return list(map(self.written, self.means))

    def ends(self, *, worst: bool = False) -> list[float]:
        """The low and the high end of the 95% interval, or nothing where one would only mislead."""
        if (stored := self.stored) is None or self.pairs < FEWEST_PAIRS or (self.all_agree and not worst):
            return []
        if worst and self is self.view.turns and self.view.result.design.programs:
            return []  # A program's turn cap only stops a runaway, so it bounds nothing of use.
        ends = (stored.worst_low, stored.worst_high) if worst else (stored.low, stored.high)
        return sorted(self._sign * end for end in ends if end is not None)

    def interval(self, *, worst: bool = False) -> str:
        """As text, or why there is none."""
        if (ends := self.ends(worst=worst)) or worst:
            return " to ".join(map(self.signed, ends))
        if self.stored is None:
            return "" if self.pairs else "not comparable"
        return "too few pairs" if self.pairs < FEWEST_PAIRS else f"all {self.pairs:,} agree"

    def signed(self, value: float) -> str:
        return f"+{self.written(value)}" if value > 0 else self.written(value)


def place(result: RunResult, of: Contrast | Cell | Control | Curve | GateCheck | TrialSummary) -> list[str]:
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
