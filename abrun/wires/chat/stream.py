"""Assembling and editing a streamed chat completion."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from abrun.wires import sse
from abrun.wires.base import EventKind, Stream, listed
from abrun.wires.chat.reply import calls_in
from abrun.wires.document import UNREADABLE, Json
from abrun.wires.history import all_text
from abrun.wires.sse import Event

CALL_KEYS = ("tool_calls", "function_call")


def without_usage(stream: str) -> str:
    """For a client that didn't ask for token counts, and may take every chunk to have a choice."""
    events = sse.split(stream.encode())
    return b"".join(raw for raw in events if not _is_only_usage(raw)).decode()


def _is_only_usage(raw: bytes) -> bool:
    with suppress(*UNREADABLE):
        chunk = sse.parse(raw).data if b'"usage"' in raw else {}
        return bool(chunk.get("usage")) and not chunk.get("choices")
    return False


class _DeltaObject:
    """An object that comes in deltas: strings are joined, lists extended and objects merged."""

    def __init__(self) -> None:
        self._strings: dict[str, list[str]] = defaultdict(list)
        self._objects: dict[str, _DeltaObject] = defaultdict(_DeltaObject)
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


class _StreamedChoice:
    def __init__(self) -> None:
        self.message = _DeltaObject()
        self.calls: list[_DeltaObject] = []
        self.finish: str | None = None
        self._by_index: dict[Any, _DeltaObject] = {}

    def add_call(self, fragment: Json) -> None:
        call = self._by_index.get(fragment.get("index"))
        # Some servers give every call the same index, or none.
        if call is None or (fragment.get("id") and call.values.get("id") not in (None, fragment["id"])):
            call = self._by_index[fragment.get("index")] = _DeltaObject()
            self.calls.append(call)
        call.add({key: value for key, value in fragment.items() if key != "index"})

    def whole(self, index: int) -> Json:
        calls = {"tool_calls": [call.whole() for call in self.calls]} if self.calls else {}
        return {"index": index, "message": self.message.whole() | calls, "finish_reason": self.finish}


class ChatStream(Stream):
    def __init__(self) -> None:
        self._choices: dict[int, _StreamedChoice] = defaultdict(_StreamedChoice)
        self._envelope: Json = {}
        self._usage: Json | None = None

    def add(self, event: Event) -> EventKind:
        chunk, part = event.data, EventKind.OTHER
        self._usage = chunk.get("usage") or self._usage
        choices = listed(chunk.get("choices"))
        for raw in choices:
            choice, delta = self._choices[raw.get("index") or 0], raw.get("delta") or {}
            if calls_in(raw.get("message") or {}):
                raise ValueError("a chunk holds a tool call outside its delta")
            self._envelope = chunk
            choice.finish = raw.get("finish_reason") or choice.finish
            for fragment in listed(delta.get("tool_calls")):
                choice.add_call(fragment)
            choice.message.add({key: value for key, value in delta.items() if key != "tool_calls"})
            if any(map(delta.get, CALL_KEYS)):
                part = EventKind.CALL
            elif part is EventKind.OTHER and any(value for key, value in delta.items() if key != "role"):
                part = EventKind.TEXT
        if choices or event.kind == "[DONE]":
            self.ended = event.kind == "[DONE]" or all(choice.finish for choice in self._choices.values())
        return part

    def body(self) -> Json:
        choices = [choice.whole(index) for index, choice in self._choices.items()]
        return {"model": self._envelope.get("model"), "choices": choices, "usage": self._usage}

    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        unsent = {choice["index"]: choice for choice in edited["choices"]}
        for event in held:
            if event.kind == "[DONE]":
                break
            data = event.data | ({"usage": edited["usage"]} if event.data.get("usage") else {})
            if not data.get("choices"):
                yield event.raw if data == event.data else sse.encode(data)
                continue
            rest = []
            for raw in event.data["choices"]:
                index = raw.get("index") or 0
                delta = {
                    key: value for key, value in (raw.get("delta") or {}).items() if key not in CALL_KEYS
                }
                if raw.get("finish_reason") and index in unsent:
                    choice = unsent.pop(index)
                    yield from self._closing_events(choice, delta)
                    rest.append({**raw, "delta": {}, "finish_reason": choice["finish_reason"]})
                elif any(delta.values()) or event.data.get("usage"):
                    rest.append({**raw, "delta": delta, "finish_reason": None})
            if rest:
                yield sse.encode({**data, "choices": rest})
        for index, choice in unsent.items():
            if not self._choices[index].finish:
                yield from self._closing_events(choice, {})
        yield from (event.raw for event in held if event.kind == "[DONE]")

    def _closing_events(self, choice: Json, last: Json) -> Iterator[bytes]:
        """Events with the rest of a choice: its last text, any text that an edit added, and its calls."""
        message = choice["message"]
        sent = all_text(self._choices[choice["index"]].message.whole().get("content"))
        deltas = [last, {"content": all_text(message.get("content"))[len(sent) :]}]
        deltas += [
            {"tool_calls": [{**raw, "index": n}]} for n, raw in enumerate(message.get("tool_calls", ()))
        ]
        deltas.append({"function_call": message.get("function_call")})
        if not self._choices[choice["index"]].message.whole().get("refusal"):
            deltas.append({"refusal": message.get("refusal")})
        envelope = {key: value for key, value in self._envelope.items() if key != "usage"}
        for delta in deltas:
            if any(delta.values()):
                piece = {"index": choice["index"], "delta": delta, "finish_reason": None}
                yield sse.encode({**envelope, "choices": [piece]})
