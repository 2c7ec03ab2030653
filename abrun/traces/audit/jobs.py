"""Cutting the logs into jobs that give the same result apart as together."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from abrun.traces.readers.formats import stands_alone
from abrun.traces.readers.records import LINE_SUFFIXES, LineRange, parse, read_lines

JOB_BYTES = 16_000_000


def plan_jobs(logs: Sequence[Path]) -> Iterator[list[LineRange]]:
    job: list[LineRange] = []
    size = 0
    for log in logs:
        for span, length, alone in _spans(log):
            if size >= JOB_BYTES and (alone or _family(log) != _family(job[-1].path)):
                yield job
                job, size = [], 0
            job.append(span)
            size += length
    yield job


def _family(log: Path) -> Path | None:
    """Sessions and requests repeat turns from their folder, and Codex's forks from any day's folder."""
    return None if log.name.startswith("rollout-") else log.parent


def _spans(log: Path) -> Iterator[tuple[LineRange, int, bool]]:
    """Each with its length, and whether it is known to depend on nothing before it."""
    start = size = 0
    first_line, alone = 1, False
    with suppress(OSError):  # The reader will meet it too, and name it.
        size = log.stat().st_size
        if log.suffix.lower() in LINE_SUFFIXES and log.is_file():
            offset = 0
            for number, line in read_lines(LineRange(log)):
                if number == 1:
                    alone = _stands_alone(line)
                elif offset - start >= JOB_BYTES and _stands_alone(line):
                    yield LineRange(log, start, first_line, number - first_line), offset - start, alone
                    start, first_line = offset, number
                if not alone or size - start <= JOB_BYTES:
                    break
                offset += len(line)
    yield LineRange(log, start, first_line), size - start, alone


def _stands_alone(line: bytes) -> bool:
    try:
        return stands_alone(parse(line))
    except (ValueError, RecursionError):
        return False
