"""`abrun guard`, `mcp-relay` and `bench guard-hop`."""

from typing import Annotated

import typer
from typer import Option

from abrun.cli.options import AsJson
from abrun.cli.output import write_outputs
from abrun.errors import UsageError

app = typer.Typer()


@app.command()
def guard(
    upstream: Annotated[str, Option(metavar="URL", help="The provider's base URL, with or without /v1.")],
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 picks a free one.")
    ] = 8080,
    policy: Annotated[
        str | None,
        Option(metavar="FILE|PRESET", help="Rules, and the tools' effects. For example claude-code."),
    ] = None,
    serve_inline: Annotated[
        bool, Option("--serve-inline", help="Answer a repeated stable read without the client running it.")
    ] = False,
) -> None:
    """Put the kernel between any agent and its provider."""
    import asyncio

    from abrun.guard.gateway import Gateway
    from abrun.report.guard import print_decision, print_problem, print_start
    from abrun.traces.presets import load_policy

    rules = None if policy is None else load_policy(policy)
    gateway = Gateway(upstream, rules, serve_inline=serve_inline, told=print_decision, warned=print_problem)
    asyncio.run(gateway.run(port, lambda url: print_start(url, str(gateway.target), rules, serve_inline)))


@app.command(context_settings={"allow_interspersed_args": False})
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


def guard_hop(
    gateway_url: Annotated[
        str | None, Option(metavar="URL", help="A gateway that is already running.")
    ] = None,
    direct_url: Annotated[str | None, Option(metavar="URL", help="With --gateway-url: its upstream.")] = None,
    reps: Annotated[int, Option(min=10, max=100_000, metavar="N", help="Requests on each path.")] = 500,
    cache_model: Annotated[
        str | None, Option(metavar="local|NAME", help="Also measure prompt-cache preservation on this model.")
    ] = None,
    cache_url: Annotated[
        str | None,
        Option(metavar="URL", help="The OpenAI-compatible server of a --cache-model that isn't local."),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Write the row here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Time a request through the gateway against the same one sent directly."""
    if (gateway_url is None) != (direct_url is None):
        raise UsageError("--gateway-url and --direct-url go together.")
    if (cache_url is None) != (cache_model in (None, "local")):
        raise UsageError("Give --cache-model local, or --cache-model NAME with its --cache-url.")
    import asyncio
    from pathlib import Path

    from abrun.guard.bench.measure import measure_row
    from abrun.report.guard_hop import print_row
    from abrun.traces.kernel_bench import measure_kernel

    if out and not Path(out).parent.is_dir():
        raise UsageError(f"Can't write {out}: there is no such folder.")
    urls = (gateway_url, direct_url) if gateway_url is not None and direct_url is not None else None
    row = asyncio.run(measure_row(measure_kernel, reps, urls, cache_model, cache_url))
    text = row.model_dump_json(indent=2, exclude_none=True)
    if out:
        write_outputs({Path(out): f"{text}\n"})
    if as_json:
        print(text)
    else:
        print_row(row)
