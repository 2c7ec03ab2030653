"""Finds the argument that a wrong key means: by a declared alias, by another spelling, or as a flattened path."""

import re
from collections.abc import Mapping
from typing import Any

from abrun.schema.arguments import MAX_DEPTH, fold_name, json_equal
from abrun.schema.schema import Schema, Shape
from abrun.schema.spelling import MAX_NAME, is_respelling

_MAX_UNKNOWN_KEYS = 100
TEMPLATE_TAG = (
    r"<\|[\w\"]{1,40}\|>|</?\uff5c[\w\u2581\uff5c]{1,60}>"
    r"|</?(?:\w{1,20}:)?(?:arg_key|arg_value|parameter|invoke|tool_call)>"
)
"""What chat templates write around a call's keys and values."""
_MARKUP = rf"(?:{TEMPLATE_TAG}|[\s\"'`])*+"
# A lone angle bracket is not markup: `age>` may be a comparison.
_TAGGED = re.compile(
    rf"{_MARKUP}(?:<?parameter(?:=| name=)[\"']?([\w.-]++)[\"']?>?|<([\w.-]++)>|([\w. -]++)(?:\[\])?){_MARKUP}"
)
_FLATTENED = re.compile(r"[^.\[\]]++(?:\.[^.\[\]]++|\[[^.\[\]]++\])++")
_SEGMENT = re.compile(r"[^.\[\]]+")


class CannotRepair(Exception):
    """There are two ways to repair the call, or too many to try."""


def renames(
    value: dict[str, Any], shape: Shape, schema: Schema, aliases: Mapping[str, str]
) -> dict[str, str] | None:
    """The right name for each wrong key. None if a key has two candidates, or two values would share a name."""
    # A key that another branch lists is no mistake: renaming it would choose the branch.
    unknown = [key for key in value if key not in schema.keys]
    if len(unknown) > _MAX_UNKNOWN_KEYS:
        return {}
    right: dict[str, str] = {}
    for key in unknown:
        if len(found := _candidate_names(key, shape, aliases)) > 1:
            return None
        if found and value[key] == "" and "<" in key:
            return None  # The chat template's markup may have swallowed the value.
        if found:
            right[key] = found.pop()
    merged: dict[str, Any] = {}
    for key, item in value.items() if right else ():
        first = merged.setdefault(right.get(key, key), item)
        if first is not item and not json_equal(first, item):
            return None
    return right


def _candidate_names(key: str, shape: Shape, aliases: Mapping[str, str]) -> set[str]:
    if key in aliases:
        return {aliases[key]}
    if len(key) > MAX_NAME:
        return set()
    bare = key.replace("\\_", "_")  # Markdown's escape.
    if not bare.isidentifier() and (tagged := _TAGGED.fullmatch(bare)):
        bare = "".join(tagged.groups("")).strip()
    alike = shape.spellings.get(fold_name(bare), ())
    found = {name for name in alike if is_respelling(bare, name) and _may_rename(key, name, shape)}
    return found or {right for wrong, right in aliases.items() if is_respelling(bare, wrong)}


def _may_rename(key: str, name: str, shape: Shape) -> bool:
    """A schema that describes unlisted keys may want `key` as it is, so it then becomes only a required `name`."""
    return name in shape.required or shape.forbids(key) or not any(shape.value(key).parts)


def unflattened(value: dict[str, Any], shape: Shape, schema: Schema) -> dict[str, Any] | None:
    """`{"a.b": 1, "c[0]": 2}` as `{"a": {"b": 1}, "c": [2]}`. None if no key is a path into the schema."""
    if all(map(str.isidentifier, value)):
        return None
    paths: dict[str, list[tuple[list[str], Any]]] = {}
    rest = {}
    for key, item in value.items():
        if key not in schema.keys and len(key) <= MAX_NAME and _FLATTENED.fullmatch(key):
            head, *tail = _SEGMENT.findall(key)
            if head in shape.properties and _may_rename(key, head, shape):
                if len(tail) > MAX_DEPTH or _candidate_names(key, shape, {}):
                    raise CannotRepair
                paths.setdefault(head, []).append((tail, item))
                continue
        rest[key] = item
    if not paths.keys().isdisjoint(rest):
        raise CannotRepair
    return rest | {head: _nest(found, shape.value(head)) for head, found in paths.items()} if paths else None


def _nest(paths: list[tuple[list[str], Any]], schema: Schema) -> Any:
    """The object or array that the flattened `paths` describe."""
    if not all(path for path, _ in paths):
        if len(paths) > 1:
            raise CannotRepair
        return paths[0][1]
    groups: dict[str, list[tuple[list[str], Any]]] = {}
    for path, item in paths:
        groups.setdefault(path[0], []).append((path[1:], item))
    # Positions with a gap, or counted from 1, may have lost an item.
    is_list = groups.keys() == set(map(str, range(len(groups))))
    shapes = [
        shape
        for shape in schema.shapes
        if shape.types is not None and (shape.takes("object") or (is_list and shape.takes("array")))
    ]
    if len(shapes) != 1 or (is_list and shapes[0].takes("array") and shapes[0].takes("object")):
        raise CannotRepair
    (shape,) = shapes
    if not shape.takes("object"):
        return [_nest(groups[str(index)], shape.item(index)) for index in range(len(groups))]
    for key, below in groups.items():
        # In `labels.app.name`, the key may be `app.name`.
        is_plain = key in shape.properties and not any(
            name.startswith(f"{key}.") for name in shape.properties
        )
        if not is_plain and any(path for path, _ in below):
            raise CannotRepair
    return {key: _nest(below, shape.value(key)) for key, below in groups.items()}
