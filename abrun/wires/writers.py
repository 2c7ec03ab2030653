"""A model's reply, written as the Responses API, Anthropic or Gemini would send it."""

from collections.abc import Iterator

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.wires import ANTHROPIC, GEMINI, RESPONSES, sse
from abrun.wires.base import Wire, as_object
from abrun.wires.document import Json


def body_of(wire: Wire, reply: Reply, name: str) -> Json:
    """Its ids are made from `name`."""
    write = {RESPONSES: _response, ANTHROPIC: _message, GEMINI: _candidates}[wire]
    return write(reply, reply.usage or Usage(0, 0), name)


def _response(reply: Reply, usage: Usage, name: str) -> Json:
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    said: Json = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text]}
    calls: list[Json] = [
        {
            "type": "function_call",
            "id": f"fc_{c.id}",
            "call_id": c.id,
            "name": c.name,
            "arguments": c.arguments,
        }
        for c in reply.calls
    ]
    cut_off = reply.finish == "cut_off"
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": 0,
        "model": reply.served_model,
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": [item | {"status": "completed"} for item in ([said, *calls] if reply.text else calls)],
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        },
    }


def _message(reply: Reply, usage: Usage, name: str) -> Json:
    calls = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": as_object(c.arguments)} for c in reply.calls
    ]
    return {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": reply.served_model,
        "content": [{"type": "text", "text": reply.text}, *calls] if reply.text else calls,
        "stop_reason": "max_tokens" if reply.finish == "cut_off" else "tool_use" if calls else "end_turn",
        "usage": {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.completion_tokens,
        },
    }


def _candidates(reply: Reply, usage: Usage, name: str) -> Json:
    calls = [{"functionCall": {"name": c.name, "args": as_object(c.arguments)}} for c in reply.calls]
    content = {"role": "model", "parts": [{"text": reply.text}, *calls] if reply.text else calls}
    return {
        "responseId": name,
        "modelVersion": reply.served_model,
        "candidates": [
            {"content": content, "finishReason": "MAX_TOKENS" if reply.finish == "cut_off" else "STOP"}
        ],
        "usageMetadata": {
            "promptTokenCount": usage.prompt_tokens,
            "cachedContentTokenCount": usage.cached_tokens,
            "candidatesTokenCount": usage.completion_tokens,
        },
    }


def events_of(wire: Wire, body: Json) -> Iterator[bytes]:
    """Each wire's stream can write a whole reply between its first and last events."""
    stream = wire.stream()
    if wire is RESPONSES:
        opening = body | {"status": "in_progress", "output": []}
        yield sse.encode({"type": "response.created", "sequence_number": 0, "response": opening})
        yield from stream.edited_events([_event({"type": "response.completed", "sequence_number": 1})], body)
    elif wire is ANTHROPIC:
        start = _event({"type": "message_start", "message": body | {"content": []}})
        stream.add(start)
        delta = _event({"type": "message_delta", "delta": {}, "usage": body["usage"]})
        yield from stream.edited_events([start, delta, _event({"type": "message_stop"})], body)
    else:
        yield sse.encode(body)


def _event(data: Json) -> sse.Event:
    return sse.parse(sse.encode(data))
