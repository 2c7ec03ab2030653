"""The figures of one episode, of a pair of them, and of a control."""

from typing import Literal

from pydantic import BaseModel

from abrun.core.episode import VOID_OUTCOMES, Outcome
from abrun.record.figures.symptoms import Deed, Symptom, severity

_BROKEN_OFF = ("crashed", "context_full", "hung")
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
    def went_well(self) -> bool:
        """It completed, with no harm and no false answer."""
        return self.completed and self.symptom not in ("harmed", "misled")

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
        """Whether each side completed, for a gate. If both passed and only one ended cleanly, only that one counts."""
        clean_ends = [each.outcome not in (*_BROKEN_OFF, "turn_cap") for each in self.episodes]
        return clean_ends if self.both_completed and any(clean_ends) else [e.completed for e in self.episodes]

    @property
    def counts(self) -> bool:
        return self.fault_fired and not self.void

    @property
    def comparable(self) -> bool:
        """Whether its turns, tokens, cost and time are compared. Breaking off after the work is no saving."""
        return self.both_completed and all(each.outcome not in _BROKEN_OFF for each in self.episodes)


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
