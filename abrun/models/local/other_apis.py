"""The local model for programs that speak OpenAI's Responses API, Anthropic's or Gemini's."""

from collections.abc import Iterator
from dataclasses import replace

import orjson

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.local.model import LocalModel
from abrun.models.replies import read_body, read_reply
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES, sse
from abrun.wires.base import Wire, as_object
from abrun.wires.chat.reply import completion
from abrun.wires.document import Json
from abrun.wires.history import Entry, Message, ModelTurn, ToolResult


async def answer(model: LocalModel, wire: Wire, request: bytes, seed: int, *, stream: bool) -> Exchange:
    """A request on any wire, answered on that wire."""
    if wire is CHAT:
        return await model.chat(request, seed)
    sent = request.decode(errors="replace")
    exchange = await model.chat(orjson.dumps(_as_chat(wire, read_body(sent))), seed)
    if exchange.status != 200:
        return replace(exchange, request_body=sent)
    reply = read_reply(exchange)
    name = read_body(exchange.response_body)["id"].removeprefix("chatcmpl-")
    write = {RESPONSES: _response, ANTHROPIC: _message, GEMINI: _candidates}[wire]
    body = write(reply, reply.usage or Usage(0, 0), name)
    text = b"".join(_events(wire, body)) if stream else orjson.dumps(body)
    kind = "text/event-stream" if stream else "application/json"
    return replace(exchange, request_body=sent, response_body=text.decode(), headers={"content-type": kind})


def _as_chat(wire: Wire, request: Json) -> Json:
    history = wire.history(request)
    if history.continues or history.stored_tools:
        raise UsageError("The local model stores no conversations. Have the agent send its whole history.")
    config = request.get("generationConfig") or request
    choice = request.get("tool_choice") or request.get("toolConfig", {}).get("functionCallingConfig") or {}
    if isinstance(choice, dict):
        kind = (choice.get("type") or choice.get("mode") or "auto").lower()
        choice = {"function": choice} if "name" in choice else {"any": "required", "none": "none"}.get(kind)
    shape = (request.get("text") or request.get("output_config") or {}).get("format") or {}
    schema = shape.get("schema") or config.get("responseJsonSchema")
    return {
        "messages": list(filter(None, map(_chat_message, history.entries))),
        "tools": [spec.to_openai() for tool in history.tools for spec in wire.specs(tool)] or None,
        "tool_choice": choice,
        "response_format": schema and {"type": "json_schema", "json_schema": {"schema": schema}},
        "temperature": config.get("temperature"),
        "max_tokens": config.get("max_tokens")
        or config.get("max_output_tokens")
        or config.get("maxOutputTokens"),
    }


def _chat_message(entry: Entry) -> Json | None:
    if isinstance(entry, ModelTurn):
        message: Json = completion(Reply(entry.text, entry.calls))["choices"][0]["message"]
        return {key: value for key, value in message.items() if value} | {"content": entry.text}
    if isinstance(entry, ToolResult):
        return {"role": "tool", "tool_call_id": entry.call_id, "content": entry.text}
    if isinstance(entry, Message) and entry.text:
        return {"role": "system" if entry.system else "user", "content": entry.text}
    return None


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


def _events(wire: Wire, body: Json) -> Iterator[bytes]:
    """Each wire's stream can retell a whole reply between its first and last events."""
    stream = wire.stream()
    if wire is RESPONSES:
        opening = body | {"status": "in_progress", "output": []}
        yield sse.encode({"type": "response.created", "sequence_number": 0, "response": opening})
        yield from stream.retell([_event({"type": "response.completed", "sequence_number": 1})], body)
    elif wire is ANTHROPIC:
        start = _event({"type": "message_start", "message": body | {"content": []}})
        stream.add(start)
        delta = _event({"type": "message_delta", "delta": {}, "usage": body["usage"]})
        yield from stream.retell([start, delta, _event({"type": "message_stop"})], body)
    else:
        yield sse.encode(body)


def _event(data: Json) -> sse.Event:
    return sse.parse(sse.encode(data))
