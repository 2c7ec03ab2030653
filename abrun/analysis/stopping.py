"""`--until-decided`: when a model and task have had enough trials."""

from collections.abc import Sequence

from abrun.analysis.gate import MarginCheck, judged
from abrun.analysis.metrics import Metric
from abrun.analysis.pairs import Matchup, completion_evidence, matchups, pair_of, twin_cut
from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.betting import Wealth, reach
from abrun.record.figures import Pair
from abrun.record.results import RunResult
from abrun.record.trials import TrialSummary

# Either question can stop a contrast, so they share the error rate. Completion needs far fewer pairs.
TURNS_SHARE = 0.8
COMPLETION_SHARE = 0.2
_NEARLY_DECIDED = 0.25


def share_of(metric: Metric) -> float:
    return COMPLETION_SHARE if metric.binary else TURNS_SHARE


class _Bets:
    """One contrast's p-values as the analysis will find them, kept up a pair at a time."""

    def __init__(self, max_turns: int) -> None:
        self._turns = Wealth(reach(max(max_turns - 1, 1), 1), TURNS_SHARE)
        self._completion, self._uncapped, self._writes = (Wealth(1, COMPLETION_SHARE) for _ in range(3))

    def add(self, pair: Pair) -> None:
        if not pair.counts:
            return
        first, second = pair.episodes
        self._completion.add(first.completed - second.completed)
        self._uncapped.add(completion_evidence(pair))
        if pair.comparable:
            self._turns.add(0 if twin_cut(pair) else first.turns - second.turns)
        if first.repeated_writes is not None and second.repeated_writes is not None:
            self._writes.add(bool(first.repeated_writes) - bool(second.repeated_writes))

    @property
    def p_value(self) -> float:
        completion = max(self._completion.p_value, self._uncapped.p_value)
        return min(self._turns.p_value, completion, self._writes.p_value)


class Stopper:
    """Follows one model on one task. It must be given trials 1, 2, 3… with none left out."""

    def __init__(self, run: RunResult, task: str) -> None:
        self.stopped_at: int | None = None
        self._design = design = run.design
        self._instances = design.instances[task]
        self._checks: dict[Matchup, MarginCheck] = {}
        self._bets: dict[Matchup, _Bets] = {}
        if (margin := run.experiment.margin) is not None:
            self._checks = {matchup: MarginCheck(run, task, margin) for matchup in judged(design)}
        else:
            contrasts = [p for p in matchups(design.injectors, design.arms) if p.kind != "clean"]
            self._bets = {matchup: _Bets(design.about_tasks[task].max_turns) for matchup in contrasts}

    def add(self, trial: TrialSummary) -> None:
        if self.stopped_at is not None:
            return
        for followed in (self._checks, self._bets):
            for matchup, evidence in followed.items():
                if pair := pair_of(trial, matchup):
                    evidence.add(pair)
        decided = self._gate_decided() if self._checks else self._contrasts_decided()
        # A repeat of an instance is no fresh evidence, so after one round nothing more can decide.
        if decided or 1 < self._instances <= trial.trial:
            self.stopped_at = trial.trial

    def _gate_decided(self) -> bool:
        verdicts = {check.verdict for check in self._checks.values()}
        return "block" in verdicts or verdicts == {"pass"}

    def _contrasts_decided(self) -> bool:
        """Every comparison, or with one arm every harm. A fix's harm may be nil, so it is waited for only if near."""
        harms, comparisons = (self._undecided(kind) for kind in ("harms", "comparisons"))
        if len(self._design.arms) == 1:
            return bool(self._bets) and not harms
        return not comparisons and all(p_value > _NEARLY_DECIDED for p_value in harms)

    def _undecided(self, kind: str) -> list[float]:
        """The p-values that Holm's correction might not let through, whatever the other models and tasks show."""
        p_values = [bets.p_value for matchup, bets in self._bets.items() if matchup.kind == kind]
        family = len(p_values) * len(self._design.models) * len(self._design.tasks)
        return [p_value for p_value in p_values if p_value * family >= ALPHA]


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
