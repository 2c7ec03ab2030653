"""A run's progress, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from abrun.cli.output import reserved_stdout
from abrun.experiment.plan import PlannedTrial
from abrun.experiment.runner import OnProgress, Progress
from abrun.record.trials import CONTROL_FAULTS, Play
from abrun.report.estimate import describe_projection
from abrun.report.text import printable
from abrun.settings import NO_FAULT

_MOST_TRIALS, _MOST_LINES = 100, 150
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def shown_progress() -> Iterator[OnProgress]:
    """Standard output is kept for the result, whatever a user's tools print."""
    live = sys.stderr.isatty()
    shown = 0

    def show(progress: Progress) -> None:
        nonlocal shown
        tally = f"{progress.done}/{progress.planned} done, {progress.requests} requests"
        lines = []
        if progress.warning:
            lines = [f"Warning: {progress.warning}"]
        elif progress.projection:
            lines = describe_projection(progress.projection)
        elif progress.played and progress.planned <= _MOST_TRIALS and shown < _MOST_LINES:
            lines = _describe(*progress.played)
            shown += 1
        elif progress.played:
            tally += f": {progress.played[1][0].fault}"
        elif progress.finished and not (live or 0 < shown < _MOST_LINES):
            lines = [] if progress.done % max(progress.planned // 10, 1) else [tally]
        if lines or live:
            text = "".join(f"{printable(line)}\n" for line in lines)
            _say(_CLEAR_LINE + text + tally if live else text)

    try:
        with reserved_stdout():
            yield show
    finally:
        _say(_CLEAR_LINE if live else "")


def _say(text: str) -> None:
    with suppress(OSError):  # A run that is being paid for goes on when its reader has left.
        print(text, end="", file=sys.stderr, flush=True)


def _describe(unit: PlannedTrial, plays: list[Play]) -> list[str]:
    fault = plays[0].fault
    if fault in CONTROL_FAULTS:
        return []
    endings = []
    for play in sorted(plays, key=lambda play: (play.arm != "baseline", play.arm)):
        episode = play.episode
        ending = (
            f"{play.arm} {len(episode.turns)} turns, {'completed' if episode.completed else 'not completed'}"
        )
        endings.append(
            ending if episode.outcome == "answered" else f"{ending} ({episode.outcome.replace('_', ' ')})"
        )
    return [f"{unit.id} {'clean' if fault == NO_FAULT else fault}: {' | '.join(endings)}"]
