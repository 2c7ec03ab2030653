"""A scan's grid, its weak spots, and what each fix does to them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from abrun.analysis.metrics import COMPLETION, REPEATED_WRITE
from abrun.analysis.pairs import ContrastKey, clusters_of, contrast_keys, differences, pairs_of
from abrun.analysis.search import CellProgress, Search, damage, progress
from abrun.analysis.stats import ALPHA, holm, rate_interval, signflip
from abrun.commands import command_for
from abrun.record.figures import Cell, Contrast, Pair, Remedy, Scan
from abrun.record.results import RunResult
from abrun.record.trials import Condition, TrialSummary
from abrun.settings import FIXES, PROVIDER, InjectorSettings

_CURED = 8
"""A fix has cured a weak spot if at most one episode in this many still breaks."""


class Grid:
    """One model's scan of one task."""

    def __init__(self, run: RunResult, model: str, task: str, trials: Sequence[TrialSummary]) -> None:
        self.model, self.task = model, task
        self._run, self._trials = run, {trial.trial: trial for trial in trials}
        search = Search(run, trials)
        self._faults, self._tries = search.faults, search.tries
        self._progress = progress(self._tries, search.grids)
        self._called = list(dict.fromkeys(tool for trial in trials for tool in trial.called))
        offered = (
            spec.name for key in dict.fromkeys(t.toolset for t in trials) for spec in run.design.toolsets[key]
        )
        providers = [PROVIDER] if any(fault.endswith(f"@{PROVIDER}") for fault in self._faults) else []
        self.tools = list(dict.fromkeys([*self._called, *offered, *providers]))
        if all(aimed := [run.design.about_faults[fault].target for fault in run.design.injectors]):
            self.tools = [tool for tool in self.tools if tool in aimed]

    @property
    def settled(self) -> bool:
        return not any(cell.state == "confirming" for cell in self._progress.values())

    def samples(self) -> Iterator[tuple[ContrastKey, list[Pair]]]:
        """Each contrast's pairs. A picked cell, and the fixes on it, are measured on the tries after its pick."""
        for key in contrast_keys(self._faults, self._run.design.arms):
            kept = set(self._trials)
            if picked := self._picked(key.first, key.second):
                kept = {each.trial for each in picked.measured}
                if key.kind != "harms":  # A harm's own verdict comes from the search.
                    kept &= {each.trial for each in picked.fresh or ()}
            yield key, pairs_of((self._trials[number] for number in sorted(kept)), key)

    def judge(self, harm: Contrast) -> None:
        """Set a harm's verdicts by the search's test, which allows for how cells were picked and when they stopped.

        A weak spot is a claim about these instances, so each try counts, however few instances there are.
        """
        cell = Condition(harm.fault, harm.arms[0])
        for name, metric in (("completion", COMPLETION), ("repeated_writes", REPEATED_WRITE)):
            if delta := getattr(harm, f"{name}_delta"):
                delta.p_adjusted = 1.0
                if self._is_confirmed(cell):
                    delta.p_value = signflip.p_value(differences(harm.trials, metric).uncapped)
                    delta.p_adjusted = max(delta.p_value, self._progress[cell].p_adjusted)
                setattr(harm, f"{name}_verdict", "difference" if delta.p_adjusted < ALPHA else "inconclusive")

    def cells(self) -> Iterator[Cell]:
        design = self._run.design
        for tool, injector, arm in product(self.tools, design.injectors, design.arms):
            condition = Condition(f"{injector}@{tool}", arm)
            cell = Cell(
                model=self.model,
                task=self.task,
                injector=design.about_faults[injector].injector,
                target=tool,
                fault=condition.fault,
                arm=arm,
                status="blank" if tool in self._called or tool == PROVIDER else "not_called",
            )
            if condition in self._progress:
                self._measure(cell, condition)
                if self._is_confirmed(condition):
                    cell.status, cell.fix_command = "weak", self._fix_command(injector, tool)
                in_each_arm = (Condition(cell.fault, each) for each in design.arms)
                if arm == design.arms[0] and any(map(self._is_confirmed, in_each_arm)):
                    cell.remedies = self._remedies(condition)
            yield cell

    def _measure(self, cell: Cell, condition: Condition) -> None:
        measured = self._progress[condition].measured
        trials = (self._trials[each.trial] for each in measured if not each.clean_broke)
        pairs = pairs_of(trials, ContrastKey("harms", condition, condition.twin))
        broke = [damage(pair.episodes[0]) > 0 for pair in pairs]
        cell.tries, cell.broke = len(pairs), sum(broke)
        cell.failed = sum(not pair.episodes[0].completed for pair in pairs)
        cell.repeated_writes = sum(bool(pair.episodes[0].repeated_writes) for pair in pairs)
        cell.screening_tries = len(self._tries[condition]) - len(measured)
        examples = [t.trial for t in (*measured, *self._tries[condition]) if t.broke and not t.clean_broke]
        cell.example = examples[0] if examples else None
        cell.status = "unconfirmed" if examples else "not_seen" if pairs else "untested"
        if pairs:
            cell.share = cell.broke / cell.tries
            cell.low, cell.high = rate_interval(
                broke, clusters_of(pairs, self._run.design.instances[self.task])
            )

    def _remedies(self, cell: Condition) -> list[Remedy]:
        """What each later arm does to this cell of the first arm."""
        arms = self._run.design.arms[1:]
        tried = {arm: own for arm in arms if (own := self._damages(cell, Condition(cell.fault, arm)))}
        spared = [[first - later for first, later in damages] for damages in tried.values()]
        remedies = []
        for arm, gains, p_value in zip(tried, spared, holm(list(map(signflip.p_value, spared))), strict=True):
            before, after = (sum(map(bool, side)) for side in zip(*tried[arm], strict=True))
            remedy = Remedy(
                arm=arm, effect="no_effect_seen", tries=len(gains), broke=after, first_broke=before
            )
            if p_value < ALPHA and sum(gains) < 0:
                remedy.effect = "worsens"
            elif p_value < ALPHA:
                remedy.effect = "cures" if after <= remedy.tries // _CURED else "helps"
            remedies.append(remedy)
        return remedies

    def _damages(self, *cells: Condition) -> list[list[int]]:
        """The damage in two arms' cells, pair by pair, since one of them was picked."""
        picked = self._picked(*cells)
        since = min((each.trial for each in picked.fresh or ()), default=math.inf) if picked else 0
        # Where both fail with no fault, there is nothing to cure. Asking it of one arm would favour that arm.
        trials = (
            trial
            for trial in self._trials.values()
            if trial.trial >= since and any(trial.episodes[cell.twin].completed for cell in cells)
        )
        pairs = pairs_of(trials, ContrastKey("comparisons", *cells))
        return [list(map(damage, pair.episodes)) for pair in pairs if pair.counts and not pair.capped]

    def _fix_command(self, injector: str, tool: str) -> str | None:
        experiment, about = self._run.experiment, self._run.design.about_faults[injector]
        if any(not isinstance(arm, str) for arm in experiment.arms) or set(FIXES) <= set(experiment.arms):
            return None
        name = next((i.name for i in experiment.injectors if i.label == about.injector), about.injector)
        target = None if tool == PROVIDER else tool
        design = self._run.design
        changes = {
            "models": [experiment.models[design.models.index(self.model)]],
            "tasks": [experiment.tasks[design.tasks.index(self.task)]],
            "injectors": [InjectorSettings(name=name, target=target, at=about.at, rate=about.rate)],
            "arms": list(dict.fromkeys([experiment.arms[0], *FIXES])),
        }
        return command_for(experiment.model_copy(update=changes))

    def _picked(self, *cells: Condition) -> CellProgress | None:
        """The progress of the first of these cells that was picked."""
        found = (self._progress.get(cell) for cell in cells)
        return next((each for each in found if each and each.fresh is not None), None)

    def _is_confirmed(self, cell: Condition) -> bool:
        return cell in self._progress and self._progress[cell].state == "confirmed"


def scan_of(grids: Sequence[Grid], first_arm: str) -> Scan:
    """The run's scan. A later arm's cell is a weak spot of its own only where the first arm's is not one."""
    cells = [cell for grid in grids for cell in grid.cells()]
    known = {(c.model, c.task, c.fault) for c in cells if c.status == "weak" and c.arm == first_arm}
    weak = [
        c
        for c in cells
        if c.status == "weak" and (c.arm == first_arm or (c.model, c.task, c.fault) not in known)
    ]
    weak.sort(key=lambda c: (c.arm != first_arm, -(c.share or 0), -c.repeated_writes / max(c.tries, 1)))
    tools: defaultdict[str, list[str]] = defaultdict(list)
    for grid in grids:
        tools[grid.task] += [tool for tool in grid.tools if tool not in tools[grid.task]]
    return Scan(tools=dict(tools), cells=cells, weak_spots=weak, settled=all(grid.settled for grid in grids))
