"""The JSON values in a file, whether it holds one document or one value a line."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from abrun.traces.readers.logged import Skips

LINE_SUFFIXES = (".jsonl", ".ndjson")
MAX_RECORD_BYTES = 1_000_000_000
_BLANK = b"\xef\xbb\xbf \t\r\n"
Record = tuple[int, Any]
"""A value and its line number, which is 0 for a document over several lines."""


class LineRange(NamedTuple):
    """A log file, or a range of its lines."""

    path: Path
    offset: int = 0
    first_line: int = 1
    lines: int | None = None


def parse(raw: bytes | bytearray) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        # Real logs hold what strict JSON forbids: NaN, half a surrogate pair, a byte-order mark.
        return json.loads(raw)


def suffix_of(path: Path) -> str:
    """The file's suffix in lower case, without a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(span: LineRange) -> Iterator[tuple[int, bytes]]:
    path = span.path
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb", buffering=1 << 18) as file:
        if span.offset:
            file.seek(span.offset)
        lines = iter(partial(file.readline, MAX_RECORD_BYTES), b"")
        yield from enumerate(islice(lines, span.lines), span.first_line)


def read_records(span: LineRange, skips: Skips) -> Iterator[Record]:
    try:
        yield from _records(span, skips)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        skips.add("gzip that is damaged or cut short", span.path)
    except OSError as error:
        skips.add(f"file can't be read: {error.strerror}", span.path)


def _records(span: LineRange, skips: Skips) -> Iterator[Record]:
    path, lines = span.path, read_lines(span)
    number, first = next(((number, line) for number, line in lines if line.strip(_BLANK)), (0, b""))
    if not first:
        skips.add("empty file", path)
        return
    try:
        value = parse(first)
    except (ValueError, RecursionError):
        if suffix_of(path) in LINE_SUFFIXES and first.strip(_BLANK) not in (b"{", b"[", b"[{"):
            yield from _line_records(chain([(number, first)], lines), path, skips)
            return
        raw, size = bytearray(b"\n" * (number - 1) + first), path.stat().st_size
        for _, line in lines:
            raw += line
            if max(size, len(raw)) > MAX_RECORD_BYTES:
                skips.add(f"JSON document over the limit of {MAX_RECORD_BYTES:,} bytes; use JSONL", path)
                return
        yield from _document(raw, path, skips)
        return
    yield number, value
    yield from _line_records(lines, path, skips)


def _line_records(lines: Iterable[tuple[int, bytes]], path: Path, skips: Skips) -> Iterator[Record]:
    for number, line in lines:
        try:
            value = parse(line)
        except (ValueError, RecursionError) as error:
            if line.strip():
                cut_short = not line.endswith(b"\n") and len(line) < MAX_RECORD_BYTES
                skips.add(
                    "half-written last line" if cut_short else f"line {_describe_error(error)}",
                    path,
                    f"line {number}",
                )
        else:
            yield number, value


def _document(raw: bytes | bytearray, path: Path, skips: Skips) -> Iterator[Record]:
    try:
        value = parse(raw)
    except (ValueError, RecursionError) as error:
        position = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        skips.add(f"file {_describe_error(error)}", path, position)
    else:
        yield 0, value


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    return "is not UTF-8 text" if isinstance(error, UnicodeError) else "is not valid JSON"
