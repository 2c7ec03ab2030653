"""A conversation read from a request or a log, in one form for all wires."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from abrun.tools.calls import Call
from abrun.tools.failure import is_failure
from abrun.wires.document import Json

_NOT_TEXT = frozenset({"type", "cache_control", "image_url", "file_data", "media_type", "detail"})


@dataclass(slots=True)
class Message:
    """A user's or system message. `holder` is the request's own JSON object, through which it can be edited."""

    text: str
    system: bool = False
    holder: Json | None = None


@dataclass(slots=True)
class ToolResult:
    """A tool's result. `holder` is the request's own JSON object, and `parent` is the list that holds that."""

    call_id: str
    holder: Json
    parent: list[Json]
    content: Any
    flagged: bool | None = None
    """Whether the client marked the result as an error. None on a wire with no such flag."""
    name: str = ""
    """The tool's name, on a wire whose results give it."""
    call: Call | None = None
    """The call that it answers, if the history holds that."""

    @property
    def text(self) -> str:
        content = self.content
        return content if type(content) is str else all_text(content)

    @property
    def failed(self) -> bool | None:
        """Whether the result is an error. None where neither a flag nor the text says."""
        return is_failure(self.text, self.flagged)

    @property
    def only_text(self) -> bool:
        content = self.content
        return isinstance(content, str) or (
            isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
        )


@dataclass(slots=True)
class ModelTurn:
    """One reply of the model. `items` are the request's own JSON objects that make it up."""

    items: list[Json]
    calls: list[Call] = field(default_factory=list)
    text: str = ""
    results: list[ToolResult | None] = field(default_factory=list)
    """For each call, its result if the history holds one."""


class Opaque:
    """Marks content that the model reads and abrun can't: history that the provider stores, or its tools' output."""


class Continued(Opaque):
    """Marks the earlier conversation that the provider stores, up to the reply in `History.continues`."""


HistoryEntry = Message | ModelTurn | ToolResult | Opaque


@dataclass(slots=True)
class History:
    """A request's tools and conversation. Creating one pairs each result with its call."""

    tools: list[Json]
    entries: list[HistoryEntry]
    stored_tools: bool = False
    """The provider may hold tools that the request doesn't list."""
    continues: str = ""
    """The id of the stored response that comes before these entries."""
    is_stored: bool = False
    """The provider keeps the reply, so that a later request may continue from it."""

    def __post_init__(self) -> None:
        turns: dict[str, ModelTurn] = {}
        last = ModelTurn([])
        for entry in self.entries:
            if type(entry) is ModelTurn:
                last, entry.results = entry, [None] * len(entry.calls)
                for call in entry.calls:
                    turns[call.id] = entry
            elif type(entry) is ToolResult:
                _pair(turns.get(entry.call_id, last) if entry.call_id else last, entry)


def _pair(turn: ModelTurn, result: ToolResult) -> None:
    """Match a result to a call: by id where both have one, and otherwise by name and order. Ids may repeat."""
    for position, call in enumerate(turn.calls):
        if turn.results[position] is None and (
            call.id == result.call_id if call.id and result.call_id else result.name in ("", call.name)
        ):
            turn.results[position], result.call = result, call
            return


def extend_turn(entries: list[HistoryEntry], item: Json, calls: list[Call], text: str) -> None:
    """Add an item to the last model turn, or start a new one. On some wires one turn is several items in a row."""
    turn = entries[-1]
    if not isinstance(turn, ModelTurn):
        entries.append(turn := ModelTurn([]))
    turn.items.append(item)
    turn.calls += calls
    turn.text += text


def all_text(content: object) -> str:
    """All the text in a string, a list of parts or any other value, without pictures and files."""
    if isinstance(content, str):
        return content
    return "" if content is None else "\n".join(_strings(content))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for key, item in value.items():
            if key not in _NOT_TEXT:
                yield from _strings(item)
