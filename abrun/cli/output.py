"""A command's standard output, and the files that it writes."""

import errno
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from abrun.errors import UsageError


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Whatever users' code prints meanwhile goes to standard error, its subprocesses' output too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def unless_the_reader_left() -> Iterator[None]:
    """A closed terminal or pipe must not change the exit status, as Python's own last flush would."""
    try:
        yield
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EPIPE):
            raise
        with Path(os.devnull).open("wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)


def write_outputs(texts: Mapping[Path, str]) -> None:
    """Call this before printing anything, since a closed pipe ends the command."""
    from abrun.files import write_atomically
    from abrun.report.text import printable

    for path, text in texts.items():
        try:
            write_atomically(path, text.encode())
        except OSError as error:
            raise UsageError(f"Can't write {path}: {error.strerror}.") from None
    for path in texts:
        print(printable(f"Wrote {path}"), file=sys.stderr)
