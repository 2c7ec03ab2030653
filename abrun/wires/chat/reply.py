"""Reading and writing the body of a chat completion."""

import json

from abrun.core.episode import Finish, Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call
from abrun.wires.base import listed, make_call
from abrun.wires.document import Json

# "malformed" is abrun's own reason, so that a reply written by `completion` reads back the same.
_FINISHES: dict[str, Finish] = {"length": "cut_off", "content_filter": "blocked", "malformed": "malformed"}
_SERVER_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error")
CALL_SIGNATURES = ("extra_content", "provider_specific_fields")
SIGNATURES = ("thinking_blocks", "reasoning_details", "reasoning_items")


def parse(body: Json) -> Reply:
    choice = body["choices"][0]
    if choice.get("finish_reason") in _SERVER_FAILURES:
        raise ValueError("no reply")
    message = choice.get("message") or {}
    calls = [call_in(raw) for raw in listed(message.get("tool_calls") or None)]
    text = text_of(message.get("content"))
    finish = _FINISHES.get(choice.get("finish_reason"), "stop" if calls or text.strip() else "empty")
    if message.get("refusal"):
        text, finish = message["refusal"], "blocked"
    served = str(body.get("model") or "")
    return Reply(text, calls, finish, usage_of(body.get("usage")), served, is_signed(message), message)


def is_signed(message: Json) -> bool:
    """Whether a message carries signed reasoning or a signature, which the provider checks when it is sent back."""
    calls = message.get("tool_calls") or ()
    return any(map(message.get, SIGNATURES)) or any(
        call.get(key) for call in calls for key in CALL_SIGNATURES
    )


def calls_in(message: Json) -> list[Call]:
    """A message's tool calls, with the older `function_call` too."""
    calls = list(map(call_in, listed(message.get("tool_calls"))))
    if legacy := message.get("function_call"):
        calls.append(call_in(legacy))
    return calls


def call_in(raw: Json) -> Call:
    """Read one element of `tool_calls`. Some logs leave out its `function` wrapper."""
    function = raw.get("function")
    if custom := raw.get("custom"):
        if function:
            raise ValueError("a tool call is both a function and a custom call")
        return make_call(custom["name"], {"input": custom.get("input")}, raw.get("id"))
    if function is None:
        function = {"name": raw["name"], "arguments": raw.get("arguments")}
    arguments = function.get("arguments")
    if arguments is not None and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)  # Stored runs depend on this spacing.
    return make_call(function.get("name") or "", arguments, raw.get("id"))


def text_of(content: str | list[Json] | None) -> str:
    """A message's content, given as a string or as parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return str(content or "")


def usage_of(usage: Json | None) -> Usage | None:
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


def completion(reply: Reply) -> Json:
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
