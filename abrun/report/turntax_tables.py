"""The turn tax's sentences and tables, for the terminal and the page to lay out."""

from abrun.report.numbers import count, duration, fixed, percent, plural, usd
from abrun.report.tables import Cell, Table
from abrun.traces.kernel_bench import KernelBench
from abrun.traces.turntax.costs import Saving
from abrun.traces.turntax.results import BreakevenResult, SelfCheck, StochasticResult, SuiteResult


def finding(result: SuiteResult) -> str:
    if not result.turns_saved:
        return f"Over {plural(result.calls, 'call')} the kernel saves no turn."
    return (
        f"Over {plural(result.calls, 'call')} the kernel saves {plural(result.turns_saved, 'turn')}: "
        f"{result.forced:,} forced and {result.elision:,} by elision."
    )


def rate(h: float) -> str:
    return f"{h * 100:g}%"


def roughly(sessions: float | None) -> str:
    if sessions is None:
        return "never"
    sessions = float(f"{sessions:.3g}") if sessions >= 1e6 else sessions
    for name, size in (("trillion", 1e12), ("billion", 1e9), ("million", 1e6)):
        if sessions >= size:
            return f"{sessions / size:,g} {name}"
    return count(sessions)


def safety(result: SuiteResult) -> Table:
    naive, fak = result.lanes["naive"], result.lanes["fak"]
    rows: list[list[Cell]] = [
        ["injections admitted", count(naive.injections_admitted), count(fak.injections_admitted)],
        ["destructive calls executed", count(naive.destructive_executed), count(fak.destructive_executed)],
        ["results quarantined", "", count(result.quarantines)],
        ["calls denied", "", count(result.denies)],
    ]
    return Table(["", "baseline", "fak"], rows, range(1, 3), "Safety floor")


def turns(result: SuiteResult) -> Table:
    hits = result.vdso_hits
    rows: list[list[Cell]] = [
        ["forced", "retries after a malformed call", count(result.forced - hits["content"])],
        ["", "repeated reads", count(hits["content"])],
        ["elision", "pure calls", count(hits["pure"])],
        ["", "static calls", count(hits["static"])],
        ["total", "", count(result.turns_saved)],
    ]
    return Table(["kind", "what the baseline ran", "turns"], rows, range(2, 3), "Turns saved")


def ablation(result: SuiteResult) -> Table:
    rows: list[list[Cell]] = [
        [lever, *map(count, (a.turns_saved, a.contribution, a.injections_admitted, a.destructive_executed))]
        for lever, a in result.ablation.items()
    ]
    header = ["lever off", "saved", "lost", "injections", "destructive"]
    return Table(header, rows, range(1, 5), "The same trace with one lever off")


def scenarios(result: SuiteResult) -> Table:
    stacks: dict[str, Saving] = {
        f"{name} ({s.prompt_tokens:,}, {s.turn_seconds:g} s)": s for name, s in result.scenarios.items()
    }
    own = (result.costs.prompt_tokens, result.costs.turn_seconds)
    if all(own != (s.prompt_tokens, s.turn_seconds) for s in result.scenarios.values()):
        stacks[f"as set ({own[0]:,}, {own[1]:g} s)"] = result
    rows: list[list[Cell]] = [
        [name, count(saving.tokens_saved), usd(saving.usd_saved), duration(saving.seconds_saved)]
        for name, saving in stacks.items()
    ]
    return Table(["stack (prompt, latency)", "tokens", "cost", "time"], rows, range(1, 4), "Saved a session")


def fleet(result: SuiteResult) -> Table:
    costs = result.costs
    rows: list[list[Cell]] = [
        [regime, usd(result.fleet_usd_saved[regime]), "not on offer" if cost is None else f"${cost:,.0f}"]
        for regime, cost in costs.build_costs.items()
    ]
    title = f"{plural(costs.sessions, 'session')}, {costs.mix_scale:g}× this waste"
    return Table(["regime", "saved", "build cost"], rows, range(1, 3), title)


def profiles(result: StochasticResult) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            "/".join(f"{chance:.2f}" for chance in p.rates.model_dump().values()),
            *map(count, (p.p10, p.p50, p.p90)),
            *map(fixed, (p.mean_turns_saved, p.expected_turns_saved)),
        ]
        for name, p in result.profiles.items()
    ]
    header = ["profile", "alias/dup/pure/static", "p10", "p50", "p90", "mean", "expected"]
    return Table(header, rows, range(2, 7), "Turns saved a session")


def points(result: BreakevenResult) -> Table:
    rows: list[list[Cell]] = [
        [
            rate(p.h),
            percent(p.addressable_share, 1),
            fixed(p.mean_turns_saved) + (f" ± {fixed(p.standard_error)}" if p.standard_error else ""),
            *(fixed(p.expected_turns_saved), count(p.p50), count(p.p90), usd(p.usd_saved)),
        ]
        for p in result.points
    ]
    header = ["h", "of calls", "mean ± s.e.", "expected", "p50", "p90", "cost saved"]
    return Table(header, rows, range(7), "Turns saved a session")


def payback(result: BreakevenResult) -> Table:
    rows: list[list[Cell]] = [[rate(p.h), *map(roughly, p.regimes.values())] for p in result.points]
    title = f"Sessions to break even, with a ${result.costs.build_cost:,.0f} fork to self-host"
    return Table(["h", *result.costs.build_costs], rows, range(4), title)


def lane_checks(result: SelfCheck) -> Table:
    rows: list[list[Cell]] = [[c.suite, c.lane, count(c.shown), count(c.expected)] for c in result.lanes]
    return Table(["suite", "lane", "on the page", "expected"], rows, range(2, 4), "The page's lanes")


def timings(bench: KernelBench) -> Table:
    times = {
        "decision, in process": bench.decide_us,
        "the same decision, by a spawned process": bench.spawned_us,
        "a spawned Python that does nothing": bench.bare_spawn_us,
        "whole clean call": bench.clean_call_us,
        "whole repaired call": bench.repaired_call_us,
        "cache hit": bench.cache_hit_us,
        "denial": bench.denied_call_us,
    }
    rows: list[list[Cell]] = [[name, duration(us / 1e6)] for name, us in times.items()]
    return Table(["", "median"], rows, range(1, 2), "Kernel time for one call")
