"""`abrun report`, `abrun show` and `abrun check`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write here instead of in RUN.")] = None,
) -> None:
    """Write a run's report.html, report.md with its figures, and episodes.csv."""
    from abrun.record.store import RunFolder
    from abrun.report.run.publish import write_report
    from abrun.report.run.recount import recount
    from abrun.report.run.terminal import print_written

    folder = RunFolder(run)
    counts = recount(folder)
    print_written(counts.result, write_report(folder, counts, out or folder.path))
    raise typer.Exit(1 if counts.result.differences else 0)


@app.command()
def show(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run's folder. Default: the bundled recording.")
    ] = None,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="Default: a typical pair of the worst that happened.")
    ] = None,
    injector: Annotated[
        str | None, typer.Option(metavar="NAME", help="The fault. Or none, placebo or rerun.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="TOOL", help="The tool that the fault struck.")
    ] = None,
    symptom: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pair with this symptom, such as harmed.")
    ] = None,
    case: Annotated[str | None, typer.Option(metavar="NAME", help="A pair of this case.")] = None,
    twin: Annotated[
        bool, typer.Option("--twin", help="Set the faulted episode beside its clean twin.")
    ] = False,
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The arm to set beside the first, or beside its twin.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="In a matrix, the model.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="In a matrix, the task.")] = None,
    control: Annotated[
        str | None, typer.Option(metavar="NAME", help="no-fault, every-retry or unrepairable.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Unfold the shared turns and cut nothing short.")
    ] = False,
) -> None:
    """Show one pair's transcripts side by side."""
    from abrun.record.store import RunFolder, bundled_run
    from abrun.report.run.choice import Wanted
    from abrun.report.run.show import print_pair

    wanted = Wanted(trial, injector, arm, model, task, control, target, twin, symptom, case)
    print_pair(RunFolder(run or bundled_run()), wanted, full=full)


@app.command()
def check(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Result files, or folders of them.")],
) -> None:
    """Refuse a result whose figures have no status, or don't follow from its record, and a report that doesn't."""
    from abrun.report.check.files import check_all
    from abrun.report.check.outcomes import print_checked

    raise typer.Exit(0 if print_checked(check_all(paths)) else 1)
