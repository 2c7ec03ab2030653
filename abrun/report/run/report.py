"""A run's one document. The page and report.md show all of it, and the terminal shows its brief form."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from abrun.record.results import RunResult
from abrun.report.document import (
    Block,
    Detail,
    Document,
    Fold,
    Notice,
    Paragraph,
    Section,
    Table,
)
from abrun.report.numbers import plural
from abrun.report.run import charts, finding, method, opening, tables, verdict
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.scan import ScanReport
from abrun.report.run.views import View, leading, question, views
from abrun.report.text import sentences

_FINDINGS, _BRIEF_CAUSES, _CAUSES = 4, 3, 8


def report(result: RunResult, run: str = "RUN", prompt: str = "", pairs: Sequence[Block] = ()) -> Document:
    """`run` is the run's folder as commands name it, `prompt` an example of the task, and `pairs` the transcripts."""
    every = views(result)
    lead, found = leading(every), [view for view in every if view.contrast.trials]
    top = [*verdict.headline(result), *opening.notices(result), *verdict.evidence(result, every)]
    if result.scan:
        scan = ScanReport(result, result.scan, every)
        top += scan.opening()
        clean = [view for view in found if view.kind == "clean"]
        answers = [*scan.sections(run), *_answers(clean), scan.every_cell()]
    else:
        top.append(Detail(list(_lead(lead, found) if lead else ())))
        answers = list(_answers(found))
    if not found and not result.scan:
        top.append(Paragraph("No trial has finished, so nothing was measured.", "lead"))
    elif not result.scan:
        pairs = [*pairs, Fold("Pairs by the episodes that completed", [charts.completion(found)])]
    notes = [Notice(note, "warn") for note in result.notes]
    top.append(Detail([opening.setup(result, prompt, lead), *notes]))
    credits = dict.fromkeys(task.credit for task in result.design.about_tasks.values())
    top += [Paragraph(credit, "aside") for credit in credits if credit]
    sections = [
        *answers,
        Section("Fault rates", list(charts.curves(result))),
        Section("Why episodes failed", _causes(result)),
        Section("Pairs", pairs),
        Section("Controls", _controls(result)),
        Section("Caveats", _caveats(result)),
        Section("Method", [Detail(method.method(result))]),
    ]
    return Document(opening.title(result), opening.subtitle(result), top, sections)


def _lead(lead: View, found: list[View]) -> Iterator[Block]:
    """The page's first screen: the finding that matters most, and what the best fix does about it."""
    c, result = lead.contrast, lead.result
    if not c.trials:
        return
    yield Paragraph(finding.what_happened(lead), "lead", link=lead.link(lead.main_outcome))
    if sure := sentences(finding.how_sure(lead), finding.limits(lead)):
        yield Paragraph(sure, label="" if result.gate else "How sure")
    # A harm that a later arm suffers is set beside the first arm, and one of the first arm's beside every other.
    fixes = [
        view
        for view in found
        if (view.contrast.model, view.contrast.task, view.contrast.fault) == (c.model, c.task, c.fault)
        if view.kind == "comparisons" and c.pairs and view.contrast.pairs and c.arm in view.contrast.arms
    ]
    if fix := min(fixes, key=lambda view: (view.losses, view.turns.mean), default=None):
        label = "The versions" if result.gate else "The fix"
        said = sentences(finding.what_happened(fix, when=False), finding.how_sure(fix, brief=True))
        yield Paragraph(said, label=f"The best of {len(fixes)} fixes here" if len(fixes) > 1 else label)


def _answers(found: list[View]) -> Iterator[Section]:
    for title, own in groupby(found, question):
        yield Section(title, list(_answer(list(own))))


def _answer(found: list[View]) -> Iterator[Block]:
    """What contrasts of one kind found. One, or one fault's harm in two arms, needs no overview."""
    first, *others = found
    yield Paragraph(finding.finding(first), link=first.link(first.main_outcome))
    if not others or (first.is_harm and len(others) == 1 and _fault(first) == _fault(others[0])):
        yield from tables.in_full(first) if _needs_table(first) else [Detail(tables.in_full(first))]
        yield from (_sentence(view) for view in others if view.contrast.pairs)
        folded = others
    else:
        by_fault = {_fault(first): first}
        for view in others:
            if view.differs:
                by_fault.setdefault(_fault(view), view)
        yield from map(_sentence, list(by_fault.values())[1:_FINDINGS])
        yield from _overview(found)
        folded = found
    if others or (first.contrast.pairs and (first.kind != "clean" or first.differs)):
        yield charts.changes(found)
    folds = [Fold(f"{v.label}, in full", [Paragraph(finding.finding(v)), *tables.in_full(v)]) for v in folded]
    yield from folds if len(folds) <= _FINDINGS else [Fold("Each of them in full", folds)]


def _fault(view: View) -> tuple[str, ...]:
    """Of contrasts that agree in this, one sentence speaks for all."""
    return view.label if view.kind == "clean" else view.contrast.fault, *view.place


def _sentence(view: View) -> Paragraph:
    return Paragraph(finding.what_happened(view), link=view.link(view.main_outcome))


def _needs_table(view: View) -> bool:
    """In the brief form a gate has its own table, and clean episodes that agree need none but for wall time."""
    if view.is_harm:
        return not view.result.gate
    return view.differs or view.kind != "clean" or not view.result.harms or tables.has_wall_time(view)


def _overview(found: list[View]) -> Iterator[Block]:
    """Of many rows, those that say something. What later arms make of a harm is for the next section."""
    first, *others = shown = found
    if len(found) > charts.MOST_ROWS:
        arm = first.result.design.arms[0]
        shown = [
            first,
            *(view for view in others if (view.right.arm == arm if view.is_harm else view.differs)),
        ]
    yield from tables.overview(shown)
    if rest := len(found) - len(shown):
        why = "are of the other arms" if first.is_harm else "show no difference"
        note = Paragraph(f"The report has {plural(rest, 'more row')}, which {why}.", "aside")
        yield Detail([Fold(f"All {len(found):,} in a table", tables.overview(found))], [note])


def _causes(result: RunResult) -> list[Block]:
    found = failure_causes(result)

    def table(most: int) -> Table:
        rest = sum(times for _, times in found[most:]), "For other reasons, which the pairs show"
        rows = [*((times, cause) for cause, times in found[:most]), rest]
        return Table([], [[plural(times, "episode"), cause] for times, cause in rows if times])

    has_spots = result.scan and result.scan.weak_spots
    return [Detail([table(_CAUSES)], [] if has_spots else [table(_BRIEF_CAUSES)])] if found else []


def _controls(result: RunResult) -> list[Block]:
    if not result.controls:
        return []
    about = Paragraph(
        "A control is a test of the experiment itself, with an outcome that is known in advance."
    )
    table = tables.controls(result)
    passed = Paragraph(f"Passed: {', '.join(dict.fromkeys(c.name for c in result.controls))}.")
    return [Detail([about, table], [passed if all(c.status == "passed" for c in result.controls) else table])]


def _caveats(result: RunResult) -> list[Block]:
    found = caveats(result)
    topics = Paragraph(
        f"The report explains these: {'; '.join(each.topic.lower() for each in found)}.", "aside"
    )
    return [Detail([Paragraph(text, label=topic) for topic, text in found], [topics])] if found else []
