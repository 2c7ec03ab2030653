"""The scan's rule: which cells get another try, and which are weak spots.

A cell is screened on its first tries, cheaply and loosely. If it looks weak it is picked: those tries are set
aside, and it is tested and measured on fresh ones, so the luck that got it picked is no part of the finding.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

from abrun.analysis.pairs import ContrastKey, pairs_of
from abrun.analysis.stats import ALPHA, holm, sequential
from abrun.record.figures import EpisodeSummary
from abrun.record.results import RunResult
from abrun.record.trials import CONTROL_FAULTS, Condition, TrialSummary
from abrun.settings import NO_FAULT

Key = TypeVar("Key", bound=Hashable)

MEASURED_TRIES = 8
"""The fewest fresh tries that a weak spot's size rests on."""
PATIENCE = 8
"""The trials that a scan waits for a clean episode to complete, or for a tool to be called."""
_MOST_MISSES = 2
"""A fault that missed this often, and never fired, doesn't fit its tool, unless it strikes by chance."""

# Points for a try that held, broke with its twin, or broke alone: about twice the log odds against noise of 1 in
# 10, of a cell that breaks 4 in 5 when screening, and 2 in 5 after. Giving up sooner would keep only lucky cells.
_SCREENING, _PICKED, _PASSED_OVER = (-3, -1, 4), 8, -6
_CONFIRMING, _GIVEN_UP = (-1, -1, 3), -7
_STAKES = {0.8: 1.0}  # A scan looks only for large effects, so one large stake is enough.


class TryOutcome(NamedTuple):
    """Whether a faulted episode broke, and whether its clean twin did.

    An episode broke if it failed, or if a write took effect more often in it than in the other.
    """

    trial: int
    clean_broke: bool
    broke: bool


@dataclass(frozen=True)
class CellProgress:
    state: Literal["screening", "confirming", "confirmed", "left"]
    """`left` means that the cell gets no more tries, not that it is safe."""
    measured: Sequence[TryOutcome]
    """The tries to count and show: the fresh ones once they have settled the cell, otherwise all."""
    fresh: Sequence[TryOutcome] | None = None
    """The tries that came after the cell was picked. None if it wasn't."""
    p_adjusted: float = 1.0
    """From the fresh tries, with Holm's correction across the cells that were picked."""

    @property
    def active(self) -> bool:
        """Whether the cell gets a try in the next trial."""
        return self.state in ("screening", "confirming")


class Search:
    """Collects each cell's tries, for one model on one task. It must be given trials in order."""

    def __init__(self, run: RunResult, trials: Iterable[TrialSummary] = ()) -> None:
        self._run = run
        self.grids = len(run.design.models) * len(run.design.tasks)
        self._tries: dict[Condition, list[TryOutcome]] = {}
        self._misses: Counter[Condition] = Counter()
        for trial in trials:
            self.add(trial)

    @property
    def faults(self) -> list[str]:
        """The labels of all the cells that were played."""
        return list(dict.fromkeys(cell.fault for cell in self._tries))

    @property
    def tries(self) -> dict[Condition, list[TryOutcome]]:
        """Without the cells whose fault doesn't fit."""
        return {cell: own for cell, own in self._tries.items() if own or self._misses[cell] < _MOST_MISSES}

    def add(self, trial: TrialSummary) -> None:
        for cell in trial.episodes:
            if cell.fault == NO_FAULT or cell.fault in CONTROL_FAULTS:
                continue
            (pair,) = pairs_of([trial], ContrastKey("harms", cell, cell.twin))
            tries = self._tries.setdefault(cell, [])
            self._misses[cell] += not (pair.fault_fired or self._strikes_by_chance(cell.fault))
            if pair.counts and not pair.capped:
                faulted, twin = pair.episodes
                spared = faulted.completed and faulted.spared_a_write
                tries.append(TryOutcome(trial.trial, not twin.completed or spared, damage(faulted) > 0))

    def _strikes_by_chance(self, fault: str) -> bool:
        about = self._run.design.fault(fault)
        unsure = (each.label for each in self._run.experiment.injectors if each.probability < 1)
        return about.rate is not None or not {about.injector, "all"}.isdisjoint(unsure)


def damage(episode: EpisodeSummary) -> int:
    """One for a failed task, and one for a repeated write."""
    return (not episode.completed) + bool(episode.repeated_writes)


def progress(tries: Mapping[Key, Sequence[TryOutcome]], grids: int = 1) -> dict[Key, CellProgress]:
    """Where each cell stands, from its tries in trial order.

    A run has a grid for each model and task, and they share its one chance of naming a false weak spot.
    """
    found = {cell: _screened(own) for cell, own in tries.items()}
    picked = {cell: each.fresh for cell, each in found.items() if each.fresh is not None}
    p_values = holm([grids * _p_value(fresh) for fresh in picked.values()])
    for (cell, fresh), p_value in zip(picked.items(), p_values, strict=True):
        if p_value < ALPHA and len(fresh) >= MEASURED_TRIES:
            # The try that tips the test is bound to be a break, so counting it would inflate the size.
            found[cell] = CellProgress(
                "confirmed", fresh[: max(len(fresh) - 1, MEASURED_TRIES)], fresh, p_value
            )
        elif min(_points(fresh, _CONFIRMING), default=0) <= _GIVEN_UP:
            found[cell] = CellProgress("left", fresh, fresh)
    return found


def finished(tries: Mapping[Key, Sequence[TryOutcome]], trials: int, instances: int, grids: int = 1) -> bool:
    """Whether the scan is over after so many trials. A tool that the agent doesn't call can't keep it going."""
    long_ago = trials - max(instances, PATIENCE)
    active = (tries[cell] for cell, each in progress(tries, grids).items() if each.active)
    return all((own[-1].trial if own else 0) <= long_ago for own in active)


def _screened(tries: Sequence[TryOutcome]) -> CellProgress:
    for count, points in enumerate(_points(tries, _SCREENING), 1):
        if points >= _PICKED:
            return CellProgress("confirming", tries, fresh=tries[count:])
        if points <= _PASSED_OVER:
            return CellProgress("left", tries)
    return CellProgress("screening", tries)


def _points(tries: Sequence[TryOutcome], scale: tuple[int, int, int]) -> Iterable[int]:
    held, both, alone = scale
    return accumulate((both if t.clean_broke else alone) if t.broke else held for t in tries)


def _p_value(tries: Sequence[TryOutcome]) -> float:
    """The lowest so far, from the sequential test of whether the faulted episode breaks more often than its twin."""
    gains, lowest = Counter[int](), 1.0
    for each in tries:
        gains[each.broke - each.clean_broke] += 1
        lowest = min(lowest, sequential.p_value(gains.items(), 1, _STAKES))
    return lowest
