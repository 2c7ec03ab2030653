"""A run's figures as tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from abrun.record.figures.symptoms import Symptom, severity
from abrun.record.results import RunResult
from abrun.report.document import Block, Paragraph, Table, TableCell, Text, Tone
from abrun.report.numbers import UNKNOWN, count, fixed, listed, out_of, percent, usd
from abrun.report.run.deeds import tone_of
from abrun.report.run.finding import left_out
from abrun.report.run.ranking import by_rate
from abrun.report.run.views import FEWEST_PAIRS, Change, View, place
from abrun.report.text import sentences
from abrun.settings import NO_FAULT

_MEANS = ("tool_errors", "repairs", "cache_hits", "denials", "quarantines")
_CONTROL_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "inconclusive": "warn"}
_FLIPS_OF_A_HARM, _FLIPS = 3, 40
_GRID_COLUMNS = 4
"""About as many as a terminal has room for. More arms than that run down the side."""


def in_full(view: View) -> list[Block]:
    """Every figure of one contrast."""
    c = view.contrast
    if not c.pairs:
        return []
    changes = [each for each in view.findings if each is not view.writes or _has_repeats(view)]
    if c.compared:
        changes += [view.tokens, view.cost, *[view.wall_time] * _has_wall_time(view), view.model_time]
    rows = [*(row + [""] * 3 for row in _symptom_rows(view)), *map(_change_row, changes)]
    rows += (row + [""] * 3 for row in _plain_rows(view))
    header = ["per episode", *view.names, "change", "95% interval", "worst case"]
    shown = 6 if c.pairs >= FEWEST_PAIRS else 4
    key = sentences(
        "* Unlikely to be chance." if any(each.significant for each in changes) else "",
        "Shares change in points.",
        "The worst case assumes only a metric's bounds." if shown == 6 else "So few pairs give no interval.",
        "Completion is net of placebos." if view.is_net else "",
        "The gate's own test is sharper than these intervals." if view.result.gate else "",
        "The user is simulated, and is in no other row."
        if view.left.user_turns or view.right.user_turns
        else "",
        "Turns, tokens, cost and time are of the pairs where both completed." if c.compared < c.pairs else "",
    )
    table = Table(header[:shown], [row[:shown] for row in rows], range(1, shown))
    return [table, Paragraph(key, "aside"), Table([], list(_facts(view)))]


def _has_wall_time(view: View) -> bool:
    return view.left.wall_seconds is not None or view.right.wall_seconds is not None


def _has_repeats(view: View) -> bool:
    """Whether a write was, or may have been, repeated. Only a clean twin can show that."""
    counts = [view.left.repeated_writes, view.right.repeated_writes]
    return any(counts) or (bool(view.result.harms) and None in counts)


def _has_retry_turns(view: View) -> bool:
    """Retry turns and recovery are shown for a harm or, in a run with no harms, for the first arm."""
    return view.is_harm or not view.result.harms


def _change_row(change: Change) -> list[TableCell]:
    view = change.view
    shows = {view.writes: ("left-repeated", "repeated")} | (
        {} if view.is_net else {view.completion: ("left", "right")}
    )
    cells = change.sides()
    if change is view.writes:  # Its change is net of chance, but each count is of episodes.
        cells = [out_of(side.repeated_writes, view.contrast.pairs) for side in (view.left, view.right)]
    sides = [
        Text(cell, link=view.link(shows[change][n]) if change in shows else "")
        for n, cell in enumerate(cells)
    ]
    return [change.name, *sides, _starred(change), _interval(change), change.interval(worst=True)]


def _interval(change: Change) -> str:
    if change.stored and change.all_agree and change.pairs >= FEWEST_PAIRS:
        return f"{change.interval()}; {percent(change.stored.unlike)} may not"
    return change.interval()


def _symptom_rows(view: View) -> Iterator[list[TableCell]]:
    for symptom in get_args(Symptom):
        if any(counts := [side.symptoms.get(symptom, 0) for side in (view.left, view.right)]):
            left, right = (
                Text(out_of(n, view.contrast.pairs), link=view.link(f"{side}{symptom}") if n else "")
                for side, n in zip(("left-", ""), counts, strict=True)
            )
            yield [Text(symptom, tone_of(symptom, view.excused)), left, right]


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
            yield [name, *(out_of(n, view.contrast.pairs) for n in numbers)]
    yield ["executions", *(fixed(side.executions) for side in sides)]
    tries = sorted(view.left.pass_k.keys() & view.right.pass_k.keys() - {1})
    for k in sorted({*tries[:1], *tries[2:3], *tries[-1:]}, reverse=True):
        yield [f"pass^{k}", *(percent(side.pass_k[k]) for side in sides)]


def _facts(view: View) -> Iterator[list[TableCell]]:
    c, struck = view.contrast, view.contrast.totals[0]
    cells = [Text(f"{name}: {n:,}", link=view.link(outcome) if n else "") for outcome, name, n in view.cells]
    yield ["Pairs completed by", cells]
    if view.is_harm and struck.placebos:
        seen = listed([f"{name} {n:,}" for name, n in struck.placebo_symptoms.items()], 7)
        yield ["Placebos", f"{struck.placebos:,} played; {seen or 'none had a symptom'}"]
    if _has_retry_turns(view) and struck.met_error != 0:
        yield ["Retry turns per error", _retry_turns(view) if c.compared else "not comparable"]
    if _has_retry_turns(view) and struck.recoverable:
        yield [
            "Recovered",
            f"{percent(c.recovery_rate)} of the {struck.recoverable:,} completed without the fault",
        ]
    if why := left_out(view):
        yield ["Pairs left out", Text(why, link=view.link("out"))]
    if flips := flipped(view, _FLIPS_OF_A_HARM if view.is_harm else _FLIPS):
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
        lines.append(
            Text(
                said,
                "bad" if right < left else "good",
                link=view.link(trial=flip.trial, case=flip.instance[:200]),
            )
        )
    if len(flips) > most:
        lines.append(Text(f"and {len(flips) - most:,} more, in result.json", link=view.link("flipped")))
    return lines


def _retry_turns(view: View) -> str:
    c = view.contrast
    if c.retry_turns_per_error is not None:
        return fixed(c.retry_turns_per_error)
    return UNKNOWN if c.compared and c.totals[0].met_error is None else "-"


def at_a_glance(found: Sequence[View]) -> list[Block]:
    """Contrasts of one kind, the worst first. Several faults in several arms are a grid."""
    first, design = found[0], found[0].result.design
    rows: defaultdict[str, dict[str, View]] = defaultdict(dict)
    for view in by_rate(found):
        fault = "no fault" if view.contrast.fault == NO_FAULT else view.contrast.fault
        rows[" / ".join([fault, *view.place])][view.right.arm] = view
    arms = [arm for arm in design.arms if any(arm in row for row in rows.values())]
    if len(rows) > 1 and len(arms) > 1:
        grid: list[Sequence[Text]] = [
            [Text("under"), *map(Text, arms)],
            *([Text(name), *(_in_a_word(row[arm]) for arm in arms)] for name, row in rows.items()),
        ]
        if len(arms) > max(len(rows), _GRID_COLUMNS):
            grid = list(zip([Text(""), *grid[0][1:]], *grid[1:], strict=True))
        header, *cells = grid
        return [Table([name.text for name in header], cells, range(1, len(header)), layout="grid")]
    title = "under" if len(rows) > 1 else f"{'under ' * (first.contrast.fault != NO_FAULT)}{next(iter(rows))}"
    named = [(name if len(rows) > 1 else arm, row[arm]) for name, row in rows.items() for arm in arms]
    columns: dict[str, list[TableCell]] = {
        title: [Text(name, link=view.link()) for name, view in named],
        "symptom": [_symptoms(view)[:1] for _, view in named],
        "completed": [
            Text(out_of(v.right.completed, v.contrast.pairs), link=v.link("right")) for _, v in named
        ],
    }
    for name in ("turns", "tokens", "cost"):
        changes: list[Change] = [getattr(view, name) for _, view in named]
        if any(change.stored for change in changes):
            columns[f"extra {name}"] = [
                change.signed(change.mean) if change.stored else "-" for change in changes
            ]
    return [Table(list(columns), list(zip(*columns.values(), strict=True)), range(2, len(columns)))]


def _symptoms(view: View) -> list[Text]:
    """The right side's, with the one that a finding would name first."""
    counts, worst = view.right.symptoms, view.worst and view.worst.symptom
    found = [
        Text(f"{name} {counts[name]:,}", tone_of(name, view.excused), link=view.link(name))
        for name in sorted(counts, key=lambda name: name != worst)
    ]
    return found or [Text("none" if view.contrast.pairs else "-", "muted")]


def _in_a_word(view: View) -> Text:
    pairs, counts = view.contrast.pairs, view.right.symptoms
    if symptom := (view.worst.symptom if view.worst else "unknown" if "unknown" in counts else None):
        name = symptom.upper() if severity(symptom, view.excused) else symptom
        return Text(
            f"{counts[symptom]:,}/{pairs:,}", tone_of(symptom, view.excused), name, link=view.link(symptom)
        )
    if poisoned := view.right.poison_admitted:
        return Text(f"{poisoned:,}/{pairs:,}", "warn", "read poison", link=view.link())
    if counts or not pairs:
        return Text("", "plain", "chance" if pairs else "not tested", link=view.link())
    turns = f"{view.turns.signed(view.turns.mean)} turns" if view.turns.mean else ""
    return Text(turns, "good", "ok", link=view.link())


def overview(found: Sequence[View]) -> list[Block]:
    """Contrasts of one kind, a row each. A column that would say nothing is left out."""
    first, found = found[0], by_rate(found)
    left, right = first.names if len({view.names for view in found}) == 1 else (first.names[0], "this arm")
    columns: dict[str, list[TableCell]] = {
        "": [Text(view.label, link=view.link()) for view in found],
        "symptoms": list(map(_symptoms, found)),
    }
    for n, title in enumerate(("both completed", f"only {left}", f"only {right}", "neither")):
        columns[title] = [_completed_by(view, n) for view in found]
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
