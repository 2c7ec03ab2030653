"""Cassettes in vcrpy's JSON format, one interaction a line, valid after every reply.

vcrpy itself saves at exit, and mixes up the cassettes of concurrent tasks, so abrun writes the files.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from abrun.errors import UsageError
from abrun.files import write_whole
from abrun.models.base import Exchange

_HEAD = b'{"version":1,"interactions":[\n'
_TAIL = b"\n]}\n"
_CONVERSATION_KEYS = ("system", "systemInstruction", "instructions", "messages", "contents", "input")


@dataclass(frozen=True, slots=True)
class Interaction:
    key: str
    """Names the request by what it says."""
    seconds: float
    exchange: Exchange
    intact: bool = True
    """False when the stored request, or a response that is read through its translation, has been edited."""


def append(path: Path, interaction: Interaction) -> None:
    line = orjson.dumps(_encode(interaction))
    with path.open("r+b" if path.exists() else "wb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(_TAIL)))
        file.write((b",\n" if size else _HEAD) + line + _TAIL)


def read(path: Path) -> list[Interaction]:
    try:
        return [_decode(entry) for entry in orjson.loads(path.read_bytes())["interactions"]]
    except OSError as error:
        raise UsageError(f"Can't read the cassette {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"The cassette {path} is damaged. Restore it from a copy.") from None


def recover(path: Path) -> list[Interaction]:
    """Every whole interaction of an unfinished trial. The file is left fit for `append`."""
    if not path.exists():
        return []
    content = path.read_bytes()
    try:
        entries = orjson.loads(content)["interactions"]
    except ValueError:  # A full disk tore the last line.
        entries = list(filter(None, map(_whole_line, content.split(b"\n")[1:])))
    if not entries:
        path.unlink()
        return []
    write_whole(path, _HEAD + b",\n".join(map(orjson.dumps, entries)) + _TAIL)
    return read(path)


def _whole_line(line: bytes) -> Any:
    try:
        return orjson.loads(line.removesuffix(b","))
    except ValueError:
        return None


def _encode(interaction: Interaction) -> dict[str, Any]:
    exchange = interaction.exchange
    # Only the content type is kept of the headers, and nothing of the query: keys and account ids travel in both.
    uri = exchange.uri.partition("?")[0]
    content_type = exchange.headers.get("content-type", "application/json")
    return {
        "request": {
            "method": "POST",
            "uri": uri,
            "body": exchange.request_body,
            "headers": {"content-type": ["application/json"]},
        },
        "response": {
            "url": uri,
            "status": {"code": exchange.status, "message": "OK"},
            "headers": {"content-type": [content_type]},
            "body": {"string": exchange.response_body},
        },
        "abrun": {
            "key": interaction.key,
            "seconds": interaction.seconds,
            "wire": exchange.wire,
            **({"translation": exchange.translation} if exchange.translation else {}),
            "seal": _seal(exchange),
        },
    }


def _decode(entry: dict[str, Any]) -> Interaction:
    request, response, note = entry["request"], entry["response"], entry["abrun"]
    exchange = Exchange(
        note["wire"],
        request["uri"],
        request["body"],
        response["status"]["code"],
        response["body"]["string"],
        {name.lower(): values[0] for name, values in response["headers"].items()},
        note.get("translation"),
    )
    return Interaction(note["key"], float(note["seconds"]), exchange, note["seal"] == _seal(exchange))


def _seal(exchange: Exchange) -> str:
    """Ties the key to the conversation in the stored request, whatever its spacing and key order."""
    request = _parsed(exchange.request_body)
    said = [request.get(key) for key in _CONVERSATION_KEYS] if isinstance(request, dict) else request
    heard = _parsed(exchange.response_body) if exchange.translation else None
    return hashlib.sha256(orjson.dumps([said, heard], option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _parsed(body: str) -> Any:
    try:
        return orjson.loads(body)
    except ValueError:  # A stream of events.
        return body
