"""A run's one document. The page and report.md show all of it, and the terminal the brief form of its opening."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from abrun.record.figures.symptoms import severity
from abrun.record.results import RunResult
from abrun.report.document import (
    Block,
    Document,
    Fold,
    ListItem,
    Notice,
    NumberedList,
    Paragraph,
    Section,
    Table,
)
from abrun.report.numbers import listed, plural
from abrun.report.run import charts, deeds, finding, fixes, method, opening, tables, verdict
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.grid import ScanGrid
from abrun.report.run.ranking import leading, views
from abrun.report.run.scan import ScanReport
from abrun.report.run.views import View, question
from abrun.report.text import sentences

_FOLDS, _CAUSES = 4, 8


def first_screen(result: RunResult, every: Sequence[View]) -> Document:
    """What a reader must see: a gate's verdict, a scan's findings, or else the worst that happened."""
    top = [*verdict.headline(result), *opening.notices(result), *verdict.evidence(result, every)]
    found = [view for view in every if view.contrast.trials]
    if result.scan:
        top += ScanReport(result, result.scan, every).findings()
    elif not found:
        top.append(Paragraph("No trial has finished, so nothing was measured.", "lead"))
    elif not result.gate and (lead := leading(found)):
        top += _lead(lead, found)
    credits = dict.fromkeys(task.credit for task in result.design.about_tasks.values())
    top += [Paragraph(credit, "aside") for credit in credits if credit]
    return Document(opening.title(result), opening.subtitle(result), top)


def report(result: RunResult, prompt: str = "", pairs: Sequence[Block] = ()) -> Document:
    """`prompt` is an example of the task, and `pairs` the transcripts."""
    every, arms = views(result), result.design.arms
    document, found = first_screen(result, every), [view for view in every if view.contrast.trials]
    top = list(document.opening)
    if result.scan:
        grid = ScanGrid(result, result.scan, every)
        top += grid.of_arms(arms[:1])
        answers = [
            Section("The grid with each fix", list(grid.of_arms(arms[1:]))),
            *_answers([view for view in found if view.kind == "clean"]),
            Section("Every cell", grid.every_cell()),
        ]
    else:
        answers = list(_answers(found))
        if found:
            pairs = [*pairs, Fold("Pairs by the episodes that completed", [charts.completion(found)])]
    top += [Notice(note, "warn") for note in result.notes]
    sections = [
        Section("What was run", [opening.setup(result, prompt, None if result.scan else leading(every))]),
        *answers,
        Section("Fault rates", list(charts.curves(result))),
        Section("Why episodes failed", _causes(result)),
        Section("Pairs", pairs),
        Section("Controls", _controls(result)),
        Section("Caveats", [Paragraph(text, label=topic) for topic, text in caveats(result)]),
        Section("Method", method.method(result)),
    ]
    return document._replace(opening=top, sections=sections)


def _lead(lead: View, found: list[View]) -> Iterator[Block]:
    """What happened, how sure that is, what it cost, and what each fix does about it."""
    result = lead.result
    yield Paragraph(finding.what_happened(lead), "lead", link=lead.link(lead.main_tag))
    yield from finding.evidence(lead)
    alike = [view for view in found if view.kind == lead.kind]
    doubts = finding.doubts(result, {symptom for view in alike for symptom in view.right.symptoms})
    causes = failure_causes(result) if any(view.contrast.void for view in found) else []
    void = next((cause for cause, _ in causes if cause.startswith("A pair is void")), "")
    if sure := sentences(finding.how_sure(lead), finding.limits(lead), doubts):
        yield Paragraph(sure)
    yield from [Paragraph(void)] if void else []
    if measured := any(view.contrast.pairs for view in alike):
        yield from tables.at_a_glance(alike) if lead.is_harm else []
    yield from fixes.overview(found) if measured and (lead.is_harm or len(found) > 1) else []


def _answers(found: list[View]) -> Iterator[Section]:
    for title, own in groupby(found, question):
        yield Section(title, list(_answer(list(own))))


def _answer(found: list[View]) -> Iterator[Block]:
    """What contrasts of one kind found."""
    first, *others = found
    if not others:
        yield from _in_full(first)
    else:
        yield from _deeds(found) if first.is_harm else []
        yield from tables.overview(found)
    if others or (first.contrast.pairs and (first.kind != "clean" or first.differs)):
        chart = charts.changes(found)
        # With no interval to draw, it only repeats the table.
        has_intervals = any(change.ends() for view in found for change in view.findings)
        yield chart if has_intervals else Fold("As a chart", [chart])
    folds = [Fold(f"{view.label}, in full", _in_full(view)) for view in found if others]
    yield from folds if len(folds) <= _FOLDS else [Fold("Each of them in full", folds)]


def _in_full(view: View) -> list[Block]:
    said = Paragraph(finding.finding(view), link=view.link(view.main_tag))
    return [said, *finding.evidence(view), *tables.in_full(view)]


def _deeds(harms: list[View]) -> list[Block]:
    """Each wrong thing that the agent does, once, with the other conditions in which it does the same."""
    alike: defaultdict[str, list[View]] = defaultdict(list)
    for view in harms:
        if view.worst and severity(view.worst.symptom, view.excused):
            alike[deeds.did(view.worst.symptom, view.worst.deed)].append(view)
    items = []
    for first, *others in alike.values():
        assert first.worst
        also = f"Also under {listed([view.label for view in others])}." if others else ""
        said, symptom = sentences(finding.what_happened(first), also), first.worst.symptom
        link = first.link(first.main_tag)
        items.append(ListItem(said, finding.evidence(first), deeds.tone_of(symptom), link, symptom.upper()))
    return [NumberedList(items)] if items else []


def _causes(result: RunResult) -> list[Block]:
    found = failure_causes(result)
    rest = "For other reasons, which the pairs show", sum(times for _, times in found[_CAUSES:])
    rows = [[plural(times, "episode"), cause] for cause, times in (*found[:_CAUSES], rest) if times]
    return [Table([], rows)] if rows else []


def _controls(result: RunResult) -> list[Block]:
    about = "A control is a test of the experiment itself, with an outcome that is known in advance."
    return [Paragraph(about), tables.controls(result)] if result.controls else []
