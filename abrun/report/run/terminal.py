"""A run in the terminal: its first screen, and then what to do next. The report has the rest."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from abrun.record.results import RunResult
from abrun.report.document import Block, Document, Notice, Paragraph, Section, Table, Verbatim
from abrun.report.numbers import listed, plural
from abrun.report.render.terminal import drawn, print_lines
from abrun.report.run import method
from abrun.report.run.grid import ScanGrid
from abrun.report.run.ranking import views
from abrun.report.run.report import first_screen
from abrun.report.run.scan import BRIEF_FINDINGS, ScanReport
from abrun.report.text import sentences

SCREEN = 30
"""The lines that a result may take, with its progress. A scan's findings, grid and commands are never cut to that."""
_PROGRESS_LINES = 3
_MOST_ROWS = 8
_CAPS = ("--max-requests", "--max-cost")


def print_result(result: RunResult) -> None:
    every = views(result)
    document, ending = first_screen(result, every), _drawn(*_ending(result))
    if result.scan:
        grid = _drawn(*ScanGrid(result, result.scan, every).of_arms(result.design.arms[:1]))
        commands = _drawn(*ScanReport(result, result.scan, every).commands())
        print_lines([*drawn(document.brief(BRIEF_FINDINGS)), *grid, *commands, *ending])
    else:
        lines = _fitted(document, SCREEN - _PROGRESS_LINES - len(ending))
        show = f"abrun show {shlex.quote(str(result.path or 'RUN'))} "  # No document holds the run's path.
        print_lines([*(line.replace("abrun show RUN ", show) for line in lines), *ending])


def print_written(result: RunResult, files: list[Path]) -> None:
    wrote = _drawn(*(Verbatim(f"Wrote {file}") for file in files))
    print_lines([*_fitted(first_screen(result, views(result)), SCREEN - len(wrote)), *wrote])


def _fitted(document: Document, room: int) -> list[str]:
    """With as many rows in each table and list as there is room for, and failing that without its last tables."""
    for most in range(_MOST_ROWS, 0, -1):
        if len(lines := drawn(draft := document.brief(most))) <= room:
            return lines
    blocks = draft.opening
    for end in reversed([n for n, block in enumerate(blocks) if isinstance(block, Table)]):
        if len(lines := drawn(draft._replace(opening=blocks[:end]))) <= room:
            break
    return lines


def _drawn(*blocks: Block) -> list[str]:
    return ["", *drawn(Document("", sections=[Section("", blocks)]).brief())] if blocks else []


def _ending(result: RunResult) -> Iterator[Block]:
    """What the reader must see though the top has scrolled away, and the paths, which no report may hold."""
    replay = result.source == "replay"
    if result.notes:
        more = f"The report has {plural(len(result.notes) - 1, 'more note')}." if result.notes[1:] else ""
        yield Notice(sentences(result.notes[0], more), "warn")
    if replay and result.differences:
        yield Notice("The replay DIFFERS from the recording.", "bad")
    elif result.replayed:
        yield Notice(_replay_matches(result), "good")
    elif result.problems and result.scan:
        yield Notice("This result can't be trusted, for the reason at its top.", "bad")
    spent = "" if replay else sentences(method.spending(result), method.writes(result, 3))
    # A control that failed has a notice of its own.
    controls = "Controls passed." * ({control.status for control in result.controls} == {"passed"})
    if unsettled := [
        *{control.name: None for control in result.controls if control.status == "inconclusive"}
    ]:
        controls = f"Inconclusive controls: {listed(unsettled)}. The report says why."
    yield Paragraph(sentences(method.judging(result) if result.trials_done else "", controls, spent), "aside")
    if result.path is None:
        return
    path = shlex.quote(str(result.path))
    yield Verbatim(f"{'Recorded in' if replay else 'Saved in'} {result.path}")
    if result.state != "finished":
        cap = next((f" {flag} HIGHER" for flag in _CAPS if flag in (result.stop_reason or "")), "")
        yield Verbatim(f"abrun resume {path}{cap}", "Go on with")
    elif not replay:
        yield Verbatim(f"abrun show {path}", "See a pair with")
        yield Verbatim(f"abrun report {path}", "Write a report with")


def _replay_matches(result: RunResult) -> str:
    """Claims no more than what ran."""
    programs = result.design.programs
    if result.replayed == "code":
        ran = "program" if programs else "task's tools and check"
        return f"The {ran} ran again, and the replay matches the recording."
    if programs:
        return (
            "The recording agrees with its own figures. The program did not run, so this says nothing of today's "
            "code: `abrun replay RUN --agent COMMAND` runs it."
        )
    return "The transcripts and figures match the recorded replies. No tool ran again."
