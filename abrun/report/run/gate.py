"""The merge gate's verdict: in words, as JUnit, and as a summary for a pull request."""

from collections.abc import Iterator
from xml.etree import ElementTree

from abrun.record.figures import Gate, GateCheck
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.report.document import Block, Cell, Document, Notice, Paragraph, Table, Text, Tone
from abrun.report.numbers import UNKNOWN, out_of, plural, signed
from abrun.report.render.markdown import markdown
from abrun.report.run import finding, opening, origin, tables
from abrun.report.run.choice import title
from abrun.report.run.stamp import write_stamped
from abrun.report.run.views import View, place, views
from abrun.report.text import printable, sentences
from abrun.settings import NO_FAULT

SHOWN_CHECKS, SHOWN_FLIPS = 20, 10
_TONES: dict[str, Tone] = {"pass": "good", "block": "bad", "undecided": "warn"}
_WORST_FIRST = ("block", "undecided", "pass")


def write_gate(folder: RunFolder, result: RunResult) -> None:
    """`junit.xml` and `summary.md`, in the run's folder. A run without a margin has neither."""
    if result.gate:
        write_stamped(folder, folder.path, files(result))


def files(result: RunResult) -> dict[str, str]:
    if result.gate is None:
        return {}
    return {"junit.xml": _junit(result, result.gate), "summary.md": markdown(_summary(result, result.gate))}


def verdict(result: RunResult, gate: Gate) -> Notice:
    if why := _no_verdict(result):
        return Notice(f"NO VERDICT. {why}", "bad")
    more = f"About {plural(gate.more_trials, 'more trial')} would decide it." if gate.more_trials else ""
    return Notice(sentences(f"{gate.verdict.upper()}.", gate.reason, more), _TONES[gate.verdict])


def _no_verdict(result: RunResult) -> str:
    """As the exit status has it, a run that is unfinished or can't be trusted never passes."""
    if result.problems:
        return "The result can't be trusted."
    return "" if result.state == "finished" else "The run has not finished."


def checks(result: RunResult, gate: Gate, most: int | None = None) -> list[Block]:
    by_check = _views(result)
    rows: list[list[Cell]] = []
    for check in sorted(gate.checks, key=lambda check: _WORST_FIRST.index(check.verdict))[:most]:
        view = by_check.get(_key(check))
        done = [
            Text(out_of(completed, check.pairs), link=view.link(side) if view else "")
            for side, completed in zip(("left", "right"), check.completed, strict=True)
        ]
        said = Text(check.verdict, _TONES[check.verdict])
        rows.append([_name(result, check), *done, _points(check.mean), _interval(check), said])
    first, *others = result.design.arms
    header = ["completed", first, others[0] if len(others) == 1 else "new", "change", "bounds", "verdict"]
    key = f"Changes are in points, between the gate's own bounds. The margin is {100 * gate.margin:g} points."
    if len(rows) < len(gate.checks):
        key += f" junit.xml has the other {plural(len(gate.checks) - len(rows), 'row')}."
    return [Table(header, rows, range(1, 5)), Paragraph(key, "aside")]


def _key(check: GateCheck) -> tuple[str, ...]:
    return check.model, check.task, check.fault, check.arms[1]


def _views(result: RunResult) -> dict[tuple[str, ...], View]:
    found = views(result, "comparisons", "clean")
    return {(v.contrast.model, v.contrast.task, v.contrast.fault, v.right.arm): v for v in found}


def _name(result: RunResult, check: GateCheck) -> str:
    arm = check.arms[1:] if len(result.design.arms) > 2 else []
    return " / ".join(["no fault" if check.fault == NO_FAULT else check.fault, *arm, *place(result, check)])


def _points(share: float | None) -> str:
    return signed(None if share is None else 100 * share, 1)


def _interval(check: GateCheck) -> str:
    return UNKNOWN if check.low is None else f"{_points(check.low)} to {_points(check.high)}"


def _summary(result: RunResult, gate: Gate) -> Document:
    blocks = [verdict(result, gate), *opening.notices(result), *checks(result, gate, SHOWN_CHECKS)]
    found = list(_views(result).values())
    flips: list[list[Cell]] = [
        [title(view), lines] for view in found if (lines := tables.flipped(view, SHOWN_FLIPS))
    ]
    if flips:
        blocks.append(Table(["under", "cases that flipped"], flips[:SHOWN_FLIPS]))
    notes = [*map(finding.limits, found), origin.reuse_notice(result), *opening.credits(result)]
    blocks += [Paragraph(note, "aside") for note in dict.fromkeys(notes) if note]
    return Document(opening.title(result), opening.subtitle(result), blocks)


def _junit(result: RunResult, gate: Gate) -> str:
    cases = list(_cases(result, gate))
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "errors": str(sum(case.find("error") is not None for case in cases)),
    }
    suites = ElementTree.Element("testsuites", counts, name="abrun")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="abrun gate", skipped="0")
    suite.extend(cases)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _cases(result: RunResult, gate: Gate) -> Iterator[ElementTree.Element]:
    """Undecided is a failure, as in the exit status: a skipped test would show as green."""
    by_check = _views(result)
    for check in gate.checks:
        flips = tables.flipped(view, 100) if (view := by_check.get(_key(check))) else []
        done = [
            f"{arm} completed {out_of(n, check.pairs)}."
            for arm, n in zip(check.arms, check.completed, strict=True)
        ]
        detail = [
            *done,
            f"Change in points: {_points(check.mean)} ({_interval(check)}).",
            *(f.text for f in flips),
        ]
        yield _case(_name(result, check), check.verdict, check.reason, detail)
    if why := _no_verdict(result):
        yield _case("the run itself", "error", why, [*result.problems, origin.state_notice(result)])
    elif all(check.verdict != gate.verdict for check in gate.checks):
        yield _case("all conditions together", gate.verdict, gate.reason, [])


def _case(name: str, outcome: str, reason: str, detail: list[str]) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname="abrun.gate", name=printable(name))
    if outcome == "pass":
        holder = ElementTree.SubElement(case, "system-out")
    else:
        tag = "error" if outcome == "error" else "failure"
        holder = ElementTree.SubElement(case, tag, type=outcome, message=printable(reason))
    holder.text = printable("\n".join([reason, *detail]))
    return case
