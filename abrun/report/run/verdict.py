"""The merge gate's verdict, as blocks of a run's document. A run without a margin has none."""

from collections.abc import Iterator, Sequence

from abrun.record.figures import GateCheck
from abrun.record.results import RunResult
from abrun.report.document import Block, Notice, Paragraph, Table, TableCell, Text, Tone, shortened
from abrun.report.numbers import UNKNOWN, out_of, plural, signed
from abrun.report.run import finding, tables
from abrun.report.run.views import View, place
from abrun.report.text import sentences
from abrun.settings import NO_FAULT

_BRIEF_CHECKS, _FLIPS = 20, 10
_TONES: dict[str, Tone] = {"block": "bad", "undecided": "warn", "pass": "good"}
"""The worst first."""


def headline(result: RunResult) -> list[Block]:
    if (gate := result.gate) is None:
        return []
    if why := why_no_verdict(result):
        return [Notice(f"NO VERDICT. {why}", "bad")]
    more = f"About {plural(gate.more_trials, 'more trial')} would decide it." if gate.more_trials else ""
    return [Notice(sentences(f"{gate.verdict.upper()}.", gate.reason, more), _TONES[gate.verdict])]


def why_no_verdict(result: RunResult) -> str:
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
        name, view = condition_name(result, check), view_of(check, found)
        done = [
            Text(out_of(completed, check.pairs), link=view.link(side) if view else "")
            for side, completed in zip(("left", "right"), check.completed, strict=True)
        ]
        rows.append(
            [
                name,
                *done,
                signed_points(check.mean),
                bounds(check),
                Text(check.verdict, _TONES[check.verdict]),
            ]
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


def view_of(check: GateCheck, found: Sequence[View]) -> View | None:
    key = check.model, check.task, check.fault, check.arms
    return next(
        (v for v in found if (v.contrast.model, v.contrast.task, v.contrast.fault, v.contrast.arms) == key),
        None,
    )


def condition_name(result: RunResult, check: GateCheck) -> str:
    arm = check.arms[1:] if len(result.design.arms) > 2 else []
    return " / ".join(["no fault" if check.fault == NO_FAULT else check.fault, *arm, *place(result, check)])


def signed_points(share: float | None) -> str:
    return signed(None if share is None else 100 * share, 1)


def bounds(check: GateCheck) -> str:
    return UNKNOWN if check.low is None else f"{signed_points(check.low)} to {signed_points(check.high)}"
