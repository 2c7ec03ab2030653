"""The scan's rule: which cells get another try, and which are weak spots.

A cell is screened on its first tries, cheaply and loosely. If it looks weak it is picked: those tries are set
aside, and it is tested and measured on fresh ones, so the luck that got it picked is no part of the finding.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

from abrun.analysis.stats import ALPHA, holm, sequential

Key = TypeVar("Key", bound=Hashable)

MEASURED_TRIES = 8
"""The fewest fresh tries that confirm a cause."""
_NOISY_TRIES = 24
"""The fresh tries that measure a cell whose placebos break too."""
FOLLOWING_TRIES = 3
"""The fresh tries that confirm a further cell, if every try and no placebo shows the same cause."""
PATIENCE = 8
"""The trials that a scan waits for a clean episode to complete, or for a tool to be called."""

# Points for a try in which neither broke, only the placebo, only the faulted episode, and both. They are about twice
# the log odds of a cell that breaks 4 in 5 when screening, and 2 in 5 after. Giving up sooner keeps only lucky cells.
_SCREENING, _PICKED, _PASSED_OVER = (-3, -3, 4, -1), 8, -6
_CONFIRMING, _GIVEN_UP = (-1, -3, 3, 0), -12
_STAKES = {0.6: 0.5, 0.95: 0.5}  # A scan looks only for large effects, in a noisy agent or a steady one.


class TryOutcome(NamedTuple):
    """How badly a faulted episode broke, and how badly its placebo did: each a `severity`, 0 if it held."""

    trial: int
    by_chance: int
    severity: int
    cause: Hashable = None
    judged: bool = True
    """False if its twin failed, or nothing can tell how it went. It is then in none of the cell's counts."""


@dataclass(frozen=True)
class CellProgress:
    state: Literal["screening", "confirming", "waiting", "confirmed", "left"]
    """`waiting`: for another cell with its cause to be confirmed. `left` doesn't mean that it is safe."""
    measured: Sequence[TryOutcome]
    """The tries to count and show: the fresh ones once they have settled the cell, otherwise all."""
    fresh: Sequence[TryOutcome] | None = None
    """The tries that came after the cell was picked. None if it wasn't."""
    p_adjusted: float = 1.0
    """From the fresh tries, with Holm's correction across the cells that were picked."""
    severity: int = 0
    """The worst that is confirmed."""
    needs: int = 1
    """The tries that it is sure to need still. A confirmed cell needs some while it may yet prove worse."""

    @property
    def active(self) -> bool:
        """Whether the cell gets a try in the next trial."""
        return self.needs > 0

    @property
    def fresh_trials(self) -> set[int]:
        """The trials of the measured tries that came after the cell was picked."""
        return {each.trial for each in self.measured} & {each.trial for each in self.fresh or ()}


def progress(tries: Mapping[Key, Sequence[TryOutcome]], grids: int = 1) -> dict[Key, CellProgress]:
    """Where each cell stands, from its tries in trial order.

    A run has a grid for each model and task, and they share its one chance of naming a false weak spot.
    """
    found = {cell: _screened(own) for cell, own in tries.items()}
    picked = {cell: each.fresh for cell, each in found.items() if each.fresh is not None}
    leaders = _leaders({cell: tries[cell] for cell in picked})
    tested = {cell: fresh for cell, fresh in picked.items() if cell not in leaders}
    p_values = holm([grids * _p_value(fresh) for fresh in tested.values()])
    for (cell, fresh), p_value in zip(tested.items(), p_values, strict=True):
        if p_value < ALPHA and len(fresh) >= MEASURED_TRIES:
            found[cell] = _confirmed(fresh, p_value)
        elif _is_hopeless(fresh):
            found[cell] = CellProgress("left", fresh, fresh, needs=0)
        else:
            found[cell] = replace(found[cell], needs=max(MEASURED_TRIES - len(fresh), 1))
    for cell, leader in leaders.items():
        if (needs := FOLLOWING_TRIES - len(fresh := picked[cell])) > 0:
            found[cell] = replace(found[cell], needs=needs)
        elif found[leader].state == "confirmed":
            found[cell] = replace(found[leader], measured=fresh, fresh=fresh)
        else:
            found[cell] = replace(found[cell], state="waiting", needs=0)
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
            return CellProgress("left", tries, needs=0)
    return CellProgress("screening", tries)


def _leaders(picked: Mapping[Key, Sequence[TryOutcome]]) -> dict[Key, Key]:
    """For each cell that shows one cause without fail, another that does and has had more tries."""
    first: dict[Hashable, Key] = {}
    leaders = {}
    for cell, own in sorted(picked.items(), key=lambda item: -len(item[1])):
        cause = own[0].cause
        if cause and all(each.cause == cause and not each.by_chance for each in own):
            leaders[cell] = first.setdefault(cause, cell)
    return {cell: leader for cell, leader in leaders.items() if leader != cell}


def _confirmed(fresh: Sequence[TryOutcome], p_value: float) -> CellProgress:
    seen = sorted({each.severity for each in fresh} - {0})
    worst = max(level for level in seen if level == seen[0] or _p_value(fresh, level) < ALPHA)
    is_open = any(level > worst and not _is_hopeless(fresh, level) for level in seen)
    noisy = any(each.by_chance for each in fresh)
    enough = _NOISY_TRIES if noisy else MEASURED_TRIES
    # The test ends on a try that favours the fault, so counting that one would inflate the size. Where placebos break
    # too the bias is larger, so two such tries are left out.
    tipping = [each for each in fresh[enough:] if each.severity and not each.by_chance][-1 - noisy :]
    measured = [each for each in fresh if each not in tipping]
    return CellProgress("confirmed", measured, fresh, p_value, worst, max(enough - len(fresh), is_open))


def _is_hopeless(fresh: Sequence[TryOutcome], level: int = 1) -> bool:
    return min(_points(fresh, _CONFIRMING, level), default=0) <= _GIVEN_UP


def _points(tries: Sequence[TryOutcome], scale: Sequence[int], level: int = 1) -> Iterable[int]:
    return accumulate(scale[2 * (each.severity >= level) + (each.by_chance >= level)] for each in tries)


def _p_value(tries: Sequence[TryOutcome], level: int = 1) -> float:
    """The lowest so far, from the sequential test of whether the fault breaks episodes this badly more than chance."""
    gains, lowest = Counter[int](), 1.0
    for each in tries:
        gains[(each.severity >= level) - (each.by_chance >= level)] += 1
        lowest = min(lowest, sequential.p_value(gains.items(), 1, _STAKES))
    return lowest
