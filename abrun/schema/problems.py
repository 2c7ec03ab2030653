"""Why arguments don't fit their schema, in few enough words for a small model.

The validator's own list of errors takes exponential time under a recursive anyOf, so this follows one branch.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from abrun.schema.arguments import write
from abrun.schema.dialects import BOUNDS, SIZES
from abrun.schema.schema import Schema, Shape, kind_of

_MAX_PROBLEMS = 5
_MAX_LISTED = 20
_LIMITS = (*BOUNDS, *SIZES, "pattern", "dependentRequired")
_CONDITIONS = ("if", "then", "else", "dependentSchemas", "propertyNames", "contains")


def explain(arguments: object, schema: Schema) -> str:
    """The first few ways in which `arguments` break `schema`."""
    if not isinstance(arguments, dict):
        return f"they must be a JSON object, not {_describe_value(arguments)}"
    return _join(islice(_problems(arguments, schema, ""), _MAX_PROBLEMS + 1), "; ", _MAX_PROBLEMS)


@lru_cache(maxsize=1024)
def expected(schema: Schema) -> str:
    """A sentence that lists a tool's arguments."""
    signatures = dict.fromkeys(_signature(shape) for shape in schema.shapes if shape.properties)
    if signatures:
        return f"Expected: {_join(signatures, '; or ', 3)}."
    return "It takes no arguments." if schema.shapes and all(s.forbids("") for s in schema.shapes) else ""


def _problems(value: Any, schema: Schema, path: str) -> Iterator[str]:
    if schema.accepts(value):
        return
    subject = f"'{path}'" if path else "the arguments object"
    shapes = [shape for shape in schema.shapes if shape.takes(kind_of(value)) and shape.enum is None]
    if not shapes and schema.shapes:
        wanted = _describe_schema(schema)
        article = "" if schema.shapes[0].enum or wanted == "null" else "an " if wanted[0] in "aio" else "a "
        yield f"{subject} must be {article}{wanted}, not {_describe_value(value)}"
        return
    found = False
    if shapes:
        shape = shapes[0] if len(shapes) == 1 else min(shapes, key=lambda shape: _distance(value, shape))
        for problem in _child_problems(value, shape, path):
            found = True
            yield problem
        for message in _limit_problems(value, shape):
            found = True
            yield subject + message if message.startswith(" ") else f"in {subject}, {message}"
    if not found:
        yield f"{subject} does not fit its schema"


def _distance(value: object, shape: Shape) -> tuple[int, int]:
    """How badly `value` fits `shape`: wrong constants such as `"kind": "a"` count first, then wrong keys."""
    if not isinstance(value, dict):
        return 0, 0
    known = {key: schema for key, schema in shape.properties.items() if key in value}
    tags = [key for key, schema in known.items() if all(len(s.enum or ()) == 1 for s in schema.shapes)]
    wrong_keys = len(value) - len(known) + sum(key not in value for key in shape.required)
    return sum(not known[key].accepts(value[key]) for key in tags), wrong_keys


def _child_problems(value: object, shape: Shape, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _problems(item, shape.item(index), f"{path}[{index}]")
    elif isinstance(value, dict):
        prefix = f"{path}." if path else ""
        wrong_keys = False
        for key in shape.required:
            if key not in value:
                wrong_keys = True
                yield f"missing required argument '{prefix}{key}'"
        for key, item in value.items():
            if shape.forbids(key):
                wrong_keys = True
                yield f"unexpected argument '{prefix}{key[:60]}'"
            else:
                yield from _problems(item, shape.value(key), prefix + key[:60])
        if path and wrong_keys and shape.properties:
            yield f"'{path}' takes {_signature(shape)}"


def _limit_problems(value: object, shape: Shape) -> Iterator[str]:
    """The validator's own messages for limits such as `minimum` and `pattern`."""
    for validator in _limit_validators(shape):
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            where = "".join(f"'{str(step)[:60]}'" for step in error.instance_path[-1:])
            yield where + error.message[:200]


@lru_cache(maxsize=1024)
def _limit_validators(shape: Shape) -> list[jsonschema_rs.Draft202012Validator]:
    validators = []
    for part in shape.parts:
        own = [keyword for keyword in (*_LIMITS, *_CONDITIONS) if keyword in part]
        if limits := {keyword: part[keyword] for keyword in own if "$ref" not in str(part[keyword])}:
            validators.append(jsonschema_rs.Draft202012Validator(limits, mask=""))
    return validators


def _signature(shape: Shape) -> str:
    """A shape's properties with their types, required ones first."""
    keys = sorted(shape.properties, key=lambda key: key not in shape.required)
    return _join(
        f"{key} ({_describe_schema(shape.properties[key])}{'' if key in shape.required else ', optional'})"
        for key in keys
    )


def _describe_schema(schema: Schema, nested: bool = False) -> str:
    options: list[str] = []
    for shape in schema.shapes:
        if shape.enum is not None:
            options += [write(value)[:60] for value in shape.enum[: _MAX_LISTED + 1]]
            continue
        for kind in shape.types or ["any"]:
            items = _describe_schema(shape.item(0), True) if kind == "array" and not nested else "any"
            is_tuple = any("prefixItems" in part for part in shape.parts)
            options.append(kind if items == "any" or is_tuple else f"array of {items}")
    return _join(dict.fromkeys(options), " or ") or "any"


def _describe_value(value: object) -> str:
    if isinstance(value, dict | list):
        return f"an {kind_of(value)}"
    if isinstance(value, str):
        return f"the string {value[:40]!r}{'...' if len(value) > 40 else ''}"
    return write(value)[:40]


def _join(items: Iterable[str], separator: str = ", ", limit: int = _MAX_LISTED) -> str:
    first = list(islice(items, limit + 1))
    return separator.join(first if len(first) <= limit else [*first[:limit], "..."])
