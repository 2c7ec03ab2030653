"""The pairs in a report: every one for the page to browse, and a few for Markdown to print."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from abrun.record.figures import EpisodeSummary, Pair
from abrun.record.store import RunFolder
from abrun.record.trials import TrialRecord
from abrun.report.document import Block, Fold, Paragraph, Text, Verbatim, Widget
from abrun.report.numbers import plural
from abrun.report.run import choice
from abrun.report.run.recount import Recount
from abrun.report.run.transcript import EpisodeColumn, Room, SideBySide, TurnLines, as_blocks, side_by_side
from abrun.report.run.views import View, leading, question, views
from abrun.report.text import printable

PAGE_BYTES = 60_000_000
"""What the transcripts would take if no two episodes shared a turn. Most do, and a turn is stored once."""
PRINTED_PAIRS = 12
PRINTED_ROOM = Room(characters=400, lines=10, turns=12)  # GitHub doesn't render a large file.


class _Pool:
    """Each value once, known by its number."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def __call__(self, value: Hashable) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class _Transcripts:
    """The pairs' transcripts as pairs.js reads them."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._lines, self._cells, self._pairs = _Pool(), _Pool(), _Pool()

    def add(self, record: TrialRecord, pairs: list[tuple[list[EpisodeSummary], list[object]]]) -> None:
        """Appends to each pair's row the number of its transcripts."""
        made: dict[tuple[str, str], EpisodeColumn] = {}
        for episodes, row in pairs:
            for e in episodes:
                if (e.fault, e.arm) not in made:
                    made[e.fault, e.arm] = EpisodeColumn(record, e, self._room)
            row.append(self._number(side_by_side([made[e.fault, e.arm] for e in episodes])))

    def _number(self, sides: SideBySide) -> int:
        rows = tuple(tuple(map(self._cells, row)) for row in sides.rows)
        return self._pairs((sides.shared_turns, tuple(map(self._cells, sides.shared)), rows))

    def data(self) -> dict[str, object]:
        cells: list[TurnLines] = list(self._cells.numbers)
        numbered = [list(map(self._lines, cell)) for cell in cells]
        lines: list[Text] = list(self._lines.numbers)
        return {
            "transcripts": list(self._pairs.numbers),
            "cells": numbered,
            "lines": [(printable(line.text), line.tone, line.label, int(line.code)) for line in lines],
        }


def blocks(folder: RunFolder, run: Recount) -> list[Block]:
    found = views(run.result)
    if not (data := _page_data(folder, run, found)):
        return []
    return [Widget("pairs", {"data": data}, _printed(folder, found))]


def _page_data(folder: RunFolder, run: Recount, found: list[View]) -> dict[str, object]:
    """What pairs.js reads. The record is read once, with one trial in memory at a time."""
    result, waiting = run.result, defaultdict(list)
    groups = []
    for view in found:
        rows = []
        for pair, outcome in view.every_pair(run.trials):
            rows.append(_row(view, pair, outcome))
            waiting[pair.id].append((list(view.left_and_right(pair.episodes)), rows[-1]))
        if rows:
            groups.append(_group(view, rows))
    for number, control in enumerate(result.controls, 1):
        if not control.episodes:  # The run stopped before it was played.
            continue
        picked = choice.of_control(result, control)
        rows = [[0, "", "control", False, False, _endings(picked.episodes)]]
        waiting[control.id].append((picked.episodes, rows[0]))
        command = choice.control_command(result, control)
        about = {"question": "Controls", "label": picked.title, "names": picked.names, "command": command}
        groups.append({"key": f"control-{number}", "filters": {}, "pairs": rows, **_printable(about)})
    if not groups:
        return {}
    transcripts = _Transcripts(_room(run))
    for record in folder.trials():
        transcripts.add(record, waiting.pop(record.id, []))
    start = ""
    if (first := leading(found)) and first.counted:
        typical = choice.alike([pair for pair in first.counted if first.outcome(pair) == first.main_outcome])
        start = first.link(first.main_outcome, typical[0][0].trial if typical else None)
    return {"start": start, "groups": groups, **transcripts.data()}


def _room(run: Recount) -> Room:
    """Less of each message in a larger run, so that every pair still fits."""
    turns = sum(episode.turns for trial in run.trials for episode in trial.episodes.values())
    characters = PAGE_BYTES // max(2 * turns, 1)
    return Room(min(max(characters, 150), 4000), 30, 40 if characters > 150 else 12)


def _group(view: View, rows: list[list[object]]) -> dict[str, object]:
    left, right = view.names
    filters = {
        "differ": "the two differ",
        "both": "both completed",
        "worse": f"only {left} completed",
        "better": f"only {right} completed",
        "flipped": "only one completed",
        "neither": "neither completed",
        "left": f"{left} completed",
        "right": f"{right} completed",
        "repeated": "repeated a write",
        "out": "left out",
    }
    about = {
        "question": question(view),
        "label": f"{view.title}: {' beside '.join(view.names)}",
        "names": choice.side_names(view),
        "filters": filters,
        "command": choice.show_command(view, None),
        "fault": view.contrast.fault,
        "place": " / ".join(view.place),
    }
    return {"key": view.key, "pairs": rows, **_printable(about)}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    return printable(value) if isinstance(value, str) else list(map(_printable, value))


def _row(view: View, pair: Pair, outcome: str) -> list[object]:
    left, right = view.left_and_right(pair.episodes)
    repeated = bool(left.repeated_writes or right.repeated_writes)
    marks = [
        (e.completed, e.turns, e.outcome, e.scores, e.repeated_writes, e.poison_admitted)
        for e in (left, right)
    ]
    instance = printable(pair.instance[:200]) if view.result.design.instances[view.contrast.task] > 1 else ""
    return [pair.trial, instance, outcome, int(marks[0] != marks[1]), int(repeated), _endings([left, right])]


def _endings(episodes: list[EpisodeSummary]) -> list[object]:
    return [(int(episode.completed), episode.turns) for episode in episodes]


def _printed(folder: RunFolder, found: list[View]) -> list[Block]:
    folds: list[Block] = []
    for view, pair in _examples(found)[:PRINTED_PAIRS]:
        picked, record = choice.of_pair(view, pair), folder.trial(pair.id)
        sides = side_by_side([EpisodeColumn(record, episode, PRINTED_ROOM) for episode in picked.episodes])
        endings = (
            f"{name} {'completed in' if e.completed else 'failed after'} {plural(e.turns, 'turn')}"
            for name, e in zip(view.names, picked.episodes, strict=True)
        )
        command = Verbatim(f"{choice.show_command(view, pair.trial)} --full")
        shown = [*as_blocks(picked.names, sides, brief=False), command]
        folds.append(Fold(f"{picked.title}: {'; '.join(endings)}", shown))
    note = "One pair of each kind of outcome, so rare ones stand out more than they should. report.html has every pair."
    return [Paragraph(note), *folds] if folds else []


def _examples(found: list[View]) -> list[tuple[View, Pair]]:
    """A pair for each way that each contrast went. Common ways and important contrasts come first."""
    entries = [
        (rank + rarity, view, pairs[0])
        for harms in (True, False)
        for rank, view in enumerate(view for view in found if view.is_harm == harms)
        for rarity, pairs in enumerate(choice.alike(view.contrast.trials))
    ]
    return [(view, pair) for _, view, pair in sorted(entries, key=lambda entry: entry[0])]
