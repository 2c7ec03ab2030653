"""What an experiment is. The same keys serve the commands, an experiment file and the Python API."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from abrun.errors import UsageError
from abrun.files import read_toml, validated
from abrun.models.settings import ModelSettings
from abrun.references import label

NO_FAULT = "none"
PROGRAMS_MODEL = "agent"
"""Stands for whichever model a user's program asks for."""
DEFAULT_TRIALS = 3
DEFAULT_TRIALS_UNTIL_DECIDED = 100
DEFAULT_TRIALS_OF_A_SCAN = 40
"""A cap under which a cell that breaks 4 episodes in 5 is all but sure to be settled."""
DEFAULT_MAX_TURNS = 12
HEADROOM = 6
"""The turns that a faulted episode may run past its clean twin."""
SCAN_FAULTS = ("error", "lost-reply", "empty", "stale", "alias")
FIXES = ("fak", "retry", "retry-all", "once", "advice", "loop-breaker")
PROVIDER = "the provider"
"""In a scan, the row of the faults that strike no tool."""


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class InjectorSettings(_Strict):
    name: str
    target: str | None = None
    probability: float = Field(1.0, ge=0, le=1)
    every_retry: bool = False
    at: int | None = Field(None, ge=1)
    """Strike the Nth call that the fault fits."""
    rate: float | None = Field(None, ge=0, le=1)
    """Strike each call that the fault fits, with this chance."""

    @property
    def label(self) -> str:
        return label(self.name)

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.rate is not None and (self.at or self.every_retry or self.probability < 1):
            raise ValueError(
                "`rate` strikes every call by chance: leave out `at`, `every_retry` and `probability`"
            )
        return self


class ProgramSettings(_Strict):
    """A user's program, as an arm."""

    agent: str
    name: str = ""
    env: dict[str, str] = {}
    fix: str = "baseline"
    """The arm whose middleware stands around the program's calls."""
    model: Annotated[ModelSettings | None, BeforeValidator(_named)] = None


class Limits(_Strict):
    """How a run is carried out. These may change between a stop and a resume."""

    concurrency: int | None = Field(None, ge=1, le=4096)
    max_requests: int | None = Field(None, ge=0)
    max_cost: float | None = Field(None, ge=0)
    request_timeout: float = Field(300.0, gt=0)


class Experiment(Limits):
    models: Annotated[list[Annotated[ModelSettings, BeforeValidator(_named)]], BeforeValidator(_listed)] = (
        Field([ModelSettings(name="local")], min_length=1)
    )
    tasks: Annotated[list[str], BeforeValidator(_listed)] = Field(["airline"], min_length=1)
    injectors: Annotated[
        list[Annotated[InjectorSettings, BeforeValidator(_named)]], BeforeValidator(_listed)
    ] = Field([InjectorSettings(name="alias")], min_length=1)
    arms: Annotated[list[str | ProgramSettings], BeforeValidator(_listed)] = Field(
        ["baseline", "fak"], min_length=1
    )
    """Each arm after the first is compared with the first."""
    scan: bool = False
    """Try each injector at each tool, and spend the repeats where episodes broke."""
    trials: int = Field(DEFAULT_TRIALS, ge=1, le=1_000_000)
    """In a scan or with `until_decided`, the most that will be run."""
    seed: int = 0
    max_turns: int | None = Field(None, ge=1, le=10_000)
    """A hard cap. Without it, clean episodes get the task's and faulted ones HEADROOM past their twin."""
    pairing: Annotated[Literal["shared", "independent"], BeforeValidator(_lowered)] = "shared"
    controls: bool = True
    until_decided: bool = False
    margin: float | None = Field(None, gt=0, lt=1)
    """Makes the run a gate: the share of completion that a later arm may lose against the first."""
    reuse: str | None = None
    """An earlier run, whose replies are not paid for again."""
    policy: str | None = None
    """A policy file, on top of each task's own."""
    tool_timeout: float = Field(60.0, gt=0)
    agent: str | None = None
    """A command that runs the user's own agent in every arm, in place of `tasks`."""
    check: str | None = None
    """For programs, a command whose exit status says whether the task was completed."""
    cases: str | None = None
    """For programs, a JSONL or CSV file with an instance in each row."""
    fault_at: Annotated[Literal["tool", "wire"], BeforeValidator(_lowered)] = "tool"
    agent_timeout: float = Field(600.0, gt=0)

    @property
    def runs_programs(self) -> bool:
        return self.agent is not None or any(isinstance(arm, ProgramSettings) for arm in self.arms)

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, data: Any) -> Any:
        """Those that depend on other keys."""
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
        if data.get("check") is not None:
            defaults["models"] = PROGRAMS_MODEL
        if data.get("scan"):
            defaults |= {
                "injectors": list(SCAN_FAULTS),
                "arms": ["baseline"],
            }
        return defaults | data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.margin is not None and len(self.arms) < 2:
            raise ValueError(
                "`margin` compares a new version with an old one, so it needs two arms or agents"
            )
        if self.scan and (self.margin is not None or self.until_decided):
            raise ValueError(
                "a scan decides for itself when to stop, so leave out `margin` and `until_decided`"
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


def from_options(
    source: str,
    model: dict[str, Any],
    injectors: Sequence[str],
    strike: dict[str, Any],
    rates: Sequence[float],
    **keys: Any,
) -> Experiment:
    """An experiment of one model, as `inject` and `scan` take it. `strike` goes to every injector."""
    names = injectors or (SCAN_FAULTS if keys.get("scan") else ["alias"])
    faults = [given(name=name, rate=rate, **strike) for name in names for rate in (*rates,) or (None,)]
    named = {"name": PROGRAMS_MODEL if keys.get("check") else "local"} | given(**model)
    return validated(Experiment, given(models=named, injectors=faults, **keys), source)


def labels(names: Sequence[str]) -> list[str]:
    """The names, with `#2`, `#3`… on repeats, as in an A/A comparison."""
    seen: Counter[str] = Counter()
    labelled = []
    for name in names:
        seen[name] += 1
        labelled.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return labelled


def given(**values: object) -> dict[str, object]:
    """The values that are not None, so that the rest keep their defaults."""
    return {name: value for name, value in values.items() if value is not None}
