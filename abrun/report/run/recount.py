"""A run, counted again from its record."""

from typing import NamedTuple

from abrun.analysis.episodes import summarise
from abrun.analysis.trials import TrialSummary
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, without_contrasts
from abrun.record.trials import TrialRecord
from abrun.replaying.figures import counted

Answers = dict[tuple[str, str, str], str]
"""By the trial's id, the fault and the arm."""
_ANSWER = 2000


class Recount(NamedTuple):
    result: RunResult
    """Its `differences` say where `result.json` has been edited."""
    trials: list[TrialSummary]
    """These hold the episodes that no figure counts too."""
    answers: Answers


def recount(folder: RunFolder, stored: RunResult | None = None) -> Recount:
    """`stored` is the folder's result, if the caller has read it already."""
    stored = without_contrasts(stored or folder.result())
    trials: list[TrialSummary] = []
    answers: Answers = {}
    for record in folder.trials():
        trials.append(summarise(record, stored))
        answers |= answers_in(record)
    trials.sort(key=lambda trial: (trial.trial, trial.id))
    return Recount(counted(folder, stored, trials), trials, answers)


def answers_in(record: TrialRecord) -> Answers:
    """The end of each episode's last answer."""
    return {(record.id, *play.condition): play.episode.answer.strip()[-_ANSWER:] for play in record.plays}
