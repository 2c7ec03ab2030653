"""From pairs to contrasts. Each gets its counts, an interval for each metric, and its verdicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from abrun.analysis.metrics import METRICS, TURNS, Metric, known, score
from abrun.analysis.pairs import ContrastKey, clusters_of, differences, turns_set_by_cap
from abrun.analysis.stats import ALPHA, holm, paired
from abrun.analysis.stats.signflip import units_needed
from abrun.analysis.stats.units import Units
from abrun.analysis.stopping import share_of
from abrun.analysis.totals import score_names, totals
from abrun.record.figures.contrasts import CompletionCounts, Contrast, Flip, Interval, Verdict
from abrun.record.figures.episodes import Pair
from abrun.record.results import RunResult


class Sample:
    """The pairs of one contrast."""

    def __init__(self, run: RunResult, model: str, task: str, key: ContrastKey, pairs: list[Pair]) -> None:
        self.model, self.task, self.key, self.pairs = model, task, key, pairs
        self._run = run
        self._instances = run.design.instances[task]
        self._counted = [pair for pair in pairs if pair.counts]
        self._turns = differences(pairs, TURNS)

    def contrast(self) -> Contrast:
        """`family` adds what depends on other contrasts: adjusted p-values, verdicts and hints."""
        kind, first, second = self.key
        counted, fault = self._counted, self._run.design.fault(first.fault)
        sides = [totals(first, counted, 0), totals(second, counted, 1)]
        done = Counter((pair.episodes[0].completed, pair.episodes[1].completed) for pair in counted)
        struck = {episode.struck for pair in counted for episode in pair.episodes} - {None}
        void = sum(pair.void for pair in self.pairs)
        scores = {name: self._interval(score(name)) for name in score_names(counted)}
        return Contrast(
            model=self.model,
            served_models=sorted({name for p in self.pairs for e in p.episodes for name in e.served_models}),
            task=self.task,
            injector=fault.injector,
            fault=first.fault,
            target=fault.target or (struck.pop() if len(struck) == 1 else None),
            rate=fault.rate,
            arm=first.arm if kind == "harms" else None,
            arms=[first.arm, second.arm],
            pairs=len(counted),
            not_fired=len(self.pairs) - len(counted) - void,
            void=void,
            capped=sum(pair.capped for pair in counted),
            instances=len({pair.instance for pair in self._turns.pairs}),
            both_completed=done[True, True],
            cells=CompletionCounts(
                both=done[True, True],
                first_only=done[True, False],
                second_only=done[False, True],
                neither=done[False, False],
            ),
            recovery_rate=sides[0].recovered / sides[0].recoverable if sides[0].recoverable else None,
            retry_turns_per_error=self._retry_turns(),
            repeated_writes=sides[0].repeated_writes,
            score_deltas={name: interval for name, interval in scores.items() if interval},
            flipped=_flipped(counted),
            anytime_valid=self._run.experiment.until_decided,
            totals=sides,
            trials=self.pairs,
            **{key: self._interval(metric) for key, metric in METRICS.items()},
        )

    def still_needed(self, alpha: float) -> tuple[int | None, int | None]:
        """More pairs that would settle the turns or, where repeats can't, more task instances."""
        units = Units.of(self._turns.observed, clusters_of(self._turns.pairs, self._instances))
        enough = units_needed(units.sums, alpha)
        if enough is None or self._run.experiment.until_decided:
            return None, None
        tried = len({pair.instance for pair in self.pairs}) if self._instances > 1 else len(self.pairs)
        needed = max(tried + 1, math.ceil(round(enough * tried / len(units.sums), 6)))
        if 1 < self._instances < needed:
            return None, needed - self._instances
        return needed - tried, None

    def _retry_turns(self) -> float | None:
        """The extra turns for each injected error. Unknown if the second side met such errors too."""
        pairs = [pair for pair in self._turns.pairs if not turns_set_by_cap(pair)]
        errors = known([pair.episodes[0].injected_errors for pair in pairs])
        if not any(errors) or any(pair.episodes[1].injected_errors for pair in pairs):
            return None
        return sum(pair.episodes[0].turns - pair.episodes[1].turns for pair in pairs) / sum(errors)

    def _interval(self, metric: Metric) -> Interval | None:
        pairs, observed, uncapped = differences(self.pairs, metric)
        if not pairs or not (step := _step(metric, pairs)):  # With no scale there is no honest width.
            return None
        estimate = partial(
            paired,
            clusters=clusters_of(pairs, self._instances),
            bound=metric.bound(self._run.design.about_tasks[self.task].max_turns),
            step=step,
            share=share_of(metric) if self._run.experiment.until_decided else None,
        )
        found = estimate(observed)
        if uncapped != observed:
            other = estimate(uncapped)
            found.p_value = max(known([found.p_value, other.p_value]))
            found.low, found.high, found.unlike = min(found.low, other.low), max(found.high, other.high), None
        return found


def _step(metric: Metric, pairs: Sequence[Pair]) -> float:
    """One natural unit of the metric: 1 for a count, a turn's worth of tokens, cost or time, or a typical score."""
    if metric.binary:
        return 1
    episodes = [episode for pair in pairs for episode in pair.episodes]
    total = math.fsum(abs(metric.of(episode) or 0) for episode in episodes)
    return total / max(sum(e.turns for e in episodes) if metric.needs_completion else len(episodes), 1)


def family(samples: Sequence[Sample]) -> list[Contrast]:
    """Contrasts of one kind answer one question, and so share one chance of a false finding on each metric."""
    contrasts = [sample.contrast() for sample in samples]
    for key in METRICS:
        _adjust([interval for contrast in contrasts if (interval := getattr(contrast, key))])
    _adjust([interval for contrast in contrasts for interval in contrast.score_deltas.values()])
    tested = sum(contrast.turn_delta is not None for contrast in contrasts)
    for sample, contrast in zip(samples, contrasts, strict=True):
        contrast.verdict = _verdict(contrast, contrast.turn_delta)
        contrast.completion_verdict = _verdict(contrast, contrast.completion_delta)
        contrast.repeated_writes_verdict = _verdict(contrast, contrast.repeated_writes_delta)
        contrast.score_verdicts = {
            name: _verdict(contrast, contrast.score_deltas.get(name)) for name in contrast.totals[0].scores
        }
        if contrast.verdict == "inconclusive":
            contrast.more_pairs, contrast.more_instances = sample.still_needed(ALPHA / tested)
    return contrasts


def _adjust(intervals: Sequence[Interval]) -> None:
    for interval, adjusted in zip(intervals, holm(known([i.p_value for i in intervals])), strict=True):
        interval.p_adjusted = adjusted


def _verdict(contrast: Contrast, delta: Interval | None) -> Verdict:
    if delta is None or delta.p_adjusted is None:
        return "not_injected" if contrast.not_fired and not contrast.pairs else "not_comparable"
    return "difference" if delta.p_adjusted < ALPHA else "inconclusive"


def _flipped(pairs: Sequence[Pair]) -> list[Flip]:
    by_instance: defaultdict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_instance[pair.instance].append(pair)
    flips = []
    for instance, own in by_instance.items():
        completed = [sum(pair.episodes[side].completed for pair in own) for side in (0, 1)]
        if completed[0] != completed[1]:
            trial = next(p.trial for p in own if p.episodes[0].completed != p.episodes[1].completed)
            flips.append(Flip(instance=instance, pairs=len(own), completed=completed, trial=trial))
    return flips
