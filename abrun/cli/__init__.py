"""The `abrun` command. Commands are thin, and import what is heavy only when they run."""

import atexit
import gc
import os
import sys
from contextlib import suppress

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
    _spare_idle_work()
    from abrun.cli import audit, experiments, guard, inject, relay, reports, turntax

    for commands in (inject, experiments, reports, turntax, audit, guard, relay):
        commands.register(app, bench)
    app.add_typer(bench, name="bench")
    try:
        app(prog_name="abrun")
    except (UsageError, OSError) as error:
        from abrun.redaction import Redactor
        from abrun.report.text import printable

        with suppress(OSError):  # The terminal may have been closed.
            print(f"Error: {printable(Redactor()(str(error)))}", file=sys.stderr)
        sys.exit(2)


def _spare_idle_work() -> None:
    """Together these are over a quarter of a short command's CPU time."""
    gc.set_threshold(20_000)  # Imports make few cycles. Much higher, and a long-running gateway would grow.
    atexit.register(gc.freeze)  # Nor need they be collected on the way out.
    # NumPy's BLAS threads would spin, with no work coming.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
