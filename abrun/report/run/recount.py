"""A run, counted again from its record."""

from typing import NamedTuple

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.trials import TrialSummary


class Recount(NamedTuple):
    result: RunResult
    trials: list[TrialSummary]
    """These hold the episodes that no figure counts too."""


def recount(folder: RunFolder, stored: RunResult) -> Recount:
    trials = sorted((summarise(record, stored) for record in folder.trials()), key=lambda trial: trial.trial)
    return Recount(with_figures(stored, folder, trials), trials)
