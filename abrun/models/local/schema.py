"""Tools as the local model meets them: a line in the prompt, and a branch of the reply's schema."""

import json
from functools import lru_cache
from typing import Any

from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

Schema = dict[str, Any]
_MAX_DEPTH = 6
# Without a note the model skips steps; with a long one it spends most of its time copying the task.
_STEP: Schema = {"type": "string", "pattern": "^[0-9]{1,2}[.] [a-z]{1,16}( [a-zA-Z]{1,16}){0,3}$"}
_ANY_VALUE: Schema = {
    "anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null", "array", "object")]
}


@lru_cache(maxsize=64)
def reply_schema(tools: Toolbox, *, may_answer: bool = True) -> Schema:
    """A short note on the step, then one call or the answer."""
    calls = [{"step": _STEP, "name": {"const": spec.name}, "arguments": _arguments(spec)} for spec in tools]
    answer = {"step": _STEP, "name": {"const": "answer"}, "text": {"type": "string"}}
    forms = [*calls, answer] if may_answer or not calls else calls
    return {"anyOf": [_object(fields, list(fields)) for fields in forms]}


def _object(properties: dict[str, Any], required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def signature(spec: ToolSpec) -> str:
    described = [
        f"{name}: {argument['description']}"
        for name, argument in (spec.parameters or {}).get("properties", {}).items()
        if isinstance(argument, dict) and argument.get("description")
    ]
    text = " ".join(" ".join([spec.description, *described]).split())
    return f"{spec.name}({_fields(_arguments(spec))}): {text}".removesuffix(": ")


def _arguments(spec: ToolSpec) -> Schema:
    root = spec.parameters or {}
    shape = _shape(root, root, ())
    return shape if shape.get("type") == "object" else {"type": "object"}


def _shape(schema: object, root: Schema, within: tuple[str, ...]) -> Schema:
    """The names, types and choices in `schema`, with references filled in.

    The server refuses a whole request over one pattern or reference that it can't compile. So the rest is
    left to the tool's own validation, whose error the model can read.
    """
    if not isinstance(schema, dict):
        return _ANY_VALUE
    if reference := schema.get("$ref"):
        if reference in within or len(within) >= _MAX_DEPTH:
            return _ANY_VALUE
        return _shape(_resolve(reference, root), root, (*within, reference))
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return {"enum": choices}
    kind = schema.get("type", "object" if "properties" in schema else None)
    if isinstance(kind, list):
        return {"anyOf": [_shape({**schema, "type": one}, root, within) for one in kind]}
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]
    if options and "properties" not in schema:
        return {"anyOf": [_shape(option, root, within) for option in options]}
    if kind == "object" and "properties" in schema:
        properties = {name: _shape(value, root, within) for name, value in schema["properties"].items()}
        return _object(properties, [name for name in properties if name in schema.get("required", ())])
    if kind == "array" and "items" in schema:
        return {"type": kind, "items": _shape(schema["items"], root, within)}
    return {"type": kind} if kind else _ANY_VALUE


def _resolve(reference: str, root: Schema) -> object:
    found: object = root if reference.startswith("#") else None
    for part in reference.split("/")[1:]:
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _fields(shape: Schema) -> str:
    return ", ".join(
        f"{name}{'' if name in shape['required'] else '?'}: {_type(value)}"
        for name, value in shape.get("properties", {}).items()
    )


def _type(shape: Schema) -> str:
    if shape is _ANY_VALUE:
        return "any"
    if "enum" in shape:
        return "|".join(json.dumps(choice, ensure_ascii=False) for choice in shape["enum"])
    if "anyOf" in shape:
        return "|".join(map(_type, shape["anyOf"]))
    if "properties" in shape:
        return f"{{{_fields(shape)}}}"
    return f"[{_type(shape['items'])}]" if "items" in shape else str(shape["type"])
