"""Files that a command writes beside what it prints."""

import sys
from collections.abc import Mapping
from pathlib import Path

from abrun.errors import UsageError


def write_outputs(texts: Mapping[Path, str]) -> None:
    """Call this before printing anything, since a closed pipe ends the command."""
    from abrun.files import write_whole
    from abrun.report.text import printable

    for path, text in texts.items():
        try:
            write_whole(path, text.encode())
        except OSError as error:
            raise UsageError(f"Can't write {path}: {error.strerror}.") from None
    for path in texts:
        print(printable(f"Wrote {path}"), file=sys.stderr)
