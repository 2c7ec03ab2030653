"""A run's progress, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from abrun.cli.stdout import reserved_stdout
from abrun.experiment.runner import OnProgress, Progress
from abrun.record.trials import CONTROL_FAULTS, TrialSummary
from abrun.report.text import printable
from abrun.settings import NO_FAULT

_MOST_LINES = 40
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def shown_progress() -> Iterator[OnProgress]:
    """Standard output is kept for the result, whatever a user's tools print."""
    live = sys.stderr.isatty()

    def show(progress: Progress) -> None:
        tally = f"{progress.done}/{progress.planned} done, {progress.requests} requests"
        lines = []
        if progress.finished and progress.planned <= _MOST_LINES:
            lines = _describe(progress.finished)
        elif progress.finished and not live and progress.done % (progress.planned // 10) == 0:
            lines = [tally]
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


def _describe(trial: TrialSummary) -> list[str]:
    arms: dict[str, list[str]] = {}
    for (injector, arm), episode in sorted(trial.episodes.items(), key=lambda item: item[0].arm):
        if injector in CONTROL_FAULTS:
            continue
        ending = "completed" if episode.completed else "not completed"
        if episode.outcome != "answered":
            ending += f" ({episode.outcome.replace('_', ' ')})"
        arms.setdefault("clean" if injector == NO_FAULT else injector, []).append(
            f"{arm} {episode.turns} turns, {ending}"
        )
    return [f"{trial.id} {injector}: {' | '.join(results)}" for injector, results in arms.items()]
