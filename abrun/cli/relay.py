from typing import Annotated

import typer


def register(app: typer.Typer, bench: typer.Typer) -> None:
    app.command("mcp-relay", context_settings={"allow_interspersed_args": False})(mcp_relay)


def mcp_relay(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="Starts the MCP server, on stdio.")
    ],
) -> None:
    """Stand between an --agent program and its MCP server, so that faults reach the server's tools.

    Outside a run, everything passes through.
    """
    from abrun.players.program.relay import relay

    raise typer.Exit(relay(command))
