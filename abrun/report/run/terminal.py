"""A run's result in the terminal, fit to paste into a chat. Imports nothing slow."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from abrun.record.figures import Scan
from abrun.record.results import RunResult
from abrun.report.document import Block, Command, Document, Notice, Paragraph, Section
from abrun.report.numbers import plural
from abrun.report.render.terminal import print_document
from abrun.report.run import finding, opening, origin, tables
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.views import View, leading, most_telling, questions, ranked, views

SHOWN_CAUSES, SHOWN_FINDINGS, SHOWN_SPOTS, SHOWN_ROWS = 3, 3, 10, 8


def print_result(result: RunResult) -> None:
    sections = [
        *(_scan(result, result.scan) if result.scan else _contrasts(result)),
        Section("Completion against the fault's rate", [tables.curves(result)] if result.curves else []),
        Section("", list(_trust(result))),
        Section("", list(_next_steps(result))),
    ]
    heading = [*opening.notices(result)]
    if result.gate:
        from abrun.report.run import gate

        heading = [gate.verdict(result, result.gate), *heading, *gate.checks(result, result.gate)]
    print_document(Document(opening.title(result), opening.subtitle(result), heading, sections))


def print_written(result: RunResult, files: list[Path]) -> None:
    said = [Paragraph(finding.finding(view), "lead")] if (view := leading(result)) and not result.scan else []
    wrote = [Command(f"Wrote {file}") for file in files]
    print_document(Document("", "", [*opening.notices(result), *said], [Section("", wrote)]))


def _contrasts(result: RunResult) -> Iterator[Section]:
    if not result.trials_done:
        yield Section("", [Paragraph("No trial has finished, so nothing was measured.", "lead")])
        return
    for kind, question in questions(result).items():
        if found := ranked(views(result, kind)):
            yield Section(question, list(_answer(found)))


def _answer(found: list[View]) -> Iterator[Block]:
    first, *others = found
    result = first.result
    yield Paragraph(finding.finding(first))
    one_place = len({(view.contrast.fault, *view.place) for view in found}) == 1
    if len(found) > (2 if first.is_harm and one_place else 1):
        yield from (
            Paragraph(finding.what_happened(view)) for view in most_telling(found, SHOWN_FINDINGS)[1:]
        )
        yield from _overview(found)
        return
    # A gate has its own table, and clean episodes that agree need none, but for a program's wall time.
    if (first.differs or first.kind != "clean" or not result.harms or bool(result.design.programs)) and not (
        result.gate and first.is_harm
    ):
        yield from tables.in_full(first, brief=True)
    yield from (Paragraph(finding.what_happened(view)) for view in others if view.contrast.pairs)


def _overview(found: list[View]) -> Iterator[Block]:
    """Of many rows, those that say something. What later arms make of a harm is the next section's."""
    shown = found
    if len(found) > SHOWN_ROWS:
        arm = found[0].result.design.arms[0]
        shown = [found[0], *(v for v in found[1:] if (v.right.arm == arm if v.is_harm else v.differs))]
    yield from tables.overview(shown, brief=True)
    if rest := len(found) - len(shown):
        why = "are of the other arms" if found[0].is_harm else "show no difference"
        yield Paragraph(f"The report has {plural(rest, 'more row')}, which {why}.", "aside")


def _scan(result: RunResult, found: Scan) -> Iterator[Section]:
    from abrun.report.run import scan

    yield Section("", list(scan.grids(result, found, result.design.arms[:1])))
    spots: list[Block] = [Paragraph(scan.headline(result, found), "lead")]
    spots.append(
        scan.weak_spots(result, found.weak_spots[:SHOWN_SPOTS], str(result.path or "RUN"), brief=True)
    )
    if len(found.weak_spots) > SHOWN_SPOTS:
        spots.append(Paragraph(f"The report has the other {len(found.weak_spots) - SHOWN_SPOTS:,}.", "aside"))
    yield Section("", spots)
    if clean := views(result, "clean"):
        yield Section(questions(result)["clean"], tables.overview(clean, brief=True))


def _trust(result: RunResult) -> Iterator[Block]:
    if not (result.scan and result.scan.weak_spots):
        yield from tables.causes(failure_causes(result), SHOWN_CAUSES)
    if any(control.status != "passed" for control in result.controls):
        yield tables.controls(result)
    elif result.controls:
        yield Paragraph(f"Controls passed: {', '.join(dict.fromkeys(c.name for c in result.controls))}.")
    if topics := [caveat.topic.lower() for caveat in caveats(result)]:
        yield Paragraph(f"Caveats, which the report explains: {'; '.join(topics)}.", "aside")
    for note in result.notes:
        yield Notice(note, "warn")
    if result.source == "replay" and result.differences:
        yield Notice("The replay DIFFERS from the recording.", "bad")
    elif result.replayed:
        yield Notice(origin.replay_notice(result), "good")
    elif result.problems:  # Said at the top too, which may have scrolled away.
        yield Notice("This result can't be trusted, for the reason at its top.", "bad")


def _next_steps(result: RunResult) -> Iterator[Block]:
    yield from map(Paragraph, opening.credits(result))
    if result.source != "replay":
        yield Paragraph(opening.spending(result))
    if result.path is None:
        return
    path = shlex.quote(str(result.path))
    yield Command(f"{'Recorded in' if result.source == 'replay' else 'Saved in'} {result.path}")
    if result.state != "finished":
        yield Command(f"abrun resume {path}", "Go on with")
    elif result.source != "replay":
        if not result.scan:
            yield Command(f"abrun show {path}", "See a pair with")
        yield Command(f"abrun report {path}", "Write a report with")
