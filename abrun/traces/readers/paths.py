"""From the paths that a user names to the logs in them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abrun.errors import UsageError
from abrun.traces.readers.claude_code import SeenMessages
from abrun.traces.readers.formats import LogFile
from abrun.traces.readers.logged import Logged, Skips
from abrun.traces.readers.records import LINE_SUFFIXES, Span
from abrun.traces.readers.runs import RUN_FILES, is_run, read_run

_SUFFIXES = (".json", ".traj", *LINE_SUFFIXES)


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
    return list(found.values())


def read_log(span: Span, skips: Skips, seen: SeenMessages) -> Iterator[Logged]:
    path = span.path
    try:
        yield from read_run(path, skips) if path.is_dir() else LogFile(span, skips, seen).read()
    except OSError as error:
        skips.add(f"file can't be read: {error.strerror}", path)


def _walk(top: Path, visited: set[Path], skips: Skips) -> Iterator[Path]:
    pending = [top]
    while pending:
        path = pending.pop()
        try:
            if not path.is_dir():
                if path.suffix.lower() in _SUFFIXES and path.is_file():
                    yield path
                else:
                    skips.add("unrelated file", path)
            elif is_run(path):
                yield path
            elif path.resolve() not in visited:
                visited.add(path.resolve())
                pending += sorted(path.iterdir(), key=lambda inner: (inner.is_dir(), inner), reverse=True)
        except OSError as error:
            skips.add(f"folder can't be read: {error.strerror}", path)
