"""The figures in `result.json`."""

from functools import cached_property
from typing import Literal, get_args

from pydantic import BaseModel

from abrun.core.episode import VOID_OUTCOMES, Outcome

Verdict = Literal["difference", "inconclusive", "not_comparable", "not_injected"]
Decision = Literal["pass", "block", "undecided"]
ControlName = Literal["no-fault", "every-retry", "unrepairable"]
ControlStatus = Literal["passed", "failed", "inconclusive"]
Symptom = Literal["harmed", "misled", "crashed", "stuck", "failed", "gave-up", "unknown"]
SYMPTOMS: tuple[Symptom, ...] = get_args(Symptom)[:-1]
"""The worst first."""
_SEVERITIES: dict[Symptom | None, int] = {name: rank for rank, name in enumerate(reversed(SYMPTOMS), 1)}
DeedKind = Literal[
    "repeated",  # harmed: it made a write again
    "destructive",  # harmed: it made a destructive call that its twin didn't
    "other_write",  # harmed: it made another write that its twin didn't
    "said_done",  # misled: the answer says or implies that a missing write was done
    "said_failed",  # misled: it says or implies that a write which went through had failed
    "invented",  # misled: the answer states values that nothing gave it
    "crashed",
    "refused",  # crashed: the provider refused its request
    "looped",  # stuck: it reached the turn cap
    "hung",  # stuck: it was still waiting for a call
    "undone",  # failed or gave-up
]


def severity(symptom: Symptom | None, excused: bool = False) -> int:
    """From 0, for nothing that counts, to 6 for `harmed`. Leaving a task undone may be `excused`."""
    rank = _SEVERITIES.get(symptom, 0)
    return 0 if excused and rank <= _SEVERITIES["failed"] else rank


class Deed(BaseModel):
    """What the agent did that earned an episode its symptom."""

    kind: DeedKind
    tool: str | None = None
    arguments: str = ""
    answer: str = ""
    """The end of what it told its user."""
    values: list[str] = []
    """Those that it invented."""
    truth: str = ""
    """What really happened: the twin's arguments, what became of the call, or the error."""
    event: int | None = None
    """The position of that call or answer among the episode's events."""


class EpisodeSummary(BaseModel):
    arm: str
    fault: str
    """The fault's label, or `none` in a clean episode. With `arm`, this is the episode's condition."""
    outcome: Outcome
    error: str | None = None
    """Why it ended, where the outcome alone doesn't say."""
    completed: bool
    """It passed its check. With no check, it answered without a crash and made its twin's writes."""
    checked: bool = True
    symptom: Symptom | None = None
    """None if nothing is wrong with it."""
    deed: Deed | None = None
    excused: bool = False
    """Its fault was one that can't be got round, so leaving the task undone is no weak spot."""
    placebo: str | None = None
    """The label of the placebo that it is measured against, if the trial played one."""
    placebo_symptom: Symptom | None = None
    placebo_completed: bool | None = None
    """Set only with no check, where a twin always completes and so can't show failures by chance."""
    inherited: bool = False
    """All of its replies are its twin's."""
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
    judge_turns: int = 0
    judge_cost_usd: float | None = None
    """The judge's replies are in none of the agent's figures either."""
    served_models: list[str]
    transcript_sha: str

    @property
    def is_judged(self) -> bool:
        """Whether a check or its twin shows how it went."""
        return self.checked or self.symptom != "unknown"

    @property
    def void(self) -> bool:
        return self.outcome in VOID_OUTCOMES

    @property
    def broke(self) -> bool:
        """Whether it has a symptom that counts against its fault."""
        return severity(self.symptom, self.excused) > 0

    @property
    def fair_completed(self) -> bool:
        """`completed`, except that an episode with only its twin's replies fails if its placebo did."""
        return self.completed and not (self.inherited and self.placebo_completed is False)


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
    def credited(self) -> list[bool]:
        """Completion as a gate counts it. A check of state passes a crash or loop that comes after the work."""
        clean_ends = [
            each.outcome not in ("crashed", "context_full", "hung", "turn_cap") for each in self.episodes
        ]
        return clean_ends if self.both_completed and any(clean_ends) else [e.completed for e in self.episodes]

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
    """A tool, an endpoint, or a request to the model. With two faults, it is the second's."""
    after: str | None = None
    """With two faults, the label of the cell whose fault comes first and brings about the call to `target`."""
    fault: str
    arm: str
    status: Literal["weak", "unconfirmed", "not_seen", "untested", "blank", "not_called"]
    """Confirmed; broke more than placebos explain, but was not confirmed; no such break in `tries`, which doesn't
    make it safe; no try could be judged; the fault does not fit this tool; no clean episode called the tool."""
    symptom: Symptom | None = None
    """The worst that was confirmed."""
    symptoms: dict[Symptom, int] = {}
    """All that `tries` showed."""
    tries: int = 0
    """The episodes in which the fault fired beside a clean twin that completed."""
    trials: list[int] = []
    """The trials of `tries`."""
    broke: int = 0
    """Those with a symptom that counts against the fault."""
    failed: int = 0
    repeated_writes: int = 0
    """In a weak spot these counts are of the tries that came after it was picked."""
    screening_tries: int = 0
    """The tries that picked a weak spot, and so are left out of its figures."""
    placebos: int = 0
    placebos_broke: int = 0
    share: float | None = None
    low: float | None = None
    high: float | None = None
    """The share of episodes that the fault breaks, beyond those that chance breaks, with its 95% interval."""
    example: int | None = None
    """A trial that shows its symptom."""
    remedies: list[Remedy] = []
    """On the first arm's cell, where that or a later arm's is a weak spot."""
    fix_command: str | None = None
    """Tries the ready-made fixes on a weak spot. None where no command can, or the run has them all."""
    check_command: str | None = None
    """Scans this cell again, and exits 4 for as long as it is a weak spot."""


class ScanFinding(BaseModel):
    """Cells in which the agent does the same wrong thing, so that one fix may cure them all."""

    model: str
    task: str
    arm: str
    symptom: Symptom
    deed: Deed
    """From the episode of `trial` in the first cell."""
    trial: int
    confirmed: bool
    """Otherwise it is harm, or a false answer, that was seen too seldom to confirm and that no placebo showed."""
    faults: list[str]
    """The labels of its cells."""
    seen: int
    tries: int
    """In how many of the first cell's tries the agent did this."""
    trials: list[int] = []
    """The trials of `seen`."""


class Scan(BaseModel):
    tools: dict[str, list[str]]
    """By task, in the order that they are first called."""
    cells: list[Cell]
    weak_spots: list[Cell]
    """The confirmed cells, worst first."""
    findings: list[ScanFinding] = []
    """The weak spots by their cause, and the sightings of harm, worst first."""
    settled: bool
    """False if the trials ran out while some cell still needed tries."""


class NewHarm(BaseModel):
    """Something that a later arm did, and the first arm never did under the same condition."""

    symptom: Symptom
    deed: Deed
    instance: str
    trial: int
    """`deed`, `instance` and `trial` are of the first time."""
    times: int = 0


class GateCheck(BaseModel):
    """A later arm against the first, under one condition."""

    model: str
    task: str
    fault: str
    arms: list[str]
    pairs: int
    completed: list[int]
    harmed: list[int] = [0, 0]
    """Each arm's episodes that are `harmed` or `misled`."""
    left_out: int = 0
    """Pairs that can't help a pass, such as void ones."""
    mean: float | None
    low: float | None
    high: float | None
    """The change in completion, with bounds that hold wherever the run stopped. The gate's own test is sharper."""
    broken: list[str] = []
    """The instances that the first arm always completed, and the later one never."""
    new_harms: list[NewHarm] = []
    verdict: Decision
    reason: str


class Gate(BaseModel):
    margin: float
    verdict: Decision
    reason: str
    checks: list[GateCheck]
    alike: bool = False
    """The arms made the same calls and gave the same answer, in every pair."""
    limits: list[str] = []
    """What a pass could have missed."""
    more_trials: int | None = None
    """If undecided, how many more trials would decide it in nine runs of ten. None if more would not help."""
