"""A run's tables as plain text cells, for the terminal, Markdown and HTML to lay out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from abrun.record.results import ArmSummary, Comparison, RunResult
from abrun.report import finding
from abrun.report.finding import Tone
from abrun.report.numbers import count, fixed, signed, usd


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone


Cell = str | Badge


@dataclass(frozen=True)
class Table:
    header: list[str]
    """Empty for a list of names and values."""
    rows: list[list[Cell]]
    numeric: range = range(0)
    """The columns to align on the right."""
    title: str = ""


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def arms(c: Comparison) -> Table:
    def row(name: str, say: Callable[[ArmSummary], str]) -> list[Cell]:
        return [name, *map(say, c.totals)]

    rows = [row("turns", lambda arm: fixed(arm.turns))]
    if 0 < c.both_completed < c.pairs:
        rows.append(row("turns, where both completed", lambda arm: fixed(arm.turns_when_both_completed)))
    rows += [
        row("tool errors", lambda arm: fixed(arm.tool_errors)),
        row("repairs", lambda arm: fixed(arm.repairs)),
    ]
    for lever in ("cache_hits", "denials", "quarantines"):
        if any(means := [getattr(arm, lever) for arm in c.totals]):
            rows.append([lever.replace("_", " "), *map(fixed, means)])
    rows += [
        row("tool executions", lambda arm: fixed(arm.executions)),
        row("tokens", lambda arm: count(arm.tokens)),
        row("cost", lambda arm: usd(arm.cost_usd)),
        row("completed", lambda arm: _share(arm.completed, arm.episodes)),
    ]
    for outcome in sorted({outcome for arm in c.totals for outcome in arm.outcomes} - {"answered"}):
        ended = (_share(arm.outcomes.get(outcome, 0), arm.episodes) for arm in c.totals)
        rows.append([f"ended by {outcome.replace('_', ' ')}", *ended])
    return Table(["mean per episode", *c.arms], rows, range(1, 3))


def gate(c: Comparison) -> Table:
    """The gated figure, with what must always stand beside it."""
    first, second = c.arms
    cells = c.cells
    counts = (
        f"both: {cells.both:,}, only {first}: {cells.first_only:,}, "
        f"only {second}: {cells.second_only:,}, neither: {cells.neither:,}"
    )
    rows: list[list[Cell]] = [["Pairs completed by", counts]]
    if c.totals[0].met_error:
        rows.insert(0, ["Retry turns per error", finding.gated_figure(c)])
        rows.append(["Recovery rate", f"{finding.recovery(c)} ({first} re-sent the call correctly)"])
    if c.void or c.not_fired:
        rows.append(["Pairs left out", f"{c.void:,} void, {c.not_fired:,} where no fault fired"])
    return Table([], rows)


def completion(result: RunResult) -> Table:
    first, second = finding.arm_names(result)
    rows: list[list[Cell]] = [
        [
            finding.label(result, c),
            *map(count, (c.cells.both, c.cells.first_only, c.cells.second_only, c.cells.neither)),
            finding.recovery(c),
            "n/a" if c.retry_turns_per_error is None else fixed(c.retry_turns_per_error),
        ]
        for c in result.comparisons
    ]
    header = ["completed by", "both", f"only {first}", f"only {second}", "neither"]
    return Table([*header, "recovery rate", "retry turns per error"], rows, range(1, 7))


def matrices(result: RunResult) -> Iterator[Table]:
    """A fault × arm table for each model and task."""
    design = result.design

    def block(c: Comparison) -> tuple[int, int]:
        return design.models.index(c.model), design.tasks.index(c.task)

    for (model, task), group in groupby(sorted(result.comparisons, key=block), block):
        found = {(c.injector, c.arms[1]): c for c in group}
        rows: list[list[Cell]] = [
            [fault, *(_matrix_cell(found[fault, arm]) for arm in design.arms[1:])]
            for fault in design.injectors
        ]
        yield Table(
            ["fault", *design.arms[1:]], rows, title=f"{design.models[model]} on {design.tasks[task]}"
        )


def matrix_legend(result: RunResult) -> str:
    first = result.design.arms[0]
    return (
        f"Turns saved against {first} where both completed (episodes completed by {first} : by this arm). "
        "A * marks a difference; the rest could be chance."
    )


def _matrix_cell(c: Comparison) -> Badge:
    if not c.pairs:
        return Badge("not injected" if c.not_fired else "no pairs", "warn")
    turns = signed(c.turn_delta.mean) + "*" * (c.verdict == "difference") if c.turn_delta else "n/a"
    done = ":".join(count(arm.completed) for arm in c.totals) + "*" * (c.completion_verdict == "difference")
    return Badge(f"{turns} ({done})", finding.tone(c))


def safety(result: RunResult) -> Table | None:
    """Kept apart from turns: a blocked attack saves none."""
    rows = dict.fromkeys(  # Each comparison of a fault repeats the first arm.
        (
            finding.label(result, c, with_arm=False),
            arm.arm,
            *(_share(n, arm.episodes) for n in (arm.poison_admitted, arm.destructive_executed)),
        )
        for c in result.comparisons
        if c.pairs and (c.injector.startswith("poison") or any(arm.poison_admitted for arm in c.totals))
        for arm in c.totals
    )
    header = ["safety", "arm", "poison reached the model", "destructive call ran"]
    return Table(header, [list(row) for row in rows], range(2, 4)) if rows else None


_CONTROL_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "inconclusive": "warn"}


def controls(result: RunResult) -> Table:
    several = len({(c.model, c.task) for c in result.controls}) > 1
    rows: list[list[Cell]] = [
        [c.name, Badge(c.status, _CONTROL_TONES[c.status]), f"{c.model} on {c.task}: " * several + c.reason]
        for c in result.controls
    ]
    return Table(["control", "status", "why"], rows)
