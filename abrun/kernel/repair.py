"""The one call that a malformed call can mean. A wrong repair is worse than none."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from abrun.errors import InvalidCall
from abrun.kernel.fitting import Fitter
from abrun.kernel.keys import NoSingleReading
from abrun.kernel.names import entry_meant
from abrun.kernel.refusal import has_swallowed, refusal
from abrun.kernel.syntax import read_arguments
from abrun.schema.arguments import FRESH, MAX_DEPTH, rounded, same, write
from abrun.tools.calls import Call
from abrun.tools.toolbox import Entry, Toolbox, Tools

_MAX_FIXES = 10
# C:\temp, whose \t was read as a tab.
_MANGLED_PATH = re.compile(r':\\[bfnrt](?:(?<=["\' ][A-Z]...)|(?<="[a-z]...))')


@dataclass(frozen=True, slots=True)
class Repaired:
    name: str
    arguments: dict[str, Any]
    fixes: tuple[str, ...]
    """Empty for a call that was valid."""
    text: str
    """The arguments as JSON, with every digit that they came with."""


class Mended(NamedTuple):
    entry: Entry
    arguments: dict[str, Any]
    fixes: tuple[str, ...]
    text: str


def repair_call(name: str, arguments: str, tools: Toolbox | Tools) -> Repaired:
    """The call, valid. Raises InvalidCall, which tells the model what to fix, if it has no single repair."""
    toolbox = tools if isinstance(tools, Toolbox) else _toolbox(list(tools))
    call = Call(name, arguments)
    entry = toolbox.entry(name)
    valid = entry.valid(arguments) if entry else None
    if mended := mend(toolbox, call, valid):
        entry, values, fixes, text = mended
        return Repaired(entry.spec.name, rounded(values), fixes, text)
    if valid is None:
        raise InvalidCall(refusal(toolbox, call))
    return Repaired(name, rounded(valid), (), arguments)


def _toolbox(tools: list[Any]) -> Toolbox:
    """A loop passes the same tools with every call, so those in a provider's format stay compiled."""
    try:
        return _compiled(orjson.dumps(tools, option=orjson.OPT_PASSTHROUGH_DATACLASS))
    except TypeError:
        return Toolbox(tools)


@lru_cache(maxsize=128)
def _compiled(tools: bytes) -> Toolbox:
    return Toolbox(orjson.loads(tools))


def mend(tools: Toolbox, call: Call, valid: dict[str, Any] | None) -> Mended | None:
    """None if the call needs no repair or has none. `valid` is its arguments, if they fit as they stand."""
    entry = entry_meant(tools, call.name)
    # An open schema lets a declared alias through, and the tool would then ignore it.
    if entry is None or (valid is not None and entry.aliases.keys().isdisjoint(valid)):
        return None
    fixes = [] if entry.spec.name == call.name else [f"renamed the tool to '{entry.spec.name}'"]
    try:
        fit = Fitter(entry).fit(_object(entry, call.arguments, fixes), entry.schema)
    except (ValueError, NoSingleReading, RecursionError):
        return None
    if fit is None or not isinstance(fit.value, dict) or same(fit.value, valid):
        return None
    text = write(fit.value)
    # Decoded strings can nest past the limit that the text kept to.
    if len(text) > 2 * MAX_DEPTH and entry.valid(text) is None:
        return None
    if _MANGLED_PATH.search(text):
        return None
    may_run_on = "<" in text or "=" in text or text.count(":") > len(fit.value)
    if may_run_on and has_swallowed(fit.value, entry.schema):
        return None
    if (
        not fit.value
        and entry.schema.keys
        and entry.spec.effect == "destructive"
        and entry.valid(call.arguments) is None
    ):
        return None  # Its filters may have been lost.
    distinct = tuple(dict.fromkeys([*fixes, *fit.fixes] or [f"left out '{FRESH}'"]))
    return Mended(entry, fit.value, distinct[:_MAX_FIXES], text)


def _object(entry: Entry, text: str, fixes: list[str]) -> Any:
    value = read_arguments(text, entry.schema.keys, fixes)
    while isinstance(value, str):
        fixes.append("decoded the arguments from a string")
        value = read_arguments(value, entry.schema.keys, fixes)
    if value is None or value == []:
        fixes.append("read the empty arguments as {}")
        return {}
    if isinstance(value, list) and len(value) == 1:
        fixes.append("unwrapped a list of one")
        return value[0]
    return value
