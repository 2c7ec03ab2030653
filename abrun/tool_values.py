"""An injectable tool's Python values as text, and a changed text as values of the same types.

This runs in the user's program, so it imports only the standard library.
"""

import functools
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
_JSON_TYPES |= {list: "array", dict: "object"}
_FEW = 32
# The modules whose values, such as dates, are written as text and can be made again from it.
_TEXT_MODULES = ("datetime", "decimal", "pathlib", "uuid")


def models_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a model could have written: not `self`, nor a framework's context."""
    arguments = {}
    for name, value in given.items():
        if name not in ("self", "cls") and not type(value).__name__.endswith(("Context", "Runtime")):
            with suppress(TypeError, ValueError, RecursionError):
                arguments[name] = json.loads(json.dumps(value, default=_plain))
    return arguments


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if _is_written_as_text(type(value)):
        return str(value)
    raise TypeError


def _is_written_as_text(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _TEXT_MODULES


def as_text(value: Any) -> str:
    def plain_or_str(inner: Any) -> Any:
        try:
            return _plain(inner)
        except TypeError:
            if inner is value:
                raise
            return str(inner)

    if isinstance(value, str):
        return str.__str__(value)  # Of a subclass too, such as an enum.
    try:
        return json.dumps(value, ensure_ascii=False, default=plain_or_str)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def _is_pair(value: Any) -> bool:
    """A LangChain tool may return what the model reads together with an artifact, which no fault touches."""
    return type(value) is tuple and len(value) == 2 and "langchain_core.tools" in sys.modules


def described(value: Any, modules: Mapping[str, Any]) -> dict[str, Any]:
    """A returned value's text and shape."""
    content = value[0] if _is_pair(value) else value
    text, is_text = as_text(content), isinstance(content, str)
    shape = {"schema": {"not": {}}, "is_text": is_text, "standalone": False}
    with suppress(Exception):  # The value's own methods may raise anything.
        data = text if is_text else json.loads(text)
        shape["schema"] = schema = schema_of(content, data)
        made = _made(data, schema, modules)
        shape["standalone"] = content is value and type(made) is type(value) and bool(made == value)
    return {"text": text, "shape": shape}


def like(value: Any, text: str, shape: dict[str, Any] | None) -> Any:
    """A changed result in the types that the tool returns. `value` is its own, or None if it has not run."""
    if _is_pair(value):
        return like(value[0], text, shape), value[1]
    data: Any = text
    if not (shape["is_text"] if shape else isinstance(value, str)):
        with suppress(ValueError):
            data = json.loads(text)
    with suppress(Exception):
        if shape and value is None:
            return _made(data, shape["schema"], sys.modules)
        if shape:
            return _changed(value, as_text(value) if shape["is_text"] else json.loads(as_text(value)), data)
    return data


def schema_of(value: Any, data: Any) -> dict[str, Any]:
    """A JSON Schema for what could stand in place of `value`, whose JSON is `data`. `class` names its type."""
    kind = type(value)
    schema: dict[str, Any] = {"type": _JSON_TYPES[type(data)]}
    if _is_json(value):
        kinds = sorted({_JSON_TYPES[type(item)] for item in value}) if kind is list else []
        return schema | {"items": {"type": kinds}} if kinds else schema
    schema["class"] = f"{kind.__module__}:{kind.__qualname__}"
    parts = _parts(value, data)
    if isinstance(parts, list):
        return schema | _items_schema(list(map(schema_of, parts, data)), isinstance(value, tuple))
    if parts is not None and isinstance(value, dict):
        return schema | {
            "properties": {k: schema_of(v, data[k]) for k, v in parts.items() if not _is_json(v)}
        }
    if parts is not None:
        fields = {key: {} if part is None else schema_of(part, data[key]) for key, part in parts.items()}
        return schema | {"properties": fields, "required": list(fields), "additionalProperties": False}
    if isinstance(value, Enum):
        return schema | {"enum": json.loads(as_text(list(type(value))))}
    if _is_written_as_text(kind) and isinstance(data, str):
        return schema | {"minLength": 1, "maxLength": max(len(data), 40)}
    return schema if isinstance(value, str | int | float) else {"const": data}


def _items_schema(items: list[dict[str, Any]], is_tuple: bool) -> dict[str, Any]:
    size = {"minItems": len(items), "maxItems": len(items)} if is_tuple else {}
    distinct = list({repr(item): item for item in items}.values())
    if len(distinct) < 2:
        return size | {"items": items[0] if items else {}}
    if len(distinct) <= _FEW < len(items):  # A schema for each row would be larger than the result.
        return size | {"items": {"anyOf": distinct}}
    return size | {"prefixItems": items, "items": items[-1]}


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(part) for key, part in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in _JSON_TYPES


def _parts(value: Any, data: Any) -> dict[str, Any] | list[Any] | None:
    """The values inside `value`, laid out as in its JSON. A part that is no field of it can't be changed."""
    if isinstance(data, list) and isinstance(value, list | tuple) and len(value) == len(data):
        return list(value)
    if not isinstance(data, dict):
        return None
    if isinstance(value, dict):
        return dict(zip(data, value.values(), strict=True)) if len(value) == len(data) else None
    fields = dict(value) if hasattr(value, "model_construct") else _plain(value)
    return {key: fields.get(key, ...) for key in data}


def _changed(value: Any, before: Any, after: Any) -> Any:
    """`value`, whose JSON is `before`, changed to have the JSON `after`. What is the same stays the same object."""
    if json.dumps(before) == json.dumps(after):
        return value
    if _is_json(value):
        return after
    parts = _parts(value, before)
    if parts is None:
        return _new(type(value), after)
    if isinstance(parts, list):
        old = list(zip(parts, before, strict=True)) or [(None, None)]
        return _new(type(value), [_changed(*old[min(n, len(old) - 1)], new) for n, new in enumerate(after)])
    import copy

    changed = {key: _changed(parts.get(key), before.get(key), new) for key, new in after.items()}
    if isinstance(value, dict):
        keys, copied = dict(zip(before, value, strict=True)), copy.copy(value)
        copied.clear()
        copied.update({keys.get(key, key): part for key, part in changed.items()})
        return copied
    changed = {key: part for key, part in changed.items() if part is not parts[key]}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=changed)
    return _with_fields(copy.copy(value), changed)


def _made(data: Any, schema: dict[str, Any], modules: Mapping[str, Any]) -> Any:
    """The value with this JSON and the classes that `schema` names."""
    if "class" not in schema:
        return data
    module, _, path = schema["class"].partition(":")
    kind = functools.reduce(getattr, path.split("."), modules[module])
    if isinstance(data, list):
        items = [*schema.get("prefixItems", ()), *[schema.get("items", {})] * len(data)]
        data = [_made(part, item, modules) for part, item in zip(data, items, strict=False)]
    elif isinstance(data, dict):
        data = {key: _made(part, schema["properties"].get(key, {}), modules) for key, part in data.items()}
    return _new(kind, data)


def _new(kind: Any, parts: Any) -> Any:
    """Only classes that hold data are made, and without their checks: a fault's value need not pass those."""
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**parts)
    if hasattr(kind, "__dataclass_fields__"):
        return _with_fields(object.__new__(kind), parts)
    if not (issubclass(kind, str | int | float | list | tuple | dict | Enum) or _is_written_as_text(kind)):
        raise TypeError
    return getattr(kind, "_make", getattr(kind, "fromisoformat", kind))(parts)


def _with_fields(record: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        object.__setattr__(record, name, value)  # It may be frozen.
    return record
