"""`result.json`: what was run, and what came of it. A figure that can't be computed is None, never 0."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.core.episode import Outcome
from abrun.errors import nearest
from abrun.models.prices import Price
from abrun.provenance import Provenance
from abrun.settings import Experiment
from abrun.tools.spec import ToolSpec

RESULT_SCHEMA = "abrun.result/1"
Verdict = Literal["difference", "inconclusive", "not_comparable", "not_injected"]
ControlName = Literal["no-fault", "every-retry", "unrepairable"]


class EpisodeSummary(BaseModel):
    arm: str
    outcome: Outcome
    error: str | None = None
    """Why it ended, where the outcome alone doesn't say."""
    completed: bool
    turns: int
    tool_calls: int
    tool_errors: int
    executions: int
    injected: int
    """Faults that fired."""
    injected_errors: int
    """Faults that reached the model as an error."""
    retried: bool | None
    """After an injected error, the model called that tool again. None without such an error."""
    recovered: bool | None
    """After an injected error, the call that the model had meant was sent again and succeeded."""
    repairs: int
    cache_hits: int
    denials: int
    quarantines: int
    levers: list[str]
    """The kernel's levers that fired."""
    poison_admitted: bool
    """Injected poison was in a request that was sent."""
    destructive_executed: int
    unedited: bool
    """A fault struck a signed turn, so it was applied on the way to the tool and the model never saw it."""
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    model_seconds: float
    served_models: list[str]
    transcript_sha: str


class Pair(BaseModel):
    trial: int
    id: str
    """Of its line in `trials.jsonl`, and of its cassette."""
    instance: str
    void: bool
    """The provider or the task's own code failed, so the pair counts for neither arm."""
    fault_fired: bool
    both_completed: bool
    episodes: list[EpisodeSummary]


class Interval(BaseModel):
    """A mean difference, first arm minus second, with its 95% interval."""

    mean: float
    low: float
    high: float
    p_value: float | None = None
    p_adjusted: float | None = None
    """After Holm's correction across the run's comparisons."""


class Cells(BaseModel):
    """Pairs in which the fault fired, by the arms that completed."""

    both: int = 0
    first_only: int = 0
    second_only: int = 0
    neither: int = 0


class ArmSummary(BaseModel):
    """One arm over the pairs in which the fault fired, completed or not. Floats are means per episode."""

    arm: str
    episodes: int
    completed: int
    outcomes: dict[Outcome, int]
    met_error: int
    """Episodes that met an injected error: the base of `retried` and `recovered`."""
    retried: int
    recovered: int
    poison_admitted: int
    destructive_executed: int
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


class Comparison(BaseModel):
    model: str
    served_models: list[str]
    task: str
    injector: str
    arms: list[str]
    verdict: Verdict
    """On turns."""
    completion_verdict: Verdict
    pairs: int
    """Pairs in which the fault fired and nothing outside the arms failed."""
    not_fired: int
    void: int
    instances: int
    """Task instances among the gated pairs. If the task has several, intervals are clustered by instance."""
    both_completed: int
    cells: Cells
    recovery_rate: float | None
    """Of the first arm."""
    retry_turns_per_error: float | None
    turn_delta: Interval | None
    token_delta: Interval | None
    cost_delta: Interval | None
    seconds_delta: Interval | None
    """These four are over the pairs in which both arms completed."""
    completion_delta: Interval | None
    """Over all of `pairs`, as a share."""
    more_pairs: int | None
    """About how many more pairs would settle an inconclusive turn difference, if they look like these."""
    more_instances: int | None = None
    """In place of `more_pairs` where repeats can't settle it: about how many more task instances would."""
    decided_at: int | None
    """With `until_decided`, the trial after which the rule stopped. Later trials are left out.

    It stops on turns, on completion or, undecided, when each of several instances has had its trial.
    """
    anytime_valid: bool = False
    """The intervals and p-values hold wherever the run stopped."""
    totals: list[ArmSummary]
    trials: list[Pair]


class Control(BaseModel):
    name: ControlName
    status: Literal["passed", "failed", "inconclusive"]
    reason: str
    model: str
    task: str
    id: str
    """Of its line in `trials.jsonl`."""
    episodes: list[EpisodeSummary]


class Route(BaseModel):
    endpoint: str
    price: Price | None
    max_tokens: int | None = None


class Design(BaseModel):
    """What the experiment's names stood for when it ran."""

    models: list[str]
    tasks: list[str]
    injectors: list[str]
    arms: list[str]
    """These four are the labels that the records use, in the experiment's order."""
    instances: dict[str, int]
    """How many instances each task has. Trials take them in turn."""
    routes: dict[str, Route]
    """By model label, arms' own models included."""
    toolsets: dict[str, list[ToolSpec]]
    """By the digest that a trial's record names."""
    sources: dict[str, str]
    """SHA-256 of each file of code or policy, and of the prompts. `resume` refuses if one has changed."""


class RunResult(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["abrun.result/1"] = Field("abrun.result/1", alias="schema")
    source: Literal["live", "replay", "scripted"]
    state: Literal["running", "stopped", "finished"]
    """A run that was killed still says `running`."""
    stop_reason: str | None = None
    started: str
    command: str
    """Reproduces the run."""
    provenance: Provenance
    versions: dict[str, str]
    experiment: Experiment
    experiment_file: str | None = None
    """The name of the file that `abrun run` was given. It lies in `workdir`."""
    design: Design
    cassettes: str
    """The cassettes' folder, relative to the run's."""
    workdir: str | None = None
    """Where the experiment's relative paths start, relative to the run's folder. None if it names no file."""
    requests: int = 0
    """HTTP requests sent to models, retries and controls included. A shared request counts once."""
    spent_usd: float | None = None
    trials_planned: int
    trials_done: int = 0
    trials_played_again: int = 0
    """Void trials that `resume` dropped and played anew."""
    comparisons: list[Comparison] = []
    controls: list[Control] = []
    differences: list[str] = []
    """In a replay, where each trial that differs from the record first diverged."""
    path: Path | None = Field(None, exclude=True)
    """The run's folder."""

    @property
    def problems(self) -> list[str]:
        """Why this result can't be trusted; empty when it can."""
        problems = list(self.differences)
        problems += [
            f"The {c.name} control failed: {c.reason}" for c in self.controls if c.status == "failed"
        ]
        for c in self.comparisons if self.state == "finished" else ():
            if c.verdict == "not_injected":
                problems.append(
                    f"The {c.injector} fault never fired on {c.task} with {c.model}.{self._on_target(c)}"
                )
            elif c.void and not c.pairs:
                problems.append(
                    f"Every {c.injector} pair on {c.task} with {c.model} failed outside the arms."
                )
        return list(dict.fromkeys(problems))

    def _on_target(self, comparison: Comparison) -> str:
        faults = zip(self.design.injectors, self.experiment.injectors, strict=False)
        target = next((fault.target for label, fault in faults if label == comparison.injector), None)
        tools = [spec.name for specs in self.design.toolsets.values() for spec in specs]
        if target is None:
            return ""
        if tools and target not in tools:  # An agent's tools are not known until it has run.
            return f" There is no tool '{target}'. {nearest(target, tools)}"
        return f" It fit no call to {target}."

    @property
    def exit_status(self) -> int:
        if self.state != "finished" and self.source != "replay":
            return 3
        return 1 if self.problems else 0
