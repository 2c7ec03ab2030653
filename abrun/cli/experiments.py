"""`abrun scan`, `inject`, `gate`, `run`, `resume`, `replay` and `list`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from abrun.cli.options import AsJson, Cassettes, Cluster, DryRun, Out, with_flags
from abrun.cli.output import reserved_stdout, unless_the_reader_left

if TYPE_CHECKING:
    from abrun.flags import Flag
    from abrun.record.results import RunResult
    from abrun.settings import Experiment, Limits


def _flags() -> dict[str, "Flag"]:
    from abrun.options import FLAGS

    return FLAGS


app, _WITH_FLAGS = typer.Typer(), with_flags(_flags)


@app.command("gate", cls=_WITH_FLAGS, help="Decide whether a new version may ship: pass, block or undecided.")
@app.command(
    "inject", cls=_WITH_FLAGS, help="Measure what a fault costs, and what a fix or a new version changes."
)
@app.command("scan", cls=_WITH_FLAGS, help="Find where an agent breaks: each fault at each tool.")
def experiment_from_flags(
    context: typer.Context,
    cluster: Cluster = None,
    out: Out = None,
    cassettes: Cassettes = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    from abrun.options import from_options

    experiment = from_options(
        f"abrun {context.info_name}",
        context.obj | {kind: context.info_name == kind for kind in ("scan", "gate")},
    )
    _start(experiment, dry_run, as_json, out=out, cassettes=cassettes, cluster=cluster)


@app.command(cls=_WITH_FLAGS)
def run(
    context: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The experiment.")],
    cluster: Cluster = None,
    out: Out = None,
    cassettes: Cassettes = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a matrix of models x tasks x injectors x arms."""
    reuse, limits = context.obj.pop("reuse", None), _limits(context)
    _start(file, dry_run, as_json, out=out, cassettes=cassettes, limits=limits, reuse=reuse, cluster=cluster)


@app.command(cls=_WITH_FLAGS)
def resume(
    context: typer.Context,
    run: Annotated[Path, Argument(metavar="RUN", help="The run's folder.")],
    cluster: Cluster = None,
    cassettes: Cassettes = None,
    as_json: AsJson = False,
) -> None:
    """Finish an interrupted run, without paying twice for any reply."""
    from abrun import api
    from abrun.cli.progress import shown_progress

    with shown_progress() as show:
        result = api.resume(
            run, limits=_limits(context), cassettes=cassettes, cluster=cluster, on_progress=show
        )
    _finish(result, as_json)


@app.command()
def replay(
    run: Annotated[
        Path | None, Argument(metavar="[RUN]", help="A run's folder. [default: the bundled one]")
    ] = None,
    task: Annotated[str | None, Option(help="Run this task's tools and check again, with the arms.")] = None,
    code: Annotated[
        list[str] | None, Option(metavar="FILE.py", help="With --task: another file that the run needs.")
    ] = None,
    agent: Annotated[
        list[str] | None,
        Option(
            metavar="COMMAND", help="Run your program against the recorded replies. One for each program."
        ),
    ] = None,
    cassettes: Cassettes = None,
    as_json: AsJson = False,
) -> None:
    """Run a recording again, offline, and compare."""
    from abrun import api

    with reserved_stdout():
        result = api.replay(run, task=task, code=code or (), agent=agent or (), cassettes=cassettes)
    _finish(result, as_json)


@app.command("list")
def list_names(as_json: AsJson = False) -> None:
    """Show the built-in injectors, tasks and arms."""
    from abrun.experiment.catalog import listing

    if as_json:
        print(json.dumps(listing(), indent=1))
        return
    for kind, items in listing().items():
        print(f"{kind.capitalize()}:", *(f"  {name:<17}{line}" for name, line in items.items()), "", sep="\n")
    print("Your own: --task FILE.py, --injector FILE.py:NAME, --arms baseline,FILE.py:NAME")


def _limits(context: typer.Context) -> "Limits":
    from abrun.files import validated
    from abrun.settings import Limits

    return validated(Limits, context.obj, "abrun")


def _start(experiment: "Experiment | Path", dry_run: bool, as_json: bool, **options: Any) -> None:
    from abrun import api
    from abrun.cli.progress import shown_progress

    if dry_run:
        from abrun.report.estimate import describe_estimate

        with reserved_stdout():
            estimate = api.estimate(experiment)
        print(estimate.model_dump_json(indent=1) if as_json else describe_estimate(estimate))
        return
    with shown_progress() as show:
        result = api.run(experiment, on_progress=show, **options)
    _finish(result, as_json)


def _finish(result: "RunResult", as_json: bool) -> None:
    with unless_the_reader_left():
        _print(result, as_json)
    raise typer.Exit(result.exit_status)


def _print(result: "RunResult", as_json: bool) -> None:
    if as_json:
        from abrun.report.text import printable

        print(result.model_dump_json(indent=1, ensure_ascii=True), flush=True)
        for problem in filter(None, [*result.problems, result.stop_reason]):
            print(printable(problem), file=sys.stderr)
    else:
        from abrun.report.run.terminal import print_result

        print_result(result)
