"""A call's argument text as values and back, with one reading and no lost digit."""

import json
import math
from decimal import Decimal
from typing import Any

import orjson

FRESH = "_fak_fresh"
"""An argument for the kernel, not the tool: do not answer from the cache."""
MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 64
MAX_DIGITS = 1_000
WRAPPERS = frozenset(
    {"arguments", "args", "parameters", "params", "input", "inputs", "kwargs", "properties", "payload"}
    | {"data", "request", "json", "toolinput", "toolargs", "toolarguments", "actioninput", "rawarguments", ""}
)
"""Keys under which models nest a call's real arguments, folded."""
_SHORT = 1_000
_EXACT = frozenset({str, int, bool, type(None)})
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class Unreadable(ValueError):
    """Well-formed or not, the text has no single safe reading, so no repair may be tried."""


def parse(text: str) -> Any:
    """Strict JSON, with a Decimal for a fraction that no float holds.

    Raises json.JSONDecodeError for bad syntax and Unreadable for the rest.
    """
    if len(text) < _SHORT and text[-1:] == "}" and (plain := _plain_object(text)) is not None:
        return plain
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"longer than {MAX_CHARACTERS:,} characters")
    try:
        value = _decode(text)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(value)
    if not text.isascii() or "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(value, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise Unreadable("a string holds half of a surrogate pair") from None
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


def rounded(value: Any) -> Any:
    """With floats for Decimals, as a tool expects its arguments."""
    if isinstance(value, dict):
        return {key: item if type(item) in _EXACT else rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def same(first: Any, second: Any) -> bool:
    """Equal as JSON: to Python, True equals 1."""
    return bool(first == second) and write(first, sort_keys=True) == write(second, sort_keys=True)


def folded(name: str) -> str:
    """Equal for names that differ only in case and separators."""
    return name.casefold().replace("_", "").replace("-", "").replace(" ", "").replace(".", "")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        for key, item in pairs:
            if item is not value[key] and not same(item, value[key]):
                raise Unreadable(f"the key {key[:60]!r} is given twice, with different values")
    return value


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise Unreadable(f"a number has more than {MAX_DIGITS:,} digits")
    return int(text)


def _float(text: str) -> float | Decimal:
    value = float(text)
    if math.isinf(value) or (not value and text.lower().partition("e")[0].strip("-0.")):
        raise Unreadable(f"the number {text[:30]} is out of range")
    if len(text) < 16 or not value or (exact := Decimal(text)) == Decimal(repr(value)):
        return value
    return int(exact) if exact == exact.to_integral_value() else exact


def _constant(text: str) -> None:
    raise Unreadable(f"{text} is not a JSON number")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return
        level = [item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer)]
    raise Unreadable(_TOO_DEEP)


def _plain_object(text: str) -> dict[str, Any] | None:
    """The usual call, read faster: a flat object with no fraction, in which `parse` has nothing to refuse."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    # With as many keys as colons, no key came twice. orjson makes a float of a long integer.
    if type(value) is dict and len(value) == text.count(":") and _EXACT.issuperset(map(type, value.values())):
        return value
    return None


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant
).decode
_encode = json.JSONEncoder(ensure_ascii=False).encode
_encode_sorted = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
