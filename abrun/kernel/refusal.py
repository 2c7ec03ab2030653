"""Calls that are not repaired although they could be made to fit, and what a refusal says."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from abrun.kernel.keys import TEMPLATE_TAG
from abrun.schema.arguments import folded
from abrun.schema.schema import Schema, Shape
from abrun.schema.spelling import likely
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox

_NESTED = (dict, list)
_MAX_HINTS = 3
_MAX_STRAY_KEYS = 20
_TEMPLATE = re.compile(rf"{TEMPLATE_TAG}|<(?:\w{{1,20}}:)?(?:parameter|invoke|function)(?:=| name=)")
_LABEL = re.compile(r"""(?<![\w-])([\w-]{1,80}+)\\{0,3}["']?\s{0,9}[:=]|<([\w-]{1,80})>""")


def has_swallowed(arguments: dict[str, Any], schema: Schema) -> bool:
    """Whether a text runs on into what was meant as another argument, as when a server misreads a template."""
    for value, shapes in _objects(arguments, [schema]):
        listed = _listed(shapes)
        absent = {folded(key) for key in listed if value.get(key) in (None, "", [], {})}
        for key, item in value.items():
            if key not in listed and _runs_on(key, "", absent):
                return True
            if any(_runs_on(text, key, absent) for text in _texts(item)):
                return True
    return False


def _runs_on(text: str, key: str, absent: set[str]) -> bool:
    if "<" in text and (_TEMPLATE.search(text) or (f"</{key}>" in text and f"<{key}" not in text)):
        return True
    return bool(absent) and any(folded(label or tag) in absent for label, tag in _LABEL.findall(text))


def refusal(tools: Toolbox, call: Call) -> str:
    """The error that the call would meet without a kernel, and the keys that were probably meant."""
    entry = tools.entry(call.name)
    if entry is None:
        return tools.complaint(call)
    complaint, arguments = entry.diagnosis(call.arguments)
    guesses = list(islice(_likely_keys(arguments, entry.schema), _MAX_HINTS))
    if not guesses:
        return complaint
    pairs = " and ".join(f"'{right}' for '{wrong[:60]}'" for wrong, right in dict.fromkeys(guesses))
    return f"{complaint} Did you mean {pairs}? If so, check that the value suits it."


def _likely_keys(arguments: object, schema: Schema) -> Iterator[tuple[str, str]]:
    for value, shapes in islice(_objects(arguments, [schema]), _MAX_STRAY_KEYS):
        listed = _listed(shapes)
        strays = [key for key in value if key not in listed][:_MAX_STRAY_KEYS]
        if not strays or not (absent := [key for key in listed if key not in value]):
            continue
        needed = [key for key in absent if all(key in shape.required for shape in shapes)]
        only = needed[0] if len(strays) == len(needed) == 1 else None
        for key in strays:
            if right := likely(key, absent) or only:
                yield key, right


def _listed(shapes: list[Shape]) -> dict[str, Schema]:
    return (
        shapes[0].properties if len(shapes) == 1 else {k: v for s in shapes for k, v in s.properties.items()}
    )


def _objects(value: object, schemas: list[Schema]) -> Iterator[tuple[dict[str, Any], list[Shape]]]:
    """Each object in `value`, with the shapes that it may take."""
    if not isinstance(value, _NESTED):
        return
    shapes = [shape for schema in dict.fromkeys(schemas) for shape in schema.shapes]
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, _NESTED):
                yield from _objects(item, [shape.item(index) for shape in shapes])
        return
    yield value, [shape for shape in shapes if shape.takes("object")]
    for key, item in value.items():
        if isinstance(item, _NESTED):
            yield from _objects(item, [shape.value(key) for shape in shapes])


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
