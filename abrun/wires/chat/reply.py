"""OpenAI's chat-completions format, to and from the episode form."""

import json
from typing import Any

from abrun.core.episode import Finish, Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call

_FINISHES: dict[str, Finish] = {"length": "cut_off", "content_filter": "blocked"}
_SERVER_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error")
_SIGNATURE_KEYS = ("thinking_blocks", "reasoning_details", "reasoning_items")


def parse(body: dict[str, Any]) -> Reply:
    choice = body["choices"][0]
    if choice.get("finish_reason") in _SERVER_FAILURES:
        raise ValueError("no reply")
    message = choice.get("message") or {}
    raw_calls = message.get("tool_calls") or ()
    calls = [_call(raw) for raw in raw_calls]
    text = text_of(message.get("content"))
    finish = _FINISHES.get(choice.get("finish_reason"), "stop" if calls or text.strip() else "empty")
    if message.get("refusal"):
        text, finish = message["refusal"], "blocked"
    signed = any(message.get(key) for key in _SIGNATURE_KEYS) or any(
        raw.get("extra_content") or raw.get("provider_specific_fields") for raw in raw_calls
    )
    # Servers with a thinking mode refuse a tool turn that comes back without its reasoning.
    reasoning = {key: message[key] for key in ("reasoning_content",) if message.get(key)}
    echo = {key: value for key, value in message.items() if value is not None} if signed else reasoning
    return Reply(text, calls, finish, usage_of(body.get("usage")), str(body.get("model") or ""), signed, echo)


def _call(raw: dict[str, Any]) -> Call:
    function = raw["function"]
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
    return Call(str(function.get("name") or ""), arguments, str(raw.get("id") or ""))


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """A message's content, given as a string or as parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return str(content or "")


def usage_of(usage: dict[str, Any] | None) -> Usage | None:
    if not usage or not usage.get("prompt_tokens"):
        return None
    details = usage.get("prompt_tokens_details") or {}
    prompt = int(usage["prompt_tokens"])
    return Usage(
        prompt,
        # Some servers count thinking in the total alone.
        max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - prompt),
        int(details.get("cached_tokens") or 0),
        int(usage.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0),
    )


def completion(reply: Reply) -> dict[str, Any]:
    """A reply as a chat completion: the inverse of `parse`, for replies that came in another form."""
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    reasons = {finish: reason for reason, finish in _FINISHES.items()}
    reason = reasons.get(reply.finish, "tool_calls" if calls else "stop")
    usage = reply.usage and {
        "prompt_tokens": reply.usage.prompt_tokens,
        "completion_tokens": reply.usage.completion_tokens,
        "total_tokens": reply.usage.prompt_tokens + reply.usage.completion_tokens,
        "prompt_tokens_details": {
            "cached_tokens": reply.usage.cached_tokens,
            "cache_write_tokens": reply.usage.cache_write_tokens,
        },
    }
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {"object": "chat.completion", "model": reply.served_model, "choices": [choice], "usage": usage}
