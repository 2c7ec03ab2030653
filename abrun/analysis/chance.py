"""Uses placebos and reruns to tell whether a clean twin is a fair reference."""

from collections.abc import Iterable

from abrun.analysis.stats.shares import binomial_tail
from abrun.analysis.trials import TrialSummary
from abrun.record.trials import RERUN

MOST_RERUNS = 4
"""A rerun that got other replies may fail by chance, so it takes this many failures in a row."""
_SURE = 0.02
_FEWEST_TO_SAY = 3


def shared_state(trial: TrialSummary) -> str | None:
    """Why the trial's episodes seem to reach each other's state: a clean episode that can't be played again."""
    reruns = {
        condition: each for condition, each in trial.episodes.items() if condition.fault.startswith(RERUN)
    }
    if not reruns or not all(each.broke for each in reruns.values()):
        return None
    first = next(iter(reruns.values()))
    if not (first.inherited or len(reruns) >= MOST_RERUNS):
        return None
    how = "made other writes" if first.completed or not first.checked else "failed its check"
    return (
        f"Episodes share state. The clean episode of {trial.id} completed, and {how} when it was played again with no "
        "fault. So one episode finds what another left behind, in a database, a service, a file or a global, and "
        "faults would be blamed for that."
    )


class Unlike:
    """Counts the trials, of a task with no check, in which a second try with no fault had a symptom."""

    def __init__(self, trials: Iterable[TrialSummary] = ()) -> None:
        self.trials = self.unlike = 0
        for trial in trials:
            self.add(trial)

    def add(self, trial: TrialSummary) -> None:
        if (first := next(iter(trial.fresh_tries), None)) and not first.checked:
            self.trials += 1
            self.unlike += first.broke

    @property
    def mostly(self) -> bool:
        return self.trials >= _FEWEST_TO_SAY and 3 * self.unlike >= 2 * self.trials

    @property
    def surely(self) -> bool:
        return self.mostly and binomial_tail(self.unlike, self.trials, 0.5) < _SURE

    def sentence(self, task: str) -> str:
        return (
            f"With no fault, `{task}` made other writes than its clean twin in {self.unlike} of {self.trials} trials, "
            "so the twin can't show what should have happened. Give it a check: --check, or a Task's `completed`."
        )
