"""A run, counted again from its record."""

from typing import NamedTuple

from abrun.analysis.episodes import summarise
from abrun.analysis.trials import TrialSummary
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, without_contrasts
from abrun.replaying.figures import counted


class Recount(NamedTuple):
    result: RunResult
    """Its `differences` say where `result.json` has been edited."""
    trials: list[TrialSummary]
    """These hold the episodes that no figure counts too."""


def recount(folder: RunFolder) -> Recount:
    stored = without_contrasts(folder.result())
    trials = [summarise(record, stored) for record in folder.trials()]
    trials.sort(key=lambda trial: (trial.trial, trial.id))
    return Recount(counted(folder, stored, trials), trials)
