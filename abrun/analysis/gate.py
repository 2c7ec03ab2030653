"""`--margin`: may a later arm ship, if it may lose that share of the first arm's completion and no more?

A pass needs every condition to pass, so each gets the whole error rate. Any one can block, so they divide it.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from abrun.analysis.metrics import COMPLETION, known
from abrun.analysis.pairs import ContrastKey, clusters_of, contrast_keys, differences
from abrun.analysis.stats.levels import ALPHA, MOST_UNITS, bisect
from abrun.analysis.stats.margins import MarginTest
from abrun.analysis.stats.units import Units
from abrun.record.figures import Contrast, Decision, Gate, GateCheck, Pair
from abrun.record.results import Design, RunResult
from abrun.settings import NO_FAULT

_FLAKY = 0.05
_LIKELY = 0.85


def judged(design: Design) -> list[ContrastKey]:
    """What a gate judges: arm against arm on clean episodes, and under each fault."""
    faults = [fault for fault in design.injectors if fault != NO_FAULT]
    return [key for key in contrast_keys(faults, design.arms) if key.kind != "harms"]


class MarginCheck:
    """One condition of a gate, with a test for a pass and one for a block."""

    def __init__(self, run: RunResult, task: str, margin: float, pairs: Sequence[Pair] = ()) -> None:
        design, trials = run.design, run.experiment.trials
        self._margin, self._instances = margin, design.instances[task]
        self._most_trials = 0
        """How far a run that stops early can go, which is once through its cases. 0 in a run of fixed size."""
        if run.experiment.until_decided:
            self._most_trials = min(trials, self._instances) if self._instances > 1 else trials
        conditions = len(design.models) * len(design.tasks) * len(judged(design))
        self._pass = self._test(1, ALPHA, plainest=0)
        self._block = self._test(-1, ALPHA / max(conditions, 2), plainest=-1)
        self._trials = self._pairs = self._completed = 0
        self.add(*pairs)

    def _test(self, side: int, alpha: float, plainest: int) -> MarginTest:
        """A run too short to stop early, even if every pair had the plainest change, is tested once, at its end."""
        best_case = MarginTest(side, alpha, sequential=True, counts={plainest: self._most_trials})
        return MarginTest(side, alpha, sequential=best_case.clears(-self._margin))

    def add(self, *pairs: Pair) -> None:
        """The repeats of an instance count as one unit, so they must be added together."""
        counted, observed, uncapped = differences(pairs, COMPLETION)
        self._trials += len(pairs)
        self._pairs += len(counted)
        self._completed += sum(pair.episodes[1].completed for pair in counted)
        # Each test gets the loss that suits it less, so what the turn cap decided helps neither.
        for test, loss in ((self._pass, max), (self._block, min)):
            changes = [-each for each in map(loss, observed, uncapped)]
            test.add(Units.of(changes, clusters_of(counted, self._instances)).means)

    @property
    def verdict(self) -> Decision:
        if self._shows(self._block):
            return "block"
        return "pass" if self._shows(self._pass) and not self._broken else "undecided"

    @property
    def _broken(self) -> bool:
        """Whether the later arm is within the margin of never completing, so being no worse says nothing."""
        return self._completed <= self._margin * self._pairs

    def _shows(self, test: MarginTest) -> bool:
        return (test.sequential or self._trials >= self._most_trials) and test.clears(-self._margin)

    def more_trials(self, verdict: Decision, contrast: Contrast) -> int | None:
        """How many more trials would reach that verdict, if the pairs to come are like these."""
        test = self._pass if verdict == "pass" else self._block
        if self.verdict == verdict:
            return 0
        if not self._pairs or (verdict == "pass" and self._broken):
            return None
        if (needed := test.units_needed(-self._margin)) is None:
            return None
        tried = len({pair.instance for pair in contrast.trials}) if self._instances > 1 else self._trials
        return max(math.ceil(needed * tried / test.units) - tried, 1)

    def result(self, contrast: Contrast) -> GateCheck:
        pairs, losses, _ = differences(contrast.trials, COMPLETION)
        mean = low = high = None
        if pairs:
            mean = fmean(Units.of([-loss for loss in losses], clusters_of(pairs, self._instances)).means)
            low, high = self._pass.limit(), self._block.limit()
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
        cases, fewest = round(self._pass.units), fewest_trials(self._margin)
        if self._instances > 1 and cases < fewest:
            return f"{doubt} A pass needs at least {fewest} different cases, and this rests on {cases}."
        return doubt


def gate(result: RunResult) -> Gate:
    """The run's verdict, from its contrasts and flaws. Its experiment must have a margin."""
    margin = result.experiment.margin
    assert margin is not None
    contrasts = [*result.clean, *(c for c in result.comparisons if c.fault != NO_FAULT)]
    checks = [(MarginCheck(result, c.task, margin, c.trials), c) for c in contrasts]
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
    """The trials in which two versions that behave alike pass. With cases, each must be of a new one."""
    return MarginTest(1, ALPHA, until_decided, counts={0: 1}).units_needed(-margin) or MOST_UNITS


def trials_needed(margin: float, conditions: int, until_decided: bool = False) -> dict[str, int]:
    """For `--dry-run`: the trials in which all conditions are likely to pass, for alike and for flaky versions."""
    only_one = _FLAKY * (1 - _FLAKY)  # The chance that the first version fails and the second doesn't.
    bad_luck = NormalDist().inv_cdf(_LIKELY ** (1 / max(conditions, 1)))

    def passes_when_unlucky(trials: float) -> bool:
        each_way = only_one * trials
        shift = min(bad_luck * math.sqrt(each_way / 2), each_way)
        counts = {1.0: each_way - shift, -1.0: each_way + shift, 0.0: trials - 2 * each_way}
        return MarginTest(1, ALPHA, until_decided, counts).clears(-margin)

    alike = fewest_trials(margin, until_decided)
    flaky = math.ceil(bisect(passes_when_unlucky, alike, MOST_UNITS))
    return {"if they behave alike": alike, f"if each fails {_FLAKY:.0%} at random": flaky}


def _more_trials(checks: Sequence[tuple[MarginCheck, Contrast]]) -> int | None:
    """The further trials until one condition blocks, or all of them pass."""
    blocks = [more for check, contrast in checks if (more := check.more_trials("block", contrast))]
    passes = known([check.more_trials("pass", contrast) for check, contrast in checks])
    return min(blocks) if blocks else int(max(passes, default=0)) or None


def _points(share: float) -> str:
    points = round(100 * share, 1)
    return "1 point" if points == 1 else f"{points:g} points"
