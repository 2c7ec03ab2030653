"""A run's figures as charts."""

from collections.abc import Sequence

from abrun.record.results import RunResult
from abrun.report.document import Axis, Bars, Dot, Figure, IntervalRow, Intervals, Lines, Part, Tone
from abrun.report.numbers import plural
from abrun.report.run.measures import Measure, measure
from abrun.report.run.tables import curve_name
from abrun.report.run.views import View, by_rate, questions

ALL_ROWS = 8
_TONES: dict[str, Tone] = {"both": "accent", "worse": "bad", "better": "good", "neither": "plain"}


def changes(name: str, found: Sequence[View]) -> Figure:
    """Of contrasts of one kind."""
    against = "the clean twin" if found[0].is_harm else found[0].names[0]
    charts = []
    for key, note in (
        ("completion_delta", f"points against {against}; right is better"),
        ("repeated_writes_delta", f"points against {against}; left is better"),
        ("turn_delta", f"against {against}, where both completed; left is better"),
    ):
        measures = [measure(view, key) for view in by_rate(list(found))]
        changed = [each for each in measures if each.change]
        if changed and len(measures) > max(len(changed), ALL_ROWS):
            measures, note = changed, f"{note}; rows with no change are left out"
        if changed or key == "completion_delta":
            charts.append(Intervals(f"Change in {measures[0].name}", note, list(map(_row, measures))))
    return Figure(
        name, f"{questions(found[0].result)[found[0].kind]}: each change with its 95% interval", charts
    )


def _row(change: Measure) -> IntervalRow:
    view, c = change.view, change.view.contrast
    if change.interval is None:
        why = "no pairs" if not c.pairs else "not comparable" if change.metric.gated else "unknown"
        return IntervalRow(view.label, None, "", why, link=view.link())
    low, mean, high = (100 * each if change.metric.binary else each for each in change.interval)
    pairs = plural(c.compared if change.metric.gated else c.pairs, "pair")
    note = {"good": "better", "bad": "worse"}.get(
        change.tone, "could be chance" if change.change else "no change"
    )
    value = f"{change.signed(change.change)} ({change.span()})"
    return IntervalRow(view.label, (low, mean, high), value, f"{note}; {pairs}", change.tone, view.link())


def completion(found: Sequence[View]) -> Figure:
    charts = []
    for kind, question in questions(found[0].result).items():
        if own := [view for view in found if view.kind == kind]:
            alike = len({view.names for view in own}) == 1
            rows = [(view.label, _parts(view, alike)) for view in own]
            charts.append(Bars(question, "pairs, by the episodes that completed", rows))
    return Figure("completion", "Pairs by the episodes that completed", charts)


def _parts(view: View, named: bool) -> list[Part]:
    return [
        Part(
            name if named or outcome != "better" else "only the other arm",
            pairs,
            _TONES[outcome],
            view.link(outcome),
        )
        for outcome, name, pairs in view.cells
    ]


def curves(result: RunResult) -> Figure:
    most = max(point.rate for curve in result.curves for point in curve.points)
    x = Axis(
        "chance that the fault strikes a call", [(most * n / 4, f"{25 * most * n:.3g}%") for n in range(5)]
    )
    y = Axis("episodes completed", [(n / 4, f"{25 * n}%") for n in range(5)])
    series = {
        curve_name(result, curve): [
            Dot(p.rate, p.completed / p.episodes, p.low, p.high) for p in curve.points
        ]
        for curve in result.curves
    }
    chart = Lines("Completion against the fault's rate", "with 95% intervals", x, y, series)
    return Figure("curve", chart.title, [chart])
