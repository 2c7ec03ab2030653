"""`--until-decided`: when a model and task have had enough trials."""

from collections.abc import Sequence

from abrun.analysis.gate import GateTest
from abrun.analysis.metrics import COMPLETION, REPEATED_WRITE, TURNS, Metric
from abrun.analysis.pairs import contrast_keys, differences, pair_of
from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.sequential import TwoSidedTest
from abrun.analysis.trials import TrialSummary
from abrun.analysis.writes import Variation
from abrun.record.figures.episodes import Pair
from abrun.record.results import RunResult

_NEARLY_DECIDED = 0.25


def share_of(metric: Metric) -> float:
    """The metric's share of the error rate. Turns and yes-or-no metrics can each stop a run, the latter far sooner."""
    return 0.2 if metric.binary else 0.8


class _ContrastTests:
    """One contrast's sequential tests, which reach the p-values that its analysis will report."""

    def __init__(self, max_turns: int) -> None:
        self._tests = {
            metric: (TwoSidedTest(metric.bound(max_turns)), TwoSidedTest(metric.bound(max_turns)))
            for metric in (TURNS, COMPLETION, REPEATED_WRITE)
        }

    def add(self, pair: Pair) -> None:
        for metric, (observed, uncapped) in self._tests.items():
            found = differences([pair], metric)
            observed.add(*found.observed)
            uncapped.add(*found.uncapped)

    @property
    def p_value(self) -> float:
        return min(max(a.p_value, b.p_value) / share_of(metric) for metric, (a, b) in self._tests.items())


class Stopper:
    """Follows one model on one task. It must be given trials 1, 2, 3… with none left out."""

    def __init__(self, run: RunResult, task: str) -> None:
        self.stopped_at: int | None = None
        self._variation = Variation()
        self._design = design = run.design
        self._instances = design.instances[task]
        keys = [key for key in contrast_keys(design.injectors, design.arms) if key.kind != "clean"]
        self._tests = {key: _ContrastTests(design.about_tasks[task].max_turns) for key in keys}

    def follow(self, trial: TrialSummary) -> None:
        if self.stopped_at is not None:
            return
        # By the placebos so far and no later ones, so that what was decided stays decided.
        trial.teach(self._variation)
        if self._variation.findings:
            trial.diagnose(self._variation)
        for key, test in self._tests.items():
            if pair := pair_of(trial, key):
                test.add(pair)
        # A repeat of an instance is no fresh evidence, so after one round nothing more can decide.
        if self._contrasts_decided() or 1 < self._instances <= trial.trial:
            self.stopped_at = trial.trial

    def _contrasts_decided(self) -> bool:
        """Every comparison, or with one arm every harm. With more arms, a harm is awaited only if nearly decided."""
        harms, comparisons = (self._undecided(kind) for kind in ("harms", "comparisons"))
        if len(self._design.arms) == 1:
            return bool(self._tests) and not harms
        return not comparisons and all(p_value > _NEARLY_DECIDED for p_value in harms)

    def _undecided(self, kind: str) -> list[float]:
        """The p-values that Holm's correction might not let through, whatever the other models and tasks show."""
        p_values = [tests.p_value for key, tests in self._tests.items() if key.kind == kind]
        family = len(p_values) * len(self._design.models) * len(self._design.tasks)
        return [p_value for p_value in p_values if p_value * family >= ALPHA]


def until_stopped(
    run: RunResult, task: str, trials: Sequence[TrialSummary]
) -> tuple[list[TrialSummary], int | None]:
    """The trials up to the first gap or the rule's stop, and the trial at which it stopped."""
    stopper = Stopper(run, task) if run.experiment.margin is None else GateTest(run, task)
    kept: list[TrialSummary] = []
    for trial in trials:
        if trial.trial != len(kept) + 1 or stopper.stopped_at is not None:
            break
        kept.append(trial)
        stopper.follow(trial)
    return kept, stopper.stopped_at
