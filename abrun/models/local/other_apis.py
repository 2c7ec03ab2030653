"""Lets the local model answer programs that use OpenAI's Responses API, Anthropic's or Gemini's."""

from dataclasses import replace

import orjson

from abrun.core.messages import Reply
from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.local.model import LocalModel
from abrun.models.replies import read_body, read_reply
from abrun.wires import CHAT
from abrun.wires.base import Wire
from abrun.wires.chat.reply import completion
from abrun.wires.document import Json
from abrun.wires.history import HistoryEntry, Message, ModelTurn, ToolResult


async def answer(model: LocalModel, wire: Wire, request: bytes, seed: int, *, stream: bool) -> Exchange:
    """Answer a request on any wire, by converting it to a chat request and the reply back."""
    if wire is CHAT:
        return await model.chat(request, seed)
    sent = request.decode(errors="replace")
    exchange = await model.chat(orjson.dumps(_as_chat(wire, read_body(sent))), seed)
    if exchange.status != 200:
        return replace(exchange, request_body=sent)
    reply = read_reply(exchange)
    name = read_body(exchange.response_body)["id"].removeprefix("chatcmpl-")
    body = wire.write_reply(reply, name)
    text = b"".join(wire.events(body)) if stream else orjson.dumps(body)
    kind = "text/event-stream" if stream else "application/json"
    return replace(exchange, request_body=sent, response_body=text.decode(), headers={"content-type": kind})


def _as_chat(wire: Wire, request: Json) -> Json:
    history = wire.history(request)
    if history.continues or history.stored_tools:
        raise UsageError("The local model stores no conversations. Have the agent send its whole history.")
    choice, schema = wire.option(request, "tool_choice") or {}, wire.option(request, "reply_schema")
    if isinstance(choice, dict):
        kind = (choice.get("type") or choice.get("mode") or "auto").lower()
        choice = {"function": choice} if "name" in choice else {"any": "required", "none": "none"}.get(kind)
    return {
        "messages": list(filter(None, map(_chat_message, history.entries))),
        "tools": [spec.to_openai() for tool in history.tools for spec in wire.specs(tool)] or None,
        "tool_choice": choice,
        "response_format": schema and {"type": "json_schema", "json_schema": {"schema": schema}},
        "temperature": wire.option(request, "temperature"),
        "max_tokens": wire.option(request, "max_tokens") or None,
    }


def _chat_message(entry: HistoryEntry) -> Json | None:
    if isinstance(entry, ModelTurn):
        message: Json = completion(Reply(entry.text, entry.calls))["choices"][0]["message"]
        return {key: value for key, value in message.items() if value} | {"content": entry.text}
    if isinstance(entry, ToolResult):
        return {"role": "tool", "tool_call_id": entry.call_id, "content": entry.text}
    if isinstance(entry, Message) and entry.text:
        return {"role": "system" if entry.system else "user", "content": entry.text}
    return None
