"""What fixes do to a weak spot, and the commands that try them."""

from collections.abc import Mapping, Sequence

from abrun.analysis.stats import ALPHA, holm, signflip
from abrun.commands import command_for
from abrun.record.figures.episodes import Pair
from abrun.record.figures.scan import Cell, Remedy
from abrun.record.figures.symptoms import severity
from abrun.record.results import RunResult
from abrun.settings import DEFAULT_TRIALS_OF_A_SCAN, FIXES, REQUEST, InjectorSettings

_CURED = 8
"""A fix has cured a weak spot if at most one episode in this many still breaks."""


def remedies(by_arm: Mapping[str, Sequence[Pair]]) -> list[Remedy]:
    """What each later arm does to one cell of the first. A fix that turns a stop into harm makes it worse."""
    tried = {
        arm: [[severity(each.symptom, each.excused) for each in pair.episodes] for pair in pairs]
        for arm, pairs in by_arm.items()
        if pairs
    }
    spared = [[first - later for first, later in own] for own in tried.values()]
    found = []
    for arm, gains, p_value in zip(tried, spared, holm(list(map(signflip.p_value, spared))), strict=True):
        before, after = (sum(map(bool, side)) for side in zip(*tried[arm], strict=True))
        remedy = Remedy(arm=arm, effect="no_effect_seen", tries=len(gains), broke=after, first_broke=before)
        if p_value < ALPHA and sum(gains) < 0:
            remedy.effect = "worsens"
        elif p_value < ALPHA:
            remedy.effect = "cures" if after <= remedy.tries // _CURED else "helps"
        found.append(remedy)
    return found


def commands(run: RunResult, cell: Cell) -> tuple[str | None, str | None]:
    """One that tries the ready-made fixes on the cell, and one that fails for as long as it is a weak spot."""
    experiment, design = run.experiment, run.design
    own = {
        "models": [experiment.models[design.models.index(cell.model)]],
        "tasks": [experiment.tasks[design.tasks.index(cell.task)]],
        "injectors": [_aimed(run, label) for label in (cell.after, cell.fault) if label],
    }
    arm = experiment.arms[design.arms.index(cell.arm)]
    # A cell that was confirmed just before a low cap might not be confirmed under it again.
    as_a_test = {
        "arms": [arm],
        "fail_on": cell.symptom,
        "trials": max(experiment.trials, DEFAULT_TRIALS_OF_A_SCAN),
    }
    check = command_for(experiment.model_copy(update=own | as_a_test))
    if any(not isinstance(arm, str) for arm in experiment.arms) or set(FIXES) <= set(experiment.arms):
        return None, check
    arms = list(dict.fromkeys([experiment.arms[0], *FIXES]))
    return command_for(experiment.model_copy(update=own | {"arms": arms, "fail_on": None})), check


def _aimed(run: RunResult, label: str) -> InjectorSettings:
    """The settings that the scan was given for a cell's fault, aimed at that cell alone."""
    fault = run.design.fault(label)
    given = (
        each for name in (fault.injector, "all") for each in run.experiment.injectors if each.label == name
    )
    settings = next(given)
    changes = {"at": fault.at, "rate": fault.rate, "target": fault.target}
    if (number := (fault.target or "").removeprefix(f"{REQUEST} ")).isdigit():
        changes |= {"at": int(number), "target": None}
    return settings.model_copy(
        update=changes | {"name": fault.injector if settings.label == "all" else settings.name}
    )
