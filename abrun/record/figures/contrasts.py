"""The figures of two conditions that are compared, and an arm's totals."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from abrun.core.episode import Outcome
from abrun.record.figures.episodes import Pair
from abrun.record.figures.symptoms import Symptom

Verdict = Literal["difference", "inconclusive", "not_comparable", "not_injected"]


class Interval(BaseModel):
    """A mean difference, first side minus second, with its 95% interval."""

    mean: float
    low: float
    high: float
    p_value: float | None = None
    p_adjusted: float | None = None
    """After Holm's correction across the run's contrasts of this kind."""
    worst_low: float | None = None
    worst_high: float | None = None
    """The 95% interval that assumes nothing but the metric's bounds. None where it has none."""
    unlike: float | None = None
    """Where all pairs agree, the share of pairs that could still be unlike them."""


class CompletionCounts(BaseModel):
    """Pairs in which the fault fired, by the sides that completed."""

    both: int = 0
    first_only: int = 0
    second_only: int = 0
    neither: int = 0


class SideTotals(BaseModel):
    """One side of a contrast, over the pairs in which the fault fired. Floats are means per episode."""

    arm: str
    fault: str
    episodes: int
    completed: int
    pass_k: dict[int, float] = {}
    """The chance that k tries of one instance all complete, where instances were repeated."""
    outcomes: dict[Outcome, int]
    symptoms: dict[Symptom, int] = {}
    placebos: int = 0
    """The episodes that have a placebo."""
    placebo_symptoms: dict[Symptom, int] = {}
    met_error: int | None
    """Episodes that met an injected error: the base of `retried`."""
    retried: int | None
    recoverable: int
    """Episodes with a fault whose clean twin completed: the base of `recovered`."""
    recovered: int
    repeated_writes: int | None
    poison_admitted: int
    destructive_executed: int | None
    """Episodes in which a destructive call ran."""
    turns: float | None
    turns_when_both_completed: float | None
    tool_errors: float | None
    executions: float | None
    repairs: float | None
    cache_hits: float | None
    denials: float | None
    quarantines: float | None
    tokens: float | None
    cost_usd: float | None
    model_seconds: float | None
    wall_seconds: float | None
    user_turns: float | None
    user_cost_usd: float | None
    scores: dict[str, float | None] = {}


class Flip(BaseModel):
    """An instance that one side completed more often than the other."""

    instance: str
    pairs: int
    completed: list[int]
    trial: int
    """The first of its pairs in which the sides differ."""


class Contrast(BaseModel):
    """Two conditions, compared pair by pair. In a harm the first is faulted, and the second its clean twin."""

    model: str
    served_models: list[str]
    task: str
    injector: str
    fault: str
    """The fault's label, which tells apart two uses of one injector."""
    target: str | None
    """None where the fault struck several tools, or none."""
    rate: float | None = None
    arm: str | None
    """In a harm, the arm that both sides played."""
    arms: list[str]
    verdict: Verdict = "inconclusive"
    """The verdict on turns."""
    completion_verdict: Verdict = "inconclusive"
    repeated_writes_verdict: Verdict = "inconclusive"
    score_verdicts: dict[str, Verdict] = {}
    pairs: int
    """Pairs in which the fault fired and nothing outside the arms failed."""
    not_fired: int
    void: int
    capped: int
    """Of `pairs`, those that the turn cap decided. They are no evidence for `completion_verdict`."""
    instances: int
    """Task instances among the pairs that both sides completed. Intervals are clustered by instance."""
    both_completed: int
    cells: CompletionCounts
    recovery_rate: float | None
    retry_turns_per_error: float | None
    repeated_writes: int | None
    """These three are of the first arm, against its own clean episodes."""
    turn_delta: Interval | None
    token_delta: Interval | None
    cost_delta: Interval | None
    seconds_delta: Interval | None
    wall_delta: Interval | None
    """These five are over the pairs that both sides completed."""
    completion_delta: Interval | None
    repeated_writes_delta: Interval | None
    score_deltas: dict[str, Interval] = {}
    """These three are over all of `pairs`. The first two are shares of episodes."""
    flipped: list[Flip] = []
    more_pairs: int | None = None
    """About how many more pairs would settle an inconclusive turn difference, if they look like these."""
    more_instances: int | None = None
    """In place of `more_pairs` where repeats can't settle it: about how many more task instances would."""
    decided_at: int | None = None
    """With `until_decided`, the trial after which the rule stopped. Later trials are left out."""
    anytime_valid: bool = False
    """The intervals and p-values hold wherever the run stopped."""
    totals: list[SideTotals]
    trials: list[Pair]

    @cached_property
    def compared(self) -> int:
        """The pairs behind the turns, tokens, cost and time."""
        return sum(pair.counts and pair.comparable for pair in self.trials)


class CurvePoint(BaseModel):
    rate: float
    episodes: int
    """All that were played at this rate, whether or not the fault fired."""
    completed: int
    low: float
    high: float


class Curve(BaseModel):
    """One arm's completion against the rate of a fault. Rate 0 is its clean episodes."""

    model: str
    task: str
    injector: str
    target: str | None
    arm: str
    points: list[CurvePoint]


class CleanEpisodes(BaseModel):
    """One arm's episodes with no fault, void ones left out. A scan's harms hold only some of them."""

    model: str
    task: str
    arm: str
    episodes: int
    completed: int
    capped: int
    """Those that reached the turn cap."""
    capped_error: str | None = None
    """Why one of them reached it, where a higher cap would not help."""
