"""Which trial to play next."""

from copy import deepcopy

from abrun.analysis.chance import Unlike
from abrun.analysis.gate import NOTHING_TO_JUDGE, GateTest
from abrun.analysis.search import PATIENCE, finished, progress
from abrun.analysis.stopping import Stopper
from abrun.analysis.trials import TrialSummary, diagnose
from abrun.analysis.tries import Tries
from abrun.analysis.writes import Variation
from abrun.errors import UsageError
from abrun.experiment.plan import Plan, PlannedTrial, ScanRound
from abrun.players.instance import TaskInstance
from abrun.record.results import RunResult
from abrun.record.trials import is_fault
from abrun.settings import NO_FAULT, THEN
from abrun.tools.spec import ToolSpec

_USUAL_LEAD = 8
_FIRST_ROUND = 2


class Series:
    """The trials of one model on one task."""

    def __init__(self, plan: Plan, model: str, task: str) -> None:
        self.last = plan.experiment.trials
        """The last trial that may be needed."""
        self.taken = 0
        self.done: set[int] = set()
        self._plan, self._model, self._task = plan, model, task
        self._released = self.last
        """The last trial that may start now."""
        self._round = ScanRound()
        self._unlike = Unlike()
        self._followed = 0
        self._waiting: dict[int, TrialSummary] = {}

    @property
    def finished(self) -> bool:
        return self._followed >= self.last

    def add(self, trial: TrialSummary) -> None:
        """A finished trial is read only after all before it: short episodes finish first, and are no fair sample."""
        self.done.add(trial.trial)
        self._waiting[trial.trial] = trial
        while not self.finished and (following := self._waiting.pop(self._followed + 1, None)):
            self._followed += 1
            self._follow(following)
            self._unlike.add(following)
            if following.shared_state or self._unlike.surely:  # No further trial could be trusted either.
                self.last = following.trial

    def take(self) -> PlannedTrial | None:
        while self.taken < min(self._released, self.last):
            self.taken += 1
            if self.taken not in self.done:
                return self._plan.unit(self._model, self._task, self.taken, self._round)
        return None

    def _follow(self, trial: TrialSummary) -> None:
        """A hook for a series that adapts to its results. It gets trials 1, 2, 3… with none left out."""


class _StoppingSeries(Series):
    def __init__(self, plan: Plan, model: str, task: str, run: RunResult) -> None:
        super().__init__(plan, model, task)
        self._stopper = Stopper(run, task)
        # Trials past the stop are paid for and not read, so none may run far ahead of a slow one.
        self._released = self._lead = plan.experiment.concurrency or _USUAL_LEAD
        if (instances := len(plan.tasks[task])) > 1:  # The stopping rule counts each instance once.
            self.last = min(self.last, instances)

    def _follow(self, trial: TrialSummary) -> None:
        self._stopper.follow(trial)
        self.last = self._stopper.stopped_at or self.last
        self._released = trial.trial + self._lead


class _GateSeries(Series):
    def __init__(self, plan: Plan, model: str, task: str, run: RunResult) -> None:
        super().__init__(plan, model, task)
        self._test = GateTest(run, task)
        self._release(0)

    def _follow(self, trial: TrialSummary) -> None:
        self._test.follow(trial)
        if self._test.is_blind:
            raise UsageError(NOTHING_TO_JUDGE)
        self._release(trial.trial)

    def _release(self, played: int) -> None:
        if self._plan.experiment.until_decided:
            self.last = self._test.stopped_at or self.last
            lead = self._plan.experiment.concurrency or _USUAL_LEAD
            self._released = played + min(lead, self._test.likely_needed())


class _ScanSeries(Series):
    """A scan goes in rounds, each planned from all trials before it, so that timing decides nothing."""

    def __init__(self, plan: Plan, model: str, task: str, run: RunResult) -> None:
        super().__init__(plan, model, task)
        self._released = _FIRST_ROUND
        self._run = run
        self._trials: list[TrialSummary] = []
        self._tries = Tries(run)
        self._variation = Variation()
        self._completes = False
        self._steady = True
        self._called: set[str] = set()
        self._revealed: dict[tuple[str, str | None], tuple[str, ToolSpec]] = {}
        """For each tool and the target of a fault that brought about its call, that fault's cell and the tool."""
        instances = plan.tasks[task]
        toolsets = {
            each.toolset: n
            for n, each in reversed([*enumerate(instances, 1)])
            if isinstance(each, TaskInstance)
        }
        self._explore_until = max(toolsets.values(), default=0)
        """The scan goes on until at least this trial, since other instances may call other tools."""

    def _follow(self, trial: TrialSummary) -> None:
        self._count(trial)
        clean = [each for each in trial.episodes.values() if each.fault == NO_FAULT]
        self._completes |= any(each.completed for each in clean)
        self._steady &= not any(each.broke for each in (*clean, *trial.placebos.values()))
        instances = len(self._plan.tasks[self._task])
        if not self._called.issuperset(trial.called):
            self._called.update(trial.called)
            self._explore_until = max(self._explore_until, min(instances, trial.trial + PATIENCE - 1))
        specs = {spec.name: spec for spec in self._run.design.toolsets[trial.toolset]}
        for cell, tools in trial.revealed.items():
            # Where the first fault has broken the episode already, a second could show nothing new.
            if is_fault(cell.fault) and THEN not in cell.fault and not trial.episodes[cell].broke:
                target = self._run.design.fault(cell.fault).target
                for tool in tools:
                    self._revealed.setdefault((tool, target), (cell.fault, specs[tool]))
        if trial.trial == self._released:
            self._plan_round(trial.trial, instances)

    def _count(self, trial: TrialSummary) -> None:
        """Earlier trials are judged again if this one's placebos show something new, as the final analysis will."""
        known = self._variation.findings
        self._trials.append(trial)
        trial.teach(self._variation)
        if self._variation.findings == known:
            trial.diagnose(self._variation)
            self._tries.add(trial)
        else:
            diagnose(self._trials)
            self._tries = Tries(self._run, self._trials)

    def _plan_round(self, played: int, instances: int) -> None:
        tries, grids = self._tries.by_cell, self._tries.grids
        active = {cell: each for cell, each in progress(tries, grids).items() if each.active}
        broken = {cell: own for cell, own in tries.items() if any(each.severity for each in own)}
        settled = frozenset(self._tries.faults) - {cell.fault for cell in active}
        second_faults = [
            f"{first}{THEN}{name}@{tool.name}"
            for first, tool in self._revealed.values()
            for name, fault in self._plan.faults.items()
            if fault.fits(tool)
        ]
        if not self._completes:  # There may be nothing to break, so only clean episodes are played.
            over = played >= PATIENCE
        else:
            # A cell that has broken is worth waiting a whole round of the instances for.
            over = (
                played >= self._explore_until
                and set(second_faults) <= set(self._tries.faults)
                and finished(tries, played, 1, grids)
                and finished(broken, played, instances, grids)
            )
        if over:
            self.last = played
        self._round = ScanRound(
            settled,
            tuple(label for label in second_faults if label not in settled),
            frozenset(cell for cell, each in active.items() if each.fresh is not None),
            self._steady,
            deepcopy(self._variation),
        )
        # As many trials as every active cell is sure to need can run side by side.
        new = set(second_faults) - set(self._tries.faults)
        self._released = played + (1 if new else min((each.needs for each in active.values()), default=1))


class Schedule:
    """Goes trial by trial across the matrix, so that a run that stops early has covered all of it."""

    def __init__(self, plan: Plan, run: RunResult) -> None:
        self._series = {(m, t): _series(plan, m, t, run) for m in plan.models for t in plan.tasks}

    @property
    def finished(self) -> bool:
        return all(series.finished for series in self._series.values())

    @property
    def planned(self) -> int:
        return sum(max(series.last, len(series.done)) for series in self._series.values())

    def add(self, trial: TrialSummary) -> None:
        self._series[trial.model, trial.task].add(trial)

    def take(self) -> PlannedTrial | None:
        """None when no trial can start until one that was taken is added, or none is left."""
        for series in sorted(self._series.values(), key=lambda series: series.taken):
            if unit := series.take():
                return unit
        return None


def _series(plan: Plan, model: str, task: str, run: RunResult) -> Series:
    if plan.experiment.scan:
        return _ScanSeries(plan, model, task, run)
    if plan.experiment.margin is not None:
        return _GateSeries(plan, model, task, run)
    if plan.experiment.until_decided:
        return _StoppingSeries(plan, model, task, run)
    return Series(plan, model, task)
