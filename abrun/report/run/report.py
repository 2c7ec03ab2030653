"""A run's report, for someone who has never seen abrun."""

from collections.abc import Iterator
from textwrap import shorten

from abrun.record.figures import Scan
from abrun.record.results import RunResult
from abrun.report.document import Block, Cell, Document, Fold, Notice, Paragraph, Section, Stats, Table, Text
from abrun.report.numbers import listed, out_of, plural
from abrun.report.run import charts, finding, gate, opening, origin, scan, tables
from abrun.report.run.caveats import caveats, failure_causes
from abrun.report.run.measures import measure
from abrun.report.run.method import method
from abrun.report.run.views import View, leading, most_telling, questions, ranked, views
from abrun.report.text import CODE_MARK, sentences
from abrun.settings import NO_FAULT

NAMED, SHOWN_CAUSES, PROMPT_CHARACTERS = 4, 8, 160
_TWINS = (
    "A trial plays the task with the fault, and without it (its clean twin). Two such episodes make a pair."
)
_PAIRS = "A trial plays the task in each arm. Two such episodes make a pair."


def report(result: RunResult, prompt: str, pairs: list[Block]) -> Document:
    """`prompt` is one that the agent was given, and `pairs` shows the transcripts."""
    found = [view for view in views(result) if view.contrast.trials]
    rates: list[Block] = [charts.curves(result), tables.curves(result)] if result.curves else []
    causes = tables.causes(failure_causes(result), SHOWN_CAUSES)
    sections = [
        *(_scan(result, result.scan) if result.scan else _questions(result, found)),
        Section("Fault rates", rates),
        Section("Pairs", [*pairs, *causes, *_bars(result, found)]),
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
    yield Table([], list(_setup(result, prompt, None if result.scan else lead)))
    yield from (Notice(note, "warn") for note in result.notes)
    yield from (Paragraph(credit, "aside") for credit in opening.credits(result))


def _lead(result: RunResult, lead: View) -> Iterator[Block]:
    link = lead.link(lead.telling) if lead.contrast.trials else ""
    yield Paragraph(finding.what_happened(lead), "lead", link=link)
    if sure := sentences(finding.how_sure(lead), finding.limits(lead)):
        yield Paragraph(sure, label="" if result.gate else "How sure")
    if not lead.contrast.pairs:
        return
    fix = _fix_of(result, lead)
    if fix:
        label = "The versions" if result.gate else "The fix"
        if len(result.design.arms) > 2 and fix.right.arm != lead.right.arm:
            label = f"The best of {len(result.design.arms) - 1} fixes here"
        yield Paragraph(
            sentences(finding.what_happened(fix, when=False), finding.how_sure(fix, brief=True)), label=label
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
    return min(own, key=lambda view: (view.losses, view.damage), default=None)


def _stats(lead: View, fix: View | None) -> Iterator[Text]:
    def completed(side: int, view: View, what: str) -> Text:
        totals = (view.left, view.right)[side]
        return Text(
            f"completed {what}",
            "plain",
            out_of(totals.completed, totals.episodes),
            link=view.link(("left", "right")[side]),
        )

    done, turns = measure(lead, "completion_delta"), measure(lead, "turn_delta")
    if lead.is_harm:
        arm = f" by {lead.right.arm}" if fix else ""
        yield completed(0, lead, f"{arm} with no fault".strip())
        yield completed(1, lead, f"{arm} with the fault".strip())._replace(tone=done.tone)
    else:
        yield from (completed(side, lead, f"by {lead.names[side]}") for side in (0, 1))
    if fix:
        side = int(fix.right.arm != lead.right.arm)
        yield completed(side, fix, f"by {fix.names[side]} with the fault")
    if repeats := lead.right.repeated_writes:
        yield Text(
            "repeated a write", "bad", out_of(repeats, lead.contrast.pairs), link=lead.link("repeated")
        )
        if fix and fix.right.arm != lead.right.arm:
            again = out_of(fix.right.repeated_writes, fix.contrast.pairs)
            yield Text(f"repeated one with {fix.right.arm}", label=again, link=fix.link("repeated"))
    elif turns.delta:
        what = "turns with the fault" if lead.is_harm else f"turns for {lead.names[1]}"
        yield Text(
            f"{what}, where both completed", turns.tone, turns.signed(turns.change), link=lead.link("both")
        )


def _setup(result: RunResult, prompt: str, lead: View | None) -> Iterator[list[Cell]]:
    """Who did what, under which fault and with which fix."""
    design, experiment = result.design, result.experiment
    models = listed([origin.model_line(result, model) for model in design.models])
    programs = list(dict.fromkeys(arm.agent for arm in design.about_arms.values() if arm.agent))
    if result.design.programs:
        commands = listed([f"“{command}”" for command in programs or [str(experiment.agent)]])
        yield ["Agent", f"The {'programs' if len(programs) > 1 else 'program'} {commands}, on {models}."]
    else:
        yield ["Agent", f"The model {models}, calling tools in abrun's own loop."]
    tasks = listed([f"{task} ({plural(design.instances[task], 'instance')})" for task in design.tasks])
    if result.design.programs:
        tasks = plural(sum(design.instances.values()), "case")
    like = ", such as" if sum(design.instances.values()) > 1 else ":"
    yield [
        "Task",
        f"{tasks}{like} “{shorten(prompt[: 4 * PROMPT_CHARACTERS], PROMPT_CHARACTERS, placeholder=' …')}”"
        if prompt
        else tasks,
    ]
    if faults := [label for label in design.injectors if label != NO_FAULT]:
        yield ["Fault" if len(faults) == 1 else "Faults", _faults(result, faults, lead)]
    if len(design.arms) > 1:
        arms = [Text(_about_arm(result, arm), label=f"{arm}:") for arm in design.arms[: 2 * NAMED]]
        yield ["Versions" if result.gate else "Arms (fixes)", arms]
    if lead and lead.contrast.trials:
        yield ["Trials", sentences(_TWINS if result.harms else _PAIRS, finding.accounted(lead))]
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
    lines = []
    for label in faults[: NAMED + 1]:
        event = finding.event(result, label, worst.target if worst and worst.fault == label else None)
        lines.append(Text(f"{event.replace(CODE_MARK, '')}.", label=f"{label}:"))
    if rest := faults[NAMED + 1 :]:
        lines.append(Text(f"Also {listed(rest, 30)}."))
    return lines


def _about_arm(result: RunResult, arm: str) -> str:
    about = result.design.about_arms.get(arm)
    if about is None:
        return ""
    return about.description or (about.agent if about.agent and about.agent != arm else "")


def _questions(result: RunResult, found: list[View]) -> Iterator[Section]:
    for kind, question in questions(result).items():
        own = ranked([view for view in found if view.kind == kind])
        yield Section(
            question, list(_answer("effects" if kind == "comparisons" else kind, own)) if own else []
        )


def _answer(figure: str, found: list[View]) -> Iterator[Block]:
    first = found[0]
    if len(found) == 1:
        yield Paragraph(finding.finding(first), link=first.link(first.telling))
        if first.contrast.pairs and (first.kind != "clean" or first.differs):
            yield charts.changes(figure, found)
        yield from tables.in_full(first)
        return
    for view in found if len(found) == 2 else most_telling(found, NAMED):
        yield Paragraph(finding.what_happened(view), link=view.link(view.telling))
    if len(found) <= charts.ALL_ROWS:
        yield from tables.overview(found)
    else:
        yield from tables.grid(found) if first.is_harm else ()
        yield Fold(f"All {len(found):,} in a table", tables.overview(found))
    yield charts.changes(figure, found)
    folds = [
        Fold(f"{view.label}, in full", [Paragraph(finding.finding(view)), *tables.in_full(view)])
        for view in found
    ]
    yield from folds if len(folds) <= NAMED else [Fold("Each of them in full", folds)]


def _scan_lead(result: RunResult, found: Scan, lead: View | None) -> Iterator[Block]:
    if found.weak_spots and lead:
        worst = found.weak_spots[0]
        yield Paragraph(scan.spot(result, worst, lead), "lead", link=lead.link(trial=worst.example))
        yield Paragraph(
            sentences(scan.how_sure(worst), finding.limits(lead)),
            label="How sure",
        )
        if fixes := scan.fixes(result, worst):
            yield Paragraph(fixes, label="The fixes")
        yield Paragraph(scan.headline(result, found), label="The whole scan")
    else:
        yield Paragraph(scan.headline(result, found), "lead")
    yield from scan.grids(result, found, result.design.arms[:1])


def _scan(result: RunResult, found: Scan) -> Iterator[Section]:
    yield Section(
        "Weak spots", [scan.weak_spots(result, found.weak_spots, "RUN")] if found.weak_spots else []
    )
    yield Section("The grid with each fix", list(scan.grids(result, found, result.design.arms[1:])))
    yield from _questions(result, [view for view in views(result, "clean") if view.contrast.trials])
    if harms := ranked([view for view in views(result, "harms") if view.contrast.trials]):
        yield Section("Every cell", [Fold("Completion, repeated writes and turns", tables.overview(harms))])


def _bars(result: RunResult, found: list[View]) -> list[Block]:
    if result.scan or not found:
        return []
    figure = charts.completion(found)
    return [Fold(figure.description, [figure])]


def _controls(result: RunResult) -> Iterator[Block]:
    if result.controls:
        yield Paragraph(
            "A control is a test of the experiment itself, with an outcome that is known in advance."
        )
        yield tables.controls(result)
