"""A tool that is described by a JSON Schema, with a function to run it."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from abrun.errors import UsageError
from abrun.tools.spec import ToolSpec


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    run: Callable[..., Any]
    """Called with the arguments as keywords. It may be async."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and isinstance(self.description, str)):
            raise UsageError("A Tool starts with its name and its description, both strings.")
        if not _is_object_schema(self.parameters):
            raise UsageError(
                f"The parameters of tool {self.name} must be the JSON Schema of an object, "
                'as in {"type": "object", "properties": {...}}.'
            )
        names = self.parameters.get("properties")
        if not (accepts(self.run, **dict.fromkeys(names)) if names else callable(self.run)):
            raise UsageError(f"The `run` of tool {self.name} must take the schema's arguments as keywords.")

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """The call, ready to run."""
        return partial(self.run, **arguments)


def _is_object_schema(schema: Any) -> bool:
    try:
        json.dumps(schema)
        return schema.get("type", "object") == "object" and isinstance(schema.get("properties", {}), dict)
    except (TypeError, ValueError, AttributeError):
        return False


def accepts(function: Any, /, *arguments: object, **keywords: object) -> bool:
    """Whether `function` can be called so."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except ValueError:  # A built-in that doesn't say.
        return True
    except TypeError:
        return False
    return True
