"""The codec for OpenAI's chat completions, with custom tools and the older `function_call`."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.base import Edit, Stream, Wire, listed, with_dummy_signatures
from abrun.wires.chat.reply import CALL_SIGNATURES, SIGNATURES, call_in, calls_in, completion, parse, usage_of
from abrun.wires.chat.stream import CALL_KEYS, ChatStream
from abrun.wires.document import Json
from abrun.wires.history import History, HistoryEntry, Message, ModelTurn, Opaque, ToolResult, all_text

NEWER_LIMIT = "max_completion_tokens"
"""OpenAI's reasoning models refuse `max_tokens` and take this, which servers such as Ollama ignore."""
_ECHOED = ("content", "reasoning", "reasoning_content", *CALL_KEYS, *SIGNATURES)
_WEB_SEARCH: Json = {"type": "web_search"}


class Chat(Wire):
    name = "chat"
    option_paths: ClassVar = {"reply_schema": ("response_format", "json_schema", "schema")}

    def _option_path(self, request: Json, name: str) -> Sequence[str]:
        is_newer = name == "max_tokens" and request.get(NEWER_LIMIT)
        return (NEWER_LIMIT,) if is_newer else super()._option_path(request, name)

    def history(self, request: Json) -> History:
        tools = listed(request.get("tools")) + listed(request.get("functions"))
        entries: list[HistoryEntry] = []
        if request.get("web_search_options") is not None:
            tools.append(_WEB_SEARCH)
            entries.append(Opaque())
        messages = listed(request["messages"])
        for message in messages:
            role, content = message["role"], message.get("content")
            if role == "assistant":
                entries.append(ModelTurn([message], calls_in(message), all_text(content)))
            elif role in ("tool", "function"):
                entries.append(ToolResult(str(message.get("tool_call_id") or ""), message, messages, content))
            elif role in ("user", "system", "developer"):
                entries.append(Message(all_text(content), role != "user", message))
            else:
                raise ValueError(f"a message has the unknown role {str(role)[:40]!r}")
        return History(tools, entries)

    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        described = tool.get("function") or tool.get("custom") or tool
        if "name" in described:
            yield ToolSpec.from_wire(described)

    def hosted(self, tool: Json) -> list[str]:
        return ["web_search"] if tool == _WEB_SEARCH else []

    def replies(self, body: Json) -> list[Reply]:
        replies = []
        for choice in listed(body.get("choices")):
            reply = parse({**body, "choices": [choice]})
            if (message := choice.get("message") or {}).get("function_call"):
                reply.calls = calls_in(message)
                reply.finish = "stop" if reply.finish == "empty" else reply.finish
            replies.append(reply)
        return replies

    def usage(self, counts: Json) -> Usage | None:
        return usage_of(counts)

    def write_reply(self, reply: Reply, reply_id: str) -> Json:
        return {"id": f"chatcmpl-{reply_id}", "created": 0, **completion(reply)}

    def events(self, body: Json) -> Iterator[bytes]:
        envelope = {**body, "object": "chat.completion.chunk", "usage": None}
        for choice in body["choices"]:
            message = {key: value for key, value in choice["message"].items() if value is not None}
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
            for delta, finish in ((message, None), ({}, choice["finish_reason"])):
                piece = {"index": choice["index"], "delta": delta, "finish_reason": finish}
                yield sse.encode({**envelope, "choices": [piece]})
        if body.get("usage"):
            yield sse.encode({**envelope, "choices": [], "usage": body["usage"]})
        yield b"data: [DONE]\n\n"

    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        for choice, edit in zip(body["choices"], edits, strict=True):
            if edit.calls:
                _edit_calls(choice["message"], edit)
                _add_note(choice["message"], edit.note)
                if not any(edit.calls) and choice.get("finish_reason") in CALL_KEYS:
                    choice["finish_reason"] = "stop"

    def prepend(self, body: Json, earlier: Json) -> None:
        message = body["choices"][0]["message"]
        texts = [all_text(each.get("content")) for each in (earlier["choices"][0]["message"], message)]
        message["content"] = "\n\n".join(filter(None, texts)) or None

    def unsign(self, body: Json) -> None:
        message = body["choices"][0]["message"]
        for key in SIGNATURES:
            message.pop(key, None)
        for raw in listed(message.get("tool_calls")):
            raw |= {key: with_dummy_signatures(raw[key]) for key in CALL_SIGNATURES if raw.get(key)}

    def stream(self) -> Stream:
        return ChatStream()

    def turn_items(self, body: Json) -> list[Json]:
        message = body["choices"][0]["message"]
        return [
            {"role": "assistant", "content": None}
            | {k: message[k] for k in _ECHOED if message.get(k) not in (None, [])}
        ]

    def result(self, call: Call, body: Json, result: Result) -> Json:
        if body["choices"][0]["message"].get("function_call"):
            return {"role": "function", "name": call.name, "content": result.content}
        return {"role": "tool", "tool_call_id": call.id, "content": result.content}

    def set_result(self, holder: Json, result: Result) -> None:
        holder["content"] = result.content


def _edit_calls(message: Json, edit: Edit) -> None:
    old = listed(message.get("tool_calls"))
    new = [_with_call(raw, call) for raw, calls in zip(old, edit.calls, strict=False) for call in calls]
    if new:
        # Gemini signs only the first of parallel calls, and wants the signature back on the first.
        new[0] = new[0] | {key: old[0][key] for key in CALL_SIGNATURES if key in old[0] and key not in new[0]}
        message["tool_calls"] = new
    elif old:
        del message["tool_calls"]
    if legacy := message.get("function_call"):
        if edit.calls[-1]:
            message["function_call"] = _with_call({"function": legacy}, edit.calls[-1][-1])["function"]
        else:
            del message["function_call"]


def _with_call(raw: Json, call: Call) -> Json:
    """An element of `tool_calls` changed to hold `call`."""
    if call == call_in(raw):
        return raw
    if raw.get("custom"):
        return {**raw, "id": call.id, "custom": {"name": call.name, "input": call.args.get("input", "")}}
    return {**raw, "id": call.id, "function": {"name": call.name, "arguments": call.arguments}}


def _add_note(message: Json, note: str) -> None:
    content = message.get("content")
    if note and isinstance(content, list):
        content.append({"type": "text", "text": note})
    elif note:
        message["content"] = f"{content}\n\n{note}" if content else note
