"""A conversation as a request or a log holds it, in no wire's format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from abrun.tools.calls import Call
from abrun.tools.failure import is_failure
from abrun.wires.document import Json

_NOT_PROSE = frozenset({"type", "cache_control", "image_url", "file_data", "media_type", "detail"})


@dataclass(slots=True)
class Message:
    """From the user or the system. `holder` is its place in the request."""

    text: str
    system: bool = False
    holder: Json | None = None


@dataclass(slots=True)
class ToolResult:
    """`holder` is its place in the request, and `parent` the list that it is in."""

    call_id: str
    holder: Json
    parent: list[Json]
    content: Any
    flagged: bool | None = None
    """Whether the client called it an error, where the wire lets it say."""
    name: str = ""
    """Its tool, on a wire whose results name it."""
    call: Call | None = None
    """The call that it answers, if the history holds that."""

    @property
    def text(self) -> str:
        content = self.content
        return content if type(content) is str else prose(content)

    @property
    def failed(self) -> bool | None:
        """None where that can't be told."""
        return is_failure(self.text, self.flagged)

    @property
    def only_text(self) -> bool:
        content = self.content
        return isinstance(content, str) or (
            isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
        )


@dataclass(slots=True)
class ModelTurn:
    """One response of the model. `items` are its places in the request."""

    items: list[Json]
    calls: list[Call] = field(default_factory=list)
    text: str = ""
    results: list[ToolResult | None] = field(default_factory=list)
    """One for each call."""


class Opaque:
    """Something that the model reads and abrun can't: stored history, or a provider's own tool."""


class Continued(Opaque):
    """The conversation up to the stored reply that `History.continues` names."""


Entry = Message | ModelTurn | ToolResult | Opaque


@dataclass(slots=True)
class History:
    """Making one pairs each result with its call."""

    tools: list[Json]
    entries: list[Entry]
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
    """By id where both have one, and otherwise by name and order. Ids may repeat."""
    for position, call in enumerate(turn.calls):
        if turn.results[position] is None and (
            call.id == result.call_id if call.id and result.call_id else result.name in ("", call.name)
        ):
            turn.results[position], result.call = result, call
            return


def extend_turn(entries: list[Entry], item: Json, calls: list[Call], text: str) -> None:
    """For wires on which one turn may be several items in a row."""
    turn = entries[-1]
    if not isinstance(turn, ModelTurn):
        entries.append(turn := ModelTurn([]))
    turn.items.append(item)
    turn.calls += calls
    turn.text += text


def prose(content: object) -> str:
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
            if key not in _NOT_PROSE:
                yield from _strings(item)
