"""A run's progress, on standard error."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from abrun.cli.output import reserved_stdout
from abrun.experiment.runner import OnProgress, Progress
from abrun.report.estimate import describe_projection
from abrun.report.text import printable
from abrun.settings import NO_FAULT

_FIRST_TALLY, _GROWTH = 20, 10
"""A log gets a tally after so many seconds, and then ever more seldom, so that the result stays on the first screen."""
_LONGEST_SILENCE = 600
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def shown_progress() -> Iterator[OnProgress]:
    """A terminal has one line that is written over. Standard output is kept for the result, whatever tools print."""
    live, started, due = sys.stderr.isatty(), time.monotonic(), float(_FIRST_TALLY)

    def show(progress: Progress) -> None:
        nonlocal due
        tally = f"{progress.done}/{progress.planned} done, {progress.requests} requests"
        if progress.played:
            unit, (play, *_) = progress.played
            tally += f": {unit.id}, {'clean' if play.fault == NO_FAULT else play.fault}"
        lines = []
        if progress.warning:
            lines = [f"Warning: {progress.warning}"]
        elif progress.projection:
            lines = describe_projection(progress.projection)
        elif not live and (elapsed := time.monotonic() - started) >= due:
            lines, due = [tally], min(elapsed * _GROWTH, elapsed + _LONGEST_SILENCE)
        text = "".join(f"{printable(line)}\n" for line in lines)
        if live:  # A line that wraps can't be written over.
            _say(_CLEAR_LINE + text + printable(tally)[: shutil.get_terminal_size().columns - 1])
        elif text:
            _say(text)

    try:
        with reserved_stdout():
            yield show
    finally:
        _say(_CLEAR_LINE if live else "")


def _say(text: str) -> None:
    with suppress(OSError):  # A run that is being paid for goes on when its reader has left.
        print(text, end="", file=sys.stderr, flush=True)
