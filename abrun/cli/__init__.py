"""The `abrun` command. Commands are thin, and import what is heavy only when they run."""

import gc
import sys

import typer

from abrun.errors import UsageError

app = typer.Typer(
    help="Paired A/B experiments on tool-calling agents: what a fault costs, and what a fix wins back.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
bench = typer.Typer(help="Measure the kernel's and the gateway's overhead.", no_args_is_help=True)


def main() -> None:
    gc.set_threshold(20_000)  # The default collects so often that imports and long runs both take longer.
    from abrun.cli import audit, experiments, guard, reports, turntax

    for commands in (experiments, reports, turntax, audit, guard):
        commands.register(app, bench)
    app.add_typer(bench, name="bench")
    try:
        app(prog_name="abrun")
    except (UsageError, OSError) as error:
        from abrun.report.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
