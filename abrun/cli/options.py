"""Options that several commands take, and the flags that come from the fields of settings."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

if TYPE_CHECKING:
    from abrun.flags import Flag

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder. [default: a new one in runs/]")]
Cassettes = Annotated[
    Path | None, Option(metavar="DIR", help="The cassettes' folder, if not inside the run's.")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Play the trials on this Dask scheduler.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate requests and cost, and send nothing.")]


def with_flags(load: Callable[[], Mapping[str, "Flag"]]) -> type[TyperCommand]:
    """A class for commands that take declared flags, and find the given values by key in `context.obj`.

    The flags are loaded once the command is chosen, since settings import pydantic and `abrun --help` must not.
    """

    class CommandWithFlags(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            flags = {key: flag for key, flag in load().items() if self.name in flag.commands}
            self.params = [*_as_parameters(flags), *self.params]
            rest = super().parse_args(ctx, args)
            ctx.obj = {key: flag.read(texts) for key, flag in flags.items() if (texts := ctx.params.pop(key))}
            return rest

    return CommandWithFlags


def _as_parameters(flags: Mapping[str, "Flag"]) -> list[Any]:
    """Typer makes parameters from a function's signature. They collect text, which the settings validate."""
    from abrun.flags import Switch

    def command() -> None: ...

    parameters = [
        Parameter(
            key,
            Parameter.KEYWORD_ONLY,
            default=Option(None, *flag.names, metavar=flag.metavar, help=flag.description),
            annotation=bool if isinstance(flag, Switch) else list[str],
        )
        for key, flag in flags.items()
    ]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False)
    app.command()(command)
    return typer.main.get_command(app).params
