"""From a run's trials to its comparisons."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from abrun.analysis.stats import ALPHA, holm
from abrun.analysis.stats.betting import BettingTest
from abrun.analysis.stats.completion import completion_interval
from abrun.analysis.stats.means import Clusters, MeanTest
from abrun.analysis.stats.pairs import Cell, cells, counts, pair_of
from abrun.analysis.stats.totals import arm_summary, known, tokens
from abrun.analysis.stopping import COMPLETION_SHARE, TURNS_SHARE, Rule, turn_bound
from abrun.record.results import Cells, Comparison, Design, EpisodeSummary, Interval, Pair, Verdict
from abrun.record.trials import CONTROLS_TRIAL, TrialSummary
from abrun.settings import Experiment

LEAST_REACH = 6
"""In turns: how far from the mean an outcome not yet seen is taken to lie, however short the episodes."""
_DELTAS = ("turn_delta", "token_delta", "cost_delta", "seconds_delta", "completion_delta")


def comparisons(experiment: Experiment, design: Design, trials: Iterable[TrialSummary]) -> list[Comparison]:
    """One for each model, task, injector and arm after the first. Trials may come in any order."""
    grouped: defaultdict[tuple[str, str], list[TrialSummary]] = defaultdict(list)
    for trial in sorted(trials, key=attrgetter("trial")):
        if trial.trial != CONTROLS_TRIAL:
            grouped[trial.model, trial.task].append(trial)
    samples = [_Sample(experiment, design, cell, grouped[cell.model, cell.task]) for cell in cells(design)]
    results = [sample.comparison() for sample in samples]
    for delta in _DELTAS:
        _adjust([interval for result in results if (interval := getattr(result, delta))])
    tested = sum(result.turn_delta is not None for result in results)
    for sample, result in zip(samples, results, strict=True):
        result.verdict = _verdict(result, result.turn_delta)
        result.completion_verdict = _verdict(result, result.completion_delta)
        if result.verdict == "inconclusive":
            result.more_pairs, result.more_instances = sample.still_needed(ALPHA / tested)
    return results


def _adjust(family: Sequence[Interval]) -> None:
    for interval, adjusted in zip(family, holm(known([i.p_value for i in family])), strict=True):
        interval.p_adjusted = adjusted


def _verdict(result: Comparison, delta: Interval | None) -> Verdict:
    if delta is None or delta.p_adjusted is None:
        return "not_injected" if result.not_fired and not result.pairs else "not_comparable"
    return "difference" if delta.p_adjusted < ALPHA else "inconclusive"


def _until_stopped(pairs: Iterable[Pair], rule: Rule) -> list[Pair]:
    """The unbroken run of trials from the first, as far as the rule went."""
    kept: list[Pair] = []
    for pair in pairs:
        if pair.trial != len(kept) + 1 or rule.stopped_at is not None:
            break
        kept.append(pair)
        rule.add(pair)
    return kept


class _Sample:
    """The pairs of one comparison."""

    def __init__(
        self, experiment: Experiment, design: Design, cell: Cell, trials: list[TrialSummary]
    ) -> None:
        self._experiment = experiment
        self._cell = cell
        self._instances = design.instances.get(cell.task, 1)
        self._rule = Rule(experiment, design, cell.task)
        pairs = (pair_of(trial, cell) for trial in trials)
        self._all = _until_stopped(pairs, self._rule) if experiment.until_decided else list(pairs)
        self._counted = [pair for pair in self._all if counts(pair)]
        self._gated = [pair for pair in self._counted if pair.both_completed]
        self._turns = [sum(pair.episodes[side].turns for pair in self._gated) for side in (0, 1)]

    def comparison(self) -> Comparison:
        """Without what depends on the other comparisons: adjusted p-values, verdicts and hints."""
        cell, counted, gated = self._cell, self._counted, self._gated
        totals = [
            arm_summary(arm, [p.episodes[side] for p in counted], [p.episodes[side] for p in gated])
            for side, arm in enumerate((cell.first, cell.second))
        ]
        done = Counter((pair.episodes[0].completed, pair.episodes[1].completed) for pair in counted)
        errors = sum(pair.episodes[0].injected_errors for pair in gated)
        void = sum(pair.void for pair in self._all)
        return Comparison(
            model=cell.model,
            served_models=sorted({name for p in self._all for e in p.episodes for name in e.served_models}),
            task=cell.task,
            injector=cell.injector,
            arms=[cell.first, cell.second],
            verdict="inconclusive",
            completion_verdict="inconclusive",
            pairs=len(counted),
            not_fired=len(self._all) - len(counted) - void,
            void=void,
            instances=len({pair.instance for pair in gated}),
            both_completed=len(gated),
            cells=Cells(
                both=done[True, True],
                first_only=done[True, False],
                second_only=done[False, True],
                neither=done[False, False],
            ),
            recovery_rate=totals[0].recovered / totals[0].met_error if totals[0].met_error else None,
            retry_turns_per_error=(self._turns[0] - self._turns[1]) / errors if errors else None,
            turn_delta=self._delta(attrgetter("turns")),
            token_delta=self._delta(tokens),
            cost_delta=self._delta(attrgetter("cost_usd")),
            seconds_delta=self._delta(attrgetter("model_seconds")),
            completion_delta=self._completion(),
            more_pairs=None,
            decided_at=self._rule.stopped_at,
            anytime_valid=self._experiment.until_decided,
            totals=totals,
            trials=self._all,
        )

    def still_needed(self, alpha: float) -> tuple[int | None, int | None]:
        """More pairs that would settle the turns or, where repeats can't, more task instances."""
        test = self._test([pair.episodes[0].turns - pair.episodes[1].turns for pair in self._gated])
        units = test.units_needed(alpha)
        if units is None:
            return None, None
        tried = len({pair.instance for pair in self._all}) if self._instances > 1 else len(self._all)
        needed = max(tried + 1, math.ceil(round(units * tried / test.units, 6)))
        if 1 < self._instances < needed:
            return None, needed - self._instances
        return needed - tried, None

    def _delta(self, metric: Callable[[EpisodeSummary], float | None]) -> Interval | None:
        """Worked out in turns' worth of the metric, so that one reach serves all of them."""
        values = known([metric(episode) for pair in self._gated for episode in pair.episodes])
        if not any(values):  # With no scale there is no honest width.
            return None
        per_turn = math.fsum(values) / max(sum(self._turns), 1)
        differences = [first - second for first, second in zip(values[::2], values[1::2], strict=True)]
        found = self._test([difference / per_turn for difference in differences]).interval()
        mean = math.fsum(differences) / len(differences)
        return Interval(
            mean=mean, low=found.low * per_turn, high=found.high * per_turn, p_value=found.p_value
        )

    def _test(self, differences: Sequence[float]) -> MeanTest | BettingTest:
        if self._experiment.until_decided:
            return BettingTest(differences, turn_bound(self._experiment), TURNS_SHARE)
        # A rare bad pair is taken to cost a whole episode again. The turn cap says nothing of that.
        reach = max(LEAST_REACH, min(self._turns) / len(self._gated))
        return MeanTest.of(self._clusters(self._gated, differences), reach)

    def _completion(self) -> Interval | None:
        differences = [pair.episodes[0].completed - pair.episodes[1].completed for pair in self._counted]
        if not differences:
            return None
        if self._experiment.until_decided:
            return BettingTest(differences, 1, COMPLETION_SHARE).interval()
        return completion_interval(self._clusters(self._counted, differences))

    def _clusters(self, pairs: Sequence[Pair], differences: Sequence[float]) -> Clusters:
        if self._instances == 1:
            return Clusters(differences, [1] * len(differences))
        groups: defaultdict[str, list[float]] = defaultdict(list)
        for pair, difference in zip(pairs, differences, strict=True):
            groups[pair.instance].append(difference)
        return Clusters(
            [math.fsum(group) for group in groups.values()], [len(group) for group in groups.values()]
        )
