"""From pairs to contrasts. Harms, fixes, side effects, a scan's cells and the gate are all counted here."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from abrun.analysis.metrics import COMPLETION, METRICS, TURNS, Metric, known, score
from abrun.analysis.pairs import Matchup, clusters_of, turns_cut, twin_cut
from abrun.analysis.stats import ALPHA, Estimate, holm, paired, units_needed
from abrun.analysis.stopping import share_of
from abrun.analysis.totals import score_names, totals
from abrun.record.figures import Cells, Contrast, Flip, Interval, Pair, Verdict
from abrun.record.results import RunResult


class Sample:
    """The pairs of one contrast."""

    def __init__(self, run: RunResult, model: str, task: str, matchup: Matchup, pairs: list[Pair]) -> None:
        self.model, self.task, self.matchup, self.pairs = model, task, matchup, pairs
        self._run = run
        self._instances = run.design.instances[task]
        self._counted = [pair for pair in pairs if pair.counts]
        self._gated = [pair for pair in self._counted if pair.comparable]

    def contrast(self) -> Contrast:
        """Without what depends on other contrasts: adjusted p-values, verdicts and hints."""
        kind, first, second = self.matchup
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
            instances=len({pair.instance for pair in self._gated}),
            both_completed=done[True, True],
            cells=Cells(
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
        clusters = clusters_of(self._gated, self._instances)
        differences = [pair.episodes[0].turns - pair.episodes[1].turns for pair in self._gated]
        units = units_needed(differences, clusters, alpha)
        if units is None or self._run.experiment.until_decided:
            return None, None
        tried = len({pair.instance for pair in self.pairs}) if clusters else len(self.pairs)
        useful = len(set(clusters)) if clusters else len(differences)
        needed = max(tried + 1, math.ceil(round(units * tried / useful, 6)))
        if 1 < self._instances < needed:
            return None, needed - self._instances
        return needed - tried, None

    def _retry_turns(self) -> float | None:
        """Only where the second side met no error can it stand for the first side without its fault."""
        pairs = [pair for pair in self._gated if not turns_cut(pair)]
        errors = known([pair.episodes[0].injected_errors for pair in pairs])
        if not any(errors) or any(pair.episodes[1].injected_errors for pair in pairs):
            return None
        return sum(pair.episodes[0].turns - pair.episodes[1].turns for pair in pairs) / sum(errors)

    def _interval(self, metric: Metric) -> Interval | None:
        pairs = self._gated if metric.gated else self._counted
        values = known([metric.of(episode) for pair in pairs for episode in pair.episodes])
        if not values or not (metric.binary or any(values)):  # With no scale there is no honest width.
            return None
        differences = [first - second for first, second in zip(values[::2], values[1::2], strict=True)]
        found = self._estimate(metric, pairs, differences, values)
        interval = Interval.model_validate(found, from_attributes=True)
        evidence = [0 if _cap_made(metric, p) else each for p, each in zip(pairs, differences, strict=True)]
        if evidence != differences:
            uncapped = self._estimate(metric, pairs, evidence, values)
            interval.p_value = max(found.p_value, uncapped.p_value)
            interval.low, interval.high = min(found.low, uncapped.low), max(found.high, uncapped.high)
            interval.unlike = None
        return interval

    def _estimate(
        self, metric: Metric, pairs: Sequence[Pair], differences: Sequence[float], values: Sequence[float]
    ) -> Estimate:
        bound: float | None = None
        step = math.fsum(map(abs, values)) / len(values)
        if metric.binary:
            bound = step = 1
        elif metric is TURNS:
            bound, step = max(self._run.design.about_tasks[self.task].max_turns - 1, 1), 1
        elif metric.gated:  # One turn's worth.
            step *= len(values) / max(sum(episode.turns for pair in pairs for episode in pair.episodes), 1)
        share = share_of(metric) if self._run.experiment.until_decided else None
        return paired(differences, clusters_of(pairs, self._instances), bound=bound, step=step, share=share)


def _cap_made(metric: Metric, pair: Pair) -> bool:
    """Whether the turn cap may have made this pair's difference. A write that was repeated, was repeated."""
    if metric is COMPLETION:
        return pair.capped
    return not metric.binary and (pair.capped or twin_cut(pair))


def family(samples: Sequence[Sample]) -> list[Contrast]:
    """Contrasts that answer one question, and so share one chance of a false finding on each metric."""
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
