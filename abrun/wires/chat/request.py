"""Writes an episode so far as the `messages` of a chat request."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson
from pydantic_core import to_json

from abrun.core.episode import Turn
from abrun.core.messages import Request
from abrun.tools.calls import Call, Step
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import as_object, with_dummy_signatures
from abrun.wires.chat.reply import CALL_SIGNATURES, SIGNATURES, is_signed
from abrun.wires.document import Json

FORMS = {
    "arguments": ("as_sent", "wrapped"),  # For a call whose arguments are not a JSON object.
    "signed": ("edited", "unsigned", "unedited"),  # For a signed reply whose calls a fault changed.
}
"""What a provider may reject in a history, each with the ways to write it, the most faithful first."""
_REASONING = ("reasoning", "reasoning_content")
_ECHOED = frozenset((*_REASONING, *SIGNATURES))
_HISTORY_MARK = orjson.Fragment(b"\0")  # No JSON holds this byte.
_SAFE_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")


def encoded(request: Request, before: Mapping[str, Any], after: Mapping[str, Any]) -> bytes:
    """A request's body. Fields that vary go in `after`, so that the body starts as the last request's did."""
    return b"".join(encoded_pieces(request, before, after))


def encoded_pieces(request: Request, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[bytes]:
    """As `encoded`, but in pieces, so that the history is not copied."""
    frame = orjson.dumps({**before, **_encoded_tools(request.tools), "messages": [_HISTORY_MARK], **after})
    history = [m if isinstance(m, bytes) else orjson.dumps(m) for m in messages(request, _compact_json)]
    pieces = [b","] * (2 * len(history) + 1)
    pieces[1::2] = history
    pieces[0], pieces[-1] = frame.split(b"\0")
    return pieces


@lru_cache(maxsize=64)
def _encoded_tools(tools: Toolbox) -> dict[str, orjson.Fragment]:
    listed = tool_list(tools)
    return {"tools": orjson.Fragment(to_json(listed))} if listed else {}  # OpenAI refuses an empty list.


def _compact_json(message: Json) -> bytes:
    """A copy, since orjson's bytes hold on to a buffer of several times their length."""
    return bytes(memoryview(orjson.dumps(message)))


def messages(request: Request, encode: Callable[[Json], Any] | None = None) -> list[Any]:
    """The request's messages. Each turn's are built and passed through `encode` once, then cached: don't edit them."""

    def write(turn: Turn, echo: Json | None) -> list[Any]:
        written = _turn_messages(turn, echo or {}, request.tools, request.forms)
        return list(map(encode, written)) if encode else written

    turns = request.each_turn((encode, *request.forms.items()), write)
    history = request.conversation(turns, lambda text: {"role": "user", "content": text})
    return [{"role": "system", "content": request.system}, *history] if request.system else history


def forms(request: Request) -> dict[str, tuple[str, ...]]:
    """The entries of `FORMS` that apply to this history."""
    return {risk: FORMS[risk] for risks in request.each_turn(forms, _risks) for risk in risks}


def _risks(turn: Turn, echo: Json | None) -> list[str]:
    """The keys of `FORMS` that apply to one turn."""
    risks = [] if all(_is_object(step.call.arguments) for step in turn.steps) else ["arguments"]
    if echo and is_edited(turn, len(echo.get("tool_calls") or ())) and is_signed(echo):
        risks.append("signed")
    return risks


def _turn_messages(turn: Turn, echo: Json, tools: Toolbox, chosen: Mapping[str, str]) -> list[Json]:
    form = chosen.get("signed") if "signed" in chosen and "signed" in _risks(turn, echo) else None
    steps = original_steps(turn) if form == "unedited" else turn.steps
    reasoning = {key: value for key, value in echo.items() if key in _ECHOED and value is not None}
    # Signatures go by position: Gemini signs only the first of a turn's calls.
    signatures = list(map(_signature, echo.get("tool_calls") or ()))
    if form == "unsigned":
        reasoning = {key: value for key, value in reasoning.items() if key in _REASONING}
        signatures = [with_dummy_signatures(signature) for signature in signatures]
    calls = [_tool_call(step.call, tools, chosen.get("arguments") == "wrapped") for step in steps]
    for call, signature in zip(calls, signatures, strict=False):
        call |= signature
    assistant = {"role": "assistant", "content": turn.text or None, **reasoning}
    results = [
        {"role": "tool", "tool_call_id": s.call.id, "content": s.result.content} for s in steps if s.result
    ]
    return [assistant | {"tool_calls": calls} if calls else assistant, *results]


def _tool_call(call: Call, tools: Toolbox, wrapped: bool) -> Json:
    arguments = call.arguments
    if wrapped and not _is_object(arguments):
        arguments = json.dumps(as_object(arguments))
    function = {"name": offered_name(call.name, tools), "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _signature(call: Json) -> Json:
    return {key: call[key] for key in CALL_SIGNATURES if call.get(key)}


def is_edited(turn: Turn, calls_made: int) -> bool:
    """Whether the turn shows other calls than the model made."""
    return bool(turn.steps) and (
        len(turn.steps) != calls_made
        or any(
            step.meant and (step.meant.name, step.meant.arguments) != (step.call.name, step.call.arguments)
            for step in turn.steps
        )
    )


def original_steps(turn: Turn) -> list[Step]:
    """The calls as the model made them. One that a fault turned into several gets the last one's result."""
    steps: list[Step] = []
    for step in turn.steps:
        call_id = (
            steps.pop().call.id if steps and step.meant and step.meant is steps[-1].meant else step.call.id
        )
        steps.append(replace(step, call=replace(step.meant or step.call, id=call_id)))
    return steps


@lru_cache(maxsize=64)
def tool_list(tools: Toolbox) -> list[Json]:
    """The `tools` of a chat request."""
    offered = (
        replace(
            spec,
            name=offered_name(spec.name, tools),
            parameters=spec.parameters or {"type": "object", "properties": {}},
        )
        for spec in tools
    )
    return [spec.to_openai() for spec in offered]


def offered_name(name: str, tools: Toolbox) -> str:
    """`name` in a form that every provider accepts. Providers check the calls in a history too, even wrong ones."""
    if _SAFE_NAME.fullmatch(name):
        return name
    plain = plain_name(name)
    if _SAFE_NAME.fullmatch(plain) and all(plain_name(s.name) != plain for s in tools if s.name != name):
        return plain
    return f"_{plain[:54]}_{zlib.crc32(name.encode(errors='replace')):08x}"


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`name` with `_` for each character that some provider forbids in a tool's name."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)


@lru_cache(maxsize=64)
def own_names(tools: Toolbox) -> dict[str, str]:
    """Maps each name that `offered_name` changed back to the tool's own."""
    return {offered: spec.name for spec in tools if (offered := offered_name(spec.name, tools)) != spec.name}


def _is_object(arguments: str) -> bool:
    try:
        return type(orjson.loads(arguments)) is dict
    except ValueError:
        return False
