"""The turn tax and the kernel benchmark in the terminal."""

from rich.console import Console

from abrun.provenance import Measured
from abrun.report import turntax_tables as tables
from abrun.report.console import console
from abrun.report.numbers import count, plural
from abrun.report.tables import Table
from abrun.report.terminal import WIDTH, laid_out, styled
from abrun.traces.kernel_bench import KernelBench
from abrun.traces.turntax.results import BreakevenResult, SelfCheck, StochasticResult, SuiteResult, TurnTax

_PROBLEMS_SHOWN = 10


def print_turntax(result: TurnTax) -> None:
    out = console(max_width=WIDTH)
    if isinstance(result, SuiteResult):
        _print_suite(out, result)
    elif isinstance(result, SelfCheck):
        _print_table(out, tables.lane_checks(result), "MEASURED")
    else:
        _print_sweep(out, result)
    for caveat in result.caveats:
        out.print(caveat)
    tone = "bold red" if result.inconsistencies else "green"
    out.print(styled(f"Consistency check: {result.consistency_check}", tone))
    for problem in result.inconsistencies[:_PROBLEMS_SHOWN]:
        out.print(f"  {problem}")
    if len(result.inconsistencies) > _PROBLEMS_SHOWN:
        out.print(f"  and {len(result.inconsistencies) - _PROBLEMS_SHOWN:,} more, which --json lists")


def print_bench(bench: KernelBench) -> None:
    out = console(max_width=WIDTH)
    _print_table(out, tables.timings(bench), "MEASURED")
    if bench.same_decision:
        hook, bare = (float(f"{us / bench.decide_us:.2g}") for us in (bench.spawned_us, bench.bare_spawn_us))
        out.print(
            f"In process, the decision is about {count(hook)} times as fast as in a spawned hook, and "
            f"{count(bare)} times as fast as a spawn with no imports."
        )
    else:
        out.print(styled("The spawned process decided otherwise, so the two can't be compared.", "bold red"))
    out.print(styled(bench.provenance.disclosure, "dim"))


def _print_suite(out: Console, result: SuiteResult) -> None:
    out.print(styled(f"Turn tax: {result.suite}{'' if result.vdso else ', vDSO off'}", "bold"))
    out.print(tables.finding(result), end="\n\n")
    for counted in (tables.safety, tables.turns, tables.ablation):
        _print_table(out, counted(result), "MEASURED")
    for priced in (tables.scenarios, tables.fleet):
        _print_table(out, priced(result), "PROJECTED")
    out.print(styled(f"PROJECTED: {result.costs.provenance.basis}", "dim"))


def _print_sweep(out: Console, result: StochasticResult | BreakevenResult) -> None:
    heading = f"Turn tax: {plural(result.trials, 'synthetic session')} a row, seed {result.seed}"
    out.print(styled(heading + ("" if result.vdso else ", vDSO off"), "bold"), end="\n\n")
    if isinstance(result, StochasticResult):
        _print_table(out, tables.profiles(result), "MEASURED")
    else:
        _print_table(out, tables.points(result), "MEASURED; cost PROJECTED")
        _print_table(out, tables.payback(result), "PROJECTED")
    source = result.provenance
    out.print(styled(source.disclosure if isinstance(source, Measured) else source.basis, "dim"))


def _print_table(out: Console, table: Table, status: str) -> None:
    out.print(styled(table.title, "bold") + styled(f"  {status}", "dim"))
    out.print(laid_out(table))
    out.print()
