"""The codec for OpenAI's Responses API, with custom tools and the built-in tools that the client runs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import ClassVar

from abrun.core.episode import Finish, Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.base import Edit, EventKind, Stream, Wire, listed, make_call
from abrun.wires.document import Json
from abrun.wires.history import (
    Continued,
    History,
    HistoryEntry,
    Message,
    Opaque,
    ToolResult,
    all_text,
    extend_turn,
)
from abrun.wires.sse import Event

_IDENTITY = ("type", "id", "call_id", "status", "caller", "namespace")
_TOOL_LISTS = ("additional_tools", "tool_search_output")
_BOOKKEEPING = (
    "tool_search_call",
    "clock_call",
    "clock_call_output",
    "current_time_reminder",
    "reasoning_deadline",
)
_NOT_OPAQUE = ("message", "reasoning", "configuration_update", *_TOOL_LISTS, *_BOOKKEEPING)
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_FINISHES: dict[str | None, Finish] = {"content_filter": "blocked"}


class Responses(Wire):
    name = "responses"
    history_key = "input"
    option_paths: ClassVar = {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
        "reply_schema": ("text", "format", "schema"),
    }

    def history(self, request: Json) -> History:
        if request.get("background"):
            raise ValueError("a background response is fetched later, where the guard can't judge it")
        continues = str(request.get("previous_response_id") or "")
        is_stored = bool(request.get("conversation") or request.get("prompt"))
        tools = list(listed(request.get("tools")))
        entries: list[HistoryEntry] = [
            Message(all_text(request.get("instructions")), True),
            *([Opaque()] if is_stored else [Continued()] if continues else []),
        ]
        items = self.items(request)
        for item in items:
            kind = _kind(item)
            if kind in _TOOL_LISTS:
                tools += listed(item.get("tools"))
            elif kind == "message" and item["role"] != "assistant":
                entries.append(Message(all_text(item.get("content")), item["role"] != "user", item))
            elif kind in ("message", "reasoning") or _is_call(item):
                extend_turn(entries, item, _calls([item]), _text(item))
            elif kind.endswith("_call_output") and kind not in _BOOKKEEPING:
                call_id = str(item.get("call_id") or item.get("id") or "")
                failed = item.get("status") == "failed" or None
                entries.append(ToolResult(call_id, item, items, item.get("output"), failed))
            elif kind not in _NOT_OPAQUE:
                entries.append(Opaque())
        return History(
            tools, entries, is_stored or bool(continues), continues, request.get("store") is not False
        )

    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        if tool.get("type") == "namespace":
            yield from map(ToolSpec.from_wire, tool["tools"])
        elif "name" in tool or "function" in tool:
            yield ToolSpec.from_wire(tool)
        else:
            yield ToolSpec(tool["type"].removesuffix("_use_preview"))

    def hosted(self, tool: Json) -> list[str]:
        kind = tool.get("type") or ""
        needs_no_approval = kind == "mcp" and tool.get("require_approval") not in (None, "always")
        in_container = (tool.get("environment") or {}).get("type", "").startswith("container")
        return (
            [kind]
            if needs_no_approval or in_container
            else [name for name in _HOSTED if kind.startswith(name)]
        )

    def replies(self, body: Json) -> list[Reply]:
        output = listed(body.get("output"))
        text, calls = "".join(map(_text, output)), _calls(output)
        finish: Finish = "stop" if calls or text.strip() else "empty"
        if body.get("status") in ("incomplete", "failed"):
            finish = _FINISHES.get((body.get("incomplete_details") or {}).get("reason"), "cut_off")
        signed = any(item["type"] == "reasoning" for item in output)
        usage = self.usage(body.get("usage") or {})
        return [Reply(text, calls, finish, usage, str(body.get("model") or ""), signed)]

    def usage(self, counts: Json) -> Usage | None:
        if not counts.get("input_tokens"):
            return None
        details = counts.get("input_tokens_details") or {}
        cached, written = (int(details.get(key) or 0) for key in ("cached_tokens", "cache_write_tokens"))
        prompt = int(counts["input_tokens"])
        # Some servers count thinking in the total alone.
        output = max(int(counts.get("output_tokens") or 0), int(counts.get("total_tokens") or 0) - prompt)
        return Usage(prompt, output, cached, written)

    def write_reply(self, reply: Reply, reply_id: str) -> Json:
        usage = reply.usage or Usage(0, 0)
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        said: Json = {"type": "message", "id": f"msg_{reply_id}", "role": "assistant", "content": [text]}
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
            "id": f"resp_{reply_id}",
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

    def events(self, body: Json) -> Iterator[bytes]:
        opening = body | {"status": "in_progress", "output": []}
        yield sse.encode({"type": "response.created", "sequence_number": 0, "response": opening})
        yield from self.stream().edited_events(
            [sse.event_of({"type": "response.completed", "sequence_number": 1})], body
        )

    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        (edit,) = edits
        replacements = iter(edit.calls)
        output: list[Json] = []
        for item in body["output"]:
            output += [_with_call(item, call) for call in next(replacements)] if _is_call(item) else [item]
        if edit.note:
            text = f"\n\n{edit.note}" if any(map(_text, output)) else edit.note
            part = {"type": "output_text", "text": text, "annotations": []}
            message = {"type": "message", "id": _item_id("msg", body.get("id")), "role": "assistant"}
            output.append({**message, "status": "completed", "content": [part]})
        body["output"] = output

    def prepend(self, body: Json, earlier: Json) -> None:
        body["id"] = earlier.get("id")  # OpenAI's SDK refuses a stream whose id changes.
        body["output"] = earlier["output"] + listed(body.get("output"))

    def stream(self) -> Stream:
        return _ResponseStream()

    def turn_items(self, body: Json) -> list[Json]:
        output = listed(body.get("output"))
        unavailable = any(
            item["type"] == "reasoning" and not item.get("encrypted_content") for item in output
        )
        return _without_reasoning(output) if unavailable and body.get("store") is False else list(output)

    def unsign(self, body: Json) -> None:
        body["output"] = _without_reasoning(body["output"])

    def result(self, call: Call, body: Json, result: Result) -> Json:
        kind = next(
            (item["type"] for item in body["output"] if item.get("call_id") == call.id), "function_call"
        )
        holder = {"type": f"{kind}_output", "call_id": call.id}
        self.set_result(holder, result)
        return holder

    def set_result(self, holder: Json, result: Result) -> None:
        if holder["type"] == "shell_call_output":
            outcome = {"type": "exit", "exit_code": int(result.is_error)}
            holder["output"] = [{"stdout": result.content, "stderr": "", "outcome": outcome}]
            return
        holder["output"] = result.content
        if holder["type"] == "apply_patch_call_output":
            holder["status"] = "failed" if result.is_error else "completed"

    def items(self, request: Json) -> list[Json]:
        given = request.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else listed(given)

    def append(self, request: Json, turn: list[Json], results: list[Json], reply_id: str = "") -> None:
        # A conversation has already stored the input and the reply.
        request["input"] = results if request.get("conversation") else self.items(request) + turn + results

    def continue_from(self, request: Json, reply_id: str) -> None:
        request["previous_response_id"] = reply_id

    def used_own_tools(self, body: Json) -> bool:
        return any(
            item["type"] not in _NOT_OPAQUE and not _is_call(item) for item in listed(body.get("output"))
        )


def _without_reasoning(output: list[Json]) -> list[Json]:
    """`output` without reasoning items and ids. The provider rejects an id whose reasoning it can't find."""
    return [{k: v for k, v in item.items() if k != "id"} for item in output if item["type"] != "reasoning"]


def _kind(item: Json) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def _text(item: Json) -> str:
    if _kind(item) != "message":
        return ""
    content = item.get("content")
    return (
        content if isinstance(content, str) else "".join(part.get("text") or "" for part in listed(content))
    )


def _is_call(item: Json) -> bool:
    """Whether the client must answer this item. Kinds of call that OpenAI adds later count too."""
    kind = _kind(item)
    if kind in ("function_call", "custom_tool_call", "mcp_approval_request"):
        return True
    hosted = item.get("execution") == "server" or (item.get("environment") or {}).get("container_id")
    return kind.endswith("_call") and kind not in _BOOKKEEPING and bool(item.get("call_id")) and not hosted


def _calls(items: list[Json]) -> list[Call]:
    return [_call(item) for item in items if _is_call(item)]


def _call(item: Json) -> Call:
    call_id = item.get("call_id") or item.get("id")
    if item["type"] == "function_call":
        return make_call(item["name"], item.get("arguments"), call_id)
    if item["type"] == "custom_tool_call":
        return make_call(item["name"], {"input": item.get("input")}, call_id)
    name = item["type"].removesuffix("_call").removesuffix("_approval_request")
    return make_call(name, {key: value for key, value in item.items() if key not in _IDENTITY}, call_id)


def _with_call(item: Json, call: Call) -> Json:
    """An output item changed to hold `call`."""
    old = _call(item)
    if call == old:
        return item
    if call.id != old.id:
        item = {**item, "call_id": call.id, "id": _item_id("fc", call.id)}
    if item["type"] == "function_call":
        return {**item, "name": call.name, "arguments": call.arguments}
    if item["type"] == "custom_tool_call":
        return {**item, "name": call.name, "input": call.args.get("input", "")}
    return call.args | {key: item[key] for key in _IDENTITY if key in item}


def _item_id(prefix: str, seed: object) -> str:
    return f"{prefix}_{hashlib.sha256(str(seed).encode()).hexdigest()[:32]}"


class _ResponseStream(Stream):
    """A call is sent up to four times: in deltas, at their end, as an item, and in the last event. All must agree."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._deltas: dict[int, list[str]] = defaultdict(list)
        self._claims: list[tuple[int, str, object]] = []
        self._open_calls: set[int] = set()

    def add(self, event: Event) -> EventKind:
        data = event.data
        if "response" in data:
            self._response = data["response"]
            self.ended = event.kind in _ENDINGS
            calls = _calls(listed(self._response.get("output")))
            if calls and not self.ended:
                raise ValueError("an early snapshot holds a tool call")
            return EventKind.CALL if calls else EventKind.OTHER
        index = data.get("output_index")
        if item := data.get("item"):
            earlier = self._items.get(data["output_index"])
            if earlier and _is_call(earlier):
                self._claims += [(data["output_index"], key, earlier.get(key)) for key in ("type", "name")]
            self._items[data["output_index"]] = item
        about_call = "function_call_arguments" in event.kind or "custom_tool_call_input" in event.kind
        if not about_call and not (index in self._items and _is_call(self._items[index])):
            return EventKind.OTHER if index is None else EventKind.TEXT
        self._add_to_call(event.kind, data, about_call)
        return EventKind.CALL

    def _add_to_call(self, kind: str, data: Json, about_arguments: bool) -> None:
        index = data["output_index"]
        if about_arguments and "delta" in data:
            self._deltas[index].append(data["delta"])
        elif about_arguments:
            self._claims += [(index, key, data[key]) for key in ("arguments", "input") if key in data]
        elif kind == "response.output_item.added":
            self._deltas[index].append(_arguments(data["item"]))
        (self._open_calls.discard if kind == "response.output_item.done" else self._open_calls.add)(index)
        self.between_calls = not self._open_calls

    def body(self) -> Json:
        streamed = [self._items[index] for index in sorted(self._items)]
        output = listed(self._response.get("output")) if self.ended else []
        for index in self._open_calls - self._items.keys():
            raise ValueError(f"output {index} has arguments but no item")
        done = _calls([item for index, item in self._items.items() if index not in self._open_calls])
        contradicted = any(
            value and self._items[index].get(key) != value for index, key, value in self._claims
        )
        joined = ((index, "".join(pieces)) for index, pieces in self._deltas.items())
        deltas_differ = any(
            text and text != _arguments(self._items[i]) for i, text in joined if i not in self._open_calls
        )
        unfinished = self._open_calls and self._response.get("status") == "completed"
        if contradicted or deltas_differ or unfinished or (output and not set(done) <= set(_calls(output))):
            raise ValueError("it tells one call in two ways")
        return {**self._response, "output": list(output or streamed)}

    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        first = held[0].data.get("output_index", len(self._items))
        events = [event.data for event in held if event.data.get("output_index", first) < first]
        for index, item in list(enumerate(edited["output"]))[first:]:
            events += [{**data, "output_index": index} for data in _item_events(item)]
        ending = f"response.{edited.get('status') or 'completed'}"
        events += [{**e.data, "type": ending, "response": edited} for e in held if e.kind in _ENDINGS]
        for number, data in enumerate(events, held[0].data.get("sequence_number", 0)):
            yield sse.encode({**data, "sequence_number": number})
        yield from (event.raw for event in held if event.kind == "[DONE]")


def _arguments(item: Json) -> str:
    given = item.get("arguments") or item.get("input")
    return given if isinstance(given, str) else ""


def _item_events(item: Json) -> Iterator[Json]:
    kind, owner = item["type"], {"item_id": item.get("id")}
    field, family = {
        "function_call": ("arguments", "response.function_call_arguments"),
        "custom_tool_call": ("input", "response.custom_tool_call_input"),
    }.get(kind, ("", ""))
    blank: Json = {field: ""} if field else {"content": []} if kind == "message" else {}
    yield {
        "type": "response.output_item.added",
        "item": item | blank | ({"status": "in_progress"} if blank else {}),
    }
    if field:
        yield {"type": f"{family}.delta", **owner, "delta": item[field]}
        yield {"type": f"{family}.done", **owner, "name": item["name"], field: item[field]}
    for number, part in enumerate(item["content"] if kind == "message" else ()):
        where = {**owner, "content_index": number}
        is_text = part["type"] == "output_text"
        yield {
            "type": "response.content_part.added",
            **where,
            "part": part | ({"text": ""} if is_text else {}),
        }
        if is_text:
            yield {"type": "response.output_text.delta", **where, "delta": part["text"], "logprobs": []}
            yield {"type": "response.output_text.done", **where, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **where, "part": part}
    yield {"type": "response.output_item.done", "item": item}
