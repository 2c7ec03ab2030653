"""What an experiment is.

An option is declared once, as a field with a `Flag`. Its key in an experiment file, its flag, its keyword in
`abrun.inject` and its place in a printed command all follow from that.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from abrun.errors import UsageError
from abrun.files import lowered, read_toml, validated
from abrun.flags import EXPERIMENT_COMMANDS, CommaFlag, Flag, RepeatedFlag, Switch, flags_of
from abrun.models.settings import ModelSettings
from abrun.references import label

NO_FAULT = NO_JUDGE = "none"
PROGRAMS_MODEL = "agent"
"""Stands for whichever model a user's program asks for."""
DEFAULT_TRIALS = 3
DEFAULT_TRIALS_UNTIL_DECIDED = 100
DEFAULT_TRIALS_OF_A_SCAN = 100
"""Enough to settle a cell that breaks half of its episodes, in an agent that fails a third by chance."""
DEFAULT_TRIALS_OF_A_GATE = 400
GATE_MARGIN, GATE_FAULTS = 0.1, ("error", "lost-reply")
DEFAULT_MAX_TURNS = 12
HEADROOM = 6
"""The turns that a faulted episode may run past its clean twin."""
SCAN_FAULTS = ("error", "outage", "lost-reply", "late-write", "empty", "soft-error")
_FAULTS_OF_A_TASK = ("alias",)
_FAULTS_OF_A_PROGRAM = ("provider-500", "provider-blank", "provider-cut")
_FAULTS_OF_A_SERVICE = ("html", "expired-token")
"""With SCAN_FAULTS, these three are a scan's defaults."""
FIXES = ("fak", "retry", "retry-all", "once", "advice", "loop-breaker")
REQUEST = "model request"
"""In a scan, a fault of the provider has a row for each of the episode's requests, named so with its number."""
THEN = " then "
"""Joins the labels of a scan's cell that has two faults."""
_AIMED = re.compile(r"(?P<name>[\w-]+|.+\.py:\w+)@(?P<target>(?!.*\.py:).+)")
_RUNNING_COMMANDS = (*EXPERIMENT_COMMANDS, "run", "resume")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class _RatesFlag(CommaFlag):
    def read(self, texts: list[str]) -> list[Any]:
        try:
            return [
                float(rate[:-1]) / 100 if rate.endswith("%") else float(rate) for rate in super().read(texts)
            ]
        except ValueError:
            raise UsageError(
                f"--rate '{','.join(texts)}' should be a chance between 0 and 1, such as 0.2."
            ) from None


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class InjectorSettings(_Settings):
    name: str
    target: Annotated[str | None, Flag("TOOL", "The tool that the fault strikes.")] = None
    probability: Annotated[
        float,
        Field(ge=0, le=1),
        Flag("P", "The chance that a fault which strikes once takes a call that it could."),
    ] = 1.0
    every_retry: Annotated[bool, Switch("Strike every call to the target.")] = False
    at: Annotated[int | None, Field(ge=1), Flag("N", "Strike the Nth call that the fault fits.")] = None
    rate: Annotated[
        float | None,
        Field(ge=0, le=1),
        _RatesFlag("P,Q", "Strike each call with this chance. Several give a curve."),
    ] = None

    @property
    def label(self) -> str:
        return label(self.name)

    @model_validator(mode="before")
    @classmethod
    def _with_target(cls, data: Any) -> Any:
        """`error@charge` is how results name a fault with its target."""
        aimed = isinstance(data, dict) and _AIMED.fullmatch(str(data.get("name")))
        return data | aimed.groupdict() if aimed else data

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.rate is not None and (self.at or self.every_retry or self.probability < 1):
            raise ValueError(
                "`rate` strikes every call by chance: leave out `at`, `every_retry` and `probability`"
            )
        return self


class ProgramSettings(_Settings):
    """A user's program, as an arm."""

    agent: str
    name: str = ""
    env: dict[str, str] = {}
    fix: str = "baseline"
    """The arm whose middleware stands around the program's calls."""
    model: Annotated[ModelSettings | None, BeforeValidator(_named)] = None


class Limits(_Settings):
    """How a run is carried out. These may change between a stop and a resume."""

    concurrency: Annotated[
        int | None,
        Field(ge=1, le=4096),
        Flag("N", "Trials at once.", default="8, or 1 for the local model", commands=_RUNNING_COMMANDS),
    ] = None
    max_requests: Annotated[
        int | None,
        Field(ge=0),
        Flag("N", "Stop before the whole run sends more requests than this.", commands=_RUNNING_COMMANDS),
    ] = None
    max_cost: Annotated[
        float | None,
        Field(ge=0),
        Flag("USD", "Stop before the whole run costs more than this.", commands=_RUNNING_COMMANDS),
    ] = None
    request_timeout: Annotated[
        float, Field(gt=0), Flag("SECONDS", "Wait this long for a reply.", commands=_RUNNING_COMMANDS)
    ] = 300.0


class Experiment(Limits):
    models: Annotated[
        list[Annotated[ModelSettings, BeforeValidator(_named)]],
        BeforeValidator(_listed),
        Flag(
            "NAME",
            "local, local/FILE.gguf, gemini-*, openai/NAME or any litellm name.",
            names=("--model",),
            default="local",
            printed="always",
        ),
    ] = Field([ModelSettings(name="local")], min_length=1)
    tasks: Annotated[
        list[str],
        BeforeValidator(_listed),
        Flag("NAME", "A built-in task, or FILE.py.", names=("--task",), default="airline", printed="always"),
    ] = Field(["airline"], min_length=1)
    injectors: Annotated[
        list[Annotated[InjectorSettings, BeforeValidator(_named)]],
        BeforeValidator(_listed),
        CommaFlag(
            "A,B",
            "Built-in faults, FILE.py:NAME, or all. NAME@TOOL aims one. See `abrun list`.",
            names=("--injector", "--injectors"),
            default=f"alias; in a scan {', '.join(SCAN_FAULTS)} and others that fit; "
            f"in a gate {', '.join(GATE_FAULTS)}",
            printed="always",
        ),
    ] = Field([InjectorSettings(name="alias")], min_length=1)
    arms: Annotated[
        list[str | ProgramSettings],
        BeforeValidator(_listed),
        CommaFlag(
            "A,B",
            "Each is compared with the first.",
            default="baseline,fak; in a scan or a gate baseline",
            printed="always",
        ),
    ] = Field(["baseline", "fak"], min_length=1)
    scan: bool = False
    """Try each injector at each tool, and spend the repeats where episodes broke."""
    gate: bool = False
    """Compare a new version with an old one until there is a verdict."""
    base: Annotated[
        str | None,
        Flag("REF", "The old version is this git revision of the folder.", commands=("gate",)),
    ] = None
    trials: Annotated[
        int,
        Field(ge=1, le=1_000_000),
        Flag(
            "N",
            "Trials for each model and task.",
            default=f"{DEFAULT_TRIALS}, or one for each case; at most {DEFAULT_TRIALS_UNTIL_DECIDED} with "
            f"--until-decided, {DEFAULT_TRIALS_OF_A_SCAN} in a scan and {DEFAULT_TRIALS_OF_A_GATE} in a gate",
            printed="always",
        ),
    ] = DEFAULT_TRIALS
    seed: Annotated[int, Flag("N", "Seeds the order of the instances, the faults, and the local model.")] = 0
    in_order: Annotated[bool, Switch("Play the instances in the file's order, and not in a random one.")] = (
        False
    )
    max_turns: Annotated[
        int | None,
        Field(ge=1, le=10_000),
        Flag(
            "N",
            "A hard turn cap.",
            default=f"the task's or {DEFAULT_MAX_TURNS}, and {HEADROOM} past the clean twin under a fault",
        ),
    ] = None
    pairing: Annotated[
        Literal["shared", "independent"],
        BeforeValidator(lowered),
        Flag("shared|independent", "Whether episodes share replies until they diverge."),
    ] = "shared"
    controls: Annotated[bool, Switch("Skip the three controls.", names=("--no-controls",), value=False)] = (
        True
    )
    until_decided: Annotated[bool, Switch("Stop once the finding is certain.", commands=("inject",))] = False
    margin: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Flag(
            "SHARE",
            "Block an arm that completes this much less than the first, or does more harm.",
            default=f"{GATE_MARGIN} in a gate",
            commands=("inject", "gate"),
        ),
    ] = None
    fail_on: Annotated[
        Literal["harmed", "misled", "crashed", "stuck", "failed", "gave-up"] | None,
        BeforeValidator(lowered),
        Flag(
            "SYMPTOM",
            "Exit 4 if a weak spot is this bad or worse: harmed, misled, crashed, stuck, failed or gave-up.",
            commands=("scan",),
        ),
    ] = None
    # Never printed, since a run stands alone: the earlier run may be gone, and its replies are no new sample.
    reuse: Annotated[
        str | None,
        Flag(
            "RUN",
            "Pay for no request that this earlier run recorded.",
            commands=(*EXPERIMENT_COMMANDS, "run"),
            printed="never",
        ),
    ] = None
    policy: Annotated[str | None, Flag("FILE", "Rules on the tools, and their effects.")] = None
    tool_timeout: Annotated[float, Field(gt=0), Flag("SECONDS", "For one tool call.")] = 60.0
    agent: Annotated[
        str | None, RepeatedFlag("COMMAND", "Run your own agent. Given twice, each is an arm.")
    ] = None
    check: Annotated[
        str | None,
        Flag("COMMAND", "With --agent: exits 0 if the task was done.", default="compare with the clean twin"),
    ] = None
    service: Annotated[
        list[str],
        BeforeValidator(_listed),
        RepeatedFlag(
            "VARIABLE|URL", "With --agent: an HTTP service that its tools call, in which faults happen."
        ),
    ] = []
    server: Annotated[
        str | None,
        Flag("COMMAND", "An agent that is a web service. --agent is then the command that talks to it."),
    ] = None
    reset: Annotated[
        str | None,
        Flag("COMMAND", "With --agent: runs before each episode, and episodes then run one at a time."),
    ] = None
    share: Annotated[
        list[str],
        BeforeValidator(_listed),
        RepeatedFlag("PATH", "With --agent: a path in your HOME or folder that episodes share."),
    ] = []
    judge: Annotated[
        str | None,
        Flag(
            "MODEL|FILE.py:NAME|none",
            "Reads what an answer leads its user to believe.",
            default="the agent's own model",
        ),
    ] = None
    cases: Annotated[str | None, Flag("FILE", "With --agent: JSONL or CSV, an instance a row.")] = None
    fault_at: Annotated[
        Literal["tool", "wire"],
        BeforeValidator(lowered),
        Flag("tool|wire", "With --agent: strike inside the program, or for the model alone."),
    ] = "tool"
    agent_timeout: Annotated[float, Field(gt=0), Flag("SECONDS", "For one --agent episode.")] = 600.0

    @property
    def command(self) -> str:
        """The command that runs an experiment of this kind."""
        return "scan" if self.scan else "gate" if self.gate else "inject"

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, data: Any) -> Any:
        """Several agents become arms, and some defaults depend on other keys."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if isinstance(commands := data.get("agent"), list | tuple):
            if len(commands) > 1 and "arms" in data:
                raise ValueError("with several agents each is an arm, so leave `arms` out")
            data["agent"] = commands[0] if len(commands) == 1 else None
            if len(commands) > 1:
                data["arms"] = [{"agent": command} for command in commands]
        if isinstance(arms := data.get("arms"), list):  # Told apart here, so that an error names the key.
            data["arms"] = [validated(ProgramSettings, a, "arms") if isinstance(a, dict) else a for a in arms]
        defaults: dict[str, object] = {}
        arms_run_programs = isinstance(arms, list) and any(
            isinstance(a, dict | ProgramSettings) for a in arms
        )
        if data.get("agent") or data.get("check") is not None or arms_run_programs:
            defaults["models"] = PROGRAMS_MODEL
        if data.get("scan"):
            more = _FAULTS_OF_A_PROGRAM if "models" in defaults else _FAULTS_OF_A_TASK
            faults = [*SCAN_FAULTS, *(_FAULTS_OF_A_SERVICE if data.get("service") else ()), *more]
            if lowered(data.get("fault_at")) == "wire":
                faults.remove("late-write")
            defaults |= {"injectors": faults, "arms": ["baseline"]}
        elif data.get("gate"):
            defaults |= {
                "injectors": list(GATE_FAULTS),
                "arms": ["baseline"],
                "margin": GATE_MARGIN,
                "until_decided": True,
            }
        return defaults | data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scan and (self.margin is not None or self.until_decided or self.gate):
            raise ValueError(
                "a scan decides for itself when to stop, so leave out `margin`, `until_decided` and `gate`"
            )
        if self.gate and not (self.until_decided and self.margin):
            raise ValueError(
                "a gate has a margin, and runs until it is decided. For a fixed size, use `inject`"
            )
        for key, flag in flags_of(Experiment).items():
            usual = self.gate if key == "until_decided" else Experiment.model_fields[key].default
            if self.command not in flag.commands and getattr(self, key) != usual:
                raise ValueError(f"`{key}` is for {' and '.join(flag.commands)}, not for {self.command}")
        if self.margin is not None and len(self.arms) < 2 and self.base is None:
            raise ValueError(
                "a gate compares a new version with an old one, so it needs two arms or agents"
                + (", or --base with the old one's git revision" if self.gate else "")
            )
        for kind, items in (("tasks", self.tasks), ("models", self.models), ("injectors", self.injectors)):
            if any(item in items[:position] for position, item in enumerate(items)):
                raise ValueError(f"`{kind}` lists the same entry twice")
        return self

    @staticmethod
    def load(path: Path | str) -> "Experiment":
        if not (values := read_toml(Path(path))):
            raise UsageError(f"{path} is empty. An experiment names its models, tasks, injectors and arms.")
        return validated(Experiment, values, path)
