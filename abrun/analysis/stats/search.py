"""The scan's rule: which cells get another try, and which are weak spots.

A cell is screened on its first tries, cheaply and loosely. If it looks weak, those tries are set aside, and it
is tested and measured on fresh ones, so the luck that got it picked is no part of the finding.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

from abrun.analysis.stats.levels import ALPHA, holm

Key = TypeVar("Key", bound=Hashable)
State = Literal["screening", "confirming", "confirmed", "left"]

MEASURED_TRIES = 8

# Points for a try that held, broke with its twin, or broke alone: about twice the log odds against noise of 1 in
# 10, of a cell that breaks 4 in 5 when screening, and 2 in 5 after. Giving up sooner would keep only lucky cells.
_SCREENING, _PICKED, _PASSED_OVER = (-3, -1, 4), 8, -6
_CONFIRMING, _GIVEN_UP = (-1, -1, 3), -7
_STAKE = 0.8
_LEAST_PATIENCE = 8


class Try(NamedTuple):
    """A faulted episode in which the fault fired, beside its clean twin.

    An episode broke if it failed, or if a write took effect more often in it than in the other.
    """

    trial: int
    clean_broke: bool
    broke: bool


@dataclass(frozen=True)
class Standing:
    state: State
    """`left` is no claim that the cell is safe."""
    measured: Sequence[Try]
    """The tries to count and show: the fresh ones once they have settled the cell, otherwise all."""
    fresh: Sequence[Try] | None = None
    """Those that came after the cell was picked. None if it wasn't."""
    p_adjusted: float | None = None
    """From the fresh tries, with Holm's correction across the cells that were picked. None for other cells."""

    @property
    def active(self) -> bool:
        return self.state in ("screening", "confirming")


def standings(tries: Mapping[Key, Sequence[Try]], grids: int = 1) -> dict[Key, Standing]:
    """Where each cell stands, from its tries in trial order. An active cell is forked in the next trial.

    A run has a grid for each model and task, and they share its one chance of naming a false weak spot.
    """
    found: dict[Key, Standing] = {}
    fresh: dict[Key, Sequence[Try]] = {}
    for cell, played in tries.items():
        found[cell] = Standing("screening", played)
        for count, points in enumerate(_points(played, _SCREENING), 1):
            if points >= _PICKED:
                fresh[cell] = played[count:]
                break
            if points <= _PASSED_OVER:
                found[cell] = Standing("left", played)
                break
    p_values = [min(1.0, grids * _p_value(played)) for played in fresh.values()]
    for (cell, played), adjusted in zip(fresh.items(), holm(p_values), strict=True):
        state: State = "confirming"
        measured = tries[cell]
        if adjusted < ALPHA and len(played) >= MEASURED_TRIES:
            state = "confirmed"
            # The try that tips the test is bound to be a break, so counting it would inflate the size.
            measured = played[: max(len(played) - 1, MEASURED_TRIES)]
        elif min(_points(played, _CONFIRMING), default=0) <= _GIVEN_UP:
            state, measured = "left", played
        found[cell] = Standing(state, measured, played, adjusted)
    return found


def finished(tries: Mapping[Key, Sequence[Try]], trials: int, instances: int, grids: int = 1) -> bool:
    """Whether the scan is over after so many trials. A tool that the agent doesn't call can't keep it going."""
    stale = trials - max(instances, _LEAST_PATIENCE)
    active = (tries[cell] for cell, standing in standings(tries, grids).items() if standing.active)
    return all((played[-1].trial if played else 0) <= stale for played in active)


def _points(tries: Sequence[Try], scale: tuple[int, int, int]) -> Iterable[int]:
    held, both, alone = scale
    return accumulate((both if t.clean_broke else alone) if t.broke else held for t in tries)


def _p_value(tries: Sequence[Try]) -> float:
    """A sign test that holds at every look: a bet on the faulted episode being the one that broke."""
    wealth = accumulate(math.log1p(_STAKE * (t.broke - t.clean_broke)) for t in tries)
    return math.exp(-max([0.0, *wealth]))
