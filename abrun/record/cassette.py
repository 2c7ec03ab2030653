"""A trial's cassette: a JSON file with one exchange a line, valid after every reply.

A request is stored as its difference from an earlier one. `serializer.py` turns it into vcrpy's form.
"""

import hashlib
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from abrun.errors import UsageError
from abrun.files import write_atomically
from abrun.models.base import Exchange
from abrun.models.failures import Kind
from abrun.record.deltas import DeltaCodec, DeltaText, Part
from abrun.record.migrations.format1 import cassette_entry
from abrun.redaction import Redactor, names_in

_HEAD = b'{"version":2,"interactions":[\n'
_TAIL = b"\n]}\n"
_TO_WRITE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_SIGNATURE = re.compile(r'(ignature|encrypted_content)": ?"[^"]')
_NOTES = ("like", "asker", "copy_of", "form", "reused", "refused")
"""The fields that a line leaves out when they are empty."""


@dataclass(slots=True)
class Interaction:
    key: str
    """Names the request by what it says."""
    seconds: float
    received: float
    """When the reply first came, in Unix time. 0 where that is unknown."""
    exchange: Exchange
    """The response. The request's body is in `request`."""
    request: DeltaText = field(default_factory=lambda: DeltaText(None, []))
    like: str = ""
    """A key that is the same for requests which differ only in `values`."""
    values: DeltaText | None = None
    """The request's clocks and ids."""
    asker: str = ""
    """The fault and arm of the episode that asked. If several recorded requests are alike, it gets its own reply."""
    copy_of: str = ""
    """The key of the request that was sent, if this is its reply with another episode's values put in."""
    form: str = ""
    reused: bool = False
    """An earlier run paid for it."""
    refused: Kind | None = None
    """Why the provider gave a program this error in place of a reply."""
    secrets: tuple[str, ...] = ()
    """The names of those that are missing from `exchange`."""
    intact: bool = True
    """False when its line has been edited."""
    number: int = 0

    @property
    def origin(self) -> str:
        return self.copy_of or self.key

    @property
    def is_signed(self) -> bool:
        """Whether the provider signed the reply. It may then refuse a history in which anything has changed."""
        return _SIGNATURE.search(self.exchange.response_body) is not None


class Cassette:
    def __init__(self, content: bytes = b"") -> None:
        self.interactions: list[Interaction] = []
        self.by_key: dict[str, Interaction] = {}
        self.by_like: defaultdict[str, list[Interaction]] = defaultdict(list)
        self.by_origin: defaultdict[str, dict[str, Interaction]] = defaultdict(dict)
        """A request that was sent and its copies, by their keys."""
        self._pieces = DeltaCodec()
        for entry in orjson.loads(content)["interactions"] if content else ():
            self._index(self._decode(entry))

    def add(
        self, new: Interaction, body: str | None, values: str, base: Interaction | None, redact: Redactor
    ) -> bytes:
        """The line to append; they must be written in this order. With no `body` the request is `base`'s."""
        base = base or (self.interactions[-1] if self.interactions else None)
        exchange = new.exchange
        entry: dict[str, Any] = {name: note for name in _NOTES if (note := getattr(new, name))}
        entry |= {"key": new.key, "seconds": new.seconds, "received": new.received, "wire": exchange.wire}
        # Of the headers only the content type is kept, and nothing of the query: keys travel in both.
        entry["uri"] = exchange.uri.partition("?")[0]
        entry["content_type"] = exchange.headers.get("content-type", "application/json")
        entry["response"] = redact.in_stream(exchange.response_body)
        if exchange.status != 200:
            entry["status"] = exchange.status
        if exchange.translation:
            entry["translation"] = exchange.translation
        if base:
            entry["base"] = base.number
        new.request, entry["request"] = self._encode(body, base.request if base else None)
        if values:
            new.values, entry["values"] = self._encode(values, base.values if base else None, lines=True)
        self._index(new)
        line = _dumped(entry)
        redacted = redact.json(entry, line)
        if redacted["response"] is not exchange.response_body:
            redacted["secrets"] = sorted(names_in(redacted["response"]) - names_in(exchange.response_body))
        if redacted is not entry or "secrets" in redacted:
            line = _dumped(redacted)
        return b'{"seal":"%s",%s' % (_seal(line).encode(), memoryview(line)[1:])

    def _encode(
        self, text: str | None, base: DeltaText | None, lines: bool = False
    ) -> tuple[DeltaText, list[Part]]:
        whole: list[Part] = [[0, len(base.pieces())]] if base else []
        parts = whole if text is None else self._pieces.encode(text, base, lines)
        return self._pieces.decode(parts, base), parts

    def _decode(self, entry: dict[str, Any]) -> Interaction:
        if migrated := cassette_entry(entry):
            key, seconds, exchange, body, intact = migrated
            return Interaction(key, seconds, 0.0, exchange, DeltaText(None, [body]), intact=intact)
        seal = entry.pop("seal")
        base = self.interactions[entry["base"]] if "base" in entry else None
        request, values = (base.request, base.values) if base else (None, None)
        status, headers = entry.get("status", 200), {"content-type": entry["content_type"]}
        return Interaction(
            entry["key"],
            float(entry["seconds"]),
            float(entry["received"]),
            Exchange(
                entry["wire"], entry["uri"], "", status, entry["response"], headers, entry.get("translation")
            ),
            self._pieces.decode(entry["request"], request),
            values=self._pieces.decode(entry["values"], values) if "values" in entry else None,
            secrets=tuple(entry.get("secrets", ())),
            intact=seal == _seal(_dumped(entry)),
            **{name: entry[name] for name in _NOTES if name in entry},
        )

    def _index(self, interaction: Interaction) -> None:
        interaction.number = len(self.interactions)
        self.interactions.append(interaction)
        self.by_key[interaction.key] = self.by_origin[interaction.origin][interaction.key] = interaction
        if interaction.like:
            self.by_like[interaction.like].append(interaction)


class Appender:
    """Adds lines to a new or recovered cassette. It holds no file open, since trials may be thousands."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._end = path.stat().st_size - len(_TAIL) if path.exists() else 0

    def append(self, line: bytes) -> None:
        rest = memoryview(b"".join((b",\n" if self._end else _HEAD, line, _TAIL)))
        file = os.open(self._path, _TO_WRITE, 0o666)
        try:
            self._end = os.lseek(file, self._end, os.SEEK_SET) + len(rest) - len(_TAIL)
            while rest:
                rest = rest[os.write(file, rest) :]
        finally:
            os.close(file)


def load(path: Path) -> bytes:
    """What can be read of a cassette, whose last line a full disk or a crash may have torn."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return b""
    with suppress(ValueError):
        orjson.loads(content)
        return content
    lines = []
    with suppress(ValueError):
        for line in content.split(b"\n")[1:]:
            orjson.loads(line.removesuffix(b","))
            lines.append(line.removesuffix(b","))
    return _HEAD + b",\n".join(lines) + _TAIL if lines else b""


def recover(path: Path) -> bytes:
    """Load a cassette, and mend its file so that an Appender can add to it."""
    if not path.exists():
        return b""
    content = load(path)
    if not content:
        path.unlink()
    else:
        entries = orjson.loads(content)["interactions"]
        write_atomically(path, _HEAD + b",\n".join(map(orjson.dumps, entries)) + _TAIL)
    return content


def parse(content: bytes, name: object) -> Cassette:
    try:
        return Cassette(content)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"The cassette {name} is damaged. Restore it from a copy.") from None


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Can't read the cassette {path}: {error.strerror}.") from None


def _dumped(entry: dict[str, Any]) -> bytes:
    return orjson.dumps(entry, option=orjson.OPT_SORT_KEYS)


def _seal(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:16]
