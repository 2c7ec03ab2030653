"""`abrun turntax` and `bench kernel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from abrun.cli.options import AsJson, with_flags
from abrun.cli.output import write_outputs
from abrun.errors import UsageError

if TYPE_CHECKING:
    from abrun.flags import Flag
    from abrun.traces.turntax.results import TurnTax

app = typer.Typer()


def _cost_flags() -> dict[str, "Flag"]:
    from abrun.flags import flags_of
    from abrun.traces.turntax.costs import Costs

    return flags_of(Costs)


@app.command(cls=with_flags(_cost_flags))
def turntax(
    context: typer.Context,
    page: Annotated[
        Path | None, typer.Argument(metavar="[PAGE]", help="Where --html writes. Default: turntax.html.")
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="airline (the default), happy, or a trace file.")
    ] = None,
    no_vdso: Annotated[bool, typer.Option("--no-vdso", help="Run with the cache off.")] = False,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="Sample four error profiles.")] = False,
    breakeven: Annotated[bool, typer.Option("--breakeven", help="Sweep the hit rate, and price it.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Write a page that plays the trace.")] = False,
    selfcheck: Annotated[bool, typer.Option("--selfcheck", help="Check the page's lanes.")] = False,
    trials: Annotated[
        int | None,
        typer.Option(min=1, max=1_000_000, help="Sessions a row. Default: 200, or 1,000 for break-even."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the sweeps.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Replay frozen traces through the kernel: the safety floor, and the turns saved."""
    from abrun.files import validated
    from abrun.traces.turntax.airline import SUITES
    from abrun.traces.turntax.costs import Costs
    from abrun.traces.turntax.playback import self_check
    from abrun.traces.turntax.suite import find_trace, run_suite
    from abrun.traces.turntax.sweeps import BREAKEVEN_TRIALS, PROFILE_TRIALS, Sweeper

    if stochastic and (breakeven or html or selfcheck):
        raise UsageError("--stochastic is a report of its own. Run it apart from --breakeven and the page.")
    if suite is not None and (stochastic or breakeven) and not (html or selfcheck):
        raise UsageError("The sweeps draw their own sessions, so they take no --suite.")
    if page and not html:
        raise UsageError(f"To replay {page}, put --suite before it; to write the page there, --html.")
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"Give --html a name that ends in .html, not {page}.")
    costs = validated(Costs, context.obj, "The cost model")
    sweeper = Sweeper(
        trials or (PROFILE_TRIALS if stochastic else BREAKEVEN_TRIALS), seed=seed, vdso=not no_vdso
    )
    trace = find_trace("airline" if suite is None else suite)
    others = [other for other in SUITES.values() if other is not trace] if html or selfcheck else []
    suites = [run_suite(each, costs, vdso=not no_vdso) for each in (trace, *others)]
    sweep = sweeper.breakeven(costs) if html or breakeven else None
    if html and sweep:
        from abrun.report.render.html import page as as_page
        from abrun.report.turntax import turntax_page

        write_outputs({page or Path("turntax.html"): as_page(turntax_page(suites, sweep))})
    result: TurnTax = sweep if sweep and breakeven else suites[0]
    if selfcheck or stochastic:
        result = self_check(suites) if selfcheck else sweeper.stochastic()
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from abrun.report.render.terminal import print_document
        from abrun.report.turntax import turntax_document

        print_document(turntax_document(result))
    raise typer.Exit(1 if result.inconsistencies else 0)


def kernel(as_json: AsJson = False) -> None:
    """Time the kernel's decision in process, against a spawned process that makes the same one."""
    from abrun.report.render.terminal import print_document
    from abrun.report.turntax import bench_document
    from abrun.traces.kernel_bench import measure_kernel

    bench = measure_kernel()
    if as_json:
        print(bench.model_dump_json(indent=2))
    else:
        print_document(bench_document(bench))
    raise typer.Exit(0 if bench.same_decision else 1)
