"""The figures in `result.json`."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from abrun.core.episode import Outcome

Verdict = Literal["difference", "inconclusive", "not_comparable", "not_injected"]
Decision = Literal["pass", "block", "undecided"]
ControlName = Literal["no-fault", "every-retry", "unrepairable"]
ControlStatus = Literal["passed", "failed", "inconclusive"]


class EpisodeSummary(BaseModel):
    arm: str
    fault: str
    """The fault's label, or `none` in a clean episode. With `arm`, this is the episode's condition."""
    outcome: Outcome
    error: str | None = None
    """Why it ended, where the outcome alone doesn't say."""
    completed: bool
    reason: str | None = None
    """What the check said."""
    scores: dict[str, float] = {}
    turns: int
    tool_calls: int
    tool_errors: int | None
    executions: int | None
    injected: int
    """Faults that fired."""
    struck: str | None = None
    """The tool that the first of them struck."""
    injected_errors: int | None
    """Faults that reached the agent as an error."""
    retried: bool | None
    """After an injected error, that tool was called again. None without such an error."""
    recovered: bool | None
    """It completed despite the fault. None unless the fault fired and the clean twin completed."""
    repeated_writes: list[str] | None = None
    """The writes that took effect more often than in the clean twin."""
    spared_a_write: bool = False
    """The clean twin repeated a write and this episode did not. It shows how often that differs by chance."""
    repairs: int
    cache_hits: int
    denials: int
    quarantines: int
    levers: list[str]
    """The kernel's levers that fired."""
    poison_admitted: bool
    """Injected poison was in a request that was sent."""
    destructive_executed: int | None
    unedited: bool
    """The provider would not take the corrupted call, so the model was shown its own."""
    form: str | None = None
    """How the model was shown the corrupted call, if not as it stood."""
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    model_seconds: float
    wall_seconds: float | None = None
    user_turns: int = 0
    user_tokens: int | None = None
    user_cost_usd: float | None = None
    """These three are a simulated user's, and are in none of the agent's figures."""
    served_models: list[str]
    transcript_sha: str


class Pair(BaseModel):
    trial: int
    id: str
    """The trial's id, which names its line in `trials.jsonl` and its cassette."""
    instance: str
    void: bool
    """The provider failed or the world could not be set up, so the pair counts for neither side."""
    fault_fired: bool
    both_completed: bool
    capped: bool = False
    """One episode completed, and the turn cap stopped the other too early to say that it would not have."""
    episodes: list[EpisodeSummary]

    @property
    def counts(self) -> bool:
        return self.fault_fired and not self.void

    @property
    def comparable(self) -> bool:
        """Whether its turns, tokens, cost and time are compared. Crashing after the work is done is no saving."""
        return self.both_completed and all(
            e.outcome not in ("crashed", "context_full") for e in self.episodes
        )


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


class Control(BaseModel):
    name: ControlName
    status: ControlStatus
    reason: str
    model: str
    task: str
    trials: int = 1
    """How many trials it read."""
    id: str
    """The id of the trial that decided its status."""
    episodes: list[EpisodeSummary]
    """That trial's episodes, one for each arm."""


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


class Remedy(BaseModel):
    """What a later arm does to a cell, against the first arm, in trials where either's clean episode completed."""

    arm: str
    effect: Literal["cures", "helps", "worsens", "no_effect_seen"]
    tries: int
    broke: int
    first_broke: int


class Cell(BaseModel):
    """One fault at one tool, in one arm. Its pairs are in the harm with the same `fault` and `arm`."""

    model: str
    task: str
    injector: str
    target: str
    fault: str
    arm: str
    status: Literal["weak", "unconfirmed", "not_seen", "untested", "blank", "not_called"]
    """`weak`: confirmed. `unconfirmed`: it broke, but that could be chance. `not_seen`: it never broke, which doesn't
    show that it is safe. `untested`: the fault never fired where a clean twin completed. `blank`: the fault doesn't
    fit this tool. `not_called`: no clean episode called the tool."""
    tries: int = 0
    """Faulted episodes whose clean twin completed."""
    broke: int = 0
    """Episodes that failed, or repeated a write, where their clean twin completed."""
    failed: int = 0
    repeated_writes: int = 0
    """In a weak spot these four count only the tries that came after it was picked."""
    screening_tries: int = 0
    """The tries that picked a weak spot, and so are left out of its figures."""
    share: float | None = None
    low: float | None = None
    high: float | None = None
    """The share of episodes that break, with its 95% interval."""
    example: int | None = None
    """A trial in which it broke."""
    remedies: list[Remedy] = []
    """On the first arm's cell, where that or a later arm's is a weak spot."""
    fix_command: str | None = None
    """A command that tries the ready-made fixes on a weak spot. None if there is none, or the run has them all."""


class Scan(BaseModel):
    tools: dict[str, list[str]]
    """By task, in the order that they are first called."""
    cells: list[Cell]
    weak_spots: list[Cell]
    """The confirmed cells, worst first."""
    settled: bool
    """False if the trials ran out while some cell still needed tries."""


class GateCheck(BaseModel):
    """Completion under one condition: a later arm minus the first."""

    model: str
    task: str
    fault: str
    arms: list[str]
    pairs: int
    completed: list[int]
    mean: float | None
    low: float | None
    high: float | None
    verdict: Decision
    reason: str


class Gate(BaseModel):
    margin: float
    verdict: Decision
    reason: str
    checks: list[GateCheck]
    more_trials: int | None = None
    """If undecided, about how many more trials, each of a new case where there are cases, would decide it."""
