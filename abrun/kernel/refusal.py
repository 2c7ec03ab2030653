"""Spots calls that would be unsafe to repair, and words the error for a call that is not repaired."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from abrun.kernel.keys import TEMPLATE_TAG
from abrun.schema.arguments import fold_name
from abrun.schema.schema import Schema, Shape
from abrun.schema.spelling import best_guess
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox

_NESTED = (dict, list)
_MAX_HINTS = 3
_MAX_UNKNOWN_KEYS = 20
_TEMPLATE = re.compile(rf"{TEMPLATE_TAG}|<(?:\w{{1,20}}:)?(?:parameter|invoke|function)(?:=| name=)")
_LABEL = re.compile(r"""(?<![\w-])([\w-]{1,80}+)\\{0,3}["']?\s{0,9}[:=]|<([\w-]{1,80})>""")


def has_leaked_argument(arguments: dict[str, Any], schema: Schema) -> bool:
    """Whether a string holds what was meant as another argument, as when a server misparses a chat template."""
    for value, shapes in _objects(arguments, [schema]):
        listed = _properties(shapes)
        absent = {fold_name(key) for key in listed if value.get(key) in (None, "", [], {})}
        for key, item in value.items():
            if key not in listed and _holds_argument(key, "", absent):
                return True
            if any(_holds_argument(text, key, absent) for text in _texts(item)):
                return True
    return False


def _holds_argument(text: str, key: str, absent: set[str]) -> bool:
    """Whether `text` holds a template's tag, or the name of one of the `absent` arguments used as a label."""
    if "<" in text and (_TEMPLATE.search(text) or (f"</{key}>" in text and f"<{key}" not in text)):
        return True
    return bool(absent) and any(fold_name(label or tag) in absent for label, tag in _LABEL.findall(text))


def refusal_message(tools: Toolbox, call: Call) -> str:
    """The error that the call would get without a kernel, plus the keys that were probably meant."""
    entry = tools.entry(call.name)
    if entry is None:
        return tools.error_message(call)
    message, arguments = entry.diagnose(call.arguments)
    guesses = list(islice(_likely_keys(arguments, entry.schema), _MAX_HINTS))
    if not guesses:
        return message
    pairs = " and ".join(f"'{right}' for '{wrong[:60]}'" for wrong, right in dict.fromkeys(guesses))
    return f"{message} Did you mean {pairs}? If so, check that the value suits it."


def _likely_keys(arguments: object, schema: Schema) -> Iterator[tuple[str, str]]:
    for value, shapes in islice(_objects(arguments, [schema]), _MAX_UNKNOWN_KEYS):
        listed = _properties(shapes)
        unknown = [key for key in value if key not in listed][:_MAX_UNKNOWN_KEYS]
        if not unknown or not (absent := [key for key in listed if key not in value]):
            continue
        needed = [key for key in absent if all(key in shape.required for shape in shapes)]
        only = needed[0] if len(unknown) == len(needed) == 1 else None
        for key in unknown:
            if right := best_guess(key, absent) or only:
                yield key, right


def _properties(shapes: list[Shape]) -> dict[str, Schema]:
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
