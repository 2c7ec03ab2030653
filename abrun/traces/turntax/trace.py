"""A frozen trace: calls, each labelled with what a kernel should make of it."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import jsonschema_rs
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from abrun.errors import UsageError, nearest
from abrun.files import read_text, validated
from abrun.schema.arguments import parse, write
from abrun.tools.calls import Call, Result
from abrun.tools.policy import Policy, ToolOverrides
from abrun.tools.spec import ToolSpec

Event = Literal["grammar", "dedup", "pure", "static", "quarantine", "deny", "invalid"]
EVENTS: tuple[Event, ...] = get_args(Event)
SERVED = frozenset[Event](("dedup", "pure", "static"))
_OTHER_NAMES = {"alias": "grammar", "repair": "grammar", "duplicate": "dedup", "content": "dedup"}


def class_name(events: frozenset[Event]) -> str:
    return "+".join(event for event in EVENTS if event in events) or "pass"


def _events(label: object) -> set[str]:
    if not isinstance(label, str):
        raise ValueError(f"must be a string. {nearest('', ['pass', *EVENTS])}")
    words = [re.sub("^vdso[ _-]", "", word.strip()) for word in label.lower().split("+")]
    for word in words:
        if word not in ("pass", *EVENTS, *_OTHER_NAMES):
            raise ValueError(f"unknown class '{word[:40]}'. {nearest(word[:40], ['pass', *EVENTS])}")
    return {_OTHER_NAMES.get(word, word) for word in words} - {"pass"}


def _as_text(value: object) -> object:
    return value if value is None or isinstance(value, str) else write(value)


class LabelledCall(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: str
    args: Annotated[str | None, BeforeValidator(_as_text)] = None
    """In a file, an object, or a string for arguments that are not valid JSON."""
    events: Annotated[frozenset[Event], BeforeValidator(_events)] = Field(alias="class")
    result: Annotated[str | None, BeforeValidator(_as_text)] = None
    error: bool = False
    note: str = ""

    @model_validator(mode="after")
    def _has_the_result_it_needs(self) -> "LabelledCall":
        if self.result is None and (self.error or "quarantine" in self.events):
            raise ValueError("an error or a quarantine needs the tool's `result`")
        return self

    @property
    def call(self) -> Call:
        return Call(self.tool, "{}" if self.args is None else self.args)

    @property
    def recorded(self) -> Result | None:
        return None if self.result is None else Result(self.result, self.error)


class TraceTool(ToolOverrides):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _has_a_valid_schema(self) -> "TraceTool":
        """The kernel passes over a keyword that it can't use, so a typo would change the counts unseen."""
        try:
            jsonschema_rs.validator_for(self.parameters or {}, offline=True)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(["parameters", *map(str, error.instance_path)])
            raise ValueError(
                f"the tool '{self.name}' has an invalid JSON Schema at {place}: {error.message[:200]}"
            ) from None
        return self

    @model_validator(mode="after")
    def _leaves_the_screen_to_the_policy(self) -> "TraceTool":
        if self.screen is not None:
            raise ValueError(f"set `screen` in the policy, under policy.tools.{self.name}")
        return self

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(**self.model_dump(exclude_none=True))


class Trace(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = ""
    tools: tuple[TraceTool, ...] | None = None
    """None stands for the airline task's tools, which really run."""
    policy: Policy = Policy()
    calls: list[LabelledCall] = Field(min_length=1)

    @model_validator(mode="after")
    def _tools_are_unambiguous(self) -> "Trace":
        seen = set()
        for tool in self.tools or ():
            if tool.name in seen:
                raise ValueError(f"the tool '{tool.name}' is listed twice")
            seen.add(tool.name)
        return self


def read_trace(path: Path) -> Trace:
    try:
        data = parse(read_text(path, limit=4_000_000))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    except ValueError as error:
        raise UsageError(f"Can't read {path}: {error}.") from None
    if not isinstance(data, dict):
        raise UsageError(f'{path} must hold one JSON object, such as {{"calls": [...]}}.')
    return validated(Trace, {"name": path.stem} | data, path)
