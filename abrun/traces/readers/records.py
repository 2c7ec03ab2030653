"""The JSON values in a file, whether it holds one document or one value a line."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from abrun.traces.readers.logged import Skips

LINE_SUFFIXES = (".jsonl", ".ndjson")
MAX_RECORD_BYTES = 1_000_000_000
Record = tuple[int, Any]
"""A value and its line number, which is 0 for a document over several lines."""


def parse(raw: bytes) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        # Real logs hold what strict JSON forbids: NaN, half a surrogate pair, a byte-order mark.
        return json.loads(raw)


def read_records(path: Path, skips: Skips) -> Iterator[Record]:
    with path.open("rb", buffering=1 << 18) as file:
        lines = enumerate(iter(partial(file.readline, MAX_RECORD_BYTES), b""), 1)
        number, first = next(((number, line) for number, line in lines if line.strip()), (0, b""))
        if not first:
            skips.add("empty file", path)
            return
        try:
            value = parse(first)
        except (ValueError, RecursionError):
            opens_document = first.strip(b"\xef\xbb\xbf \t\r\n") in (b"{", b"[")
            if path.suffix.lower() in LINE_SUFFIXES and not opens_document:
                yield from _line_records(chain([(number, first)], lines), path, skips)
            elif path.stat().st_size > MAX_RECORD_BYTES:
                skips.add(f"JSON document over the limit of {MAX_RECORD_BYTES:,} bytes; use JSONL", path)
            else:
                yield from _document(b"\n" * (number - 1) + first + file.read(MAX_RECORD_BYTES), path, skips)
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
                    "half-written last line" if cut_short else f"line {_fault(error)}", path, f"line {number}"
                )
        else:
            yield number, value


def _document(raw: bytes, path: Path, skips: Skips) -> Iterator[Record]:
    try:
        value = parse(raw)
    except (ValueError, RecursionError) as error:
        position = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        skips.add(f"file {_fault(error)}", path, position)
    else:
        yield 0, value


def _fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    return "is not UTF-8 text" if isinstance(error, UnicodeError) else "is not valid JSON"
