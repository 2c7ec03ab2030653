"""What an experiment is. The same keys serve `abrun inject`, an experiment file and the Python API."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from abrun.errors import UsageError
from abrun.files import read_toml, validated
from abrun.models.base import ModelSettings

NO_FAULT = "none"
DEFAULT_TRIALS = 3
DEFAULT_TRIALS_UNTIL_DECIDED = 100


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
    arms: list[str] = Field(["baseline", "fak"], min_length=2)
    """Each arm after the first is compared with the first."""
    trials: int = Field(DEFAULT_TRIALS, ge=1, le=1_000_000)
    """With `until_decided`, the most that will be run."""
    seed: int = 0
    max_turns: int = Field(12, ge=1, le=10_000)
    pairing: Annotated[Literal["shared", "independent"], BeforeValidator(_lowered)] = "shared"
    controls: bool = True
    until_decided: bool = False
    policy: str | None = None
    """A policy file, on top of each task's own."""
    tool_timeout: float = Field(60.0, gt=0)
    agent: str | None = None
    """A command that runs the user's own agent, in place of `tasks`."""
    check: str | None = None
    """With `agent`, a command whose exit status says whether the task was completed."""
    agent_timeout: float = Field(600.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _default_trials(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("until_decided") and "trials" not in data:
            return {**data, "trials": DEFAULT_TRIALS_UNTIL_DECIDED}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.agent is None) != (self.check is None):
            raise ValueError(
                "`agent` and `check` go together: the check says whether the agent finished its task"
            )
        if self.agent and "tasks" in self.model_fields_set and self.tasks != ["airline"]:
            raise ValueError("`agent` brings its own task, so leave `tasks` out")
        for kind, items in (("tasks", self.tasks), ("models", self.models), ("injectors", self.injectors)):
            if len(set(items)) < len(items):
                raise ValueError(f"`{kind}` lists the same entry twice")
        return self

    @staticmethod
    def load(path: Path | str) -> "Experiment":
        if not (values := read_toml(Path(path))):
            raise UsageError(f"{path} is empty. An experiment names its models, tasks, injectors and arms.")
        return validated(Experiment, values, path)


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


def default_model(agent: str | None) -> str:
    """An agent picks its own model."""
    return "agent" if agent else "local"
