"""The pairs in a report: every one for the page to browse, and a few for Markdown to print."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, get_args

from abrun.record.figures.episodes import Control, EpisodeSummary, Pair
from abrun.record.figures.symptoms import Symptom
from abrun.record.results import Design
from abrun.record.store import RunFolder
from abrun.record.trials import TrialRecord
from abrun.report.document import Block, Fold, Paragraph, Text, Tone, Verbatim, Widget
from abrun.report.numbers import plural
from abrun.report.run import choice
from abrun.report.run.deeds import tone_of
from abrun.report.run.ranking import leading, views
from abrun.report.run.recount import Recount
from abrun.report.run.transcript import EpisodeColumn, Room, SideBySide, TurnLines, as_blocks, side_by_side
from abrun.report.run.views import View, place, question
from abrun.report.text import printable
from abrun.settings import NO_FAULT

PAGE_BYTES = 60_000_000
"""What the transcripts would take if no two episodes shared a turn. Most do, and a turn is stored once."""
PRINTED_PAIRS = 12
PRINTED_ROOM = Room(characters=400, lines=10, turns=12)  # GitHub doesn't render a large file.
_SYMPTOMS = {name: name for name in get_args(Symptom)}
_LEFT_OUT = ("void", "not_fired", "aside")
_Waiting = list[tuple[Sequence[EpisodeSummary], list[object]]]
"""The episodes of a trial's pairs, each with its row in the page."""


class _Pool:
    """Each value once, known by its number."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}

    def __call__(self, value: Hashable) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class _Transcripts:
    """The pairs' transcripts as pairs.js reads them."""

    def __init__(self, design: Design, room: Room) -> None:
        self._design, self._room = design, room
        self._lines, self._cells, self._pairs = _Pool(), _Pool(), _Pool()

    def add(self, record: TrialRecord, pairs: _Waiting) -> None:
        """Appends to each pair's row the number of its transcripts."""
        made: dict[tuple[str, str], EpisodeColumn] = {}
        for episodes, row in pairs:
            for e in episodes:
                if (e.fault, e.arm) not in made:
                    made[e.fault, e.arm] = EpisodeColumn(self._design, record, e, self._room)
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
    result, kinds = run.result, _Pool()
    waiting: defaultdict[str, _Waiting] = defaultdict(list)

    def row(pair: Pair | Control, episodes: Sequence[EpisodeSummary], tags: list[str]) -> list[object]:
        """Its trial, its case, and the number of its tags and endings. The number of its transcripts follows."""
        trial, case = (pair.trial, printable(pair.instance[:200])) if isinstance(pair, Pair) else (0, "")
        ends = tuple((_ending(e), _tone(e), e.turns) for e in episodes)
        made: list[object] = [trial, case if has_cases else "", kinds((tuple(map(printable, tags)), ends))]
        waiting[pair.id].append((episodes, made))
        return made

    has_cases, groups = max(result.design.instances.values()) > 1, []
    for view in found:
        rows = [
            row(
                pair,
                view.left_and_right(pair.episodes),
                [outcome, "out"] if outcome in _LEFT_OUT else view.tags(pair),
            )
            for pair, outcome in view.every_pair(run.trials)
        ]
        groups += [_group(view, rows)] if rows else []
    extras: dict[str, dict[str, Any]] = {}
    for condition, trial, pair in choice.extra_pairs(run.trials):
        if (command := choice.extra_command(result, condition, trial)) not in extras:
            where, names = place(result, trial), ["clean twin", condition.fault]
            label = " / ".join([*condition[: 1 + bool(result.design.arms[1:])], *where])
            about = {"question": "Placebos and reruns", "label": label, "names": names, "command": command}
            about |= {"fault": NO_FAULT, "arms": [condition.arm], "place": " / ".join(where)}
            extras[command] = {
                "key": f"extra-{len(extras) + 1}",
                "pairs": [],
                "filters": _SYMPTOMS,
                **_printable(about),
            }
        extras[command]["pairs"].append(row(pair, pair.episodes, [pair.episodes[1].symptom or "both"]))
    groups += extras.values()
    for number, control in enumerate(result.controls, 1):
        if not control.episodes:  # The run stopped before it was played.
            continue
        picked, command = choice.of_control(result, control), choice.control_command(result, control)
        about = {"question": "Controls", "label": picked.title, "names": picked.names, "command": command}
        rows = [row(control, picked.episodes, ["control"])]
        groups.append({"key": f"control-{number}", "filters": {}, "pairs": rows, **_printable(about)})
    if not groups:
        return {}
    transcripts = _Transcripts(result.design, _room(run))
    for record in folder.trials():
        transcripts.add(record, waiting.pop(record.id, []))
    start = ""
    if (first := leading(found)) and first.counted:
        start = first.link(trial=choice.typical(first, first.contrast.trials).trial)
    return {"start": start, "groups": groups, "kinds": list(kinds.numbers), **transcripts.data()}


def _room(run: Recount) -> Room:
    """Less of each message in a larger run, so that every pair still fits."""
    turns = sum(episode.turns for trial in run.trials for episode in trial.episodes.values())
    characters = PAGE_BYTES // max(2 * turns, 1)
    return Room(min(max(characters, 150), 4000), 30, 40 if characters > 150 else 12)


def _group(view: View, rows: list[list[object]]) -> dict[str, object]:
    left, right = view.names
    filters = _SYMPTOMS | {
        "differ": "the two differ",
        "both": "both completed",
        "worse": f"only {left} completed",
        "better": f"only {right} completed",
        "neither": "neither completed",
        "out": "left out",
    }
    # These are offered only to a reader who has followed a link to them.
    linked = {f"left-{name}": f"{left}: {name}" for name in _SYMPTOMS} | {
        "flipped": "only one completed",
        "left": f"{left} completed",
        "right": f"{right} completed",
        "left-repeated": f"{left} repeated a write",
        "repeated": f"{right} repeated a write",
    }
    about = {
        "question": question(view),
        "label": f"{view.title}: {' beside '.join(view.names)}",
        "names": choice.side_names(view),
        "filters": filters,
        "linked": {} if view.cell else linked,
        "command": choice.show_command(view, None),
        "fault": view.contrast.fault,
        "arms": view.contrast.arms,
        "place": " / ".join(view.place),
    }
    return {"key": view.key, "pairs": rows, **_printable(about)}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    return printable(value) if isinstance(value, str) else list(map(_printable, value))


def _ending(episode: EpisodeSummary) -> str:
    return episode.symptom or ("completed" if episode.completed else "void")


def _tone(episode: EpisodeSummary) -> Tone:
    return tone_of(episode.symptom, episode.excused) if episode.symptom or not episode.completed else "good"


def _printed(folder: RunFolder, found: list[View]) -> list[Block]:
    folds: list[Block] = []
    for view, pair in _examples(found)[:PRINTED_PAIRS]:
        picked, record = choice.of_pair(view, pair), folder.trial(pair.id)
        sides = side_by_side(
            [EpisodeColumn(view.result.design, record, episode, PRINTED_ROOM) for episode in picked.episodes]
        )
        endings = (
            f"{name} {_ending(e)}, {plural(e.turns, 'turn')}"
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
        for rank, view in enumerate(view for view in found if view.is_harm == harms and view.contrast.trials)
        for rarity, pairs in enumerate(_kinds(view))
    ]
    return [(view, pair) for _, view, pair in sorted(entries, key=lambda entry: entry[0])]


def _kinds(view: View) -> list[list[Pair]]:
    """The kind that shows what was found, and then the others, the commonest first."""
    first = choice.typical(view, view.contrast.trials)
    return [[first], *(own for own in choice.alike(view.contrast.trials) if not any(p is first for p in own))]
