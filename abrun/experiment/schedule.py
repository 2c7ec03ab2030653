"""Which trial to play next."""

from abrun.analysis.stopping import Stopper
from abrun.experiment.plan import Plan, Unit
from abrun.record.results import RunResult
from abrun.record.trials import TrialSummary


class Series:
    """The trials of one model on one task."""

    def __init__(self, plan: Plan, run: RunResult, model: str, task: str) -> None:
        self.last = plan.experiment.trials
        """The last trial that may be needed."""
        self.taken = 0
        self.done: set[int] = set()
        self._plan, self._model, self._task = plan, model, task
        self._stopper = Stopper(run, task) if plan.experiment.until_decided else None
        self._unbroken = 0
        self._early: dict[int, TrialSummary] = {}

    @property
    def finished(self) -> bool:
        return self._unbroken >= self.last

    def add(self, trial: TrialSummary) -> None:
        """A trial waits for all before it: short episodes finish first, and are no fair sample."""
        self.done.add(trial.trial)
        self._early[trial.trial] = trial
        while following := self._early.pop(self._unbroken + 1, None):
            self._unbroken += 1
            if self._stopper:
                self._stopper.add(following)
                self.last = self._stopper.stopped_at or self.last

    def take(self) -> Unit | None:
        while self.taken < self.last:
            self.taken += 1
            if self.taken not in self.done:
                return self._plan.unit(self._model, self._task, self.taken)
        return None


class Schedule:
    """Goes trial by trial across the matrix, so that a run that stops early has covered all of it."""

    def __init__(self, plan: Plan, run: RunResult) -> None:
        self._series = {(m, t): Series(plan, run, m, t) for m in plan.models for t in plan.tasks}

    @property
    def finished(self) -> bool:
        return all(series.finished for series in self._series.values())

    @property
    def planned(self) -> int:
        return sum(max(series.last, len(series.done)) for series in self._series.values())

    def add(self, trial: TrialSummary) -> None:
        self._series[trial.model, trial.task].add(trial)

    def take(self) -> Unit | None:
        """None when no trial can start until one that was taken is added, or none is left."""
        for series in sorted(self._series.values(), key=lambda series: series.taken):
            if unit := series.take():
                return unit
        return None
