"""Codex's sessions: Responses items, bare in the first versions and in an envelope since."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from abrun.traces.readers.logged import COPIED, MALFORMED, LoggedEpisode, SeenTurns, Skips, malformed
from abrun.traces.readers.records import Record
from abrun.traces.readers.transcript import Session, as_text, is_responses_item
from abrun.wires import RESPONSES
from abrun.wires.document import Json

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_HEADER = {"id", "timestamp", "instructions", "git", "cwd", "originator", "cli_version"}


def is_codex(record: Json) -> bool:
    if "payload" in record:
        return record.get("type") in _ENVELOPES
    return record.get("record_type") == "state" or {"id", "timestamp"} <= record.keys() <= _HEADER


def read_codex(
    records: Iterable[Record], path: Path, skips: Skips, seen: SeenTurns
) -> Iterator[LoggedEpisode]:
    """One file is one episode. Its events and compactions repeat the items, so only token counts come from them."""
    session = Session(path, skips, "codex", RESPONSES)
    model = total = None
    turn: Json = {"usage": None}  # The first item of the latest turn.
    early_usage: Json = {}  # Some versions write a turn's tokens before its items.
    in_turn = in_parents_lines = False
    for session.line, record in records:
        try:
            kind, payload = record.get("type"), record.get("payload", record)
            if kind == "session_meta":  # A fork opens with its parent's lines.
                in_parents_lines = in_parents_lines or bool(payload.get("forked_from_id") or session.line > 1)
            elif kind == "turn_context":
                model = payload.get("model")
            elif kind == "event_msg" and payload.get("type") == "token_count":
                info = payload.get("info") or {}
                # The total is sent again with each update of the rate limits.
                if info.get("total_token_usage", total) != total:
                    total = info["total_token_usage"]
                    if not in_parents_lines:
                        (early_usage if "usage" in turn else turn).update(usage=_usage(info), model=model)
            elif kind == "response_item" or (kind and payload is record):
                if not _from_model(payload):
                    in_turn = in_turn and payload.get("type") == "ghost_snapshot"
                    session.items.append(payload)
                    continue
                content = as_text(payload.get("encrypted_content") or payload.get("content"))
                if seen.before(payload.get("call_id"), content) and in_parents_lines:
                    session.copied_calls.add(payload.get("call_id"))
                    session.note(COPIED)
                    continue
                if not in_turn:
                    if part := session.settled():
                        yield part
                    payload.update(early_usage)
                    turn, early_usage = payload, {}
                in_turn, in_parents_lines = True, False
                session.items.append(payload)
        except MALFORMED as error:
            session.note(malformed(error))
    yield from session.finish()


def _from_model(item: Json) -> bool:
    if item.get("role") == "assistant" or item.get("type") == "reasoning":
        return True
    return is_responses_item(item) and not item["type"].endswith("_output")


def _usage(info: Json) -> Json:
    counts: Json = info["last_token_usage"]
    cached, written = counts.get("cached_input_tokens"), counts.get("cache_write_input_tokens")
    return counts | {"input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written}}
