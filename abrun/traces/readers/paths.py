"""Finds the logs in the files and folders that a user names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abrun.errors import UsageError
from abrun.traces.readers.foreign import BY_SUFFIX
from abrun.traces.readers.logged import Skips
from abrun.traces.readers.records import LINE_SUFFIXES, suffix_of
from abrun.traces.readers.runs import RUN_FILES, is_run

_SUFFIXES = (".json", ".traj", *LINE_SUFFIXES, *BY_SUFFIX)


def find_logs(paths: Sequence[Path], skips: Skips) -> list[Path]:
    """Files and run folders, each once, in a fixed order."""
    found: dict[Path, Path] = {}
    visited: set[Path] = set()
    for path in paths:
        try:
            path.stat()
        except OSError as error:
            raise UsageError(f"Can't read {path}: {error.strerror}.") from None
        named = path.parent if path.name in RUN_FILES and is_run(path.parent) else path
        for log in _walk(named, visited, skips) if named.is_dir() else (named,):
            found.setdefault(log.resolve(), log)
    # `gzip --keep` leaves a log in two forms.
    duplicates = [log for log in found if log.suffix.lower() == ".gz" and log.with_suffix("") in found]
    for duplicate in duplicates:
        skips.add("gzip of a file that is read", found.pop(duplicate))
    return list(found.values())


def _walk(top: Path, visited: set[Path], skips: Skips) -> Iterator[Path]:
    pending = [top]
    while pending:
        path = pending.pop()
        try:
            if not path.is_dir():
                if suffix_of(path) in _SUFFIXES and path.is_file():
                    yield path
                else:
                    skips.add("unrelated file", path)
            elif is_run(path):
                yield path
            elif path.resolve() not in visited:
                visited.add(path.resolve())
                pending += sorted(path.iterdir(), key=lambda inner: (inner.is_dir(), inner), reverse=True)
        except OSError as error:
            skips.add_file(f"folder can't be read: {error.strerror}", path)
