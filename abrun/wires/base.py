"""What the gateway needs of a wire format. Readers raise one of `UNREADABLE` for a body of another shape."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires.document import Json, dump
from abrun.wires.sse import Event

_NOT_PROSE = frozenset({"type", "cache_control", "image_url", "file_data", "media_type", "detail"})


@dataclass(slots=True)
class Heard:
    """A message from the user or the system."""

    text: str
    system: bool = False


@dataclass(slots=True)
class Said:
    """One turn of the model."""

    items: list[Json]
    calls: list[Call] = field(default_factory=list)
    text: str = ""
    signed: bool = False


@dataclass(slots=True)
class Returned:
    """A tool's result: `holder` is its place in the request, and `parent` the list that it is in."""

    call_id: str
    holder: Json
    parent: list[Json]
    content: Any
    flagged: bool | None = None
    """Whether the client called it an error, where the wire lets it say."""

    @property
    def text(self) -> str:
        return prose(self.content)

    @property
    def only_text(self) -> bool:
        content = self.content
        return isinstance(content, str) or (
            isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
        )


class Unseen:
    """Something that the model reads and the gateway can't: stored history, or a provider's own tool."""


Entry = Heard | Said | Returned | Unseen


@dataclass(slots=True)
class History:
    tools: list[Json]
    entries: list[Entry]
    stored_tools: bool = False
    """The provider may hold tools that the request doesn't list."""
    thinking: bool = False
    """The request asks for thinking, which may come back signed."""


@dataclass(slots=True)
class Edit:
    """What becomes of one reply's calls."""

    calls: list[list[Call]]
    """For each call, those that take its place: none, itself, or others."""
    note: str = ""
    """Text for the reply."""


class Part(Enum):
    CALL = auto()
    TEXT = auto()
    """Anything that a person may be waiting to read, thinking included."""
    OTHER = auto()


class Stream(ABC):
    """Puts a streamed reply together."""

    ended = False
    """The event that ends a whole reply has come."""
    between_calls = False
    """No call is partly sent."""

    @abstractmethod
    def add(self, event: Event) -> Part: ...

    @abstractmethod
    def body(self) -> Json:
        """The reply so far, as it would be if it were not streamed."""

    @abstractmethod
    def retell(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        """The events that stand in for `held`, which begin with a call, once `body()` has been edited."""


class Wire(ABC):
    name: str
    history_key = "messages"

    @abstractmethod
    def history(self, request: Json) -> History: ...

    @abstractmethod
    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        """What one of a request's tools offers."""

    @abstractmethod
    def replies(self, body: Json) -> list[Reply]:
        """One for each choice, with the calls that are the client's to run."""

    @abstractmethod
    def edit(self, body: Json, edits: Sequence[Edit]) -> None: ...

    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def said(self, body: Json) -> list[Json]:
        """A reply as the history's items."""

    @abstractmethod
    def result(self, call: Call, body: Json, result: Result) -> Json:
        """A holder for the result of one of the calls in a reply."""

    @abstractmethod
    def set_result(self, holder: Json, result: Result) -> None: ...

    def returned(self, holders: list[Json]) -> list[Json]:
        """One turn's results as the history's items."""
        return holders

    def append(self, request: Json, items: list[Json]) -> None:
        request[self.history_key] += items

    def used_own_tools(self, body: Json) -> bool:
        """Whether the provider ran tools of its own for this reply."""
        return False

    def can_echo(self, call: Call) -> bool:
        """Whether the provider takes this call back in a history."""
        return True

    @staticmethod
    def error(message: str, status: int) -> Json:
        """One form that every wire's clients read, as a body and as an event."""
        kind = "invalid_request_error" if status < 500 else "api_error"
        return {"type": "error", "message": message, "error": {"type": kind, "message": message}}


def prose(content: object) -> str:
    """All the text in a string, a list of parts or any other value, without pictures and files."""
    return content if isinstance(content, str) else "\n".join(_strings(content))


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


def call_of(name: object, arguments: object, call_id: object) -> Call:
    if not isinstance(name, str) or not isinstance(call_id, str | None):
        raise ValueError("a tool call's name or id is not a string")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else dump(arguments)
    return Call(name, arguments, call_id or "")


def listed(value: object) -> list[Json]:
    """A list of objects that may be left out. Any other value could hide a call, so it is an error."""
    if value is None:
        return []
    if not isinstance(value, list):
        raise TypeError
    return value
