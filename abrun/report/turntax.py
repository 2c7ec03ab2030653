"""The turn tax and the kernel benchmark as documents."""

import math
from collections.abc import Iterable, Iterator, Sequence

from abrun.report.document import (
    Axis,
    Block,
    Document,
    Dot,
    Figure,
    Fold,
    Lines,
    Notice,
    Paragraph,
    Section,
    Table,
    Widget,
)
from abrun.report.numbers import count, duration, fixed, percent, plural, usd
from abrun.report.text import clipped
from abrun.traces.kernel_bench import KernelBench
from abrun.traces.turntax.costs import Saving
from abrun.traces.turntax.playback import playback
from abrun.traces.turntax.results import BreakevenResult, SelfCheck, StochasticResult, SuiteResult, TurnTax

_PROBLEMS_SHOWN, _CALLS_LISTED = 10, 200
MEASURED, PROJECTED = "MEASURED", "PROJECTED"


def turntax_document(result: TurnTax) -> Document:
    if isinstance(result, SuiteResult):
        subject, blocks = result.suite, [_finding(result), *_counted(result), *_projected(result)]
    elif isinstance(result, SelfCheck):
        rows = [(c.suite, c.lane, c.shown, c.expected) for c in result.lanes]
        subject, blocks = "the page's lanes", [_table("", "", "suite|lane|on the page|expected", rows, 2)]
    else:
        subject = f"{plural(result.trials, 'synthetic session')} a row, seed {result.seed}"
        blocks = list(_profiles(result) if isinstance(result, StochasticResult) else _points(result))
    passed = [] if result.inconsistencies else [Notice("Consistency check: ok", "good")]
    title = f"Turn tax: {subject}{'' if result.vdso else ', cache off'}"
    return Document(title, opening=[*_problems(result), *blocks, *_asides(result.caveats), *passed])


def turntax_page(suites: Sequence[SuiteResult], sweep: BreakevenResult) -> Document:
    """The playback and its headline are of any suite, and the tables are of the first."""
    first = suites[0]
    played = [{**playback(suite), "headline": _finding(suite).text} for suite in suites]
    opening = [
        *_problems(first),
        *_problems(sweep),
        Widget("turntax", {"suites": played}),
        *_asides(first.caveats),
    ]
    sections = [
        Section(f"What the kernel did in {first.suite}", [*_counted(first), _calls(first)]),
        Section("What that may be worth", list(_projected(first))),
        Section("When does it pay?", [*_curves(sweep), *_points(sweep), *_asides(sweep.caveats)]),
    ]
    subtitle = "A suite's frozen calls, run with and without the kernel. No model took part."
    return Document(
        f"The turn tax{'' if first.vdso else ', cache off'}", subtitle, opening, sections, "abrun turntax"
    )


def bench_document(bench: KernelBench) -> Document:
    times = {
        "decision, in process": bench.decide_us,
        "the same decision, by a spawned process": bench.spawned_us,
        "a spawned Python that does nothing": bench.bare_spawn_us,
        "whole clean call": bench.clean_call_us,
        "whole repaired call": bench.repaired_call_us,
        "cache hit": bench.cache_hit_us,
        "denial": bench.denied_call_us,
    }
    table = _table("Medians", MEASURED, "|time", [(name, duration(us / 1e6)) for name, us in times.items()])
    hook, bare = (
        count(float(f"{us / bench.decide_us:.2g}")) for us in (bench.spawned_us, bench.bare_spawn_us)
    )
    ratio: Block = Paragraph(
        f"In process, the decision is about {hook} times as fast as in a spawned hook, and {bare} times as "
        "fast as a spawn with no imports."
    )
    if not bench.same_decision:
        ratio = Notice("The spawned process decided otherwise, so the two can't be compared.", "bad")
    return Document("Kernel time for one call", bench.provenance.disclosure, [table, ratio])


def _table(
    title: str, status: str, header: str, rows: Iterable[Sequence[str | int]], words: int = 1
) -> Table:
    """All but the first `words` columns hold figures."""
    names = header.split("|")
    cells = [[cell if isinstance(cell, str) else count(cell) for cell in row] for row in rows]
    return Table(names, cells, range(words, len(names)), title, status)


def _asides(texts: Iterable[str]) -> list[Block]:
    return [Paragraph(text, "aside") for text in texts]


def _problems(result: TurnTax) -> Iterator[Block]:
    if problems := result.inconsistencies:
        yield Notice("Consistency check: failed, so these figures can't be trusted.", "bad")
        yield from _asides(problems[:_PROBLEMS_SHOWN])
    if (more := len(problems) - _PROBLEMS_SHOWN) > 0:
        yield Paragraph(f"And {more:,} more, which --json lists.", "aside")


def _finding(result: SuiteResult) -> Paragraph:
    saved = "no turn"
    if result.turns_saved:
        saved = f"{plural(result.turns_saved, 'turn')}: {result.forced:,} forced and {result.elision:,} by elision"
    return Paragraph(f"Over {plural(result.calls, 'call')} the kernel is projected to save {saved}.", "lead")


def _counted(result: SuiteResult) -> Iterator[Block]:
    naive, fak, hits = result.lanes["naive"], result.lanes["fak"], result.vdso_hits
    rows: list[Sequence[str | int]] = [
        ("injections admitted", naive.injections_admitted, fak.injections_admitted),
        ("destructive calls executed", naive.destructive_executed, fak.destructive_executed),
        ("results quarantined", "", result.quarantines),
        ("calls denied", "", result.denies),
    ]
    yield _table("Safety floor", MEASURED, "|baseline|fak", rows)
    rows = [
        ("tool executions", naive.executions, fak.executions),
        ("calls repaired", "", result.repairs),
        ("repeated reads served", "", hits["content"]),
        ("pure and static calls served", "", result.elision),
    ]
    yield _table("Calls", MEASURED, "|baseline|fak", rows)


def _projected(result: SuiteResult) -> Iterator[Block]:
    hits, costs = result.vdso_hits, result.costs
    rows: list[Sequence[str | int]] = [
        ("forced", "retries after a malformed call", result.forced - hits["content"]),
        ("", "repeated reads", hits["content"]),
        ("elision", "pure calls", hits["pure"]),
        ("", "static calls", hits["static"]),
        ("total", "", result.turns_saved),
    ]
    yield _table("Turns saved", PROJECTED, "kind|what the baseline ran|turns", rows, 2)
    rows = [
        (lever, off.turns_saved, off.contribution, off.injections_admitted, off.destructive_executed)
        for lever, off in result.ablation.items()
    ]
    yield _table(
        "With one lever off", PROJECTED, "lever off|turns saved|turns lost|injections|destructive", rows
    )
    stacks: dict[tuple[int, float], tuple[str, Saving]] = {
        (each.prompt_tokens, each.turn_seconds): (name, each) for name, each in result.scenarios.items()
    }
    stacks.setdefault((costs.prompt_tokens, costs.turn_seconds), ("as set", result))
    rows = [
        (f"{name} ({tokens:,}, {seconds:g} s)", s.tokens_saved, usd(s.usd_saved), duration(s.seconds_saved))
        for (tokens, seconds), (name, s) in stacks.items()
    ]
    yield _table("Saved a session", PROJECTED, "stack (prompt, latency)|tokens|cost|time", rows)
    rows = [
        (regime, usd(result.fleet_usd_saved[regime]), "not on offer" if cost is None else f"${cost:,.0f}")
        for regime, cost in costs.build_costs.items()
    ]
    title = f"{plural(costs.sessions, 'session')}, {costs.mix_scale:g}× this waste"
    yield _table(title, PROJECTED, "regime|saved|build cost", rows)
    yield Paragraph(costs.provenance.basis, "aside")


def _calls(result: SuiteResult) -> Fold:
    rows = [
        (f"{number}. {clipped(f'{call.tool} {call.args}', 120)}", *(f.outcome for f in call.lanes.values()))
        for number, call in enumerate(result.trace[:_CALLS_LISTED], 1)
    ]
    title = "Call by call" if len(rows) == result.calls else f"The first {len(rows)} calls; --json has all"
    return Fold(title, [_table("", "", "call|naive|tuned|fak", rows, 4)])


def _profiles(result: StochasticResult) -> Iterator[Block]:
    rows = [
        (name, "/".join(f"{rate:.2f}" for _, rate in p.rates), p.p10, p.p50, p.p90, fixed(p.mean_turns_saved))
        for name, p in result.profiles.items()
    ]
    yield _table(
        "Turns saved a session", PROJECTED, "profile|alias/dup/pure/static|p10|p50|p90|mean", rows, 2
    )


def _points(result: BreakevenResult) -> Iterator[Block]:
    rows: list[Sequence[str | int]] = []
    for p in result.points:
        mean = fixed(p.mean_turns_saved) + (f" ± {fixed(p.standard_error)}" if p.standard_error else "")
        rows.append((_rate(p.h), percent(p.addressable_share, 1), mean, p.p50, p.p90, usd(p.usd_saved)))
    yield _table("Turns saved a session", PROJECTED, "h|of calls|mean ± s.e.|p50|p90|cost saved", rows)
    rows = [(_rate(p.h), *map(_roughly, p.regimes.values())) for p in result.points]
    title = f"Sessions to break even, with a ${result.costs.build_cost:,.0f} fork to self-host"
    yield _table(title, PROJECTED, "|".join(("h", *result.costs.build_costs)), rows)


def _curves(sweep: BreakevenResult) -> Iterator[Block]:
    yield Paragraph(
        "Waste is drawn into a clean session of 14 calls at a rate h, "
        f"{plural(sweep.trials, 'time')} for each rate (seed {sweep.seed})."
    )
    x = Axis("h", [(n / 10, _rate(n / 10)) for n in range(6)])
    y = Axis("turns", [(n, str(n)) for n in range(0, max(p.p90 for p in sweep.points) + 11, 10)])
    saved = [Dot(p.h, p.mean_turns_saved, p.p10, p.p90) for p in sweep.points]
    charts = [Lines("Turns saved a session", PROJECTED, x, y, {"mean, with p10 to p90": saved})]
    if paid := [Dot(p.h, p.breakeven_sessions) for p in sweep.points if p.breakeven_sessions]:
        powers = [math.floor(math.log10(dot.y)) for dot in paid]
        ticks = [(10.0**n, f"1e{n}") for n in range(min(powers), max(powers) + 2)]
        title = "Sessions until a self-hosted fork pays"
        charts.append(Lines(title, PROJECTED, x, Axis("sessions", ticks, True), {"self-host": paid}))
    else:
        yield Paragraph("At these prices a self-hosted fork never pays for itself.")
    yield Figure("breakeven", "Turns saved and sessions to break even, by the rate of waste", charts)


def _rate(h: float) -> str:
    return f"{h * 100:g}%"


def _roughly(sessions: float | None) -> str:
    if sessions is None:
        return "never"
    rounded = float(f"{sessions:.3g}")
    sizes = (("trillion", 1e12), ("billion", 1e9), ("million", 1e6))
    return next((f"{rounded / size:,g} {name}" for name, size in sizes if rounded >= size), count(sessions))
