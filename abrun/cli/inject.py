"""`abrun inject` and `abrun scan`, which take the same options."""

import json
from typing import Annotated, Any

import typer
from typer import Option

from abrun.cli import options
from abrun.cli.experiments import start
from abrun.errors import UsageError


def experiment(
    context: typer.Context,
    model: Annotated[
        str | None,
        Option(help="local, local/FILE.gguf, gemini-*, openai/NAME or any litellm name. [default: local]"),
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The server, if not the provider's own.")
    ] = None,
    task: Annotated[str | None, Option(help="A built-in task, or FILE.py. [default: airline]")] = None,
    injectors: Annotated[
        list[str] | None,
        Option(
            "--injector",
            "--injectors",
            metavar="A,B",
            help="Built-in faults, FILE.py:NAME, or all. See `abrun list`. "
            "[default: alias; in a scan error, lost-reply, empty, stale and alias]",
        ),
    ] = None,
    target: Annotated[str | None, Option(metavar="TOOL", help="The tool that the fault strikes.")] = None,
    at: Annotated[int | None, Option(metavar="N", help="Strike the Nth call that the fault fits.")] = None,
    rate: Annotated[
        list[str] | None,
        Option(metavar="P,Q", help="Strike each call with this chance. Several give a curve."),
    ] = None,
    probability: Annotated[
        float | None, Option(help="The chance that a fault which strikes once takes a call that it could.")
    ] = None,
    every_retry: Annotated[bool, Option("--every-retry", help="Strike every call to the target.")] = False,
    arms: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="Each is compared with the first. [default: baseline,fak; in a scan baseline]"
        ),
    ] = None,
    trials: Annotated[
        int | None,
        Option(help="[default: 3, or one for each case; at most 100 with --until-decided, and 40 in a scan]"),
    ] = None,
    until_decided: Annotated[
        bool, Option("--until-decided", help="Stop once the finding is certain.")
    ] = False,
    margin: Annotated[
        float | None,
        Option(metavar="SHARE", help="Be a gate: block an arm that completes this much less than the first."),
    ] = None,
    seed: Annotated[int, Option(help="Seeds the faults, and the local model.")] = 0,
    max_turns: Annotated[
        int | None,
        Option(help="A hard turn cap. [default: the task's or 12, and 6 past the clean twin under a fault]"),
    ] = None,
    pairing: Annotated[
        str, Option(help="shared: episodes share replies until they diverge. Or independent.")
    ] = "shared",
    no_controls: Annotated[bool, Option("--no-controls", help="Skip the three controls.")] = False,
    policy: Annotated[
        str | None, Option(metavar="FILE", help="Rules on the tools, and their effects.")
    ] = None,
    agent: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="Run your own agent. Given twice, each is an arm.")
    ] = None,
    check: Annotated[
        str | None, Option(metavar="COMMAND", help="With --agent: exits 0 if the task was done.")
    ] = None,
    cases: Annotated[
        str | None, Option(metavar="FILE", help="With --agent: JSONL or CSV, an instance a row.")
    ] = None,
    fault_at: Annotated[
        str | None,
        Option(help="With --agent: tool, inside the program; or wire, for the model alone. [default: tool]"),
    ] = None,
    price: Annotated[
        str | None,
        Option(metavar="IN,OUT[,CACHED]", help="US dollars per million tokens, in place of the table's."),
    ] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds the key.")
    ] = None,
    temperature: Annotated[float | None, Option(help="[default: the provider's]")] = None,
    max_tokens: Annotated[int | None, Option(help="The longest reply. [default: the provider's]")] = None,
    reasoning_effort: Annotated[
        str | None, Option(help="Such as low or high. [default: the provider's]")
    ] = None,
    param: Annotated[
        list[str] | None, Option(metavar="NAME=JSON", help="Another request parameter, such as top_p=0.9.")
    ] = None,
    header: Annotated[
        list[str] | None,
        Option(metavar="'NAME: VALUE'", help="A request header. '$VARIABLE' reads a variable."),
    ] = None,
    tool_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For one tool call. [default: 60]")
    ] = None,
    agent_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For one --agent episode. [default: 600]")
    ] = None,
    request_timeout: options.RequestTimeout = None,
    concurrency: options.Concurrency = None,
    max_requests: options.MaxRequests = None,
    max_cost: options.MaxCost = None,
    reuse: options.Reuse = None,
    cluster: options.Cluster = None,
    out: options.Out = None,
    cassettes: options.Cassettes = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
) -> None:
    from abrun.settings import from_options

    settings = from_options(
        f"abrun {context.info_name}",
        {
            "name": model,
            "base_url": base_url,
            "api_key_env": api_key_env,
            "price": price and _price(price),
            "temperature": temperature,
            "max_tokens": max_tokens,
            "reasoning_effort": reasoning_effort,
            "params": {name: _value(text) for name, text in _named("--param", "=", param).items()},
            "headers": _named("--header", ":", header),
        },
        _split(injectors),
        {"target": target, "probability": probability, "every_retry": every_retry, "at": at},
        [_rate(text) for text in _split(rate)],
        scan=context.info_name == "scan",
        tasks=task,
        arms=_split(arms) if arms else None,
        trials=trials,
        until_decided=until_decided,
        margin=margin,
        seed=seed,
        max_turns=max_turns,
        pairing=pairing,
        controls=not no_controls,
        policy=policy,
        agent=agent or None,
        check=check,
        cases=cases,
        fault_at=fault_at,
        reuse=reuse,
        tool_timeout=tool_timeout,
        agent_timeout=agent_timeout,
    )
    limits = options.limits_of(concurrency, max_requests, max_cost, request_timeout)
    start(settings, dry_run, as_json, out=out, cassettes=cassettes, limits=limits, cluster=cluster)


def register(app: typer.Typer, bench: typer.Typer) -> None:
    app.command("scan", help="Find where an agent breaks: each fault at each tool.")(experiment)
    app.command("inject", help="Measure what a fault costs, and what a fix or a new version changes.")(
        experiment
    )


def _split(groups: list[str] | None) -> list[str]:
    return [item.strip() for group in groups or () for item in group.split(",") if item.strip()]


def _named(option: str, separator: str, entries: list[str] | None) -> dict[str, str]:
    parts = [entry.partition(separator) for entry in entries or ()]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UsageError(f"{option} takes a name, '{separator}' and a value.")  # The entry may be a secret.
    return {name.strip(): value.strip() for name, _, value in parts}


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _rate(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise UsageError(f"--rate '{text}' should be a chance between 0 and 1, such as 0.2.") from None


def _price(text: str) -> dict[str, float]:
    try:
        rates = [float(rate.strip().lstrip("$")) for rate in text.split(",")]
    except ValueError:
        rates = []
    if not 2 <= len(rates) <= 4:
        raise UsageError(
            f"--price '{text}' should be dollars per million tokens in and out, such as 0.30,2.50."
        )
    return dict(zip(("input", "output", "cached", "cache_write"), rates, strict=False))
