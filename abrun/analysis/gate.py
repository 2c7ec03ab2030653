"""`--margin`: may a later arm ship, if it may lose that share of the first arm's completion and no more?

A pass needs every condition to pass, so each gets the whole error rate. Any one can block, so they divide it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

from abrun.analysis.metrics import known
from abrun.analysis.pairs import Matchup, completion_evidence, matchups
from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.levels import MOST_UNITS, edge
from abrun.analysis.stats.margins import MarginTest
from abrun.analysis.stats.units import Units
from abrun.record.figures import Contrast, Decision, Gate, GateCheck, Pair
from abrun.record.results import Design, RunResult
from abrun.settings import NO_FAULT

_FLAKY = 0.05
_LIKELY = 0.85


def judged(design: Design) -> list[Matchup]:
    """Arm against arm on clean episodes, and under each fault."""
    faults = [fault for fault in design.injectors if fault != NO_FAULT]
    return [matchup for matchup in matchups(faults, design.arms) if matchup.kind != "harms"]


def _horizon(run: RunResult, task: str) -> int:
    """The most trials under `until_decided`. It plays no instance twice."""
    instances = run.design.instances[task]
    return min(run.experiment.trials, instances) if instances > 1 else run.experiment.trials


class _Side:
    """The evidence for a pass (1) or for a block (−1)."""

    def __init__(self, side: int, alpha: float, margin: float, most_trials: int | None) -> None:
        self.counts: Counter[float] = Counter()
        self._units: dict[str, tuple[int, int]] = {}
        self.test = MarginTest(side, alpha, anytime=True)
        # A run too short to stop even on versions that are alike, or on a total loss, looks only once, at its end.
        plainest = 0 if side == 1 else -1
        if most_trials is None or not self.test.clears({plainest: most_trials}, -margin):
            self.test = MarginTest(side, alpha)

    def add(self, unit: str, gain: int) -> None:
        total, size = self._units.get(unit, (0, 0))
        if size:
            self.counts -= Counter([total / size])
        self._units[unit] = total + gain, size + 1
        self.counts[(total + gain) / (size + 1)] += 1


class MarginCheck:
    """One condition, a pair at a time. Each instance counts once, however often it was repeated."""

    def __init__(self, run: RunResult, task: str, margin: float) -> None:
        design = run.design
        self._margin = margin
        self._clustered = design.instances[task] > 1
        self._horizon = _horizon(run, task) if run.experiment.until_decided else None
        conditions = len(design.models) * len(design.tasks) * len(judged(design))
        self._pass = _Side(1, ALPHA, margin, self._horizon)
        self._block = _Side(-1, ALPHA / max(conditions, 2), margin, self._horizon)
        self._trials = self._pairs = self._completed = 0

    def add(self, pair: Pair) -> None:
        self._trials += 1
        if not pair.counts:
            return
        self._pairs += 1
        self._completed += pair.episodes[1].completed
        # What the turn cap decided helps neither verdict.
        gains = _gain(pair), -completion_evidence(pair)
        unit = pair.instance if self._clustered else pair.id
        self._pass.add(unit, min(gains))
        self._block.add(unit, max(gains))

    @property
    def verdict(self) -> Decision:
        if self._shows(self._block):
            return "block"
        return "pass" if self._shows(self._pass) and not self._broken else "undecided"

    @property
    def _broken(self) -> bool:
        """The later arm is itself within the margin of never completing, so being no worse says nothing."""
        return self._completed <= self._margin * self._pairs

    def _shows(self, side: _Side) -> bool:
        may_look = side.test.anytime or self._trials >= (self._horizon or 0)
        return may_look and side.test.clears(side.counts, -self._margin)

    def more_trials(self, verdict: Decision, contrast: Contrast) -> int | None:
        """Until that verdict, if the pairs to come are like these."""
        side = self._pass if verdict == "pass" else self._block
        if self.verdict == verdict:
            return 0
        if not self._pairs or (verdict == "pass" and self._broken):
            return None
        if (needed := side.test.units_needed(side.counts, -self._margin)) is None:
            return None
        tried = len({pair.instance for pair in contrast.trials}) if self._clustered else self._trials
        return max(math.ceil(needed * tried / side.counts.total()) - tried, 1)

    def result(self, contrast: Contrast) -> GateCheck:
        counted = [pair for pair in contrast.trials if pair.counts]
        mean = low = high = None
        if counted:
            units = Units.of(
                list(map(_gain, counted)), [p.instance for p in counted] if self._clustered else None
            )
            mean = math.fsum(units.means) / len(units.sizes)
            low, high = (side.test.limit(side.counts) for side in (self._pass, self._block))
        check = GateCheck(
            model=contrast.model,
            task=contrast.task,
            fault=contrast.fault,
            arms=contrast.arms,
            pairs=self._pairs,
            completed=[side.completed for side in contrast.totals],
            mean=mean,
            low=low,
            high=high,
            verdict=self.verdict,
            reason="",
        )
        check.reason = self._reason(check, contrast)
        return check

    def _reason(self, check: GateCheck, contrast: Contrast) -> str:
        where = "On clean episodes" if check.fault == NO_FAULT else f"Under {check.fault}"
        if check.low is None or check.high is None:
            why = "the fault never fired" if contrast.not_fired else "no pair counts"
            return f"{where} {why}, so there is nothing to judge."
        (first, second), margin = check.arms, _points(self._margin)
        counts = f"{where}, {second} completed {check.completed[1]} of {check.pairs} and {first} {check.completed[0]}."
        if check.verdict == "block":
            return f"{counts} It loses at least {_points(-check.high)}, past the margin of {margin}."
        if check.verdict == "pass":
            loss = f"at most {_points(-check.low)}" if check.low < 0 else "nothing"
            return f"{counts} It loses {loss}, within the margin of {margin}."
        if self._broken and check.completed[0] <= self._margin * check.pairs:
            return f"{counts} Both are broken there, and two broken versions never pass."
        if check.low > -self._margin:
            why = "it too seldom completes" if self._broken else "the run ended before its last trial"
            return f"{counts} That is no pass, since {why}."
        doubt = f"{counts} It could lose as much as {_points(-check.low)}, and the margin is {margin}."
        cases, fewest = self._pass.counts.total(), fewest_trials(self._margin)
        if self._clustered and cases < fewest:
            return f"{doubt} A pass needs at least {fewest} different cases, and this rests on {cases}."
        return doubt


def gate(result: RunResult) -> Gate:
    """From the run's contrasts and flaws. Its experiment must have a margin."""
    margin = result.experiment.margin
    assert margin is not None
    checks: list[tuple[MarginCheck, Contrast]] = []
    for contrast in (*result.clean, *(c for c in result.comparisons if c.fault != NO_FAULT)):
        checks.append((MarginCheck(result, contrast.task, margin), contrast))
        for pair in contrast.trials:
            checks[-1][0].add(pair)
    found = [check.result(contrast) for check, contrast in checks]
    for verdict in ("block", "undecided"):
        if own := [check for check in found if check.verdict == verdict]:
            worst = min(own, key=lambda check: -1 if check.low is None else check.low)
            more = _more_trials(checks) if verdict == "undecided" else None
            return Gate(
                margin=margin, verdict=worst.verdict, reason=worst.reason, checks=found, more_trials=more
            )
    if result.problems or result.state != "finished":
        why = "can't be trusted" if result.problems else "has not finished"
        reason = f"The run {why}, so it can't pass."
        return Gate(margin=margin, verdict="undecided", reason=reason, checks=found)
    reason = f"No condition loses more than the margin of {_points(margin)} of completion."
    return Gate(margin=margin, verdict="pass", reason=reason, checks=found)


def fewest_trials(margin: float, until_decided: bool = False) -> int:
    """In which two versions that behave alike pass. Where there are cases, each trial must be of a new one."""
    return MarginTest(1, ALPHA, until_decided).units_needed({0: 1}, -margin) or MOST_UNITS


def trials_needed(margin: float, conditions: int, until_decided: bool = False) -> dict[str, int]:
    """For `--dry-run`: by what the versions are like, the trials in which all conditions likely pass."""
    test, apart = MarginTest(1, ALPHA, until_decided), _FLAKY * (1 - _FLAKY)
    bad_luck = NormalDist().inv_cdf(_LIKELY ** (1 / max(conditions, 1)))

    def passes_when_unlucky(trials: float) -> bool:
        shift = min(bad_luck * math.sqrt(apart * trials / 2), apart * trials)
        counts = {1.0: apart * trials - shift, -1.0: apart * trials + shift, 0.0: (1 - 2 * apart) * trials}
        return test.clears(counts, -margin)

    alike = fewest_trials(margin, until_decided)
    flaky = math.ceil(edge(passes_when_unlucky, alike, MOST_UNITS))
    return {"if they behave alike": alike, f"if each fails {_FLAKY:.0%} at random": flaky}


def _more_trials(checks: Sequence[tuple[MarginCheck, Contrast]]) -> int | None:
    """Until one condition blocks, or all of them pass."""
    blocks = [more for check, contrast in checks if (more := check.more_trials("block", contrast))]
    passes = known([check.more_trials("pass", contrast) for check, contrast in checks])
    return min(blocks) if blocks else int(max(passes, default=0)) or None


def _gain(pair: Pair) -> int:
    return pair.episodes[1].completed - pair.episodes[0].completed


def _points(share: float) -> str:
    points = round(100 * share, 1)
    return "1 point" if points == 1 else f"{points:g} points"
