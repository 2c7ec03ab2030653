"""Parsing and writing a tool call's JSON arguments, without ambiguity and without losing digits."""

import json
import math
from decimal import Decimal
from typing import Any

import orjson

FRESH = "_fak_fresh"
"""An argument by which a model tells the kernel not to answer from the cache. The tool never gets it."""
MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 64
MAX_DIGITS = 1_000
WRAPPERS = frozenset(
    {"arguments", "args", "parameters", "params", "input", "inputs", "kwargs", "properties", "payload"}
    | {"data", "request", "json", "toolinput", "toolargs", "toolarguments", "actioninput", "rawarguments", ""}
)
"""Keys under which models nest a call's real arguments, as `fold_name` spells them."""
_SHORT = 1_000
_FLAT_TYPES = frozenset({str, int, bool, type(None)})
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class Ambiguous(ValueError):
    """The text has no single safe meaning, or is past a limit, so it must not be repaired."""


def parse(text: str) -> Any:
    """Strict JSON, with a Decimal for a fraction that no float holds.

    Raises json.JSONDecodeError for bad syntax and Ambiguous for the rest.
    """
    if len(text) < _SHORT and text[-1:] == "}" and (plain := _parse_flat_object(text)) is not None:
        return plain
    if len(text) > MAX_CHARACTERS:
        raise Ambiguous(f"longer than {MAX_CHARACTERS:,} characters")
    try:
        value = _decode(text)
    except RecursionError:
        raise Ambiguous(_TOO_DEEP) from None
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(value)
    if not text.isascii() or "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(value, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise Ambiguous("a string holds half of a surrogate pair") from None
    return value


def write(value: Any, *, sort_keys: bool = False) -> str:
    """As json.dumps, but a Decimal keeps its digits."""
    try:
        return _encode_sorted(value) if sort_keys else _encode(value)
    except TypeError:
        if isinstance(value, Decimal):
            return str(value)
        if isinstance(value, list):
            return "[" + ", ".join(write(item, sort_keys=sort_keys) for item in value) + "]"
        if not isinstance(value, dict):
            raise
    keys = sorted(value) if sort_keys else value
    return "{" + ", ".join(f"{_encode(key)}: {write(value[key], sort_keys=sort_keys)}" for key in keys) + "}"


def with_floats(value: Any) -> Any:
    """`value` with each Decimal turned into a float, which is what a tool expects."""
    if isinstance(value, dict):
        return {key: item if type(item) in _FLAT_TYPES else with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_floats(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def json_equal(first: Any, second: Any) -> bool:
    """Whether two values are the same JSON. `==` is not enough, since True equals 1 in Python."""
    return bool(first == second) and write(first, sort_keys=True) == write(second, sort_keys=True)


def fold_name(name: str) -> str:
    """`name` without letter case and separators, so that `userId` equals `user_id`."""
    return name.casefold().replace("_", "").replace("-", "").replace(" ", "").replace(".", "")


def _object_without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        for key, item in pairs:
            if item is not value[key] and not json_equal(item, value[key]):
                raise Ambiguous(f"the key {key[:60]!r} is given twice, with different values")
    return value


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise Ambiguous(f"a number has more than {MAX_DIGITS:,} digits")
    return int(text)


def _float(text: str) -> float | Decimal:
    value = float(text)
    if math.isinf(value) or (not value and text.lower().partition("e")[0].strip("-0.")):
        raise Ambiguous(f"the number {text[:30]} is out of range")
    if len(text) < 16 or not value or (exact := Decimal(text)) == Decimal(repr(value)):
        return value
    return int(exact) if exact == exact.to_integral_value() else exact


def _refuse_constant(text: str) -> None:
    raise Ambiguous(f"{text} is not a JSON number")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return
        level = [item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer)]
    raise Ambiguous(_TOO_DEEP)


def _parse_flat_object(text: str) -> dict[str, Any] | None:
    """A fast path for the usual call: a flat object with no floats. None for any other text."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    # With as many keys as colons, no key came twice. orjson makes a float of a long integer.
    if (
        type(value) is dict
        and len(value) == text.count(":")
        and _FLAT_TYPES.issuperset(map(type, value.values()))
    ):
        return value
    return None


_decode = json.JSONDecoder(
    object_pairs_hook=_object_without_conflicts,
    parse_int=_integer,
    parse_float=_float,
    parse_constant=_refuse_constant,
).decode
_encode = json.JSONEncoder(ensure_ascii=False).encode
_encode_sorted = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
