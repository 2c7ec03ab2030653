"""The interface of a wire format's codec. Its readers raise one of `UNREADABLE` for a body of another shape."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.document import Json, dump
from abrun.wires.history import History
from abrun.wires.sse import Event

DUMMY_SIGNATURE = "skip_thought_signature_validator"
"""The thought signature that Google documents for a call that the model did not write."""


@dataclass(slots=True)
class Edit:
    """The changes to make to one reply's tool calls."""

    calls: list[list[Call]]
    """For each of the reply's calls, the calls that replace it: none, itself, or others."""
    note: str = ""
    """Text to add to the reply."""


class EventKind(Enum):
    """What one event of a stream carries."""

    CALL = auto()
    TEXT = auto()
    """Anything that a person may be waiting to read, thinking included."""
    OTHER = auto()


class Stream(ABC):
    """Assembles a streamed reply from its events."""

    ended = False
    """True once the reply's last event has arrived."""
    between_calls = False
    """True when the calls so far are known to be whole. A chat stream can't tell, so there it stays False."""

    @abstractmethod
    def add(self, event: Event) -> EventKind: ...

    @abstractmethod
    def body(self) -> Json:
        """The reply so far, as it would be if it were not streamed."""

    @abstractmethod
    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        """The events to send in place of `held`, which start at a tool call, so that the client gets `edited`."""


class Wire(ABC):
    """Reads and edits one provider's requests and replies, as parsed JSON.

    An "item" is an element of a request's list of messages. A "holder" is the JSON object that holds one tool result
    or one user's message.
    """

    name: str
    history_key = "messages"
    usage_key = "usage"
    needs_ids = True
    """Whether a call must have an id."""
    text_arguments = True
    """Whether arguments travel as a string, which may be broken, and not as an object."""
    keep_alive = b": abrun guard is waiting for a tool call to end\n\n"
    option_paths: ClassVar[Mapping[str, tuple[str, ...]]]
    """The keys that lead to each request option that is not at the top level under abrun's name for it."""

    def option(self, request: Json, name: str) -> Any:
        """A request's `temperature`, `max_tokens`, `reasoning_effort`, `tool_choice` or `reply_schema`, or None."""
        return _at(request, self._option_path(request, name))

    def set_options(self, request: Json, options: Mapping[str, object]) -> bool:
        """Write each option that is not None into `request`, and return whether that changed it.

        The names are `model`, those of `option`, or the provider's own.
        """
        changed = False
        for name, value in options.items():
            path, holder = self._option_path(request, name), request
            if path and value not in (None, _at(request, path)):
                for key in path[:-1]:
                    holder[key] = holder.get(key) or {}
                    holder = holder[key]
                holder[path[-1]], changed = value, True
        return changed

    def _option_path(self, request: Json, name: str) -> Sequence[str]:
        return self.option_paths.get(name, (name,))

    @abstractmethod
    def history(self, request: Json) -> History: ...

    @abstractmethod
    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        """The tools that one element of a request's `tools` declares."""

    def hosted(self, tool: Json) -> list[str]:
        """The tools in one element of a request's `tools` that the provider runs itself, such as web search."""
        return []

    @abstractmethod
    def replies(self, body: Json) -> list[Reply]:
        """One reply for each choice in `body`, with only the calls that the client must run."""

    @abstractmethod
    def usage(self, counts: Json) -> Usage | None:
        """The token counts that a reply holds under `usage_key`."""

    @abstractmethod
    def write_reply(self, reply: Reply, reply_id: str) -> Json:
        """`reply` as the body that a provider would send."""

    @abstractmethod
    def events(self, body: Json) -> Iterator[bytes]:
        """A whole reply as the events that would stream it."""

    @abstractmethod
    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        """Change the calls in `body`, with one edit for each of `replies(body)`."""

    @abstractmethod
    def prepend(self, body: Json, earlier: Json) -> None:
        """Put the content of `earlier` at the start of `body`, for a client that has been streamed it already."""

    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def turn_items(self, body: Json) -> list[Json]:
        """A reply as the items that represent it in the next request."""

    @abstractmethod
    def result(self, call: Call, body: Json, result: Result) -> Json:
        """A new holder with the result of `call`, which is one of the calls in the reply `body`."""

    @abstractmethod
    def set_result(self, holder: Json, result: Result) -> None: ...

    def result_items(self, holders: list[Json]) -> list[Json]:
        """The holders of one turn's results as items for the next request."""
        return holders

    def result_for(self, holder: Json, call: Call) -> Json:
        """`holder`, changed where necessary so that it answers `call`."""
        return holder

    def set_text(self, holder: Json, text: str) -> None:
        """Replace the whole content of a user's message."""
        holder["content"] = text

    def items(self, request: Json) -> list[Json]:
        return listed(request[self.history_key])

    def append(self, request: Json, turn: list[Json], results: list[Json], reply_id: str = "") -> None:
        """Add a reply's items and its results to `request`, which then asks for the next turn."""
        request[self.history_key] = self.items(request) + turn + results

    def continue_from(self, request: Json, reply_id: str) -> None:
        """Point a request that continues a reply stored by the provider at `reply_id` instead."""
        raise ValueError("this format has no stored replies")

    def used_own_tools(self, body: Json) -> bool:
        """Whether the provider ran tools of its own for this reply."""
        return False

    @abstractmethod
    def unsign(self, body: Json) -> None:
        """Remove a reply's signatures and signed reasoning, which a provider would reject beside edited calls."""

    @staticmethod
    def error(message: str, status: int) -> Json:
        """An error that the SDKs of all wires can read, as a body and as an event."""
        kind = "invalid_request_error" if status < 500 else "api_error"
        error = {"type": kind, "message": message, "code": status}
        return {"type": "error", "message": message, "error": error}

    def error_event(self, message: str, status: int) -> bytes:
        return sse.encode(self.error(message, status))


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_dummy_signatures(signed: Json) -> Json:
    """A copy of `signed` with `DUMMY_SIGNATURE` for each signature, at any depth."""
    return {
        key: with_dummy_signatures(value)
        if isinstance(value, dict)
        else DUMMY_SIGNATURE
        if "signature" in key
        else value
        for key, value in signed.items()
    }


def as_object(arguments: str) -> Json:
    """JSON text as an object. Any other text is wrapped as `INVALID_JSON`, so that a broken call stays broken."""
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"INVALID_JSON": arguments}


def make_call(name: object, arguments: object, call_id: object) -> Call:
    if not isinstance(name, str):
        raise ValueError("a tool call's name is not a string")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else dump(arguments)
    return Call(name, arguments, str(call_id or ""))


def listed(value: object) -> list[Json]:
    """A list that may be left out. Any other value could hide a tool call, so it raises TypeError."""
    if value is None:
        return []
    if not isinstance(value, list):
        raise TypeError
    return value
