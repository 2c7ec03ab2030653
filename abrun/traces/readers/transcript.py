"""Building an episode from messages in the order that a log has them."""

import json
from collections.abc import Callable
from typing import Any

import orjson

from abrun.core.episode import Episode, Turn, Usage
from abrun.tools.calls import Call, Result, Step
from abrun.traces.readers.logged import MALFORMED

Note = Callable[[str], None]
"""Told of each thing in a log that has no place in its episode."""

PART_TURNS = 128
MAX_HELD_TURNS = 4096


def as_text(value: object) -> str:
    """A string as it is, and any other JSON value as JSON."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    try:
        return orjson.dumps(value).decode()
    except TypeError:  # Half of a surrogate pair, which logs hold where they cut a string short.
        return json.dumps(value)


def content_text(content: object) -> str:
    """A string, or parts. A part without text is kept as JSON, so that unlike results differ."""
    if type(content) is str:
        return content
    if type(content) is list and all(type(part) is dict and "type" in part for part in content):
        return "\n".join([as_text(part.get("text", part)) for part in content])
    return as_text(content)


class Transcript:
    """Pairs each result with its open call, since ids repeat, go missing and come back out of order."""

    __slots__ = ("_open", "_user", "episode", "note")

    def __init__(self, note: Note | None = None) -> None:
        self.episode = Episode()
        self.note: Note = note or (lambda _: None)
        self._user: str | None = None
        self._open: dict[str, tuple[Turn, list[Step]]] = {}

    def system(self, text: str) -> None:
        self.episode.system = f"{self.episode.system}\n{text}" if self.episode.system else text

    def user(self, text: str) -> None:
        if not self.episode.turns and not self.episode.prompt:
            self.episode.prompt = text
        else:
            self._user = text if self._user is None else f"{self._user}\n{text}"

    def turn(self, text: str = "", usage: Usage | None = None, model: str = "") -> Turn:
        turn = Turn(text, [], usage, 0.0, model, self._user)
        self._user = None
        self.episode.turns.append(turn)
        return turn

    def usage(self, read: Callable[[Any], Usage | None], raw: object) -> Usage | None:
        """A damaged token count costs the turn its usage, and not the log its episode."""
        try:
            return read(raw)
        except MALFORMED:
            self.note("usage that is not a count of tokens")
            return None

    def call(self, turn: Turn, name: object, arguments: object, call_id: object) -> None:
        key = as_text(call_id)
        step = Step(Call(as_text(name), as_text(arguments), key))
        turn.steps.append(step)
        waiting = self._open.get(key)
        if waiting is not None and waiting[0] is turn:
            waiting[1].append(step)
        else:
            self._open[key] = (turn, [step])

    def result(self, call_id: object, content: str, is_error: bool) -> None:
        key = as_text(call_id)
        if key not in self._open:
            key = "" if key else self._first_open_id()
        waiting = self._open.pop(key, None)
        if waiting is None:
            self.note("result without a call")
            return
        waiting[1].pop(0).result = Result(content, is_error)
        if waiting[1]:
            self._open[key] = waiting

    def take_settled(self) -> Episode | None:
        """Every so often, hand over the oldest turns, so that a long log need not stay in memory."""
        turns = self.episode.turns
        if len(turns) % PART_TURNS or len(turns) <= PART_TURNS:
            return None
        settled = turns[:-PART_TURNS]
        waiting = [step for turn in settled for step in turn.steps if step.result is None]
        if waiting and len(turns) < MAX_HELD_TURNS:
            return None
        del turns[:-PART_TURNS]
        kept = set(map(id, turns))
        self._open = {key: calls for key, calls in self._open.items() if id(calls[0]) in kept}
        return Episode(self.episode.prompt, self.episode.system, settled)

    def _first_open_id(self) -> str:
        """For a result with no id. Calls of earlier turns that were never answered are given up."""
        while self._open:
            key = next(iter(self._open))
            if self._open[key][0] is self.episode.turns[-1]:
                return key
            del self._open[key]
        return ""
