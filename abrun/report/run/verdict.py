"""The merge gate's verdict, as blocks of a run's document and as JUnit. A run without a margin has none."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from abrun.record.figures import Gate, GateCheck
from abrun.record.results import RunResult
from abrun.report.document import Block, Notice, Paragraph, Table, TableCell, Text, Tone, shortened
from abrun.report.numbers import UNKNOWN, out_of, plural, signed
from abrun.report.run import finding, origin, tables
from abrun.report.run.views import View, place, views
from abrun.report.text import printable, sentences
from abrun.settings import NO_FAULT

_BRIEF_CHECKS, _FLIPS = 20, 10
_TONES: dict[str, Tone] = {"block": "bad", "undecided": "warn", "pass": "good"}
"""The worst first."""


def headline(result: RunResult) -> list[Block]:
    if (gate := result.gate) is None:
        return []
    if why := _no_verdict(result):
        return [Notice(f"NO VERDICT. {why}", "bad")]
    more = f"About {plural(gate.more_trials, 'more trial')} would decide it." if gate.more_trials else ""
    return [Notice(sentences(f"{gate.verdict.upper()}.", gate.reason, more), _TONES[gate.verdict])]


def _no_verdict(result: RunResult) -> str:
    """Why the run gets no verdict, if it gets none. The exit status follows the same rule."""
    if result.problems:
        return "The result can't be trusted."
    return "" if result.state == "finished" else "The run has not finished."


def evidence(result: RunResult, found: Sequence[View]) -> Iterator[Block]:
    """Each condition that the gate checked, the cases that flipped, and what limits their meaning."""
    if (gate := result.gate) is None:
        return
    rows: list[list[TableCell]] = []
    flips: list[list[TableCell]] = []
    limits = []
    for check in sorted(gate.checks, key=lambda check: list(_TONES).index(check.verdict)):
        name, view = _name(result, check), _view_of(check, found)
        done = [
            Text(out_of(completed, check.pairs), link=view.link(side) if view else "")
            for side, completed in zip(("left", "right"), check.completed, strict=True)
        ]
        rows.append(
            [name, *done, _points(check.mean), _bounds(check), Text(check.verdict, _TONES[check.verdict])]
        )
        if view and (cases := tables.flipped(view, _FLIPS)):
            flips.append([name, cases])
        limits.append(finding.limits(view) if view else "")
    first, *others = result.design.arms
    header = ["completed", first, others[0] if len(others) == 1 else "new", "change", "bounds", "verdict"]
    yield shortened(Table(header, rows, range(1, 5)), _BRIEF_CHECKS, "junit.xml")
    key = f"Changes are in points, between the gate's own bounds. The margin is {100 * gate.margin:g} points."
    yield from (Paragraph(note, "aside") for note in dict.fromkeys([key, *limits]) if note)
    if flips:
        yield shortened(Table(["under", "cases that flipped"], flips), _FLIPS, "junit.xml")


def _view_of(check: GateCheck, found: Sequence[View]) -> View | None:
    key = check.model, check.task, check.fault, check.arms
    return next(
        (v for v in found if (v.contrast.model, v.contrast.task, v.contrast.fault, v.contrast.arms) == key),
        None,
    )


def _name(result: RunResult, check: GateCheck) -> str:
    arm = check.arms[1:] if len(result.design.arms) > 2 else []
    return " / ".join(["no fault" if check.fault == NO_FAULT else check.fault, *arm, *place(result, check)])


def _points(share: float | None) -> str:
    return signed(None if share is None else 100 * share, 1)


def _bounds(check: GateCheck) -> str:
    return UNKNOWN if check.low is None else f"{_points(check.low)} to {_points(check.high)}"


def junit(result: RunResult, gate: Gate) -> str:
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
    found = views(result)
    for check in gate.checks:
        flips = tables.flipped(view, 100) if (view := _view_of(check, found)) else []
        done = [
            f"{arm} completed {out_of(n, check.pairs)}."
            for arm, n in zip(check.arms, check.completed, strict=True)
        ]
        change = f"Change in points: {_points(check.mean)} ({_bounds(check)})."
        detail = [*done, change, *(flip.text for flip in flips)]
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
