"""Repairs a malformed tool call, but only where it has one possible meaning. A wrong repair is worse than none."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from abrun.errors import InvalidCall
from abrun.kernel.coercion import Coercer
from abrun.kernel.keys import CannotRepair
from abrun.kernel.names import intended_tool
from abrun.kernel.refusal import has_leaked_argument, refusal_message
from abrun.kernel.syntax import read_arguments
from abrun.schema.arguments import FRESH, MAX_DEPTH, json_equal, with_floats, write
from abrun.tools.calls import Call
from abrun.tools.toolbox import CompiledTool, Toolbox, Tools

_MAX_FIXES = 10
# C:\temp, whose \t was read as a tab.
_MANGLED_PATH = re.compile(r':\\[bfnrt](?:(?<=["\' ][A-Z]...)|(?<="[a-z]...))')


@dataclass(frozen=True, slots=True)
class Repaired:
    """A call in valid form."""

    name: str
    arguments: dict[str, Any]
    fixes: tuple[str, ...]
    """What was changed, in words. Empty for a call that was valid."""
    text: str
    """The arguments as JSON, with no number rounded."""


def repair_call(name: str, arguments: str, tools: Toolbox | Tools) -> Repaired:
    """Return the call in valid form, or raise InvalidCall with a message that tells the model what to fix."""
    toolbox = tools if isinstance(tools, Toolbox) else _toolbox(list(tools))
    call = Call(name, arguments)
    entry = toolbox.entry(name)
    valid = entry.valid(arguments) if entry else None
    if repaired := try_repair(toolbox, call, valid):
        return Repaired(repaired.name, with_floats(repaired.arguments), repaired.fixes, repaired.text)
    if valid is None:
        raise InvalidCall(refusal_message(toolbox, call))
    return Repaired(name, with_floats(valid), (), arguments)


def _toolbox(tools: list[Any]) -> Toolbox:
    """A caller's loop passes the same list of tools with every call, so its compiled form is cached."""
    try:
        return _compiled(orjson.dumps(tools, option=orjson.OPT_PASSTHROUGH_DATACLASS))
    except TypeError:
        return Toolbox(tools)


@lru_cache(maxsize=128)
def _compiled(tools: bytes) -> Toolbox:
    return Toolbox(orjson.loads(tools))


def try_repair(tools: Toolbox, call: Call, valid: dict[str, Any] | None) -> Repaired | None:
    """None if the call needs no repair, or has none. `valid` is its arguments if they match the schema already."""
    entry = intended_tool(tools, call.name)
    # A schema that allows extra keys accepts an alias, but the tool would ignore it.
    if entry is None or (valid is not None and entry.aliases.keys().isdisjoint(valid)):
        return None
    fixes = [] if entry.spec.name == call.name else [f"renamed the tool to '{entry.spec.name}'"]
    try:
        coerced = Coercer(entry).coerce(_read_object(entry, call.arguments, fixes), entry.schema)
    except (ValueError, CannotRepair, RecursionError):
        return None
    if coerced is None or not isinstance(coerced.value, dict) or json_equal(coerced.value, valid):
        return None
    text = write(coerced.value)
    # Decoding strings can nest the arguments deeper than the limit.
    if len(text) > 2 * MAX_DEPTH and entry.valid(text) is None:
        return None
    if _MANGLED_PATH.search(text):
        return None
    may_have_leaked = "<" in text or "=" in text or text.count(":") > len(coerced.value)
    if may_have_leaked and has_leaked_argument(coerced.value, entry.schema):
        return None
    if (
        not coerced.value
        and entry.schema.keys
        and entry.spec.effect == "destructive"
        and entry.valid(call.arguments) is None
    ):
        return None  # The arguments that limit what it destroys may have been lost.
    distinct = tuple(dict.fromkeys([*fixes, *coerced.fixes] or [f"left out '{FRESH}'"]))
    return Repaired(entry.spec.name, coerced.value, distinct[:_MAX_FIXES], text)


def _read_object(entry: CompiledTool, text: str, fixes: list[str]) -> Any:
    """Parse the arguments leniently, and add what was changed to `fixes`."""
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
