"""A trial as a line of `trials.jsonl`, in which what its episodes share stands once.

Turns are numbered through the line, from 0. A turn that is the same as an earlier one is that one's number, and a
long result that an earlier step had too is the numbers of that turn and step. The line ends with a seal.
"""

import hashlib
from collections import defaultdict
from typing import Any

import orjson

from abrun.record.trials import TRIAL_RECORD, TrialRecord
from abrun.redaction import Redactor

_LONG = 200


def encode(record: TrialRecord, redact: Redactor) -> tuple[bytes, TrialRecord]:
    """The line, and the record as it will be read from it."""
    data = TRIAL_RECORD.dump_python(record, exclude_defaults=True, by_alias=True)
    turns: list[dict[str, Any]] = []
    by_request: defaultdict[str, list[int]] = defaultdict(list)
    for own in _lists_of_turns(data):
        for position, turn in enumerate(own):
            numbers = by_request[turn.get("request", "")]
            if (number := next((n for n in numbers if turns[n] == turn), None)) is not None:
                own[position] = number
            else:
                numbers.append(len(turns))
                turns.append(turn)
    places: dict[str, tuple[int, int]] = {}
    for number, turn in enumerate(turns):
        for position, step in enumerate(turn.get("steps", ())):
            if (result := step.get("result")) and len(result["content"]) >= _LONG:
                first = places.setdefault(result["content"], (number, position))
                if first != (number, position):
                    result["content"] = first
    dumped = orjson.dumps(data)
    redacted = redact.json(data, dumped)
    unsealed = memoryview(dumped if redacted is data else orjson.dumps(redacted))[:-1]
    line = b"".join((unsealed, _ending(unsealed), b"\n"))
    return line, record if redacted is data else decode(line)


def decode(line: bytes) -> TrialRecord:
    """Raises ValueError, LookupError, TypeError or AttributeError for a damaged line."""
    data = orjson.loads(line)
    turns: list[dict[str, Any]] = []
    for own in _lists_of_turns(data):
        for position, turn in enumerate(own):
            if isinstance(turn, int):
                own[position] = turns[turn]
                continue
            turns.append(turn)
            for step in turn.get("steps", ()):
                if (result := step.get("result")) and isinstance(result["content"], list):
                    number, place = result["content"]
                    result["content"] = turns[number]["steps"][place]["result"]["content"]
    return TRIAL_RECORD.validate_python(data)


def is_intact(line: bytes) -> bool:
    unsealed = memoryview(line)[: line.rfind(b',"seal":')]
    return line[len(unsealed) :].rstrip() == _ending(unsealed)


def _ending(unsealed: memoryview) -> bytes:
    return b',"seal":"%s"}' % hashlib.sha256(unsealed).hexdigest()[:16].encode()


def _lists_of_turns(data: dict[str, Any]) -> list[list[Any]]:
    return [play["episode"].get(side, []) for play in data["plays"] for side in ("turns", "user_turns")]
