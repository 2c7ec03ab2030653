"""OpenAI's chat completions, with custom tools and the older `function_call`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.base import (
    Edit,
    Entry,
    Heard,
    History,
    Part,
    Returned,
    Said,
    Stream,
    Unseen,
    Wire,
    call_of,
    listed,
    prose,
)
from abrun.wires.chat import reply as chat_reply
from abrun.wires.document import Json
from abrun.wires.sse import Event

_CALL_KEYS = ("tool_calls", "function_call")
_CALL_SIGNATURES = ("extra_content", "provider_specific_fields")
_SIGNATURES = ("thinking_blocks", "reasoning_details", "reasoning_items")
_ECHOED = ("content", "reasoning_content", *_CALL_KEYS, *_SIGNATURES)


class Chat(Wire):
    name = "chat"

    def history(self, request: Json) -> History:
        entries: list[Entry] = [Unseen()] if request.get("web_search_options") is not None else []
        messages = listed(request["messages"])
        for message in messages:
            role, content = message["role"], message.get("content")
            if role == "assistant":
                entries.append(Said([message], _calls(message), prose(content), _signed(message)))
            elif role in ("tool", "function"):
                entries.append(Returned(str(message.get("tool_call_id") or ""), message, messages, content))
            elif role in ("user", "system", "developer"):
                entries.append(Heard(prose(content), role != "user"))
            else:
                raise ValueError(f"a message has the unknown role {str(role)[:40]!r}")
        thinking = any(request.get(key) for key in ("thinking", "reasoning"))
        return History(
            listed(request.get("tools")) + listed(request.get("functions")), entries, False, thinking
        )

    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        described = tool.get("function") or tool.get("custom") or tool
        if "name" in described:
            yield ToolSpec.from_wire(described)

    def replies(self, body: Json) -> list[Reply]:
        replies = []
        for choice in listed(body.get("choices")):
            message = choice.get("message") or {}
            calls = _calls(message)
            reply = chat_reply.parse({**body, "choices": [{**choice, "message": _without_calls(message)}]})
            finish = "stop" if calls and reply.finish == "empty" else reply.finish
            replies.append(replace(reply, calls=calls, finish=finish, signed=_signed(message)))
        return replies

    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        for choice, edit in zip(body["choices"], edits, strict=True):
            if edit.calls:
                _edit_calls(choice["message"], edit)
                _add_note(choice["message"], edit.note)
                if not any(edit.calls) and choice.get("finish_reason") in _CALL_KEYS:
                    choice["finish_reason"] = "stop"

    def stream(self) -> Stream:
        return _ChatStream()

    def said(self, body: Json) -> list[Json]:
        message = body["choices"][0]["message"]
        return [{"role": "assistant", "content": None} | {k: message[k] for k in _ECHOED if message.get(k)}]

    def result(self, call: Call, body: Json, result: Result) -> Json:
        if body["choices"][0]["message"].get("function_call"):
            return {"role": "function", "name": call.name, "content": result.content}
        return {"role": "tool", "tool_call_id": call.id, "content": result.content}

    def set_result(self, holder: Json, result: Result) -> None:
        holder["content"] = result.content


def _calls(message: Json) -> list[Call]:
    calls = [_call(raw) for raw in listed(message.get("tool_calls"))]
    if legacy := message.get("function_call"):
        calls.append(_call({"function": legacy}))
    return calls


def _call(raw: Json) -> Call:
    if custom := raw.get("custom"):
        if raw.get("function"):
            raise ValueError("a tool call is both a function and a custom call")
        return call_of(custom["name"], {"input": custom.get("input")}, raw.get("id"))
    return call_of(raw["function"]["name"], raw["function"].get("arguments"), raw.get("id"))


def _signed(message: Json) -> bool:
    return any(map(message.get, _SIGNATURES)) or any(
        raw.get(key) for raw in message.get("tool_calls") or () for key in _CALL_SIGNATURES
    )


def _without_calls(message: Json) -> Json:
    return {key: value for key, value in message.items() if key not in _CALL_KEYS}


def _edit_calls(message: Json, edit: Edit) -> None:
    old = listed(message.get("tool_calls"))
    new = [_written(raw, call) for raw, calls in zip(old, edit.calls, strict=False) for call in calls]
    if new:
        # Gemini signs only the first of parallel calls, and wants the signature back on the first.
        new[0] = new[0] | {
            key: old[0][key] for key in _CALL_SIGNATURES if key in old[0] and key not in new[0]
        }
        message["tool_calls"] = new
    elif old:
        del message["tool_calls"]
    if legacy := message.get("function_call"):
        if edit.calls[-1]:
            message["function_call"] = _written({"function": legacy}, edit.calls[-1][-1])["function"]
        else:
            del message["function_call"]


def _written(raw: Json, call: Call) -> Json:
    if call == _call(raw):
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


class _Pieces:
    """An object that comes in deltas: strings are joined, lists extended and objects merged."""

    def __init__(self) -> None:
        self._strings: dict[str, list[str]] = defaultdict(list)
        self._objects: dict[str, _Pieces] = defaultdict(_Pieces)
        self.values: Json = {}

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if key in ("id", "type", "role"):
                self.values[key] = value or self.values.get(key)
            elif isinstance(value, str):
                if key != "name" or self._strings[key] != [value]:  # Some servers repeat the name.
                    self._strings[key].append(value)
            elif isinstance(value, dict):
                self._objects[key].add(value)
            elif isinstance(value, list):
                self.values.setdefault(key, []).extend(value)
            elif value is not None:
                self.values[key] = value

    def whole(self) -> Json:
        strings = {key: "".join(pieces) for key, pieces in self._strings.items()}
        objects = {key: pieces.whole() for key, pieces in self._objects.items()}
        if strings.get("arguments") and "arguments" in objects | self.values:
            raise ValueError("a call's arguments come both as text and as a value")
        return self.values | strings | objects


class _Choice:
    def __init__(self) -> None:
        self.message = _Pieces()
        self.calls: list[_Pieces] = []
        self.finish: str | None = None
        self._by_index: dict[Any, _Pieces] = {}

    def add_call(self, fragment: Json) -> None:
        call = self._by_index.get(fragment.get("index"))
        # Some servers give every call the same index, or none.
        if call is None or (fragment.get("id") and call.values.get("id") not in (None, fragment["id"])):
            call = self._by_index[fragment.get("index")] = _Pieces()
            self.calls.append(call)
        call.add({key: value for key, value in fragment.items() if key != "index"})

    def whole(self, index: int) -> Json:
        calls = {"tool_calls": [call.whole() for call in self.calls]} if self.calls else {}
        return {"index": index, "message": self.message.whole() | calls, "finish_reason": self.finish}


class _ChatStream(Stream):
    def __init__(self) -> None:
        self._choices: dict[int, _Choice] = defaultdict(_Choice)
        self._envelope: Json = {}
        self._usage: Json | None = None

    def add(self, event: Event) -> Part:
        chunk, part = event.data, Part.OTHER
        self._usage = chunk.get("usage") or self._usage
        choices = listed(chunk.get("choices"))
        for raw in choices:
            choice, delta = self._choices[raw.get("index") or 0], raw.get("delta") or {}
            if _calls(raw.get("message") or {}):
                raise ValueError("a chunk holds a tool call outside its delta")
            self._envelope = chunk
            choice.finish = raw.get("finish_reason") or choice.finish
            for fragment in listed(delta.get("tool_calls")):
                choice.add_call(fragment)
            choice.message.add({key: value for key, value in delta.items() if key != "tool_calls"})
            if any(map(delta.get, _CALL_KEYS)):
                part = Part.CALL
            elif part is Part.OTHER and any(value for key, value in delta.items() if key != "role"):
                part = Part.TEXT
        if choices or event.kind == "[DONE]":
            self.ended = event.kind == "[DONE]" or all(choice.finish for choice in self._choices.values())
        return part

    def body(self) -> Json:
        choices = [choice.whole(index) for index, choice in self._choices.items()]
        return {"model": self._envelope.get("model"), "choices": choices, "usage": self._usage}

    def retell(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        untold = {choice["index"]: choice for choice in edited["choices"]}
        for event in held:
            if event.kind == "[DONE]":
                break
            if not event.data.get("choices"):
                yield event.raw
                continue
            rest = []
            for raw in event.data["choices"]:
                index, delta = raw.get("index") or 0, _without_calls(raw.get("delta") or {})
                if raw.get("finish_reason") and index in untold:
                    choice = untold.pop(index)
                    yield from self._ending(choice, delta)
                    rest.append({**raw, "delta": {}, "finish_reason": choice["finish_reason"]})
                elif any(delta.values()) or event.data.get("usage"):
                    rest.append({**raw, "delta": delta, "finish_reason": None})
            if rest:
                yield sse.encode({**event.data, "choices": rest})
        for index, choice in untold.items():
            if not self._choices[index].finish:
                yield from self._ending(choice, {})
        yield from (event.raw for event in held if event.kind == "[DONE]")

    def _ending(self, choice: Json, last: Json) -> Iterator[bytes]:
        """A choice's last text, its note and its calls."""
        message = choice["message"]
        sent = prose(self._choices[choice["index"]].message.whole().get("content"))
        deltas = [last, {"content": prose(message.get("content"))[len(sent) :]}]
        deltas += [
            {"tool_calls": [{**raw, "index": n}]} for n, raw in enumerate(message.get("tool_calls", ()))
        ]
        deltas.append({"function_call": message.get("function_call")})
        envelope = {key: value for key, value in self._envelope.items() if key != "usage"}
        for delta in deltas:
            if any(delta.values()):
                piece = {"index": choice["index"], "delta": delta, "finish_reason": None}
                yield sse.encode({**envelope, "choices": [piece]})
