"""Telling the formats apart, one record at a time."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from abrun.traces.readers.anthropic_messages import add_anthropic_message, episode_from_anthropic
from abrun.traces.readers.claude_code import ClaudeCodeFile, SeenMessages, is_claude_code
from abrun.traces.readers.logged import MALFORMED, Format, Logged, Skips, malformed
from abrun.traces.readers.openai_messages import add_openai_message, episode_from_openai
from abrun.traces.readers.records import Span, parse, read_records
from abrun.traces.readers.tau2 import episode_from_tau2, tau2_setting
from abrun.traces.readers.transcript import Transcript, as_text

_MESSAGE_KEYS = ("messages", "traj", "history", "conversation", "conversations")
_WRAPPER_KEYS = ("request", "body", "params")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "thinking")


class LogFile:
    """The episodes of one file. Whatever is not part of one goes to `skips`."""

    def __init__(self, span: Span, skips: Skips, seen: SeenMessages) -> None:
        self._span, self._path, self._skips, self._seen = span, span.path, skips, seen
        self._position = ""
        self._recognised = False
        self._unknown = Skips()
        self._loose: tuple[Transcript, Logged] | None = None
        self._request: tuple[list[Any], Logged] | None = None

    def read(self) -> Iterator[Logged]:
        records = read_records(self._span, self._skips)
        for line, record in records:
            if not self._recognised and _opens_claude_code(record):
                self._recognise()
                lines = enumerate(record, 1) if type(record) is list else [(line, record)]
                yield from ClaudeCodeFile(self._path, self._skips, self._seen).read(chain(lines, records))
                break
            yield from self._record(record, f"line {line}" if line else "")
        for held in filter(None, (self._loose, self._request)):
            yield held[1]
        if self._unknown.counts and not self._recognised:
            self._skips.add("file in no known log format", self._path)

    def _record(self, record: Any, position: str) -> Iterator[Logged]:
        self._position = position or "whole file"
        try:
            if type(record) is dict:
                yield from self._object(record, position)
            elif _is_messages(record):
                yield from self._conversation({}, record, "messages")
            elif type(record) is list and record and type(record[0]) in (dict, list):
                for number, entry in enumerate(record, 1):
                    yield from self._record(entry, _within(position, f"entry {number}"))
            else:
                self._not_known("record in no known format")
        except MALFORMED as error:
            self._recognise()
            self._note(malformed(error))

    def _object(self, record: dict[str, Any], position: str) -> Iterator[Logged]:
        if "simulations" in record or ("termination_reason" in record and "task_id" in record):
            yield from self._tau2(record, position)
            return
        for key in _MESSAGE_KEYS:
            if _is_messages(record.get(key)) or (key == "traj" and record.get(key) == []):
                yield from self._conversation(record, record[key], key)
                return
        if _is_message(record):
            yield from self._loose_message(record)
        elif wrapped := next((record[k] for k in _WRAPPER_KEYS if type(record.get(k)) is dict), None):
            yield from self._object({**wrapped, "response": record.get("response")}, position)
        elif "type" in record:
            self._not_known(f"unknown record type {as_text(record['type'])[:40]!r}")
        else:
            self._not_known("record in no known format")

    def _tau2(self, record: dict[str, Any], position: str) -> Iterator[Logged]:
        self._recognise()
        domain, model, tools = tau2_setting(record)
        simulations = record.get("simulations", [record])
        if not simulations:
            self._note("results with no simulation")
        for number, simulation in enumerate(simulations, 1):
            self._position = _within(position, f"simulation {number}")
            try:
                episode = episode_from_tau2(simulation, model, self._note)
            except MALFORMED as error:
                self._note(malformed(error))
            else:
                yield Logged(episode, "tau2", self._path, self._position, tools, domain=domain)

    def _conversation(self, record: dict[str, Any], messages: list[Any], key: str) -> Iterator[Logged]:
        self._recognise()
        tools = record.get("tools") or record.get("functions")
        if type(tools) is str:  # As data sets with one column type for all rows have them.
            tools = parse(tools.encode())
        kind: Format = "tau-bench" if key == "traj" else "openai-messages"
        whole = messages + _reply(record.get("response"))
        if _is_anthropic(whole, record):
            kind, episode = (
                "anthropic-messages",
                episode_from_anthropic(whole, record.get("system"), self._note),
            )
        else:
            episode = episode_from_openai(whole, self._note)
        logged = Logged(episode, kind, self._path, self._position, tools if type(tools) is list else None)
        if self._request:
            earlier, held = self._request
            self._request = None
            if "model" in record and len(messages) > len(earlier) and messages[: len(earlier)] == earlier:
                self._skips.add("request that the next one repeats and extends", self._path, held.position)
            else:
                yield held
        if "model" in record:  # A log of requests has each history again in the next.
            self._request = (messages, logged)
        else:
            yield logged

    def _loose_message(self, message: dict[str, Any]) -> Iterator[Logged]:
        """One message a line. A system message after a turn starts the next episode."""
        self._recognise()
        if self._loose and message["role"] == "system" and self._loose[0].episode.turns:
            yield self._loose[1]
            self._loose = None
        if self._loose is None:
            new = Transcript(self._note)
            self._loose = (new, Logged(new.episode, "openai-messages", self._path, self._position))
        transcript, logged = self._loose
        if _is_anthropic([message], {}):
            logged.format = "anthropic-messages"
            add_anthropic_message(transcript, message)
        else:
            add_openai_message(transcript, message)
        if message["role"] == "assistant" and (part := transcript.take_settled()):
            yield Logged(part, logged.format, self._path, logged.position, unfinished=True)

    def _not_known(self, reason: str) -> None:
        # Held back, so that an unrelated file is named once and not for each of its records.
        if self._recognised:
            self._note(reason)
        else:
            self._unknown.add(reason, self._path, self._position)

    def _recognise(self) -> None:
        if not self._recognised:
            self._recognised = True
            self._skips.merge(self._unknown)

    def _note(self, reason: str) -> None:
        self._skips.add(reason, self._path, self._position)


def stands_alone(record: Any) -> bool:
    """Whether a line is a whole episode, whatever came before it."""
    if type(record) is not dict:
        return _is_messages(record)
    return "model" not in record and any(_is_messages(record.get(key)) for key in _MESSAGE_KEYS)


def _within(outer: str, inner: str) -> str:
    return inner if outer in ("", "line 1") else f"{outer}, {inner}"


def _opens_claude_code(record: Any) -> bool:
    return is_claude_code(record[0] if type(record) is list and record else record)


def _is_messages(value: Any) -> bool:
    return type(value) is list and any(map(_is_message, value[:3]))


def _is_message(value: Any) -> bool:
    if type(value) is not dict or str(value.get("role")).strip().lower() not in _ROLES:
        return False
    return "content" in value or "tool_calls" in value or "function_call" in value


def _reply(response: Any) -> list[dict[str, Any]]:
    """The message of a response that was logged beside its request."""
    if type(response) is dict and response.get("choices"):
        return [
            {
                **response["choices"][0]["message"],
                "usage": response.get("usage"),
                "model": response.get("model"),
            }
        ]
    return [response] if _is_message(response) else []


def _is_anthropic(messages: list[Any], record: dict[str, Any]) -> bool:
    for message in messages:
        if message.get("tool_calls") or message.get("function_call"):
            return False
        content = message.get("content")
        if type(content) is list and any(
            type(b) is dict and b.get("type") in _ANTHROPIC_BLOCKS for b in content
        ):
            return True
    return "system" in record or str(record.get("model")).startswith("claude")
