"""`episodes.csv`: one row for each episode."""

import csv
import io
from collections.abc import Iterator

from abrun.record.results import EpisodeSummary, RunResult
from abrun.report import origin
from abrun.report.text import printable

_PLACE = ("source", "kind", "model", "task", "injector", "trial", "instance", "record")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def episodes_csv(result: RunResult) -> bytes:
    """With a byte order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_PLACE, *EpisodeSummary.model_fields])
    source = "scripted" if origin.is_scripted(result) else result.source
    for place, episode in _episodes(result):
        writer.writerow(map(_cell, (source, *place, *vars(episode).values())))
    return text.getvalue().encode("utf-8-sig")


def _episodes(result: RunResult) -> Iterator[tuple[tuple[object, ...], EpisodeSummary]]:
    # Every comparison of a fault repeats the first arm's episodes.
    seen: set[tuple[str, str, str]] = set()
    for c in result.comparisons:
        for pair in c.trials:
            for episode in pair.episodes:
                if (key := (pair.id, c.injector, episode.arm)) not in seen:
                    seen.add(key)
                    yield ("trial", c.model, c.task, c.injector, pair.trial, pair.instance, pair.id), episode
    for control in result.controls:
        for episode in control.episodes:
            yield ("control", control.model, control.task, control.name, None, None, control.id), episode


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
