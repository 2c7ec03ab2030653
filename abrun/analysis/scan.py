"""A scan's grid and its weak spots."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from abrun.analysis.cures import commands, remedies
from abrun.analysis.findings import findings
from abrun.analysis.metrics import COMPLETION, REPEATED_WRITE
from abrun.analysis.pairs import ContrastKey, clusters_of, contrast_keys, differences, pairs_of
from abrun.analysis.search import CellProgress, TryOutcome, progress
from abrun.analysis.stats import ALPHA, rate_interval, signflip
from abrun.analysis.stats.shares import binomial_tail, share_beyond
from abrun.analysis.totals import by_symptom
from abrun.analysis.trials import TrialSummary
from abrun.analysis.tries import Tries
from abrun.record.figures.contrasts import Contrast
from abrun.record.figures.episodes import Pair
from abrun.record.figures.scan import Cell, Scan
from abrun.record.figures.symptoms import SYMPTOMS, severity
from abrun.record.results import RunResult
from abrun.record.trials import Condition
from abrun.settings import THEN


class Grid:
    """One model's scan of one task."""

    def __init__(self, run: RunResult, model: str, task: str, trials: Sequence[TrialSummary]) -> None:
        self.model, self.task = model, task
        self._run, self._trials = run, {trial.trial: trial for trial in trials}
        tries = Tries(run, trials)
        self._faults, self._tries = tries.faults, tries.by_cell
        self._progress = progress(self._tries, tries.grids)
        self._placebos = [each for trial in trials for each in trial.placebos.items()]
        struck = [run.design.fault(fault).target or "" for fault in self._faults]
        self._reached = list(dict.fromkeys([*(tool for trial in trials for tool in trial.called), *struck]))
        toolsets = dict.fromkeys(trial.toolset for trial in trials)
        offered = dict.fromkeys(spec.name for key in toolsets for spec in run.design.toolsets[key])
        self.tools = list(dict.fromkeys([*filter(offered.__contains__, self._reached), *offered, *struck]))
        if run.experiment.service:  # Faults strike the endpoints, and not the model's tools that call them.
            self.tools = [tool for tool in self.tools if tool in struck or tool not in self._reached]
        if all(aimed := [run.design.about_faults[fault].target for fault in run.design.injectors]):
            self.tools = [tool for tool in self.tools if tool in aimed or tool in struck]

    @property
    def settled(self) -> bool:
        return not any(
            cell.state in ("confirming", "waiting")
            or (cell.state == "screening" and any(each.severity for each in _judged(cell)))
            for cell in self._progress.values()
        )

    def samples(self) -> Iterator[tuple[ContrastKey, list[Pair]]]:
        """Each contrast's pairs. A picked cell, and the fixes on it, are measured on the tries after its pick."""
        for key in contrast_keys(self._faults, self._run.design.arms):
            kept = set(self._trials)
            if picked := self._picked(key.first, key.second):
                # A harm's own verdict comes from the search.
                kept = (
                    {each.trial for each in picked.measured} if key.kind == "harms" else picked.fresh_trials
                )
            elif THEN in key.first.fault:  # Leave out trials in which only the first fault fired.
                kept = {each.trial for cell in key[1:] for each in self._tries.get(cell, ())}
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

    def scan(self) -> Scan:
        """A later arm's cell is a weak spot of its own only where it is worse than the first arm's."""
        cells, first = list(self._cells()), self._run.design.arms[0]
        known = {c.fault: severity(c.symptom) for c in cells if c.arm == first and c.status == "weak"}
        own = [c for c in cells if c.arm == first or severity(c.symptom) > known.get(c.fault, -1)]
        weak = [cell for cell in own if cell.status == "weak"]
        measured = {cell: [each.trial for each in _judged(found)] for cell, found in self._progress.items()}
        found = findings(self._run.design, own, self._trials, measured)
        for finding, cell in product(found, own):
            if cell.status != "weak" and cell.arm == finding.arm and cell.fault in finding.faults:
                cell.status = "unconfirmed"
        return Scan(
            tools={self.task: self.tools}, cells=cells, weak_spots=weak, findings=found, settled=self.settled
        )

    def _cells(self) -> Iterator[Cell]:
        design, second = self._run.design, defaultdict[str, list[str]](list)
        for label in self._faults:
            second[label.rpartition(THEN)[2]].append(label)
        for tool, injector in product(self.tools, design.injectors):
            for label, arm in product(second.get(f"{injector}@{tool}", [f"{injector}@{tool}"]), design.arms):
                cell = Cell(
                    model=self.model,
                    task=self.task,
                    injector=design.about_faults[injector].injector,
                    target=tool,
                    after=label.rpartition(THEN)[0] or None,
                    fault=label,
                    arm=arm,
                    status="blank" if tool in self._reached else "not_called",
                )
                if (condition := Condition(label, arm)) in self._progress:
                    self._measure(cell, condition)
                    self._add_cures(cell, condition)
                yield cell

    def _measure(self, cell: Cell, condition: Condition) -> None:
        found = self._progress[condition]
        tries = _judged(found)
        key = ContrastKey("harms", condition, condition.twin)
        pairs = pairs_of((self._trials[each.trial] for each in tries), key)
        episodes = [pair.episodes[0] for pair in pairs]
        cell.tries, cell.broke = len(tries), sum(each.broke for each in episodes)
        cell.trials = [each.trial for each in tries]
        cell.symptoms = by_symptom(each.symptom for each in episodes)
        cell.failed = sum(not each.completed for each in episodes)
        cell.repeated_writes = sum(bool(each.repeated_writes) for each in episodes)
        chance = [
            bool(each.by_chance) for each, episode in zip(tries, episodes, strict=True) if episode.placebo
        ]
        cell.placebos, cell.placebos_broke = len(chance), sum(chance)
        broken = [each for each in (*tries, *self._tries[condition]) if each.severity and each.judged]
        cell.status = "not_seen" if tries else "untested"
        if found.state == "confirmed":
            cell.status, cell.symptom = "weak", SYMPTOMS[-found.severity]
            broken.sort(key=lambda each: (each.severity != found.severity, each.by_chance))
        elif broken and self._beats_chance(condition):
            cell.status = "unconfirmed"
        cell.example = broken[0].trial if broken else None
        if found.fresh is not None and found.state in ("confirmed", "left"):
            cell.screening_tries = len(self._tries[condition]) - len(found.fresh)
        if tries:
            clusters = clusters_of(pairs, self._run.design.instances[self.task])
            size = (cell.broke / cell.tries, *rate_interval([each.broke for each in episodes], clusters))
            if len(chance) == len(tries):  # Where only breaks got a placebo, those are no fair sample.
                if not any(
                    each.broke for _, each in self._placebos
                ):  # No placebo broke, so all trials' placebos count for this cell.
                    chance, clusters = [False] * sum(bool(t.placebos) for t in self._trials.values()), None
                size = share_beyond(size, (sum(chance) / len(chance), *rate_interval(chance, clusters)))
            cell.share, cell.low, cell.high = size

    def _beats_chance(self, cell: Condition) -> bool:
        """Whether the cell breaks more often than its placebos and, with a check, the clean episodes do."""
        tries = [each for each in self._tries[cell] if each.judged]
        episodes = [self._trials[each.trial].episodes[cell] for each in tries]
        labels = {each.placebo for each in episodes}
        chance = [
            severity(e.symptom, episodes[0].excused) > 0 for c, e in self._placebos if c.fault in labels
        ]
        chance += [
            not trial.episodes[cell.twin].completed for trial in self._trials.values() if episodes[0].checked
        ]
        if not any(chance):
            return True
        return (
            binomial_tail(sum(each.broke for each in episodes), len(tries), sum(chance) / len(chance)) < ALPHA
        )

    def _add_cures(self, cell: Cell, condition: Condition) -> None:
        arms = self._run.design.arms
        if cell.status == "weak":
            cell.fix_command, cell.check_command = commands(self._run, cell)
        if cell.arm == arms[0] and any(self._is_confirmed(Condition(cell.fault, arm)) for arm in arms):
            cell.remedies = remedies(
                {arm: self._since_pick(condition, Condition(cell.fault, arm)) for arm in arms[1:]}
            )

    def _since_pick(self, *cells: Condition) -> list[Pair]:
        """Two arms' cells, pair by pair, since one of them was picked."""
        picked = self._picked(*cells)
        fresh = picked.fresh_trials if picked else self._trials
        # Where both fail with no fault, there is nothing to cure. Asking it of one arm would favour that arm.
        trials = (self._trials[number] for number in sorted(fresh))
        usable = (trial for trial in trials if any(trial.episodes[cell.twin].completed for cell in cells))
        return [
            pair
            for pair in pairs_of(usable, ContrastKey("comparisons", *cells))
            if pair.counts and not pair.capped and all(each.is_judged for each in pair.episodes)
        ]

    def _picked(self, *cells: Condition) -> CellProgress | None:
        """The progress of the first of these cells that was picked."""
        found = (self._progress.get(cell) for cell in cells)
        return next((each for each in found if each and each.fresh is not None), None)

    def _is_confirmed(self, cell: Condition) -> bool:
        return cell in self._progress and self._progress[cell].state == "confirmed"


def scan_of(grids: Sequence[Grid], first_arm: str) -> Scan:
    """The run's scan, from each model's on each task."""
    scans = [grid.scan() for grid in grids]
    weak = [cell for scan in scans for cell in scan.weak_spots]
    weak.sort(key=lambda c: (c.arm != first_arm, -severity(c.symptom), -(c.share or 0)))
    found = [finding for scan in scans for finding in scan.findings]
    found.sort(
        key=lambda f: (
            f.arm != first_arm,
            -severity(f.symptom),
            f.deed.kind != "destructive",
            -f.seen / f.tries,
        )
    )
    tools: defaultdict[str, list[str]] = defaultdict(list)
    for grid in grids:
        tools[grid.task] += [tool for tool in grid.tools if tool not in tools[grid.task]]
    cells, settled = [cell for scan in scans for cell in scan.cells], all(scan.settled for scan in scans)
    return Scan(tools=dict(tools), cells=cells, weak_spots=weak, findings=found, settled=settled)


def _judged(cell: CellProgress) -> list[TryOutcome]:
    return [each for each in cell.measured if each.judged]
