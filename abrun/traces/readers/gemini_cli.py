"""The Gemini CLI's sessions: one JSON document, or lines where a later line updates an earlier message."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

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
from abrun.traces.readers.transcript import EpisodeBuilder, as_text
from abrun.wires import GEMINI
from abrun.wires.document import Json
from abrun.wires.history import all_text

_COUNTS = {
    "input": "promptTokenCount",
    "output": "candidatesTokenCount",
    "cached": "cachedContentTokenCount",
    "thoughts": "thoughtsTokenCount",
}
# A command that exits with an error still has the status "success".
_EXIT_CODE = re.compile(
    r"\nExit Code: -?[1-9]\d*(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*"
    r"(?:\s*</\w+>)?\s*\Z"
)


def is_gemini_cli(record: Json) -> bool:
    return "sessionId" in record and "type" not in record and ("projectHash" in record or _has_turn(record))


def _has_turn(record: Json) -> bool:
    messages = record.get("messages")
    return type(messages) is list and any(type(m) is dict and m.get("type") == "gemini" for m in messages)


def read_gemini_cli(
    records: Iterable[Record], path: Path, skips: Skips, seen: SeenTurns
) -> Iterator[LoggedEpisode]:
    """One file is one episode. Turns that the user rewound did happen, so they count."""
    transcript = EpisodeBuilder(lambda reason: skips.add(reason, path))
    messages: dict[object, Json] = {}
    answers: dict[object, Json] = {}
    for _, record in records:
        try:
            held = [record] if "type" in record else record.get("$set", record).get("messages") or ()
            for message in held:
                key = message.get("id") or len(messages)
                messages[key] = messages.get(key, {}) | message
                answers |= _by_id(message.get("content"), "functionResponse")
        except MALFORMED as error:
            transcript.note(malformed(error))
    for key, message in messages.items():
        try:
            if message["type"] == "gemini" and is_unique(key) and seen.before(key):
                transcript.note(COPIED)
            else:  # One at a time, since the codec would join two turns in a row.
                transcript.add(GEMINI, GEMINI.history({"contents": _contents(message, answers)}))
        except MALFORMED as error:
            transcript.note(malformed(error))
    if transcript.episode.turns:
        yield LoggedEpisode(transcript.episode, "gemini-cli", path, "whole file")


def _contents(message: Json, answers: dict[object, Json]) -> list[Json]:
    texts = [part for part in _parts(message.get("content")) if part.get("text")]
    if message["type"] != "gemini":
        return [{"role": "user", "parts": texts}] if message["type"] == "user" else []
    calls = message.get("toolCalls") or list(_by_id(message.get("content"), "functionCall").values())
    tokens = message.get("tokens") or {}
    usage = {name: tokens.get(key) for key, name in _COUNTS.items()}
    parts = texts + [{"functionCall": call} for call in calls]
    results = [result for call in calls if (result := _result(call, answers))]
    turn = {"role": "model", "parts": parts, "usage": usage, "model": message.get("model")}
    return [turn, {"role": "user", "parts": results}]


def _result(call: Json, answers: dict[object, Json]) -> Json | None:
    own, status = _by_id(call.get("result"), "functionResponse"), call.get("status")
    answer = own.get(call.get("id")) or answers.get(call.get("id")) or next(iter(own.values()), None)
    if status == "cancelled" or not (answer or status in ("success", "error")):
        return None
    response = answer.get("response") if answer else as_text(call.get("result") or call.get("resultDisplay"))
    part = {"functionResponse": {"id": call.get("id"), "name": call["name"], "response": response}}
    if call["name"] == "run_shell_command" and _EXIT_CODE.search(all_text(response)[-500:]):
        status = "error"
    return part | {"is_error": status == "error" if status in ("success", "error") else None}


def _parts(content: Any) -> list[Json]:
    parts = content if type(content) is list else [content]
    return [{"text": part} if type(part) is str else part for part in parts if part]


def _by_id(content: Any, kind: str) -> dict[object, Json]:
    return {part[kind].get("id") or n: part[kind] for n, part in enumerate(_parts(content)) if kind in part}
