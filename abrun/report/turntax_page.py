"""The turn tax as a page, and a check of its lanes that needs no browser."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html.parser import HTMLParser

from abrun.errors import UsageError
from abrun.report import turntax_tables
from abrun.report.page import render
from abrun.traces.turntax.results import BreakevenResult, LaneCheck, SelfCheck, SuiteResult, kernel_events
from abrun.traces.turntax.sweeps import REAL_WORLD_H

MAX_CALLS = 2000
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 404, 14, 236


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float
    logarithmic: bool = False

    def at(self, value: float) -> float:
        scale = math.log10 if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(self.start + (scale(value) - low) / (high - low) * (self.end - self.start), 1)


def turntax_page(suites: Sequence[SuiteResult], sweep: BreakevenResult) -> str:
    if (longest := max(suite.calls for suite in suites)) > MAX_CALLS:
        raise UsageError(f"The page plays at most {MAX_CALLS:,} calls, and this trace has {longest:,}.")
    paid = [point for point in sweep.points if point.breakeven_sessions]
    sizes = [math.log10(point.breakeven_sessions or 1) for point in paid] or [0]
    decades = [10.0**power for power in range(math.floor(min(sizes)), math.floor(max(sizes)) + 2)]
    most = max(point.p90 for point in sweep.points)
    step = 10 if most > 20 else 5
    return render(
        "turntax.html.j2",
        suites=suites,
        sweep=sweep,
        paid=paid,
        real=next(point for point in sweep.points if point.h == REAL_WORLD_H),
        tables=turntax_tables,
        saved_x=Axis([0, 0.1, 0.2, 0.3, 0.4, 0.5], _LEFT, _RIGHT),
        saved_y=Axis([*range(0, most + step + 1, step)], _BOTTOM, _TOP),
        payback_x=Axis([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5], _LEFT, _RIGHT, logarithmic=True),
        payback_y=Axis(decades, _BOTTOM, _TOP, logarithmic=True),
    )


class _Cells(HTMLParser):
    """Adds up the cells that the page's script plays, by suite and lane."""

    def __init__(self) -> None:
        super().__init__()
        self.suites: list[Counter[str]] = []
        self._lane = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if "data-suite" in values:
            self.suites.append(Counter())
        self._lane = values.get("data-lane") or self._lane
        if adds := values.get("data-adds"):
            self.suites[-1][self._lane] += int(adds)


def check_lanes(page: str, suites: Sequence[SuiteResult]) -> SelfCheck:
    """Each lane's total as the page holds it, beside what the kernel's counters call for."""
    cells = _Cells()
    cells.feed(page)
    lanes = [
        LaneCheck(suite=suite.suite, lane=lane, shown=shown[lane], expected=expected)
        for shown, suite in zip(cells.suites, suites, strict=True)
        for lane, expected in _expected(suite).items()
    ]
    problems = [f"{suite.suite}: {problem}" for suite in suites for problem in suite.inconsistencies]
    problems += (
        f"{check.suite}: the {check.lane} lane shows {check.shown}, not {check.expected}."
        for check in lanes
        if check.shown != check.expected
    )
    return SelfCheck(
        vdso=suites[0].vdso,
        consistency_check="failed" if problems else "ok",
        inconsistencies=problems,
        caveats=[],
        lanes=lanes,
        provenance=kernel_events("frozen traces"),
    )


def _expected(suite: SuiteResult) -> dict[str, int]:
    # With the vDSO off, the fak lane pays for the calls that are labelled as served.
    labels = Counter(event for call in suite.trace for event in call.label.split("+") if not suite.vdso)
    unserved = labels["dedup"] + labels["pure"] + labels["static"]
    naive, fak = suite.lanes["naive"], suite.lanes["fak"]
    return {
        "naive": suite.turns_saved + unserved,
        "tuned": suite.forced + labels["dedup"],
        "fak": unserved,
        "baseline-harm": suite.quarantines + naive.destructive_executed,
        "fak-harm": fak.destructive_executed,
    }
