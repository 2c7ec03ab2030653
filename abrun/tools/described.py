"""`Tool`: a JSON Schema with a function to run it."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from abrun.errors import UsageError, unknown
from abrun.tools.spec import ToolSpec

_OBJECT_KEYWORDS = {"type", "properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    run: Callable[..., Any]
    """Called with the arguments as keywords. It may be async."""
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    """The options given to `tool(...)`, such as `effect`."""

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
        return checked_spec(self.name, self.description, self.parameters, self.options)

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """A function that runs the tool with `arguments`."""
        return partial(self.run, **arguments)


def checked_spec(name: str, description: str, schema: dict[str, Any], options: Mapping[str, Any]) -> ToolSpec:
    """Build a ToolSpec. Raises UsageError if an option names an argument that the schema lacks."""
    arguments = schema.get("properties", {})
    for right in options.get("aliases", {}).values():
        if right not in arguments:
            raise unknown(f"argument in the aliases of {name}:", right, arguments)
    if (key := options.get("idempotency_key")) and key not in arguments:
        raise unknown(f"argument as the idempotency_key of {name}:", key, arguments)
    return ToolSpec(name, description, schema, **options)


def _is_object_schema(schema: Any) -> bool:
    try:
        json.dumps(schema)
        if schema and _OBJECT_KEYWORDS.isdisjoint(schema):  # The user may have given only the properties.
            return False
        return schema.get("type", "object") == "object" and isinstance(schema.get("properties", {}), dict)
    except (TypeError, ValueError, AttributeError):
        return False


def accepts(function: Any, /, *arguments: object, **keywords: object) -> bool:
    """Whether `function` can be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except ValueError:  # Some built-ins have no signature.
        return True
    except TypeError:
        return False
    return True
