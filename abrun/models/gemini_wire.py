"""Gemini's generateContent format, to and from the episode form."""

import json
from typing import Any

from abrun.episode import Finish, Turn, Usage
from abrun.models.base import Reply
from abrun.models.openai_wire import as_object
from abrun.tools.calls import Call, Step

_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "cut_off",
    "CONTINUATION": "cut_off",
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "SAFETY": "blocked",
    "RECITATION": "blocked",
    "LANGUAGE": "blocked",
    "BLOCKLIST": "blocked",
    "PROHIBITED_CONTENT": "blocked",
    "SPII": "blocked",
}


def turn_contents(turn: Turn, parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The model's turn and its results. `parts` is the reply's echo."""
    steps = [step for step in turn.steps if step.shown]
    if not _signed(parts):
        has_ids = any(part.get("functionCall", {}).get("id") for part in parts)
        parts = [part for part in parts if "functionCall" not in part]
        parts += [{"functionCall": _function_call(step.call, has_ids)} for step in steps]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    responses = [{"functionResponse": _function_response(*pair)} for pair in zip(calls, steps, strict=True)]
    return [{"role": "model", "parts": parts}, {"role": "user", "parts": responses}]


def _function_call(call: Call, with_id: bool) -> dict[str, Any]:
    return {"name": call.name, "args": as_object(call.arguments), **({"id": call.id} if with_id else {})}


def _function_response(call: dict[str, Any], step: Step) -> dict[str, Any]:
    assert step.result
    response = {"error": step.result.message} if step.result.is_error else {"output": step.result.content}
    return {key: call[key] for key in ("name", "id") if key in call} | {"response": response}


def _signed(parts: list[dict[str, Any]]) -> bool:
    return any(part.get("thoughtSignature") for part in parts)


def parse(body: dict[str, Any]) -> Reply:
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    candidate = {} if blocked else body["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    calls = [
        Call(
            call.get("name") or "",
            json.dumps(call.get("args") or {}, ensure_ascii=False),
            call.get("id") or "",
        )
        for call in (part["functionCall"] for part in parts if "functionCall" in part)
    ]
    # A reason that we don't know still says that the model did not come to its own end.
    finish = _FINISHES.get(candidate.get("finishReason") or "STOP", "cut_off" if parts else "empty")
    if blocked:
        finish = "blocked"
    elif finish == "stop" and not (calls or text.strip()):
        finish = "empty"
    usage = _usage(body.get("usageMetadata") or {})
    return Reply(text, calls, finish, usage, body.get("modelVersion") or "", _signed(parts), parts)


def _usage(counts: dict[str, Any]) -> Usage | None:
    if not counts.get("promptTokenCount"):
        return None
    written = (counts.get("candidatesTokenCount") or 0) + (counts.get("thoughtsTokenCount") or 0)
    return Usage(counts["promptTokenCount"], written, counts.get("cachedContentTokenCount") or 0)
