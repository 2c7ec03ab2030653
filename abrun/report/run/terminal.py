"""A run's result in the terminal, fit to paste into a chat. Imports nothing slow."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from abrun.record.figures import Scan
from abrun.record.results import RunResult
from abrun.report.document import Block, Command, Document, Notice, Paragraph, Section, Table
from abrun.report.render.terminal import print_document
from abrun.report.run import finding, opening, origin, tables
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.views import QUESTIONS, View, largest_first, leading, views, worst_first
from abrun.report.text import sentences

SHOWN_CAUSES, SHOWN_FINDINGS, SHOWN_SPOTS = 3, 2, 10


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
    for kind, question in QUESTIONS.items():
        if found := views(result, kind):
            ranked = worst_first(found) if kind == "harms" else largest_first(found)
            yield Section(question, list(_answer(ranked, only=len(found) == len(views(result)))))


def _answer(ranked: list[View], *, only: bool) -> Iterator[Block]:
    first, *others = ranked
    yield Paragraph(finding.finding(first))
    one_place = len({(view.contrast.fault, *view.place) for view in ranked}) == 1
    if len(ranked) > (2 if first.is_harm and one_place else 1):
        for view in others[: SHOWN_FINDINGS - 1]:
            if any(view.damage) and view.contrast.pairs:
                yield Paragraph(finding.finding(view))
        yield from tables.overview(ranked)
        return
    if first.kind != "clean" or only or first.only_left or first.only_right:
        yield from tables.in_full(first, brief=True)
    for view in others:
        yield Paragraph(finding.what_happened(view))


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
        yield Section(QUESTIONS["clean"], tables.overview(clean))


def _trust(result: RunResult) -> Iterator[Block]:
    if causes := [] if result.scan and result.scan.weak_spots else failure_causes(result)[:SHOWN_CAUSES]:
        yield Table([], [["-", cause] for cause in causes], title="Why episodes failed")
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
    if said := sentences(
        *opening.credits(result), "" if result.source == "replay" else opening.spending(result)
    ):
        yield Paragraph(said)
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
