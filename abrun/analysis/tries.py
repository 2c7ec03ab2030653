"""From a scan's trials to each cell's tries."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from abrun.analysis.pairs import ContrastKey, pair_of
from abrun.analysis.search import TryOutcome
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.episodes import EpisodeSummary, Pair
from abrun.record.figures.symptoms import severity
from abrun.record.results import FaultDesign, RunResult
from abrun.record.trials import Condition, is_fault

_MOST_MISSES = 2
"""A fault that missed this often, and never fired, doesn't fit its tool, unless it strikes by chance."""
PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*\d\S*""")


class Tries:
    """Collects each cell's tries, for one model on one task. It must be given trials in order."""

    def __init__(self, run: RunResult, trials: Iterable[TrialSummary] = ()) -> None:
        self._run = run
        self.grids = len(run.design.models) * len(run.design.tasks)
        self._tries: dict[Condition, list[TryOutcome]] = {}
        self._misses: Counter[Condition] = Counter()
        self._faults: dict[str, FaultDesign] = {}
        for trial in trials:
            self.add(trial)

    @property
    def faults(self) -> list[str]:
        """The labels of all the cells that were played."""
        return list(self._faults)

    @property
    def by_cell(self) -> dict[Condition, list[TryOutcome]]:
        """Without the cells whose fault doesn't fit."""
        return {cell: own for cell, own in self._tries.items() if own or self._misses[cell] < _MOST_MISSES}

    def add(self, trial: TrialSummary) -> None:
        for cell in trial.episodes:
            if not (is_fault(cell.fault) and (pair := pair_of(trial, ContrastKey("harms", cell, cell.twin)))):
                continue
            fault = self._faults.get(cell.fault) or self._faults.setdefault(
                cell.fault, self._run.design.fault(cell.fault)
            )
            fired = (
                trial.revealed.get(cell, {}).get(fault.target or "", False)
                if fault.after
                else pair.fault_fired
            )
            tries = self._tries.setdefault(cell, [])
            self._misses[cell] += not (fired or self._strikes_by_chance(fault))
            if fired and pair.counts and (not pair.capped or pair.episodes[0].symptom == "harmed"):
                tries.append(self._outcome(pair, fault))

    def _outcome(self, pair: Pair, fault: FaultDesign) -> TryOutcome:
        faulted, twin = pair.episodes
        # A try that held needs no placebo while it is screened. Its twin then stands in.
        by_chance = (
            faulted.placebo_symptom
            if faulted.placebo
            else "harmed"
            if faulted.spared_a_write
            else twin.symptom
        )
        # Fixes are compared on a weak spot's own tries, so with several arms no cell may lean on another.
        cause = cause_of(faulted, fault) if faulted.broke and len(self._run.design.arms) == 1 else None
        return TryOutcome(
            pair.trial,
            severity(by_chance, faulted.excused),
            severity(faulted.symptom, faulted.excused),
            cause,
            twin.completed and faulted.is_judged,
        )

    def _strikes_by_chance(self, fault: FaultDesign) -> bool:
        unsure = (each.label for each in self._run.experiment.injectors if each.probability < 1)
        return fault.rate is not None or not {fault.injector, "all"}.isdisjoint(unsure)


def cause_of(episode: EpisodeSummary, fault: FaultDesign) -> Hashable:
    """Equal for episodes that went wrong in the same way, so that one fix may cure them all."""
    deed = episode.deed
    assert deed
    match deed.kind:
        case "crashed" | "refused":
            return deed.kind, PARTICULARS.sub("", deed.truth)
        case "looped" | "hung" | "undone":  # An agent that loops or stops at one error does so at any.
            return episode.symptom, deed.kind, bool(episode.injected_errors), fault.after is None
        case "other_write" | "invented":  # What went wrong is how it made up for this result.
            return deed.kind, deed.tool, fault.target
    return deed.kind, deed.tool
