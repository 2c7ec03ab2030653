"""A run's figures as charts."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from abrun.record.results import RunResult
from abrun.report.document import (
    Axis,
    Bars,
    Block,
    Dot,
    Figure,
    IntervalRow,
    Intervals,
    Lines,
    Part,
    Table,
    Tone,
)
from abrun.report.numbers import out_of, plural
from abrun.report.run.ranking import by_rate
from abrun.report.run.views import FEWEST_PAIRS, Change, View, place, question

MOST_ROWS = 8
"""A chart with more rows than this leaves out those that show nothing."""
_TONES: dict[str, Tone] = {"both": "accent", "worse": "bad", "better": "good", "neither": "plain"}
_FILES = {"harms": "harms", "comparisons": "effects", "clean": "clean"}


def changes(found: Sequence[View]) -> Figure:
    """The changes in contrasts of one kind, with their intervals."""
    first, found = found[0], by_rate(found)
    against = "the clean twin" if first.is_harm else first.names[0]
    charts: list[Intervals] = []
    for rows, note in (
        ([view.completion for view in found], f"points against {against}; right is better"),
        ([view.writes for view in found], f"points against {against}; left is better"),
        ([view.turns for view in found], f"against {against}, where both completed; left is better"),
    ):
        changed = [each for each in rows if each.mean]
        if changed and len(rows) > max(len(changed), MOST_ROWS):
            rows, note = changed, f"{note}; rows with no change are left out"
        if changed or not charts:
            charts.append(Intervals(f"Change in {rows[0].name}", note, list(map(_row, rows))))
    return Figure(
        _FILES[first.kind], f"{question(first)}: each change, with its 95% interval if it has one", charts
    )


def _row(change: Change) -> IntervalRow:
    view = change.view
    if change.stored is None:
        why = "no pairs" if not view.contrast.pairs else change.interval() or "unknown"
        return IntervalRow(view.label, None, "", why, link=view.link())
    ends = change.ends() or [change.mean] * 2
    low, high, mean = (100 * each if change.metric.binary else each for each in (*ends, change.mean))
    note = {"good": "better", "bad": "worse"}.get(change.tone, "could be chance" if mean else "no change")
    note += f"; {plural(change.pairs, 'pair')}"
    value = f"{change.signed(change.mean)} ({change.interval()})"
    return IntervalRow(view.label, (low, mean, high), value, note, change.tone, view.link())


def completion(found: Sequence[View]) -> Figure:
    charts = []
    for title, group in groupby(found, question):
        own = by_rate(list(group))
        # One legend serves every row, so it names the later arm only if they all have the same.
        names = {"better": "only the other arm"} if len({view.names for view in own}) > 1 else {}
        rows = [
            (v.label, [Part(names.get(key, name), n, _TONES[key], v.link(key)) for key, name, n in v.cells])
            for v in own
        ]
        charts.append(Bars(title, "pairs, by the episodes that completed", rows))
    return Figure("completion", "Pairs by the episodes that completed", charts)


def curves(result: RunResult) -> Iterator[Block]:
    """Completion against the fault's rate, as a chart and as a table."""
    if not (rates := sorted({point.rate for curve in result.curves for point in curve.points})):
        return
    series, rows = {}, []
    for curve in result.curves:
        fault = f"{curve.injector} at {curve.target}" if curve.target else curve.injector
        name = " / ".join([fault, curve.arm, *place(result, curve)])
        series[name] = [
            Dot(p.rate, p.completed / p.episodes, *((p.low, p.high) if p.episodes >= FEWEST_PAIRS else ()))
            for p in curve.points
        ]
        done = {point.rate: out_of(point.completed, point.episodes) for point in curve.points}
        rows.append([name, *(done.get(rate, "") for rate in rates)])
    ticks = [(rates[-1] * n / 4, f"{25 * rates[-1] * n:.3g}%") for n in range(5)]
    x = Axis("chance that the fault strikes a call", ticks)
    y = Axis("episodes completed", [(n / 4, f"{25 * n}%") for n in range(5)])
    chart = Lines("Completion against the fault's rate", "with 95% intervals", x, y, series)
    yield Figure("curve", chart.title, [chart])
    yield Table(
        ["completed, at a rate of", *(f"{100 * r:g}%" for r in rates)], rows, range(1, len(rates) + 1)
    )
