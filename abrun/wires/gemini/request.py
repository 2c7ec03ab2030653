"""An episode so far, as a Gemini request's contents."""

from typing import Any

from abrun.core.episode import Turn
from abrun.tools.calls import Call, Step
from abrun.wires.chat.request import as_object
from abrun.wires.gemini.reply import is_signed


def turn_contents(turn: Turn, parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The model's turn and its results. `parts` is the reply's echo."""
    steps = [step for step in turn.steps if step.shown]
    if not is_signed(parts):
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
