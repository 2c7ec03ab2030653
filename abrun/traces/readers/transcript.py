"""From a log's messages, through their wire's codec, to an episode."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from abrun.core.episode import Episode, Turn, Usage, UserMessage
from abrun.tools.calls import Result, Step
from abrun.traces.readers.foreign import ForeignFormat, refuse_unread_calls
from abrun.traces.readers.logged import (
    COPIED,
    MALFORMED,
    LoggedEpisode,
    Note,
    Skips,
    billed,
    identity,
    is_random,
    malformed,
)
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire
from abrun.wires.document import Json
from abrun.wires.history import History, Message, ModelTurn, Opaque, ToolResult

FORMATS: dict[Wire, str] = {
    CHAT: "openai-messages",
    ANTHROPIC: "anthropic-messages",
    RESPONSES: "responses",
    GEMINI: "gemini",
}
ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "thinking")
_PART_ITEMS, _MAX_HELD_ITEMS = 256, 8192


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


def is_responses_item(item: Json) -> bool:
    kind = item.get("type")
    if type(kind) is not str or "role" in item:
        return False
    if kind == "reasoning":
        return "summary" in item
    return kind.endswith(("_call", "_call_output")) and kind != "tool_call"


def wire_of(items: list[Json], default: Wire = CHAT) -> Wire:
    """By the first item that only one wire would write."""
    for item in items:
        if item.get("tool_calls") or item.get("function_call"):
            return CHAT
        content = item.get("content")
        if "parts" in item and not content:
            return GEMINI
        if "type" in item and is_responses_item(item):
            return RESPONSES
        if type(content) is list and any(
            type(block) is dict and block.get("type") in _ANTHROPIC_BLOCKS for block in content
        ):
            return ANTHROPIC
    return default


class EpisodeBuilder:
    """Adds what logs hold beyond a request: a turn's `usage` and `model`, and a result's `is_error`."""

    def __init__(self, note: Note, *, flags_errors: bool = False) -> None:
        self.episode, self.note = Episode(), note
        self.copied_calls: set[str] = set()
        """The ids of calls that are counted elsewhere, whose results are no loss."""
        self._unflagged = False if flags_errors else None
        self._said: str | None = None
        self._call_ids: set[str] = set()

    def history(self, wire: Wire, request: Json, *, lenient: bool = False) -> History:
        """Skips items of an unknown role. Other unreadable items raise, unless `lenient`."""
        try:
            return wire.history(request)
        except MALFORMED:
            items = [self._readable(wire, item, lenient) for item in wire.items(request)]
            request[wire.history_key] = [item for item in items if item]
            return wire.history(request)

    def add(self, wire: Wire, history: History) -> None:
        episode, turns, last = self.episode, self.episode.turns, None
        for entry in history.entries:
            if type(entry) is ModelTurn:
                steps = []
                for position, given in enumerate(entry.results):
                    step = Step(entry.calls[position], self._result(given) if given else None)
                    if step.call.id not in self._call_ids or not self._is_copy(step, wire, entry):
                        steps.append(step)
                        self._call_ids.add(step.call.id)
                if entry.results and not steps:
                    continue
                # The provider's own tools stand in the middle of one response.
                if last is not ModelTurn or wire is not RESPONSES:
                    turn = Turn(entry.text, [])
                    turn.user, self._said = self._said, None
                    episode.add(turn)
                else:
                    turn = turns[-1]
                    turn.text += entry.text
                turn.steps += steps
                for item in entry.items:
                    if "usage" in item:
                        turn.usage = self.usage(wire, item["usage"], item.get("cost"))
                        turn.served_model = as_text(item.get("model"))
            elif type(entry) is Message:
                if entry.system:
                    episode.system += entry.text
                elif turns or episode.prompt:
                    self._said = entry.text
                else:
                    episode.add(UserMessage(entry.text))
            elif type(entry) is ToolResult and not (entry.call or entry.call_id in self.copied_calls):
                self.note("result without a call")
            if type(entry) is not Opaque:
                last = type(entry)

    def read(self, wire: Wire, request: Json) -> History:
        """A whole episode. Raises ForeignFormat if it holds calls in a form that the codec doesn't know."""
        items = wire.items(request)
        history = self.history(wire, request)
        self.add(wire, history)
        refuse_unread_calls(self.episode, history, items)
        return history

    def usage(self, wire: Wire, counts: Any, cost: Any = None) -> Usage | None:
        """None for a damaged token count, so that the episode is still read."""
        if not counts or isinstance(counts, Usage):
            return counts or None
        try:
            usage = wire.usage(counts)
            hour = int((counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
            # Logs give a cost of 0 for a model whose price they don't know.
            usd = float(cost) if cost and 0 < float(cost) < 1e9 else None
            return (
                billed(usage, usd, min(hour, usage.cache_write_tokens)) if usage and (usd or hour) else usage
            )
        except MALFORMED:
            self.note("usage that is not a count of tokens")
            return None

    def _is_copy(self, step: Step, wire: Wire, entry: ModelTurn) -> bool:
        """Whether a call whose id was read before is that call, written again. If so, the first gets its result."""
        call = step.call
        if not (call.id.startswith("toolu_") or is_random(call.id)):
            return False
        recent = (each for turn in self.episode.turns[:-_PART_ITEMS:-1] for each in turn.steps)
        first = next((each for each in recent if each.call.id == call.id), None)
        if first and identity(first.call.name, first.call) != identity(call.name, call):
            return False
        # Chat servers have been seen to give a new call an old id. A message with its own id is a log's record.
        if wire is CHAT and not any("id" in item for item in entry.items) and (not first or first.result):
            return False
        if first:
            first.result = first.result or step.result
        self.note(COPIED)
        return True

    def _result(self, given: ToolResult) -> Result:
        flag = given.holder.get("is_error", given.holder.get("error"))
        if type(flag) is not bool:
            flag = given.flagged if type(given.flagged) is bool else self._unflagged
        text = given.content
        if type(text) is not str:  # Pictures and objects are kept as JSON, so that unlike results differ.
            text = given.text if given.only_text else as_text(text)
        return Result.read(text, flag)

    def _readable(self, wire: Wire, item: Json, lenient: bool) -> Json | None:
        role = as_text(item.get("role")).strip().lower()
        if role and role not in ROLES:
            self.note(f"unknown message role {role[:40]!r}")
            return None
        item = {"content": None, **item, "role": role} if role else item
        try:
            wire.history({wire.history_key: [item]})
        except MALFORMED as error:
            if not lenient:
                raise
            self.note(malformed(error))
            return None
        return item


class Session(EpisodeBuilder):
    """An episode that comes an item at a time. It is handed on in parts, so that it need not stay in memory."""

    def __init__(self, path: Path, skips: Skips, name: str = "", wire: Wire | None = None) -> None:
        super().__init__(self._note_line, flags_errors=name == "claude-code")
        self.items: list[Json] = []
        self.tools: list[Json] = []
        self.line, self.position = 0, "whole file"
        self._path, self._skips, self._name, self._wire = path, skips, name, wire
        self._limit, self._begun = _PART_ITEMS, False

    def settled(self) -> LoggedEpisode | None:
        """The items so far, if they are many and no call waits for its result. Ask before a turn begins."""
        if len(self.items) < self._limit:
            return None
        wire, history = self._history()
        waits = any(type(entry) is ModelTurn and not all(entry.results) for entry in history.entries)
        if waits and self._limit < _MAX_HELD_ITEMS:
            self._limit *= 2
            return None
        return self._part(wire, history, unfinished=True)

    def finish(self) -> Iterator[LoggedEpisode]:
        self.line = 0
        if last := self._part(*self._history(), unfinished=False):
            yield last

    def _history(self) -> tuple[Wire, History]:
        wire = self._wire or wire_of(self.items)
        request = {wire.history_key: self.items}
        history = self.history(wire, request, lenient=True)
        self.items = request[wire.history_key]
        return wire, history

    def _part(self, wire: Wire, history: History, *, unfinished: bool) -> LoggedEpisode | None:
        self.add(wire, history)
        part, items = self.episode, self.items
        self.episode, self.items, self._limit = Episode(part.prompt, part.system), [], _PART_ITEMS
        self.tools = self.tools + history.tools
        if not self._begun:
            try:
                refuse_unread_calls(part, history, items, in_text=not self._name)
            except ForeignFormat as error:
                self.note(str(error))
                return None
            if not part.turns:
                return None
        self._begun = True
        name = self._name or FORMATS[wire]
        return LoggedEpisode(
            part, name, self._path, self.position, self.tools, wire, True, unfinished=unfinished
        )

    def _note_line(self, reason: str) -> None:
        self._skips.add(reason, self._path, f"line {self.line}" if self.line else "")
