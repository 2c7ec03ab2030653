"""An episode so far, as a chat request's messages."""

import json
from functools import lru_cache
from typing import Any

from abrun.core.episode import Turn
from abrun.core.messages import Request
from abrun.tools.toolbox import Toolbox


def messages(request: Request, *, objects_only: bool = False) -> list[dict[str, Any]]:
    """`objects_only` is for a server that parses past calls' arguments, and refuses broken ones."""
    history: list[dict[str, Any]] = [{"role": "system", "content": request.system}] if request.system else []
    history.append({"role": "user", "content": request.prompt})
    for turn, echo in zip(request.turns, request.echoes, strict=True):
        history += _turn_messages(turn, echo)
    for message in history if objects_only else ():
        for function in (call["function"] for call in message.get("tool_calls", ())):
            function["arguments"] = json.dumps(as_object(function["arguments"]))
    return history


def _turn_messages(turn: Turn, echo: dict[str, Any] | None) -> list[dict[str, Any]]:
    steps = [step for step in turn.steps if step.shown]
    echo = echo or {}
    sent = echo.get("tool_calls") or [{}] * len(steps)
    calls = [
        {
            **own,
            "id": s.call.id,
            "type": "function",
            "function": {"name": s.call.name, "arguments": s.call.arguments},
        }
        for s, own in zip(steps, sent, strict=True)
    ]
    results = [
        {"role": "tool", "tool_call_id": s.call.id, "content": s.result.content} for s in steps if s.result
    ]
    return [{**echo, "role": "assistant", "content": turn.text or None, "tool_calls": calls}, *results]


@lru_cache(maxsize=64)
def tool_list(tools: Toolbox) -> list[dict[str, Any]]:
    return [spec.to_openai() for spec in tools]


def as_object(arguments: str) -> dict[str, Any]:
    """For providers whose history holds arguments as an object: broken ones stay visibly broken."""
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"INVALID_JSON": arguments}
