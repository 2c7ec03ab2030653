"""A run's figures as tables."""

from collections.abc import Iterator, Sequence

from abrun.record.results import RunResult
from abrun.report.document import Block, Detail, Paragraph, Table, TableCell, Text, Tone
from abrun.report.numbers import UNKNOWN, count, fixed, out_of, percent, usd
from abrun.report.run.finding import left_out
from abrun.report.run.views import Change, View, by_rate, place
from abrun.report.text import sentences

_MEANS = ("tool_errors", "repairs", "cache_hits", "denials", "quarantines")
_CONTROL_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "inconclusive": "warn"}
_FLIPS_OF_A_HARM, _BRIEF_FLIPS, _FLIPS = 3, 8, 40


def in_full(view: View) -> list[Block]:
    """Every figure of one contrast. The brief form leaves out the table's last rows, and lists fewer cases."""
    c = view.contrast
    if not c.pairs:
        return []
    changes = [each for each in view.findings if each is not view.writes or _has_repeats(view)]
    if c.compared:
        changes += [view.tokens, view.cost, *([view.wall_time] if has_wall_time(view) else [])]
    rows = [*map(_change_row, changes), *(row + [""] * 3 for row in _plain_rows(view))]
    table = Table(["per episode", *view.names, "change", "95% interval", "worst case"], rows, range(1, 6))
    key = sentences(
        "* Unlikely to be chance." if any(each.significant for each in (*changes, view.model_time)) else "",
        "Shares change in points. The worst case assumes only a metric's bounds.",
        "The gate's own test is sharper than these intervals." if view.result.gate else "",
        "The user is simulated, and is in no other row."
        if view.left.user_turns or view.right.user_turns
        else "",
        "Turns, tokens, cost and time are of the pairs where both completed." if c.compared < c.pairs else "",
    )
    return [
        Detail([table._replace(rows=[*rows, *_last_rows(view)])], [table]),
        Paragraph(key, "aside"),
        Detail([Table([], list(_facts(view)))], [Table([], list(_facts(view, brief=True)))]),
    ]


def has_wall_time(view: View) -> bool:
    return view.left.wall_seconds is not None or view.right.wall_seconds is not None


def _has_repeats(view: View) -> bool:
    """Whether a write was, or may have been, repeated. Only a clean twin can show that."""
    return bool(view.result.harms) and not view.left.repeated_writes == view.right.repeated_writes == 0


def _has_retry_turns(view: View) -> bool:
    """Retry turns and recovery are said of a harm or, in a run that has no harms, of the first arm."""
    return view.is_harm or not view.result.harms


def _change_row(change: Change) -> list[TableCell]:
    view = change.view
    shows = {view.completion: ("left", "right"), view.writes: ("repeated", "repeated")}.get(change)
    sides = [Text(side, link=view.link(shows[n]) if shows else "") for n, side in enumerate(change.sides())]
    interval = change.interval() if change.pairs else "not comparable"
    return [change.name, *sides, _starred(change), interval, change.interval(worst=True)]


def _starred(change: Change, text: str = "", link: str = "") -> Text:
    """The change, or `text` in its place, marked if it is unlikely to be chance."""
    if change.stored is None and not text:
        return Text("-", "muted")
    star = "*" if change.significant else ""
    return Text((text or change.signed(change.mean)) + star, change.tone, link=link)


def _plain_rows(view: View) -> Iterator[list[TableCell]]:
    """Rows that have no interval."""
    sides = view.left, view.right
    for key in _MEANS:
        if (means := [getattr(side, key) for side in sides]) != [0, 0]:
            yield [key.replace("_", " "), *map(fixed, means)]
    if any(side.user_turns for side in sides):
        yield ["user's turns", *(fixed(side.user_turns) for side in sides)]
        yield ["user's cost", *(usd(side.user_cost_usd) for side in sides)]
    counts: dict[str, Sequence[int | None]] = {
        "read poison": [side.poison_admitted for side in sides],
        "destructive call": [side.destructive_executed for side in sides],
    }
    for outcome in sorted({*view.left.outcomes, *view.right.outcomes} - {"answered"}):
        counts[f"ended: {outcome.replace('_', ' ')}"] = [side.outcomes.get(outcome, 0) for side in sides]
    for name, numbers in counts.items():
        if any(numbers):
            yield [name, *(Text(out_of(n, view.contrast.pairs), link=view.link()) for n in numbers)]
    yield from _pass_rows(view)[:1]


def _last_rows(view: View) -> Iterator[list[TableCell]]:
    yield from (row + [""] * 3 for row in _pass_rows(view)[1:])
    yield ["executions", fixed(view.left.executions), fixed(view.right.executions), "", "", ""]
    if view.contrast.compared:
        yield _change_row(view.model_time)


def _pass_rows(view: View) -> list[list[TableCell]]:
    """pass^k for up to three values of k, the largest first."""
    tries = sorted(view.left.pass_k.keys() & view.right.pass_k.keys() - {1})
    shown = sorted({*tries[:1], *tries[2:3], *tries[-1:]}, reverse=True)
    return [[f"pass^{k}", percent(view.left.pass_k[k]), percent(view.right.pass_k[k])] for k in shown]


def _facts(view: View, *, brief: bool = False) -> Iterator[list[TableCell]]:
    c, struck = view.contrast, view.contrast.totals[0]
    cells = [Text(f"{name}: {n:,}", link=view.link(outcome) if n else "") for outcome, name, n in view.cells]
    yield ["Pairs completed by", ", ".join(cell.text for cell in cells) if brief else cells]
    if _has_retry_turns(view) and struck.met_error != 0:
        yield ["Retry turns per error", _retry_turns(view) if c.compared else "not comparable"]
    if _has_retry_turns(view) and struck.recoverable:
        share = f"{percent(c.recovery_rate)} ({out_of(struck.recovered, struck.recoverable)})"
        yield ["Recovered", Text(share, link=view.link("both"))]
    if why := left_out(view):
        yield ["Pairs left out", Text(why, link=view.link("out"))]
    flips = flipped(view, _FLIPS_OF_A_HARM if view.is_harm else _BRIEF_FLIPS if brief else _FLIPS)
    if flips and not (brief and view.result.gate):  # A gate's verdict has listed them.
        yield ["Cases that flipped", flips]


def flipped(view: View, most: int) -> list[Text]:
    """The cases that one side completed more often than the other, with those that got worse first."""
    if view.result.design.instances[view.contrast.task] == 1:
        return []
    flips = [(flip, *view.left_and_right(flip.completed)) for flip in view.contrast.flipped]
    lines = []
    for flip, left, right in sorted(flips, key=lambda each: each[2] - each[1])[:most]:
        how = f"{view.names[0]} {left:,}, {view.names[1]} {right:,} of {flip.pairs:,}"
        said = f"{flip.instance[:200]}: {how if flip.pairs > 1 else f'only {view.names[right]} completed'}"
        lines.append(Text(said, "bad" if right < left else "good", link=view.link(trial=flip.trial)))
    if len(flips) > most:
        lines.append(Text(f"and {len(flips) - most:,} more, in result.json", link=view.link("flipped")))
    return lines


def _retry_turns(view: View) -> str:
    c = view.contrast
    if c.retry_turns_per_error is not None:
        return fixed(c.retry_turns_per_error)
    return UNKNOWN if c.compared and c.totals[0].met_error is None else "-"


def overview(found: Sequence[View]) -> list[Block]:
    """Contrasts of one kind, a row each. A column that would say nothing is left out."""
    first, found = found[0], by_rate(found)
    left, right = first.names if len({view.names for view in found}) == 1 else (first.names[0], "this arm")
    columns: dict[str, list[TableCell]] = {
        "pairs completed by": [Text(v.label, link=v.link()) for v in found]
    }
    for n, title in enumerate(("both", f"only {left}", f"only {right}", "neither")):
        columns[title] = [_completed_by(view, n) for view in found]
    if any(map(_has_repeats, found)):
        columns["repeated writes"] = [_repeats(view) for view in found]
    columns["change in turns"] = [_starred(view.turns, link=view.link("both")) for view in found]
    if _has_retry_turns(first):
        columns["retry turns per error"] = [_retry_turns(view) for view in found]
    if any(view.left.poison_admitted or view.right.poison_admitted for view in found):
        columns["read poison"] = [_counts(v, v.left.poison_admitted, v.right.poison_admitted) for v in found]
    if any(view.contrast.void or view.contrast.not_fired for view in found):
        columns["left out"] = [
            Text(count(v.contrast.void + v.contrast.not_fired), link=v.link("out")) for v in found
        ]
    return [
        Table(list(columns), list(zip(*columns.values(), strict=True)), range(1, len(columns))),
        Paragraph("Turns are compared where both completed. * Unlikely to be chance.", "aside"),
    ]


def _completed_by(view: View, cell: int) -> Text:
    outcome, _, pairs = view.cells[cell]
    if outcome == {"bad": "worse", "good": "better"}.get(view.completion.tone):
        return _starred(view.completion, count(pairs), view.link(outcome))
    return Text(count(pairs), link=view.link(outcome)) if pairs else Text("0", "muted")


def _counts(view: View, left: int | None, right: int | None) -> str:
    return count(right) if view.is_harm else f"{count(left)} to {count(right)}"


def _repeats(view: View) -> Text:
    counts = view.left.repeated_writes, view.right.repeated_writes
    said = _counts(view, *counts)
    return _starred(view.writes, said, view.link("repeated")) if any(counts) else Text(said, "muted")


def controls(result: RunResult) -> Table:
    rows: list[list[TableCell]] = [
        [
            Text(c.name, link=f"#pairs=control-{number}" if c.episodes else ""),
            Text(c.status, _CONTROL_TONES[c.status]),
            ": ".join([*place(result, c), c.reason]),
        ]
        for number, c in enumerate(result.controls, 1)
    ]
    return Table(["control", "status", "why"], rows)
