"""Which episodes are compared with which, and which pairs count."""

from itertools import product
from typing import NamedTuple

from abrun.core.episode import VOID_OUTCOMES
from abrun.record.results import Design, Pair
from abrun.record.trials import TrialSummary
from abrun.settings import NO_FAULT


class Cell(NamedTuple):
    """One comparison's place in the matrix."""

    model: str
    task: str
    injector: str
    first: str
    second: str


def cells(design: Design) -> list[Cell]:
    axes = product(design.models, design.tasks, design.injectors, design.arms[:1], design.arms[1:])
    return [Cell(*labels) for labels in axes]


def pair_of(trial: TrialSummary, cell: Cell) -> Pair:
    first, second = trial.episodes[cell.injector, cell.first], trial.episodes[cell.injector, cell.second]
    return Pair(
        trial=trial.trial,
        id=trial.id,
        instance=trial.instance,
        void=first.outcome in VOID_OUTCOMES or second.outcome in VOID_OUTCOMES,
        # In either arm: asking it of one alone would select pairs by that arm's behaviour.
        fault_fired=cell.injector == NO_FAULT or bool(first.injected or second.injected),
        both_completed=first.completed and second.completed,
        episodes=[first, second],
    )


def counts(pair: Pair) -> bool:
    return pair.fault_fired and not pair.void
