"""The codec for Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import ClassVar

from abrun.core.episode import Finish, Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.base import Edit, EventKind, Stream, Wire, as_object, listed, make_call
from abrun.wires.document import Json, dump, read
from abrun.wires.history import (
    Continued,
    History,
    HistoryEntry,
    Message,
    ModelTurn,
    Opaque,
    ToolResult,
    all_text,
)
from abrun.wires.sse import Event

_FINISHES: dict[str, Finish] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "blocked",
}
_TOOLSET = re.compile(r"(\w+?)_toolset_\d+")
_HOSTED = re.compile(r"(web_search|web_fetch|code_execution|mcp)_(?:\d+|toolset)")
# Claude Code opens its system prompt with a line that differs in every request, and that no model reads.
_BILLING = re.compile(r"\Ax-anthropic-billing-header:.*\n?")
_STREAMED_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Anthropic(Wire):
    name = "messages"
    text_arguments = False
    option_paths: ClassVar = {
        "reasoning_effort": ("output_config", "effort"),
        "reply_schema": ("output_config", "format", "schema"),
    }

    def history(self, request: Json) -> History:
        continues, resumes = _previous_id(request), bool((request.get("resumption") or {}).get("token"))
        tools = list(listed(request.get("tools")))
        entries: list[HistoryEntry] = [Message(_BILLING.sub("", all_text(request.get("system"))), True)]
        if continues or resumes:
            entries.append(Opaque() if resumes else Continued())
        for message in listed(request["messages"]):
            blocks = _blocks(message["content"])
            tools += [block["tool"]["definition"] for block in blocks if _defines_tool(block)]
            if any(map(_is_opaque, blocks)):
                entries.append(Opaque())
            if message["role"] == "assistant":
                entries.append(ModelTurn([message], _calls(blocks), _text(blocks)))
                continue
            entries += [
                ToolResult(str(b["tool_use_id"]), b, blocks, b.get("content"), b.get("is_error"))
                for b in blocks
                if b["type"] == "tool_result"
            ]
            if any(block["type"] != "tool_result" for block in blocks):
                entries.append(Message(_text(blocks), message["role"] != "user", message))
        return History(tools, entries, bool(continues) or resumes, continues, bool(request.get("thread")))

    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        if "name" in tool:
            yield ToolSpec.from_wire(tool)
        elif family := _TOOLSET.fullmatch(tool.get("type", "")):
            yield ToolSpec(family[1])

    def hosted(self, tool: Json) -> list[str]:
        found = _HOSTED.fullmatch(tool.get("type") or "")
        return [found[1]] if found else []

    def replies(self, body: Json) -> list[Reply]:
        blocks = listed(body.get("content"))
        text, calls = _text(blocks), _calls(blocks)
        finish = _FINISHES.get(body.get("stop_reason", ""), "stop" if calls or text.strip() else "empty")
        usage = usage_of(body.get("usage") or {})
        return [Reply(text, calls, finish, usage, str(body.get("model") or ""), _has_thinking(blocks))]

    def usage(self, counts: Json) -> Usage | None:
        return usage_of(counts)

    def write_reply(self, reply: Reply, reply_id: str) -> Json:
        usage = reply.usage or Usage(0, 0)
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": as_object(c.arguments)}
            for c in reply.calls
        ]
        return {
            "id": f"msg_{reply_id}",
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

    def events(self, body: Json) -> Iterator[bytes]:
        stream, start = (
            self.stream(),
            sse.event_of({"type": "message_start", "message": body | {"content": []}}),
        )
        stream.add(start)
        delta = sse.event_of({"type": "message_delta", "delta": {}, "usage": body["usage"]})
        return stream.edited_events([start, delta, sse.event_of({"type": "message_stop"})], body)

    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        (edit,) = edits
        replacements, note = iter(edit.calls), edit.note
        content: list[Json] = []
        for block in body["content"]:
            if not _is_call(block):
                content.append(block)
                continue
            calls = next(replacements)
            if note and not calls:
                # Text comes before a run of calls, as in the model's own replies.
                position = len(content)
                while position and _is_call(content[position - 1]):
                    position -= 1
                content.insert(position, {"type": "text", "text": f"\n\n{note}" if _text(content) else note})
                note = ""
            content += [_with_call(block, call) for call in calls]
        body["content"] = content
        if not any(edit.calls) and body.get("stop_reason") == "tool_use":
            body["stop_reason"] = "end_turn"

    def prepend(self, body: Json, earlier: Json) -> None:
        body["id"] = earlier.get("id")  # The client has been streamed this id already.
        before, after = earlier["content"], listed(body.get("content"))
        gap = next((block for block in after if block["type"] == "text"), None) if _text(before) else None
        body["content"] = before + [{**b, "text": f"\n\n{b['text']}"} if b is gap else b for b in after]

    def unsign(self, body: Json) -> None:
        body["content"] = [block for block in body["content"] if not _has_thinking([block])]

    def stream(self) -> Stream:
        return _MessageStream()

    def turn_items(self, body: Json) -> list[Json]:
        blocks = [block for block in body["content"] if block["type"] != "text" or block["text"].strip()]
        broken = [block for block in blocks if _is_call(block) and isinstance(block.get("input"), str)]
        blocks = [{**b, "input": {"INVALID_JSON": b["input"]}} if b in broken else b for b in blocks]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def result(self, call: Call, body: Json, result: Result) -> Json:
        holder: Json = {"type": "tool_result", "tool_use_id": call.id}
        self.set_result(holder, result)
        return holder

    def set_result(self, holder: Json, result: Result) -> None:
        holder.update(content=result.content, is_error=result.is_error)

    def result_items(self, holders: list[Json]) -> list[Json]:
        return [{"role": "user", "content": holders}]

    def append(self, request: Json, turn: list[Json], results: list[Json], reply_id: str = "") -> None:
        if _previous_id(request):  # A stored thread can only be continued from its latest reply.
            request["messages"] = results
            self.continue_from(request, reply_id)
        else:
            super().append(request, turn, results)

    def continue_from(self, request: Json, reply_id: str) -> None:
        request["thread"]["previous_message_id"] = reply_id

    def used_own_tools(self, body: Json) -> bool:
        return any(map(_is_opaque, listed(body.get("content"))))


def _previous_id(request: Json) -> str:
    return str((request.get("thread") or {}).get("previous_message_id") or "")


def _input(arguments: str) -> Json | str:
    """A call's arguments as an object. Text that is not a JSON object stays as it is."""
    try:
        return read(arguments.encode())
    except ValueError:
        return arguments


def _blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else listed(content)


def _text(blocks: list[Json]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _has_thinking(blocks: list[Json]) -> bool:
    return any(block["type"] in ("thinking", "redacted_thinking") for block in blocks)


def _is_opaque(block: Json) -> bool:
    """Whether a block is a compacted history, or the result of a tool that the provider ran."""
    kind: str = block["type"]
    return kind == "compaction" or (kind.endswith("_tool_result") and kind != "tool_search_tool_result")


def _defines_tool(block: Json) -> bool:
    return bool(block["type"] == "tool_addition" and "definition" in block["tool"])


def _is_call(block: Json) -> bool:
    return bool(block["type"] == "tool_use")


def _calls(blocks: list[Json]) -> list[Call]:
    return [_call(block) for block in blocks if _is_call(block)]


def _call(block: Json) -> Call:
    if family := block.get("toolset_name"):
        return make_call(family, {"action": block["name"], "input": block.get("input")}, block.get("id"))
    return make_call(block["name"], block.get("input"), block.get("id"))


def _with_call(block: Json, call: Call) -> Json:
    """A `tool_use` block changed to hold `call`."""
    if call == _call(block):
        return block
    if block.get("toolset_name"):
        return {**block, "id": call.id, "name": call.args.get("action"), "input": call.args.get("input")}
    return {**block, "id": call.id, "name": call.name, "input": _input(call.arguments)}


class _MessageStream(Stream):
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: list[Json] = []
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._open_calls: set[int] = set()

    def add(self, event: Event) -> EventKind:
        data = event.data
        if event.kind == "message_start":
            self._message = dict(data["message"])
            self._blocks += listed(self._message.get("content"))
            return EventKind.CALL if any(map(_is_call, self._blocks)) else EventKind.OTHER
        if event.kind.startswith("content_block_"):
            return self._add_to_block(event.kind, data)
        if event.kind == "message_delta":
            counts = {key: count for key, count in (data.get("usage") or {}).items() if count is not None}
            self._message |= data["delta"] | {"usage": (self._message.get("usage") or {}) | counts}
        self.ended |= event.kind == "message_stop"
        return EventKind.OTHER

    def _add_to_block(self, kind: str, data: Json) -> EventKind:
        index = data["index"]
        if kind == "content_block_start":
            self._blocks.append(data["content_block"])
        if not 0 <= index < len(self._blocks) or (
            kind == "content_block_start" and index + 1 < len(self._blocks)
        ):
            raise ValueError("its blocks are out of order")
        if kind == "content_block_delta":
            delta = data["delta"]
            if field := _STREAMED_FIELDS.get(
                delta["type"], "partial_json" if "partial_json" in delta else ""
            ):
                self._pieces[index, field].append(delta[field])
            elif "citation" in delta:
                block = self._blocks[index]
                block["citations"] = [*listed(block.get("citations")), delta["citation"]]
        if not _is_call(self._blocks[index]):
            return EventKind.TEXT
        (self._open_calls.discard if kind == "content_block_stop" else self._open_calls.add)(index)
        self.between_calls = not self._open_calls
        return EventKind.CALL

    def body(self) -> Json:
        content = [dict(block) for block in self._blocks]
        for (index, field), pieces in self._pieces.items():
            if field != "partial_json":
                content[index][field] = (content[index].get(field) or "") + "".join(pieces)
            elif any(pieces):
                if content[index].get("input"):
                    raise ValueError("a call's input comes twice")
                content[index]["input"] = _input("".join(pieces))
        return {**self._message, "content": content}

    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        start = held[0].data
        if held[0].kind == "message_start":
            yield sse.encode({**start, "message": {**edited, "content": []}})
        for index, block in list(enumerate(edited["content"]))[start.get("index", 0) :]:
            yield from map(sse.encode, _block_events(index, block))
        for event in held[1:]:
            if event.kind == "message_delta":
                delta = {**event.data["delta"], "stop_reason": edited.get("stop_reason")}
                usage = {"usage": edited["usage"]} if edited.get("usage") != self._message["usage"] else {}
                yield sse.encode({**event.data, "delta": delta, **usage})
            elif not event.kind.startswith("content_block_"):
                yield event.raw


def _block_events(index: int, block: Json) -> Iterator[Json]:
    opening, deltas = dict(block), []
    for kind, field in _STREAMED_FIELDS.items():
        if field in block and block["type"] in ("text", "thinking"):
            opening[field] = ""
            deltas.append({"type": kind, field: block[field]})
    if block["type"].endswith("tool_use"):
        given, opening["input"] = block.get("input", {}), {}
        deltas.append(
            {"type": "input_json_delta", "partial_json": given if isinstance(given, str) else dump(given)}
        )
    yield {"type": "content_block_start", "index": index, "content_block": opening}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


def usage_of(usage: Json) -> Usage | None:
    """Anthropic's `input_tokens` leaves out the tokens read from or written to the cache, so they are added."""

    def count(key: str) -> int:
        # The top level leaves out some of a request's iterations, such as a compaction, which are billed too.
        return max(int(usage.get(key) or 0), sum(int(each.get(key) or 0) for each in iterations))

    iterations = listed(usage.get("iterations"))
    cached, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    prompt, output = count("input_tokens") + cached + written, count("output_tokens")
    return Usage(prompt, output, cached, written) if prompt or output else None
