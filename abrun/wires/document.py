"""JSON bodies, read with one meaning and rewritten without touching the bytes that didn't change."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import jiter
from pydantic_core import to_json

Json = dict[str, Any]
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
"""What reading a body raises when it is not JSON, or not in its wire's shape."""

_Span = tuple[str | None, Any, int, int]
_GAP = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode


def read(raw: bytes) -> Json:
    """A repeated key is an error: the other side might take the value that we didn't judge."""
    document = jiter.from_json(raw, catch_duplicate_keys=True, cache_mode="keys")
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    return document


def dump(value: object) -> str:
    return to_json(value).decode()


def why_unreadable(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    return str(error)[:200] if isinstance(error, ValueError) else "a value has the wrong type"


def rewrite(raw: bytes, changed: Json) -> bytes:
    """`changed` as JSON, spelt as in `raw` wherever the two agree."""
    text = raw.decode()
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    return (text[:start] + _container(text, start, end, changed) + text[end:]).encode()


def _value(text: str, span: _Span, new: Any) -> str:
    _, old, start, end = span
    # To Python, 1 equals True.
    if old == new and (isinstance(old, str) or to_json(old) == to_json(new)):
        return text[start:end]
    if isinstance(new, dict | list) and type(old) is type(new):
        return _container(text, start, end, new)
    return dump(new)


def _container(text: str, start: int, end: int, new: Json | list[Any]) -> str:
    spans = list(_children(text, start))
    keys, values = (list(new), new.values()) if isinstance(new, dict) else ([None] * len(new), new)
    if keys == [span[0] for span in spans]:
        pieces = []
        for span, value in zip(spans, values, strict=True):
            pieces += [text[start : span[2]], _value(text, span, value)]
            start = span[3]
        return "".join(pieces) + text[start:end]
    if isinstance(new, dict):
        by_key = {span[0]: span for span in spans}
        members = (
            f"{dump(key)}:{_value(text, by_key[key], value) if key in by_key else dump(value)}"
            for key, value in new.items()
        )
        return "{" + ",".join(members) + "}"
    spellings: dict[str, deque[str]] = defaultdict(deque)
    for _, old, first, last in spans:
        spellings[dump(old)].append(text[first:last])
    return "[" + ",".join(spellings[x].popleft() if spellings[x] else x for x in map(dump, new)) + "]"


def _children(text: str, start: int) -> Iterator[_Span]:
    """The key, value and place of each member of the object or array that opens at `start`."""
    position = _skip(text, start + 1)
    while text[position] not in "}]":
        key = None
        if text[start] == "{":
            key, position = _decode_at(text, position)
            position = _skip(text, position)
        value, end = _decode_at(text, position)
        yield key, value, position, end
        position = _skip(text, end)


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    assert gap
    return gap.end()
