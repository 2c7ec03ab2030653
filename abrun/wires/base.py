"""What every wire format offers. Readers raise one of `UNREADABLE` for a body of another shape."""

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

NO_SIGNATURE = "skip_thought_signature_validator"
"""What Google documents as the signature of a call that the model did not write."""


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
    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        """The events that stand in for `held`, which begin with a call, once `body()` has been edited."""


class Wire(ABC):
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

    def set_options(self, request: Json, options: Mapping[str, object], *, to_openai: bool = False) -> bool:
        """Write each option that is not None into `request`, and return whether that changed it.

        The names are `model`, those of `option`, or the provider's own. `to_openai` says that OpenAI's own server
        will get the request.
        """
        changed = False
        for name, value in options.items():
            path, holder = self._option_path(request, name, to_openai), request
            if path and value not in (None, _at(request, path)):
                for key in path[:-1]:
                    holder[key] = holder.get(key) or {}
                    holder = holder[key]
                holder[path[-1]], changed = value, True
        return changed

    def _option_path(self, request: Json, name: str, to_openai: bool = False) -> Sequence[str]:
        return self.option_paths.get(name, (name,))

    @abstractmethod
    def history(self, request: Json) -> History: ...

    @abstractmethod
    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        """What one of a request's tools offers."""

    def hosted(self, tool: Json) -> list[str]:
        """What one of a request's tools lets the provider run by itself."""
        return []

    @abstractmethod
    def replies(self, body: Json) -> list[Reply]:
        """One for each choice, with the calls that are the client's to run."""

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
    def edit(self, body: Json, edits: Sequence[Edit]) -> None: ...

    @abstractmethod
    def prepend(self, body: Json, earlier: Json) -> None:
        """Make one reply of two, for a client that has been streamed the start of `earlier`."""

    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def turn_items(self, body: Json) -> list[Json]:
        """A reply as the history's items."""

    @abstractmethod
    def result(self, call: Call, body: Json, result: Result) -> Json:
        """A holder for the result of one of the calls in a reply."""

    @abstractmethod
    def set_result(self, holder: Json, result: Result) -> None: ...

    def result_items(self, holders: list[Json]) -> list[Json]:
        """One turn's results as the history's items."""
        return holders

    def answering(self, holder: Json, call: Call) -> Json:
        """A client's result, for the call as the model is shown it."""
        return holder

    def set_text(self, holder: Json, text: str) -> None:
        """Replace all that a user's message says."""
        holder["content"] = text

    def items(self, request: Json) -> list[Json]:
        return listed(request[self.history_key])

    def append(self, request: Json, turn: list[Json], results: list[Json], reply_id: str = "") -> None:
        """Make `request` the one that follows a reply to it."""
        request[self.history_key] = self.items(request) + turn + results

    def continue_from(self, request: Json, reply_id: str) -> None:
        """Make a request that continues a stored reply continue this one instead."""
        raise ValueError("this format has no stored replies")

    def used_own_tools(self, body: Json) -> bool:
        """Whether the provider ran tools of its own for this reply."""
        return False

    @abstractmethod
    def unsign(self, body: Json) -> None:
        """Take from a reply whatever binds it to the calls that the model wrote."""

    @staticmethod
    def error(message: str, status: int) -> Json:
        """One form that every wire's clients read, as a body and as an event."""
        kind = "invalid_request_error" if status < 500 else "api_error"
        error = {"type": kind, "message": message, "code": status}
        return {"type": "error", "message": message, "error": error}

    def error_event(self, message: str, status: int) -> bytes:
        return sse.encode(self.error(message, status))


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def waived(signed: Json) -> Json:
    """With Google's stand-in for each signature, at any depth."""
    return {
        key: waived(value) if isinstance(value, dict) else NO_SIGNATURE if "signature" in key else value
        for key, value in signed.items()
    }


def as_object(arguments: str) -> Json:
    """For wires that hold arguments as an object: broken ones stay visibly broken."""
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"INVALID_JSON": arguments}


def call_of(name: object, arguments: object, call_id: object) -> Call:
    if not isinstance(name, str):
        raise ValueError("a tool call's name is not a string")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else dump(arguments)
    return Call(name, arguments, str(call_id or ""))


def listed(value: object) -> list[Json]:
    """A list of objects that may be left out. Any other value could hide a call, so it is an error."""
    if value is None:
        return []
    if not isinstance(value, list):
        raise TypeError
    return value
