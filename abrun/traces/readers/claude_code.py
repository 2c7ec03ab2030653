"""Claude Code's transcripts, and the same lines from `claude -p --output-format stream-json`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from abrun.core.episode import Turn
from abrun.traces.readers.anthropic_messages import add_assistant_content, add_user_content, anthropic_usage
from abrun.traces.readers.logged import MALFORMED, Logged, Skips, malformed
from abrun.traces.readers.records import Record
from abrun.traces.readers.transcript import Transcript, as_text

# Lines that hold no message. `progress` repeats a subagent's messages, which have a file of their own.
BOOKKEEPING = {
    *("agent-color", "agent-name", "agent-setting", "ai-title", "attachment", "attribution-snapshot"),
    *("content-replacement", "custom-title", "file-history-snapshot", "last-prompt", "mode", "pr-link"),
    *("permission-mode", "progress", "queue-operation", "rate_limit_event", "result", "stream_event"),
    *("summary", "system", "tag", "task-summary", "worktree-state"),
}
_OWN_KEYS = ("sessionId", "session_id", "parentUuid", "leafUuid", "messageId")
_REMEMBERED = 50_000


def is_claude_code(record: object) -> bool:
    if type(record) is not dict or "type" not in record or "role" in record or "messages" in record:
        return False
    if record["type"] in ("user", "assistant") and type(record.get("message")) is dict:
        return True
    return any(key in record for key in _OWN_KEYS)


class SeenMessages:
    """Which file each recent message was first met in. Resuming and compacting write old messages again."""

    def __init__(self) -> None:
        self._recent: dict[int, Path] = {}
        self._older: dict[int, Path] = {}

    def earlier_file(self, identity: tuple[object, ...], path: Path) -> Path | None:
        key = hash(identity)
        earlier = self._recent.get(key) or self._older.get(key)
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, {}
        self._recent[key] = earlier or path
        return earlier


class ClaudeCodeFile:
    """One file is one episode, and the lines that share a `message.id` are one turn."""

    def __init__(self, path: Path, skips: Skips, seen: SeenMessages) -> None:
        self._path, self._skips, self._seen = path, skips, seen
        self._line = 0
        self._transcript = Transcript(self._note)
        self._turns: dict[object, Turn] = {}

    def read(self, records: Iterable[Record]) -> Iterator[Logged]:
        transcript = self._transcript
        for self._line, record in records:
            try:
                kind = record["type"]
                if kind == "user":
                    add_user_content(transcript, record["message"]["content"])
                elif kind == "assistant":
                    if self._add_assistant_line(record) and (part := transcript.take_settled()):
                        held = set(map(id, transcript.episode.turns))
                        self._turns = {key: turn for key, turn in self._turns.items() if id(turn) in held}
                        yield Logged(part, "claude-code", self._path, "whole file", unfinished=True)
                elif kind not in BOOKKEEPING:
                    self._note(f"unknown record type {as_text(kind)[:40]!r}")
            except MALFORMED as error:
                self._note(malformed(error))
        yield Logged(transcript.episode, "claude-code", self._path, "whole file")

    def _add_assistant_line(self, record: dict[str, Any]) -> bool:
        """Whether the line began a turn."""
        message = record["message"]
        if message.get("model") == "<synthetic>":
            return False
        turn = self._turns.get(message.get("id"))
        if turn is not None:
            self._continue_turn(turn, message)
            return False
        turn = self._begin_turn(record, message)
        if turn is not None:
            add_assistant_content(self._transcript, turn, message["content"])
        return turn is not None

    def _begin_turn(self, record: dict[str, Any], message: dict[str, Any]) -> Turn | None:
        message_id, request_id = message.get("id"), record.get("requestId")
        # Only the API's own request id shows that two lines with one message id are one response.
        earlier = self._seen.earlier_file((message_id, request_id), self._path) if request_id else None
        if earlier is self._path:
            self._note("line that repeats an earlier line")
            return None
        if earlier:
            self._note("tokens of a turn copied from another file, as a resumed session's are")
        usage = None if earlier else self._transcript.usage(anthropic_usage, message.get("usage"))
        turn = self._transcript.turn("", usage, as_text(message.get("model")))
        if message_id:
            self._turns[message_id] = turn
        return turn

    def _continue_turn(self, turn: Turn, message: dict[str, Any]) -> None:
        # Each line repeats the usage, with the output counted so far.
        usage = turn.usage and self._transcript.usage(anthropic_usage, message.get("usage"))
        if turn.usage and usage and usage.completion_tokens > turn.usage.completion_tokens:
            turn.usage = usage
        content = message["content"]
        if turn.steps and type(content) is list:
            known = {step.call.id for step in turn.steps}
            content = [block for block in content if block.get("id") not in known]
            if len(content) < len(message["content"]):
                self._note("line that repeats an earlier line")
        add_assistant_content(self._transcript, turn, content)

    def _note(self, reason: str) -> None:
        self._skips.add(reason, self._path, f"line {self._line}")
