"""`result.json`: what was run, and what came of it. A figure that can't be computed is None, never 0."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.provenance import Provenance
from abrun.record.figures.contrasts import CleanEpisodes, Contrast, Curve
from abrun.record.figures.episodes import Control
from abrun.record.figures.gate import Gate
from abrun.record.figures.scan import Scan
from abrun.record.figures.symptoms import severity
from abrun.references import split_cell
from abrun.settings import NO_FAULT, THEN, Experiment
from abrun.spending.log import Reused, Route
from abrun.tools.spec import ToolSpec

RESULT_SCHEMA = "abrun.result/3"


class FaultDesign(BaseModel):
    injector: str
    target: str | None = None
    at: int | None = None
    rate: float | None = None
    phrase: str = ""
    """Completes "When `tool` …"."""
    after: str | None = Field(None, exclude=True)
    """Of a scan's cell with two faults, the label of the cell whose fault comes first."""


class ArmDesign(BaseModel):
    description: str = ""
    agent: str | None = None
    """The command, where the arm is a user's program."""
    like_first: bool = True
    """It has the first arm's prompts, model and program, so only its middleware can make it differ."""


class TaskDesign(BaseModel):
    max_turns: int
    """The largest turn cap that any of its episodes can get."""
    check: str = ""
    """What the check is: its docstring, or a program's command."""
    credit: str = ""
    """Whose suite it is."""


class Design(BaseModel):
    """What the experiment's names stood for when it ran."""

    models: list[str]
    tasks: list[str]
    injectors: list[str]
    arms: list[str]
    """`models`, `tasks`, `injectors` and `arms` are the labels that the records use, in the experiment's order."""
    instances: dict[str, int]
    """How many instances each task has. Trials take them in turn."""
    order: dict[str, dict[str, str]] = {}
    """For each task, the names of the instances that its trials reach, in that order, each with a lasting key."""
    routes: dict[str, Route]
    """By model label, arms' and simulated users' own models included."""
    toolsets: dict[str, list[ToolSpec]]
    """The tools of each trial, by the digest that its record names."""
    sources: dict[str, str]
    """SHA-256 of each file of code or policy, and of the prompts. `resume` refuses if one has changed."""
    about_faults: dict[str, FaultDesign]
    about_arms: dict[str, ArmDesign]
    about_tasks: dict[str, TaskDesign]
    twins: bool = True
    """Whether each trial has a clean episode in each arm. Without those a run has no harms."""
    caveats: dict[str, str] = {}
    """By title, what a reader must know about how this run was played, such as by an older release."""

    @property
    def programs(self) -> list[str]:
        """The commands of the arms that are a user's program."""
        return list(dict.fromkeys(arm.agent for arm in self.about_arms.values() if arm.agent))

    def fault(self, label: str) -> FaultDesign:
        """By its label. A scan's cell has `injector@tool`, or two of those with THEN between them."""
        if label in self.about_faults or label == NO_FAULT:
            return self.about_faults.get(label) or FaultDesign(injector=NO_FAULT)
        first, _, label = label.rpartition(THEN)
        injector, target = split_cell(label, self.about_faults)
        changes = {"target": target, "after": first or None}
        return self.about_faults[injector].model_copy(update=changes)


class RunResult(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["abrun.result/3"] = Field("abrun.result/3", alias="schema")
    recorded_as: str = RESULT_SCHEMA
    """The format of the files on disk."""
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
    judge_requests: int = 0
    """Of the finished trials' replies, those that answered the judge and not the agent."""
    writes_run: dict[str, int] = {}
    """How often each write really ran, in all episodes of the finished trials."""
    spent_usd: float | None = None
    unsettled_usd: float | None = None
    """The part of `spent_usd` that stands for requests with no reply, at the most that they can have cost."""
    reused: Reused | None = None
    forms: dict[str, dict[str, str]] = {}
    """For each model, how we write each part of a history that its provider might refuse."""
    trials_planned: int
    trials_done: int = 0
    trials_played_again: int = 0
    """Void trials that `resume` dropped and played anew."""
    harms: list[Contrast] = []
    """What each fault cost: faulted minus clean, within one arm."""
    comparisons: list[Contrast] = []
    """What each fix won back: the first arm minus a later one, under one fault."""
    clean: list[Contrast] = []
    """What each fix costs: the first arm minus a later one, with no fault."""
    clean_episodes: list[CleanEpisodes] = []
    controls: list[Control] = []
    curves: list[Curve] = []
    scan: Scan | None = None
    gate: Gate | None = None
    flaws: list[str] = []
    """What in the episodes themselves shows that the figures can't be trusted."""
    notes: list[str] = []
    """What the episodes show that the user can put right."""
    seal: str = ""
    """A digest of the figures as they were written, which a hand edit breaks."""
    replayed: Literal["record", "code"] | None = None
    """In a replay, whether the tools' side came from the record, or the task or program ran again."""
    differences: list[str] = []
    """In a replay, where each trial that differs from the record first diverged."""
    path: Path | None = Field(None, exclude=True)
    """The run's folder."""

    @property
    def problems(self) -> list[str]:
        """Why this result can't be trusted; empty when it can."""
        failed = [f"The {c.name} control failed: {c.reason}" for c in self.controls if c.status == "failed"]
        return list(dict.fromkeys([*self.differences, *self.flaws, *failed]))

    @property
    def exit_status(self) -> int:
        if self.state != "finished" and self.source != "replay":
            return 3
        if self.problems:
            return 1
        if self.scan and self.experiment.fail_on:
            least = severity(self.experiment.fail_on)
            if any(severity(spot.symptom) >= least for spot in self.scan.weak_spots):
                return 4
            # A test must not pass for want of tries.
            return 0 if self.scan.settled and any(cell.tries for cell in self.scan.cells) else 5
        return {"pass": 0, "block": 4, "undecided": 5}[self.gate.verdict] if self.gate else 0
