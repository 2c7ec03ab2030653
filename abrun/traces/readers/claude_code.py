"""Claude Code's transcripts, and the same lines from `claude -p --output-format stream-json`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from abrun.traces.readers.foreign import UNREAD
from abrun.traces.readers.logged import (
    COPIED,
    MALFORMED,
    LoggedEpisode,
    SeenTurns,
    Skips,
    is_unique,
    malformed,
)
from abrun.traces.readers.records import Record
from abrun.traces.readers.transcript import Session, as_text
from abrun.wires import ANTHROPIC
from abrun.wires.document import Json

# Lines that hold no message, or repeat one. `progress` repeats a subagent's, which have a file of their own.
_BOOKKEEPING = {
    *("agent-color", "agent-name", "agent-setting", "ai-title", "api-request", "api-request-blob"),
    *("api-request-route", "atis-latch", "attribution-snapshot", "call-started", "content-replacement"),
    *("cost-state", "custom-title", "file-history-snapshot", "fork-context-ref", "last-prompt", "mode"),
    *("permission-mode", "pr-link", "progress", "queue-operation", "rate_limit_event", "result"),
    *("session-owner", "stream_event", "summary", "system", "tag", "task-summary", "tools-used"),
    *("tool_progress", "tool_use_summary", "worktree-state"),
}
_OWN_KEYS = ("sessionId", "session_id", "parentUuid", "leafUuid", "messageId")


def is_claude_code(record: Json) -> bool:
    if record.get("type") in (None, "init") or "role" in record or "messages" in record:
        return False
    if record["type"] in ("user", "assistant") and type(record.get("message")) is dict:
        return True
    return any(key in record for key in _OWN_KEYS)


def read_claude_code(
    records: Iterable[Record], path: Path, skips: Skips, seen: SeenTurns
) -> Iterator[LoggedEpisode]:
    """One file is one episode, and the lines that share a `message.id` or a `requestId` are one turn."""
    session = Session(path, skips, "claude-code", ANTHROPIC)
    turns: dict[object, Json] = {}
    tools: dict[str, Json] = {}
    for session.line, record in records:
        try:
            kind = record["type"]
            if kind == "tool_call" or (kind in ("user", "assistant") and "parts" in record["message"]):
                # These programs write lines that look like Claude Code's.
                return session.note(
                    UNREAD + ("Cursor's stream" if kind == "tool_call" else "Qwen Code's sessions")
                )
            if kind == "user":
                session.items.append({"role": "user", "content": record["message"]["content"]})
            elif kind == "assistant":
                message = record["message"]
                identity = message.get("id"), record.get("requestId")
                if turn := turns.get(identity[0]) or turns.get(identity[1]):
                    _extend_turn(turn, message, session)
                elif (identity[1] or is_unique(identity[0])) and seen.before(*identity):
                    session.copied_calls.update(filter(None, (b.get("id") for b in _blocks(message))))
                    session.note(COPIED)
                elif message.get("model") != "<synthetic>":
                    if part := session.settled():
                        turns.clear()
                        yield part
                    session.items.append(message | {"role": "assistant", "content": _blocks(message)})
                    turns |= dict.fromkeys(filter(None, identity), session.items[-1])
            elif kind in ("api-request-shape", "attachment"):
                if found := {tool["name"]: tool for tool in _tools_in(record)}:
                    tools |= found
                    session.tools = list(tools.values())
            elif kind not in _BOOKKEEPING:
                session.note(f"unknown record type {as_text(kind)[:40]!r}")
        except MALFORMED as error:
            session.note(malformed(error))
    yield from session.finish()


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if type(content) is str else list(content)


def _extend_turn(turn: Json, message: Json, session: Session) -> None:
    known = {block.get("id") for block in turn["content"]}
    for block in _blocks(message):
        if block.get("id") and block["id"] in known:
            session.note(COPIED)
        else:
            turn["content"].append(block)
    # Each line repeats the usage, with the output counted so far.
    if _output_tokens(message) > _output_tokens(turn):
        turn["usage"] = message["usage"]


def _output_tokens(message: Json) -> Any:
    return (message.get("usage") or {}).get("output_tokens") or 0


def _tools_in(record: Json) -> Iterator[Json]:
    holder = record.get("shape") or record.get("attachment") or {}
    if "shape" in record or holder.get("type") in ("prompt_snapshot", "deferred_tools_record"):
        for tool in holder.get("tools") or holder.get("entries") or ():
            schema = tool.get("schema") or {}
            if schema := tool.get("input_schema") or schema.get("input_schema") or schema:
                yield {"name": tool["name"], "input_schema": schema}
