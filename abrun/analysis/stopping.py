"""`--until-decided`: when a model and task have had enough trials."""

from collections.abc import Sequence

from abrun.analysis.metrics import COMPLETION, Metric
from abrun.analysis.pairs import completion_evidence, pair_of, pairings
from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.betting import Wealth
from abrun.record.results import RunResult
from abrun.record.trials import TrialSummary

# Either question can stop a contrast, so they share the error rate. Completion needs far fewer pairs.
TURNS_SHARE = 0.8
COMPLETION_SHARE = 0.2


def share_of(metric: Metric) -> float:
    return COMPLETION_SHARE if metric is COMPLETION else TURNS_SHARE


class Stopper:
    """Follows one model on one task. It must be given trials 1, 2, 3… with none left out."""

    def __init__(self, run: RunResult, task: str) -> None:
        self.stopped_at: int | None = None
        design = run.design
        kind = "comparisons" if len(design.arms) > 1 else "harms"
        bound = max(design.about_tasks[task].max_turns - 1, 1)
        self._open = {
            pairing: (Wealth(bound, TURNS_SHARE), Wealth(1, COMPLETION_SHARE))
            for pairing in pairings(design.injectors, design.arms)
            if pairing.kind == kind
        }
        self._alpha = ALPHA / max(len(design.models) * len(design.tasks) * len(self._open), 1)
        self._instances = design.instances[task]

    def add(self, trial: TrialSummary) -> None:
        if self.stopped_at is not None:
            return
        for pairing, (turns, completion) in list(self._open.items()):
            if (pair := pair_of(trial, pairing)) and pair.counts:
                completion.add(completion_evidence(pair))
                if pair.both_completed:
                    turns.add(pair.episodes[0].turns - pair.episodes[1].turns)
            if min(turns.p_value, completion.p_value) < self._alpha:
                del self._open[pairing]
        # A repeat of an instance is no fresh evidence, so after one round nothing more can decide.
        if not self._open or 1 < self._instances <= trial.trial:
            self.stopped_at = trial.trial


def last_trial(
    run: RunResult, task: str, trials: Sequence[TrialSummary]
) -> tuple[list[TrialSummary], int | None]:
    """The unbroken run of trials from the first, as far as the rule went, and where it stopped."""
    stopper, kept = Stopper(run, task), list[TrialSummary]()
    for trial in trials:
        if trial.trial != len(kept) + 1 or stopper.stopped_at is not None:
            break
        kept.append(trial)
        stopper.add(trial)
    return kept, stopper.stopped_at
