"""Server-sent events. Each keeps its raw bytes, so that it can be passed on unchanged."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import to_json

from abrun.wires.document import UNREADABLE, Json, read

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_LONGEST_BLANK_LINE = 4


@dataclass(frozen=True, slots=True)
class Event:
    raw: bytes
    data: Json
    """Empty for a comment and for `[DONE]`."""
    kind: str
    """The data's `type`, or else the event's name, or `[DONE]`."""


class Splitter:
    """Takes bytes that may break off anywhere, and gives whole events."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(0, len(self._buffer) - _LONGEST_BLANK_LINE + 1)
        self._buffer += chunk
        events, start = [], 0
        for end in [found.end() for found in _BLANK_LINE.finditer(self._buffer, searched)]:
            events.append(bytes(self._buffer[start:end]))
            start = end
        del self._buffer[:start]
        return events

    def rest(self) -> list[bytes]:
        """The unfinished event at the end of a stream. Some servers leave out the last blank line."""
        return [bytes(self._buffer)] if self._buffer else []


def split(stream: bytes) -> list[bytes]:
    splitter = Splitter()
    return splitter.feed(stream) + splitter.rest()


def last_error(stream: bytes) -> object:
    """The error that a stream of any wire ends with, or None."""
    for raw in reversed(split(stream)[-2:]):
        with suppress(*UNREADABLE):
            event = parse(raw)
            error = event.data.get("error") or (event.data.get("response") or {}).get("error")
            if error or event.kind == "error":
                return error or event.data
    return None


def parse(raw: bytes) -> Event:
    name, lines = b"", []
    for line in raw.removeprefix(BOM_UTF8).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value)
        elif field == b"event":
            name = value.strip()
        elif field not in (b"", b"id", b"retry"):
            raise ValueError("it is not an event stream")
    payload = b"\n".join(lines).strip()
    if payload == b"[DONE]":
        return Event(raw, {}, "[DONE]")
    data = read(payload) if payload else {}
    return Event(raw, data, data.get("type") or name.decode())


def encode(data: Json) -> bytes:
    name = b"event: %b\n" % data["type"].encode() if "type" in data else b""
    return name + b"data: " + to_json(data) + b"\n\n"


def event_of(data: Json) -> Event:
    return parse(encode(data))
