"""Parsing JSON bodies strictly, and rewriting them without touching the bytes that didn't change."""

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

_Member = tuple[str | None, Any, int, int]
"""A key (None in an array), its value, and where the value starts and ends in the text."""
_SEPARATORS = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode


def read(raw: bytes) -> Json:
    """Parse a JSON object. A repeated key is an error, since the receiver might use the value that we didn't check."""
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
    """`changed` as JSON, with the original bytes of `raw` wherever the two agree."""
    text = raw.decode()
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    return (text[:start] + _rewrite_container(text, start, end, changed) + text[end:]).encode()


def _rewrite_value(text: str, member: _Member, new: Any) -> str:
    _, old, start, end = member
    # To Python, 1 equals True.
    if old == new and (isinstance(old, str) or to_json(old) == to_json(new)):
        return text[start:end]
    if isinstance(new, dict | list) and type(old) is type(new):
        return _rewrite_container(text, start, end, new)
    return dump(new)


def _rewrite_container(text: str, start: int, end: int, new: Json | list[Any]) -> str:
    old_members = list(_members(text, start))
    keys, values = (list(new), new.values()) if isinstance(new, dict) else ([None] * len(new), new)
    if keys == [member[0] for member in old_members]:
        pieces = []
        for member, value in zip(old_members, values, strict=True):
            pieces += [text[start : member[2]], _rewrite_value(text, member, value)]
            start = member[3]
        return "".join(pieces) + text[start:end]
    if isinstance(new, dict):
        by_key = {member[0]: member for member in old_members}
        members = (
            f"{dump(key)}:{_rewrite_value(text, by_key[key], value) if key in by_key else dump(value)}"
            for key, value in new.items()
        )
        return "{" + ",".join(members) + "}"
    spellings: dict[str, deque[str]] = defaultdict(deque)
    for _, old, first, last in old_members:
        spellings[dump(old)].append(text[first:last])
    return "[" + ",".join(spellings[x].popleft() if spellings[x] else x for x in map(dump, new)) + "]"


def _members(text: str, start: int) -> Iterator[_Member]:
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
    separators = _SEPARATORS.match(text, position)
    assert separators
    return separators.end()
