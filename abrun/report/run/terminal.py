"""A run in the terminal: its document's brief form, and then what to do next."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from abrun.record.results import RunResult
from abrun.report.document import Block, Document, Notice, Paragraph, Section, Verbatim
from abrun.report.render.terminal import print_document
from abrun.report.run import finding, method, opening
from abrun.report.run.report import report
from abrun.report.run.views import leading, views


def print_result(result: RunResult) -> None:
    document = report(result, str(result.path or "RUN")).brief()
    ending = Section("", list(_ending(result)))
    print_document(document._replace(sections=[*document.sections, ending]))


def print_written(result: RunResult, files: list[Path]) -> None:
    lead = None if result.scan else leading(views(result))
    said = [Paragraph(finding.finding(lead), "lead")] if lead else []
    wrote = [Verbatim(f"Wrote {file}") for file in files]
    print_document(Document("", "", [*opening.notices(result), *said], [Section("", wrote)]))


def _ending(result: RunResult) -> Iterator[Block]:
    """What the reader must see though the top has scrolled away, and the paths, which no report may hold."""
    replay = result.source == "replay"
    yield from (Notice(note, "warn") for note in result.notes)
    if replay and result.differences:
        yield Notice("The replay DIFFERS from the recording.", "bad")
    elif result.replayed:
        yield Notice(_replay_matches(result), "good")
    elif result.problems:
        yield Notice("This result can't be trusted, for the reason at its top.", "bad")
    if not replay:
        yield Paragraph(method.spending(result))
    if result.path is None:
        return
    path = shlex.quote(str(result.path))
    yield Verbatim(f"{'Recorded in' if replay else 'Saved in'} {result.path}")
    if result.state != "finished":
        yield Verbatim(f"abrun resume {path}", "Go on with")
    elif not replay:
        if not result.scan:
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
    return "The replay matches the recording: the same transcripts and figures."
