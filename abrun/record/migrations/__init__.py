"""Runs in older formats, turned into today's as they are read. Their files are never changed."""

from collections.abc import Iterator, Mapping
from typing import Any

from abrun.record.migrations import format1, format2
from abrun.record.results import RESULT_SCHEMA, RunResult

Json = dict[str, Any]
SCHEMAS = (format1.SCHEMA, format2.SCHEMA, RESULT_SCHEMA)


def header(stored: Json) -> Json:
    """`result.json` in today's format."""
    if stored["schema"] == format1.SCHEMA:
        stored = format1.header(stored)
    return format2.header(stored) if stored["schema"] == format2.SCHEMA else stored


def trial(line: Json, run: RunResult) -> Json:
    """A line of `trials.jsonl` in today's format. A run that was resumed may hold lines of two formats."""
    if run.recorded_as == format1.SCHEMA:
        line = format1.trial(line, run)
    return format2.trial(line) if "plays" in line else line


def is_sealed(schema: str) -> bool:
    """Whether a run's files have seals that show an edit."""
    return schema != format1.SCHEMA


def unsealed_counts(stored: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Where no seal covers the figures: each one's name, its stored value, and what the stored pairs give."""
    for number, comparison in enumerate(() if is_sealed(stored["schema"]) else stored["comparisons"]):
        for name, was, now in format1.sums(comparison):
            yield f"comparisons[{number}].{name}", was, now
