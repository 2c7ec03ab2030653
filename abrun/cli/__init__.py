"""The `abrun` command. Commands are thin, and import what is heavy only when they run."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from abrun.errors import UsageError

try:
    import typer
except ModuleNotFoundError:
    sys.exit(
        "Error: abrun was installed with --no-deps, which serves only the decorator. Install it without that."
    )


def make_app() -> typer.Typer:
    from abrun.cli import audit, experiments, guard, reports, turntax

    app = typer.Typer(
        help="Paired A/B experiments on tool-calling agents: what a fault costs, and what a fix wins back.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Importing rich would double the time that --help takes.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in (experiments, reports, turntax, audit, guard):
        app.add_typer(module.app)
    bench = typer.Typer(help="Measure the kernel's and the gateway's overhead.", no_args_is_help=True)
    bench.command()(turntax.kernel)
    bench.command()(guard.guard_hop)
    app.add_typer(bench, name="bench")
    return app


def main() -> None:
    _spare_idle_work()
    try:
        make_app()(prog_name="abrun")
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
