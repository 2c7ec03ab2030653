"""A streamed reply on its way to the client: text passes at once, and calls wait to be judged."""

from collections.abc import Callable

from abrun.wires import sse
from abrun.wires.base import EventKind, Wire
from abrun.wires.document import Json


class Unfinished(Exception):
    """The stream ended before its calls did."""


class StreamedReply:
    """Once a call begins, every event is held, so that what passes keeps its order and its bytes.

    `release` is asked, when text follows whole calls, whether those may go ahead as they are.
    """

    def __init__(self, wire: Wire, release: Callable[[Json], bool] | None = None) -> None:
        self._stream = wire.stream()
        self._splitter = sse.Splitter()
        self._release = release
        self._passing: list[bytes] = []
        self._held: list[sse.Event] = []
        self._worth_asking = False

    @staticmethod
    def whole(wire: Wire, raw: bytes) -> "tuple[Json, StreamedReply]":
        """The reply in a stream that has all arrived, and the stream, of which the client has had nothing."""
        stream = StreamedReply(wire)
        stream._passing = [stream.feed(raw)]
        body = stream.finish()
        if not stream.ended:
            raise Unfinished
        return body, stream

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def feed(self, chunk: bytes) -> bytes:
        """What may go to the client now."""
        for raw in self._splitter.feed(chunk):
            self._add(raw)
        return self.opening()

    def finish(self) -> Json:
        """The whole reply. Call it once, since it reads a last event that has no blank line after it."""
        for raw in self._splitter.rest():
            self._add(raw)
        if self._held and (not self._stream.ended or self.errors()):
            raise Unfinished
        return self._stream.body()

    @property
    def ended(self) -> bool:
        return self._stream.ended

    def rest(self, edited: Json | None) -> bytes:
        """All that the client has yet to get, given the reply as it was edited, if it was."""
        # Only calls are edited, and a reply without one holds nothing back.
        if edited is None or not self._held:
            return self.opening() + b"".join(event.raw for event in self._held)
        return self.opening() + b"".join(self._stream.edited_events(self._held, edited))

    def opening(self) -> bytes:
        """The events before the held ones that the client has yet to get."""
        passing, self._passing = self._passing, []
        return b"".join(passing)

    def errors(self) -> bytes:
        """The provider's own error events among those that are held."""
        return b"".join(event.raw for event in self._held if _only_error(event))

    def _add(self, raw: bytes) -> None:
        event = sse.parse(raw)
        part = self._stream.add(event)
        if part is EventKind.CALL:
            self._worth_asking = True
        elif part is EventKind.TEXT and self._held and self._may_release():
            self._passing += [held.raw for held in self._held]
            self._held.clear()
        if self._held or part is EventKind.CALL:
            self._held.append(event)
        else:
            self._passing.append(raw)

    def _may_release(self) -> bool:
        if not (self._release and self._worth_asking and self._stream.between_calls):
            return False
        self._worth_asking = False
        return self._release(self._stream.body())


def _only_error(event: sse.Event) -> bool:
    return (event.kind == "error" or bool(event.data.get("error"))) and not event.data.get("choices")
