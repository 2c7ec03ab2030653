"""A run's report, for someone who has never seen abrun."""

from collections.abc import Iterator

from abrun.record.figures import Scan
from abrun.record.results import RunResult
from abrun.report.document import Block, Cell, Document, Fold, Notice, Paragraph, Section, Stats, Table, Text
from abrun.report.numbers import listed, out_of, plural
from abrun.report.run import charts, finding, gate, opening, origin, scan, tables
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.measures import measure
from abrun.report.run.method import method
from abrun.report.run.views import QUESTIONS, View, largest_first, leading, views, worst_first
from abrun.report.text import clipped, sentences
from abrun.settings import NO_FAULT

UNFOLDED_BARS, NAMED, SHOWN_CAUSES = 8, 4, 8


def report(result: RunResult, prompt: str, pairs: list[Block]) -> Document:
    """`prompt` is one that the agent was given, and `pairs` shows the transcripts."""
    found = [view for view in views(result) if view.contrast.trials]
    rates: list[Block] = [charts.curves(result), tables.curves(result)] if result.curves else []
    causes = failure_causes(result)[:SHOWN_CAUSES]
    sections = [
        *(_scan(result, result.scan) if result.scan else _questions(result, found)),
        Section("Fault rates", rates),
        Section("Why episodes failed", [Paragraph(cause) for cause in causes]),
        Section("Pairs", [*_bars(result, found), *pairs]),
        Section("Controls", list(_controls(result))),
        Section("Caveats", [Paragraph(text, label=topic) for topic, text in caveats(result)]),
        Section("Method", method(result)),
    ]
    return Document(
        opening.title(result), opening.subtitle(result), list(_first_screen(result, prompt)), sections
    )


def _first_screen(result: RunResult, prompt: str) -> Iterator[Block]:
    if result.gate:
        yield gate.verdict(result, result.gate)
    yield from opening.notices(result)
    lead = leading(result)
    if result.gate:
        yield from gate.checks(result, result.gate)
    if result.scan:
        yield from _scan_lead(result, result.scan, lead)
    elif lead:
        yield from _lead(result, lead)
    yield Table([], list(_cast(result, prompt, None if result.scan else lead)))
    yield from (Notice(note, "warn") for note in result.notes)
    yield from (Paragraph(credit, "aside") for credit in opening.credits(result))


def _lead(result: RunResult, lead: View) -> Iterator[Block]:
    link = lead.link(lead.telling) if lead.contrast.trials else ""
    yield Paragraph(finding.what_happened(lead), "lead", link=link)
    if sure := sentences(finding.how_sure(lead), finding.limits(lead)):
        yield Paragraph(sure, label="How sure")
    if not lead.contrast.pairs:
        return
    fix = _fix_of(result, lead)
    if fix:
        yield Paragraph(
            sentences(finding.what_happened(fix, when=False), finding.how_sure(fix, brief=True)),
            label="The fix" if not result.gate else "The versions",
        )
    yield Stats(list(_stats(lead, fix)))


def _fix_of(result: RunResult, harm: View) -> View | None:
    """The later arm that does best under the leading harm's fault, or the one that suffers that harm."""
    c = harm.contrast
    own = [
        view
        for view in views(result, "comparisons")
        if (view.contrast.model, view.contrast.task, view.contrast.fault) == (c.model, c.task, c.fault)
        if harm.is_harm and view.contrast.pairs and c.arm in view.contrast.arms
    ]
    return min(own, key=lambda view: view.damage[1:2] + view.damage, default=None)


def _stats(lead: View, fix: View | None) -> Iterator[Text]:
    def completed(side: int, view: View, what: str, show: str = "") -> Text:
        totals = (view.left, view.right)[side]
        return Text(
            f"completed {what}", "plain", out_of(totals.completed, totals.episodes), link=view.link(show)
        )

    done, turns = measure(lead, "completion_delta"), measure(lead, "turn_delta")
    if lead.is_harm:
        arm = f" by {lead.right.arm}" if fix else ""
        yield completed(0, lead, f"{arm} with no fault".strip())
        yield completed(1, lead, f"{arm} with the fault".strip(), lead.telling)._replace(tone=done.tone)
    else:
        yield from (completed(side, lead, f"by {lead.names[side]}") for side in (0, 1))
    if fix:
        side = int(fix.right.arm != lead.right.arm)
        yield completed(side, fix, f"by {fix.names[side]} with the fault")
    if repeats := lead.right.repeated_writes:
        yield Text(
            "repeated a write", "bad", out_of(repeats, lead.contrast.pairs), link=lead.link("repeated")
        )
    if turns.delta:
        what = "turns with the fault" if lead.is_harm else f"turns for {lead.names[1]}"
        yield Text(
            f"{what}, where both completed", turns.tone, turns.signed(turns.change), link=lead.link("both")
        )


def _cast(result: RunResult, prompt: str, lead: View | None) -> Iterator[list[Cell]]:
    """Who did what, under which fault and with which fix."""
    design, experiment = result.design, result.experiment
    models = listed([origin.model_line(result, model) for model in design.models])
    programs = list(dict.fromkeys(arm.agent for arm in design.about_arms.values() if arm.agent))
    if experiment.runs_programs:
        yield ["Agent", f"The program {listed(programs or [experiment.agent or ''])}, on the model {models}."]
    else:
        yield ["Agent", f"The model {models}, calling tools in abrun's own loop."]
    tasks = listed([f"{task} ({plural(design.instances[task], 'instance')})" for task in design.tasks])
    like = ", such as" if sum(design.instances.values()) > 1 else ":"
    yield ["Task", f"{tasks}{like} “{clipped(' '.join(prompt.split()), 200)}”" if prompt else tasks]
    if faults := [label for label in design.injectors if label != NO_FAULT]:
        yield ["Fault" if len(faults) == 1 else "Faults", _faults(result, faults, lead)]
    if len(design.arms) > 1:
        arms = [Text(_about_arm(result, arm), label=arm) for arm in design.arms[: 2 * NAMED]]
        yield ["Versions" if result.gate else "Arms compared", arms]
    if lead and lead.contrast.trials:
        yield ["Trials", Text(finding.accounted(lead), link=lead.link())]
    elif result.scan:
        tries = sum(cell.tries + cell.screening_tries for cell in result.scan.cells)
        played = (
            f"{plural(result.trials_done, 'trial')} played the task with no fault, and again with one fault"
        )
        yield [
            "Trials",
            f"{played} at one tool: {plural(tries, 'try', 'tries')} in all. Cells that broke got more.",
        ]


def _faults(result: RunResult, faults: list[str], lead: View | None) -> list[Text]:
    worst = lead.contrast if lead else None
    faults = sorted(faults, key=lambda label: worst is not None and label != worst.fault)
    lines = [
        Text(
            f"{finding.event(result, label, worst.target if worst and worst.fault == label else None)}.",
            label=label,
        )
        for label in faults[: NAMED + 1]
    ]
    if rest := faults[NAMED + 1 :]:
        lines.append(Text(f"Also {listed(rest, 30)}."))
    return lines


def _about_arm(result: RunResult, arm: str) -> str:
    about = result.design.about_arms.get(arm)
    if about is None:
        return ""
    return about.description or (about.agent if about.agent and about.agent != arm else "")


def _questions(result: RunResult, found: list[View]) -> Iterator[Section]:
    for kind, question in QUESTIONS.items():
        own = [view for view in found if view.kind == kind]
        ranked = worst_first(own) if kind == "harms" else largest_first(own)
        name = {"harms": "harms", "comparisons": "effects", "clean": "clean"}[kind]
        yield Section(question, list(_answer(name, ranked)) if own else [])


def _answer(figure: str, ranked: list[View]) -> Iterator[Block]:
    if len(ranked) == 1:
        yield Paragraph(finding.finding(ranked[0]), link=ranked[0].link())
    else:
        for view in [view for view in ranked if any(view.damage)][:NAMED] or ranked[:1]:
            yield Paragraph(finding.what_happened(view), link=view.link(view.telling))
        yield from tables.overview(ranked)
    if figure != "clean" or len(ranked) > 1:
        yield charts.changes(figure, ranked)
    if len(ranked) == 1:
        yield from tables.in_full(ranked[0])
        return
    folds = [
        Fold(f"{view.label}, in full", [Paragraph(finding.finding(view)), *tables.in_full(view)])
        for view in ranked
    ]
    yield from folds if len(folds) <= NAMED else [Fold("Each of them in full", folds)]


def _scan_lead(result: RunResult, found: Scan, lead: View | None) -> Iterator[Block]:
    if found.weak_spots and lead:
        worst = found.weak_spots[0]
        yield Paragraph(scan.spot(result, worst, lead), "lead", link=lead.link(trial=worst.example))
        yield Paragraph(
            sentences(scan.how_sure(worst), finding.limits(lead), scan.headline(result, found)),
            label="How sure",
        )
    else:
        yield Paragraph(scan.headline(result, found), "lead")
    yield from scan.grids(result, found, result.design.arms[:1])


def _scan(result: RunResult, found: Scan) -> Iterator[Section]:
    yield Section(
        "Weak spots", [scan.weak_spots(result, found.weak_spots, "RUN")] if found.weak_spots else []
    )
    yield Section("The grid with each fix", list(scan.grids(result, found, result.design.arms[1:])))
    yield from _questions(result, [view for view in views(result, "clean") if view.contrast.trials])
    if harms := worst_first([view for view in views(result, "harms") if view.contrast.trials]):
        yield Section("Every cell", [Fold("Completion, repeated writes and turns", tables.overview(harms))])


def _bars(result: RunResult, found: list[View]) -> list[Block]:
    if result.scan or not found:
        return []
    figure = charts.completion(found)
    return [figure if len(found) <= UNFOLDED_BARS else Fold(figure.description, [figure])]


def _controls(result: RunResult) -> Iterator[Block]:
    if result.controls:
        yield Paragraph(
            "A control is a test of the experiment itself, with an outcome that is known in advance."
        )
        yield tables.controls(result)
