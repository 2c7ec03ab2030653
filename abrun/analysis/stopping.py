"""`--until-decided`: when a comparison has had enough trials."""

from abrun.analysis.stats import ALPHA
from abrun.analysis.stats.betting import Wealth
from abrun.analysis.stats.pairs import Cell, cells, counts, pair_of
from abrun.record.results import Design, Pair
from abrun.record.trials import CONTROLS_TRIAL, TrialSummary
from abrun.settings import Experiment

# Either question can stop a comparison, so they share the error rate. Completion needs far fewer pairs.
TURNS_SHARE = 0.8
COMPLETION_SHARE = 0.2


def turn_bound(experiment: Experiment) -> int:
    """The most by which two episodes' turns can differ."""
    return max(experiment.max_turns - 1, 1)


class Rule:
    """One comparison's stopping rule. It must be given trials 1, 2, 3… with none left out."""

    def __init__(self, experiment: Experiment, design: Design, task: str) -> None:
        self.stopped_at: int | None = None
        self._turns = Wealth(turn_bound(experiment), TURNS_SHARE)
        self._completion = Wealth(1, COMPLETION_SHARE)
        comparisons = len(design.models) * len(design.tasks) * len(design.injectors) * (len(design.arms) - 1)
        self._alpha = ALPHA / comparisons
        self._instances = design.instances.get(task, 1)

    def add(self, pair: Pair) -> None:
        if self.stopped_at is not None:
            return
        first, second = pair.episodes
        if counts(pair):
            self._completion.add(first.completed - second.completed)
            if pair.both_completed:
                self._turns.add(first.turns - second.turns)
        # A repeat of an instance is no fresh evidence, so after one round nothing more can decide.
        spent = self._instances > 1 and pair.trial >= self._instances
        if spent or min(self._turns.p_value, self._completion.p_value) < self._alpha:
            self.stopped_at = pair.trial


class Stopper:
    """Follows a run, and says when a model and task need no more trials."""

    def __init__(self, experiment: Experiment, design: Design) -> None:
        self._rules: dict[tuple[str, str], dict[Cell, Rule]] = {}
        for cell in cells(design):
            self._rules.setdefault((cell.model, cell.task), {})[cell] = Rule(experiment, design, cell.task)
        self._next = dict.fromkeys(self._rules, 1)
        self._early: dict[tuple[str, str, int], TrialSummary] = {}

    def add(self, summary: TrialSummary) -> None:
        """A trial waits for all before it: short episodes finish first, and are no fair sample."""
        key = (summary.model, summary.task)
        if summary.trial == CONTROLS_TRIAL:
            return
        self._early[*key, summary.trial] = summary
        while trial := self._early.pop((*key, self._next[key]), None):
            self._next[key] += 1
            for cell, rule in self._rules[key].items():
                rule.add(pair_of(trial, cell))

    def decided(self, model: str, task: str) -> bool:
        return all(rule.stopped_at is not None for rule in self._rules[model, task].values())
