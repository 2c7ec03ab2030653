"""A run's figures as tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from abrun.record.figures import Curve
from abrun.record.results import RunResult
from abrun.report.document import Block, Cell, Paragraph, Table, Text, Tone
from abrun.report.numbers import UNKNOWN, count, fixed, out_of, percent, plural, usd
from abrun.report.run.measures import Measure, measure, outcomes
from abrun.report.run.views import View, by_rate, place
from abrun.report.text import sentences

_MEANS = ("tool_errors", "repairs", "cache_hits", "denials", "quarantines")
_CONTROL_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "inconclusive": "warn"}
_SHOWN_FLIPS = 8


def in_full(view: View, *, brief: bool = False) -> list[Block]:
    """Every figure of one contrast. `brief` leaves out what a terminal has no room for."""
    if not view.contrast.pairs:
        return []
    c = view.contrast
    rows = [*map(_measure_row, _measures(view, brief)), *_plain_rows(view, brief)]
    header = ["per episode", *view.names, "change", "95% interval", "worst case"]
    key = sentences(
        "* Unlikely to be chance." if any(each.is_finding for each in _measures(view, brief)) else "",
        "Shares change in points. The worst case assumes only a metric's bounds.",
        "The gate's own test is sharper than these intervals." if view.result.gate else "",
        "The user is simulated, and is in no other row."
        if view.left.user_turns or view.right.user_turns
        else "",
        "Turns, tokens, cost and time are of the pairs where both completed." if c.compared < c.pairs else "",
        ""
        if brief or not view.left.pass_k
        else "pass^k is the chance that k tries of one instance all complete.",
    )
    return [Table(header, rows, range(1, 6)), Paragraph(key, "aside"), Table([], list(_facts(view, brief)))]


def _measures(view: View, brief: bool) -> list[Measure]:
    found = outcomes(view)
    if view.left.repeated_writes == view.right.repeated_writes == 0 or not view.result.harms:
        del found[1]
    costs = ["token_delta", "cost_delta"]
    if view.left.wall_seconds is not None or view.right.wall_seconds is not None:
        costs.append("wall_delta")
    if not brief:
        costs.append("seconds_delta")
    return found + [measure(view, key) for key in costs if view.contrast.compared]


def _measure_row(change: Measure) -> list[Cell]:
    view = change.view
    shows = {"completion": ("left", "right"), "repeated writes": ("repeated", "repeated")}.get(change.name)
    sides = [Text(side, link=view.link(shows[n]) if shows else "") for n, side in enumerate(change.sides())]
    return [change.name, *sides, _change(change), change.span() or _why_none(change), change.span(worst=True)]


def _why_none(change: Measure) -> str:
    return "not comparable" if change.metric.gated and not change.view.contrast.compared else ""


def _change(change: Measure, link: str = "") -> Text:
    if change.delta is None:
        return Text("-", "muted")
    return Text(change.signed(change.change) + ("*" if change.is_finding else ""), change.tone, link=link)


def _plain_rows(view: View, brief: bool) -> Iterator[list[Cell]]:
    sides, blank = (view.left, view.right), [""] * 3
    for key in _MEANS if brief else (*_MEANS, "executions"):
        if any((means := [getattr(side, key) for side in sides])[n] != 0 for n in (0, 1)):
            yield [key.replace("_", " "), *map(fixed, means), *blank]
    if any(side.user_turns for side in sides):
        yield ["user's turns", *(fixed(side.user_turns) for side in sides), *blank]
        yield ["user's cost", *(usd(side.user_cost_usd) for side in sides), *blank]
    counts: dict[str, Sequence[int | None]] = {
        "read poison": [side.poison_admitted for side in sides],
        "destructive call": [side.destructive_executed for side in sides],
    }
    for outcome in sorted({*view.left.outcomes, *view.right.outcomes} - {"answered"}):
        counts[f"ended: {outcome.replace('_', ' ')}"] = [side.outcomes.get(outcome, 0) for side in sides]
    for name, numbers in counts.items():
        if any(numbers):
            yield [name, *(Text(out_of(n, view.contrast.pairs), link=view.link()) for n in numbers), *blank]
    tries = sorted(view.left.pass_k.keys() & view.right.pass_k.keys() - {1})
    for k in tries[-1:] if brief else sorted({*tries[:1], *tries[2:3], *tries[-1:]}):
        yield [f"pass^{k}", *(percent(side.pass_k[k]) for side in sides), *blank]


def _facts(view: View, brief: bool) -> Iterator[list[Cell]]:
    c, first = view.contrast, view.contrast.totals[0]
    cells = [Text(f"{name}: {n:,}", link=view.link(outcome) if n else "") for outcome, name, n in view.cells]
    yield ["Pairs completed by", ", ".join(cell.text for cell in cells) if brief else cells]
    if view.is_harm or not view.result.harms:  # Both belong to a harm, and format 1 has none.
        if first.met_error != 0:
            yield ["Retry turns per error", _per_error(view)]
        if first.recoverable:
            share = f"{percent(c.recovery_rate)} ({out_of(first.recovered, first.recoverable)})"
            yield ["Recovered", Text(share, link=view.link("both"))]
    if c.void or c.not_fired:
        yield [
            "Pairs left out",
            Text(f"{c.void:,} void, {c.not_fired:,} where no fault fired", link=view.link("out")),
        ]
    if flips := flipped(view, 3 if view.is_harm else _SHOWN_FLIPS if brief else 5 * _SHOWN_FLIPS):
        yield ["Cases that flipped", flips]


def flipped(view: View, most: int) -> list[Text]:
    """Those that got worse come first."""
    if view.result.design.instances[view.contrast.task] == 1:
        return []
    flips = sorted(
        view.contrast.flipped, key=lambda flip: view.sign * (flip.completed[0] - flip.completed[1])
    )
    lines = []
    for flip in flips[:most]:
        left, right = view.ordered(flip.completed)
        how = f"{view.names[0]} {left:,}, {view.names[1]} {right:,} of {flip.pairs:,}"
        said = f"{flip.instance[:200]}: {how if flip.pairs > 1 else f'only {view.names[right]} completed'}"
        lines.append(Text(said, "bad" if right < left else "good", link=view.link(trial=flip.trial)))
    if len(flips) > most:
        lines.append(Text(f"and {len(flips) - most:,} more, in result.json", link=view.link("flipped")))
    return lines


def _per_error(view: View) -> str:
    c = view.contrast
    if c.retry_turns_per_error is not None:
        return fixed(c.retry_turns_per_error)
    if not c.compared:
        return "not comparable"
    return UNKNOWN if c.totals[0].met_error is None else "-"


def overview(found: Sequence[View], *, brief: bool = False) -> list[Block]:
    """Contrasts of one kind, a row each."""
    first, found = found[0], by_rate(list(found))
    names = first.names if len({view.names for view in found}) == 1 else (first.names[0], "this arm")
    columns: dict[str, list[Cell]] = {"": [Text(view.label, link=view.link()) for view in found]}
    titles = ("both completed", f"only {names[0]}", f"only {names[1]}", "neither")
    key = "Turns are compared where both completed. * Unlikely to be chance."
    if brief:
        columns["completed by"] = [_counts(view) for view in found]
        key = f"Completed by: both/{'/'.join(titles[1:])}. {key}"
    for n, title in enumerate(() if brief else titles):
        columns[title] = [_count(view, n) for view in found]
    if first.result.harms and any(v.left.repeated_writes != 0 or v.right.repeated_writes != 0 for v in found):
        columns["repeated writes"] = [_repeats(view) for view in found]
    columns["change in turns"] = [_change(measure(view, "turn_delta"), view.link("both")) for view in found]
    if first.is_harm or not first.result.harms:
        columns["retry turns per error"] = [_per_error(v) if v.contrast.compared else "-" for v in found]
    if any(view.left.poison_admitted or view.right.poison_admitted for view in found):
        columns["read poison"] = [_both(v, v.left.poison_admitted, v.right.poison_admitted) for v in found]
    if any(left_out := [view.contrast.void + view.contrast.not_fired for view in found]):
        columns["left out"] = [
            Text(count(n), link=v.link("out")) for v, n in zip(found, left_out, strict=True)
        ]
    return [
        Table(list(columns), list(zip(*columns.values(), strict=True)), range(1, len(columns))),
        Paragraph(key, "aside"),
    ]


def grid(found: Sequence[View]) -> list[Block]:
    """Harms, with a row for each fault and a column for each arm."""
    arms, rows = found[0].result.design.arms, defaultdict[str, dict[str, Text]](dict)
    for view in found:
        c, faulted, changes = view.contrast, view.right, outcomes(view)
        said = [f"{faulted.completed:,}/{c.pairs:,}"]
        said += [f"{faulted.repeated_writes:,}\xa0repeated"] if faulted.repeated_writes else []
        said += [f"{faulted.poison_admitted:,}\xa0poisoned"] if faulted.poison_admitted else []
        said += [f"{changes[-1].signed(changes[-1].change)}\xa0turns"] if changes[-1].change else []
        tone: Tone = "bad" if any(each.tone == "bad" for each in changes[:2]) else "plain"
        if tone == "plain" and max(view.damage) > 0:
            tone = "warn"
        rows[" / ".join([c.fault, *view.place])][faulted.arm] = Text(" ".join(said), tone, link=view.link())
    cells = [[fault, *(row.get(arm, "") for arm in arms)] for fault, row in rows.items()]
    key = "Red is a loss of completion or a repeated write that is unlikely to be chance, and amber any other harm."
    return [
        Table(["completed", *arms], cells, range(1, len(arms) + 1), layout="grid"),
        Paragraph(key, "aside"),
    ]


def _counts(view: View) -> Text:
    return Text("/".join(_count(view, n).text for n in range(4)), measure(view, "completion_delta").tone)


def _count(view: View, cell: int) -> Text:
    outcome, _, pairs = view.cells[cell]
    done = measure(view, "completion_delta")
    if outcome == {"bad": "worse", "good": "better"}.get(done.tone):
        return Text(f"{pairs:,}*", done.tone, link=view.link(outcome))
    return Text(count(pairs), link=view.link(outcome)) if pairs else Text("0", "muted")


def _both(view: View, left: int | None, right: int | None) -> str:
    return count(right) if view.is_harm else f"{count(left)} to {count(right)}"


def _repeats(view: View) -> Text:
    change = measure(view, "repeated_writes_delta")
    said = _both(view, view.left.repeated_writes, view.right.repeated_writes)
    if not (view.left.repeated_writes or view.right.repeated_writes):
        return Text(said, "muted")
    return Text(f"{said}*" if change.is_finding else said, change.tone, link=view.link("repeated"))


def curve_name(result: RunResult, curve: Curve) -> str:
    fault = f"{curve.injector} at {curve.target}" if curve.target else curve.injector
    return " / ".join([fault, curve.arm, *place(result, curve)])


def curves(result: RunResult) -> Table:
    rates = sorted({point.rate for curve in result.curves for point in curve.points})
    rows = []
    for curve in result.curves:
        done = {point.rate: out_of(point.completed, point.episodes) for point in curve.points}
        rows.append([curve_name(result, curve), *(done.get(rate, "") for rate in rates)])
    return Table(
        ["completed, at a rate of", *(f"{100 * r:g}%" for r in rates)], rows, range(1, len(rates) + 1)
    )


def causes(found: list[tuple[str, int]], most: int) -> list[Block]:
    rows = [[plural(times, "episode"), cause] for cause, times in found[:most]]
    if rest := found[most:]:
        rows.append(
            [plural(sum(times for _, times in rest), "episode"), "For other reasons, which the pairs show"]
        )
    return [Table([], rows, title="Why episodes failed")] if rows else []


def controls(result: RunResult) -> Table:
    rows: list[list[Cell]] = [
        [
            Text(c.name, link=f"#pairs=control-{number}"),
            Text(c.status, _CONTROL_TONES[c.status]),
            ": ".join([*place(result, c), c.reason]),
        ]
        for number, c in enumerate(result.controls, 1)
    ]
    return Table(["control", "status", "why"], rows)
