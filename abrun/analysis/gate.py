"""The gate: may a later arm replace the first? docs/statistics.md has the rules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from abrun.analysis.gate_check import ConditionTest, points
from abrun.analysis.pairs import ContrastKey, contrast_keys, pair_of
from abrun.analysis.stats.margins import TO_PASS, alike_pairs_worth
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.gate import Decision, Gate, GateCheck
from abrun.record.results import Design, RunResult
from abrun.settings import NO_FAULT

NOTHING_TO_JUDGE = (
    "The agent makes no write and has no check, so a gate could not tell a good version from a broken one. "
    "Give it a check: --check, or a Task's `completed`."
)
_TRIALS_TO_SHOW_TOOLS = 3
_FLAKY = 0.1
_DRAWS, _MOST_ADVISED = 20, 5000
_MOST_NAMED = 5


def judged(design: Design) -> list[ContrastKey]:
    """What a gate judges: arm against arm on clean episodes, and under each fault."""
    faults = [fault for fault in design.injectors if fault != NO_FAULT]
    keys = [key for key in contrast_keys(faults, design.arms) if key.kind != "harms"]
    return sorted(keys, key=lambda key: key.kind != "clean")


class GateTest:
    """Follows one model on one task."""

    def __init__(self, run: RunResult, task: str) -> None:
        design, experiment, keys = run.design, run.experiment, judged(run.design)
        assert experiment.margin is not None
        conditions = len(design.models) * len(design.tasks) * len(keys)
        self.tests = {key: ConditionTest(run, key.first.fault, conditions) for key in keys}
        self.trials, self.alike = 0, True
        self.stopped_at: int | None = None
        self.cases = design.instances[task]
        self.played: set[str] = set()
        self._round = self.cases if experiment.gate else min(self.cases, experiment.trials)
        """The cases to play before a pass. `inject` may be given too few trials for all, and then samples them."""
        self._fewest, self._last = fewest_trials(experiment.margin), experiment.trials
        self._can_judge = self._offers_writes = False

    def add(self, trial: TrialSummary) -> None:
        self.trials += 1
        self.played.add(trial.instance)
        self._can_judge |= bool(trial.writes_run) or any(each.checked for each in trial.episodes.values())
        self._offers_writes |= not trial.versions or trial.versions.offers_writes
        for key, test in self.tests.items():
            if pair := pair_of(trial, key):
                conduct = trial.versions.conduct if trial.versions else {}
                alike = conduct.get(key.first, 0) == conduct.get(key.second, 1) and not pair.void
                test.add(pair, alike)
                self.alike &= alike

    def follow(self, trial: TrialSummary) -> None:
        """`add`, for a run that stops once it is decided. It must be given trials 1, 2, 3… with none left out."""
        self.add(trial)
        verdict = self.verdict
        is_hopeless = self.trials >= self._fewest and any(test.obstacle for test in self.tests.values())
        if verdict == "block" or (not self.unplayed and (verdict == "pass" or is_hopeless)):
            self.stopped_at = self.stopped_at or trial.trial

    @property
    def verdict(self) -> Decision:
        """Of its conditions. A pass also needs the cases to have been played."""
        return _together([test.verdict for test in self.tests.values()])

    @property
    def unplayed(self) -> int:
        return max(self._round - len(self.played), 0)

    @property
    def is_blind(self) -> bool:
        """Whether there is no check, and it is plain by now that the agent writes nothing."""
        enough = min(self._round, self._last, math.inf if self._offers_writes else _TRIALS_TO_SHOW_TOOLS)
        return not self._can_judge and self.trials >= enough and self._completes

    @property
    def _completes(self) -> bool:
        """Whether the old version ever completed. If not, a missing check is not the problem."""
        return any(test.completed[0] for test in self.tests.values())

    def likely_needed(self) -> int:
        """The fewest more trials that are likely to give a verdict. Starting more may waste requests."""
        evidence = [test.evidence for test in self.tests.values()]
        needed = max(self.unplayed, *(each.pairs_to_pass() for each in evidence))
        if (to_a_block := max(max(each.loss, each.harm) for each in evidence)) > 0:
            needed = min(needed, math.ceil(self.trials / to_a_block) - self.trials)
        return max(needed, 1)

    def more_trials(self) -> int | None:
        """How many more would decide it in nine runs of ten, if they are like those so far."""
        tests, random = self.tests.values(), Random(0)
        if any(test.obstacle for test in tests):
            return None
        for more in _ladder(self.likely_needed()):
            verdicts = [
                _together([test.evidence.after(more, random) for test in tests]) for _ in range(_DRAWS)
            ]
            decided = verdicts.count("block") + (verdicts.count("pass") if more >= self.unplayed else 0)
            if decided >= 0.9 * _DRAWS:
                return more
        return None


def gate(result: RunResult, trials: Mapping[tuple[str, str], Sequence[TrialSummary]]) -> Gate:
    """The run's verdict. `trials` are those that count, by model and task."""
    margin, checks, tests = result.experiment.margin, list[GateCheck](), list[GateTest]()
    assert margin is not None
    contrasts = {(c.model, c.task, c.fault, c.arms[1]): c for c in (*result.comparisons, *result.clean)}
    for (model, task), own in trials.items():
        tests.append(test := GateTest(result, task))
        for trial in own:
            test.add(trial)
        checks += [each.result(contrasts[model, task, *key.second]) for key, each in test.tests.items()]
    found = Gate(margin=margin, verdict=_together([c.verdict for c in checks]), reason="", checks=checks)
    found.alike = all(test.alike and test.trials for test in tests)
    unplayed = sum(test.unplayed for test in tests) if result.experiment.gate else 0
    if found.verdict != "pass":
        found.reason = max((c for c in checks if c.verdict == found.verdict), key=_badness).reason
    elif result.problems or result.state != "finished":
        why = "can't be trusted" if result.problems else "has not finished"
        found.verdict, found.reason = "undecided", f"The run {why}, so it can't pass."
    elif unplayed:
        found.verdict = "undecided"
        found.reason = f"No loss shows so far, but a pass needs every case, and {unplayed:,} had no trial."
    elif found.alike:
        found.reason = f"The versions acted alike in every episode, in {_extent(tests)}."
    else:
        found.reason = f"A loss of {points(margin)} in completion is ruled out, by {_extent(tests)}."
    if found.verdict == "undecided" and result.state == "finished" and not result.problems:
        open_tests = [t for t in tests if t.unplayed or t.verdict != "pass"]
        more = [test.more_trials() for test in open_tests]
        found.more_trials = max(filter(None, more), default=None) if all(more) else None
    if found.verdict == "pass":
        found.limits = list(_limits(result, checks, [trial for own in trials.values() for trial in own]))
    return found


def _together(verdicts: Sequence[Decision]) -> Decision:
    return "block" if "block" in verdicts else "undecided" if "undecided" in verdicts else "pass"


def _badness(check: GateCheck) -> tuple[float, ...]:
    return (
        check.harmed[1] - check.harmed[0] + check.completed[0] - check.completed[1],
        check.left_out,
        -check.pairs,
    )


def _extent(tests: Sequence[GateTest]) -> str:
    """The trials and cases behind the verdict. With several models or tasks, only trials are counted."""
    trials, cases, played = (
        sum(each) for each in zip(*((t.trials, t.cases, len(t.played)) for t in tests), strict=True)
    )
    if cases == 1 or len(tests) > 1:
        return f"{trials:,} trials of {'this one case' if cases == 1 else 'these cases'}"
    return f"{trials:,} trials of {'these' if played == cases else f'{played:,} of the'} {cases:,} cases"


def _limits(result: RunResult, checks: Sequence[GateCheck], trials: Sequence[TrialSummary]) -> Iterator[str]:
    """What a pass could have missed."""
    margin, fewest = result.experiment.margin or 0, min(check.pairs for check in checks if check.pairs)
    rare = f"new harm in fewer than 1 episode in {fewest // 3:,}" if fewest >= 6 else "new harm"
    unreached = "whatever these cases and faults don't reach"
    yield f"It could have missed a loss of under {points(margin)}, {rare}, and {unreached}."
    for check in checks:
        if not check.pairs:
            yield check.reason
        elif max(check.completed) <= margin * check.pairs:
            yield f"Under {check.fault} both versions fail, so no loss could show there."
    unchecked = [trial for trial in trials if not any(each.checked for each in trial.episodes.values())]
    if skipped := sorted({each for t in unchecked if t.versions for each in t.versions.variation.varying}):
        names = ", ".join(f"{path} of {tool}" for tool, path in skipped[:_MOST_NAMED])
        more = " and others" if len(skipped) > _MOST_NAMED else ""
        yield f"These arguments are free text or vary by chance, and no check reads them: {names}{more}."
    if idle := {t.instance for t in unchecked} - {t.instance for t in unchecked if t.writes_run}:
        yield f"No check reads the answers, and {len(idle):,} of the cases made no write to compare."


def _ladder(start: int) -> Iterator[int]:
    while start <= _MOST_ADVISED:
        yield start
        start = math.ceil(start * 1.4)


def fewest_trials(margin: float) -> int:
    """The trials in which two versions that act alike pass."""
    return alike_pairs_worth(TO_PASS, margin)


def trials_needed(margin: float, conditions: int) -> dict[str, int]:
    """For `--dry-run`: the mean trials until a harmless change passes."""
    fewest, variance = fewest_trials(margin), 2 * _FLAKY * (1 - _FLAKY)
    # Wald's approximation, for one condition. The slowest of several takes longer.
    flaky = 2 * variance * TO_PASS / margin**2 * (1 + 0.6 * math.log(conditions))
    return {"if they act alike": fewest, f"if each fails {_FLAKY:.0%} at random": max(round(flaky), fewest)}
