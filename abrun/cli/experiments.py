"""`abrun inject`, `run`, `resume`, `replay` and `list`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from abrun.cli.stdout import reserved_stdout
from abrun.errors import UsageError

if TYPE_CHECKING:
    from abrun.record.results import RunResult
    from abrun.settings import Experiment, Limits

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder. [default: a new one in runs/]")]
Cassettes = Annotated[
    Path | None, Option(metavar="DIR", help="The cassettes' folder, if not inside the run's.")
]
Concurrency = Annotated[int | None, Option(help="Trials at once. [default: 8, or 1 for the local model]")]
MaxRequests = Annotated[int | None, Option(help="Stop before the whole run sends more requests than this.")]
MaxCost = Annotated[
    float | None, Option(metavar="USD", help="Stop before the whole run costs more than this.")
]
RequestTimeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Wait this long for a reply. [default: 300]")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Play the trials on this Dask scheduler.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate requests and cost, and send nothing.")]


def inject(
    model: Annotated[
        str | None,
        Option(help="local, local/FILE.gguf, gemini-*, openai/NAME or any litellm name. [default: local]"),
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The server, if not the provider's own.")
    ] = None,
    task: Annotated[str, Option(help="A built-in task, or FILE.py.")] = "airline",
    injector: Annotated[str, Option(help="A built-in fault, or FILE.py:NAME. See `abrun list`.")] = "alias",
    target: Annotated[str | None, Option(metavar="TOOL", help="The tool that the fault strikes.")] = None,
    probability: Annotated[float, Option(help="The chance that the fault strikes a call it could.")] = 1.0,
    every_retry: Annotated[bool, Option("--every-retry", help="Strike every call to the target.")] = False,
    arms: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Each is compared with the first. [default: baseline,fak]"),
    ] = None,
    trials: Annotated[
        int | None, Option(help="Pairs to run. [default: 3, or 100 with --until-decided]")
    ] = None,
    until_decided: Annotated[
        bool, Option("--until-decided", help="Stop once the finding is certain.")
    ] = False,
    seed: Annotated[int, Option(help="Seeds the faults, and the local model.")] = 0,
    max_turns: Annotated[int, Option(help="The turn cap of an episode.")] = 12,
    pairing: Annotated[
        str, Option(help="shared: arms share replies until they diverge. Or independent.")
    ] = "shared",
    no_controls: Annotated[bool, Option("--no-controls", help="Skip the three control pairs.")] = False,
    policy: Annotated[str | None, Option(metavar="FILE", help="A policy for the kernel.")] = None,
    agent: Annotated[
        str | None, Option(metavar="COMMAND", help="Run your own agent, behind the gateway.")
    ] = None,
    check: Annotated[
        str | None, Option(metavar="COMMAND", help="With --agent: exits 0 if the task was done.")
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
    tool_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For one tool call. [default: 60]")
    ] = None,
    agent_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For one --agent episode. [default: 600]")
    ] = None,
    request_timeout: RequestTimeout = None,
    concurrency: Concurrency = None,
    max_requests: MaxRequests = None,
    max_cost: MaxCost = None,
    cluster: Cluster = None,
    out: Out = None,
    cassettes: Cassettes = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run one paired experiment: the same fault, with and without a fix."""
    from abrun.files import validated
    from abrun.settings import Experiment, default_model, given

    values = given(
        models=given(
            name=model or default_model(agent),
            base_url=base_url,
            api_key_env=api_key_env,
            price=price and _price(price),
            temperature=temperature,
            max_tokens=max_tokens,
        ),
        tasks=task,
        injectors=given(name=injector, target=target, probability=probability, every_retry=every_retry),
        arms=arms and [arm.strip() for group in arms for arm in group.split(",") if arm.strip()],
        trials=trials,
        until_decided=until_decided,
        seed=seed,
        max_turns=max_turns,
        pairing=pairing,
        controls=not no_controls,
        policy=policy,
        agent=agent,
        check=check,
        tool_timeout=tool_timeout,
        agent_timeout=agent_timeout,
    )
    limits = _limits(concurrency, max_requests, max_cost, request_timeout)
    experiment = validated(Experiment, values, "abrun inject")
    _start(experiment, dry_run, as_json, out=out, cassettes=cassettes, limits=limits, cluster=cluster)


def run(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The experiment.")],
    request_timeout: RequestTimeout = None,
    concurrency: Concurrency = None,
    max_requests: MaxRequests = None,
    max_cost: MaxCost = None,
    cluster: Cluster = None,
    out: Out = None,
    cassettes: Cassettes = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a matrix of models x tasks x injectors x arms."""
    limits = _limits(concurrency, max_requests, max_cost, request_timeout)
    _start(file, dry_run, as_json, out=out, cassettes=cassettes, limits=limits, cluster=cluster)


def resume(
    run: Annotated[Path, Argument(metavar="RUN", help="The run's folder.")],
    request_timeout: RequestTimeout = None,
    concurrency: Concurrency = None,
    max_requests: MaxRequests = None,
    max_cost: MaxCost = None,
    cluster: Cluster = None,
    cassettes: Cassettes = None,
    as_json: AsJson = False,
) -> None:
    """Finish an interrupted run, without paying twice for any reply."""
    from abrun import api
    from abrun.cli.progress import shown_progress

    limits = _limits(concurrency, max_requests, max_cost, request_timeout)
    with shown_progress() as show:
        result = api.resume(run, limits=limits, cassettes=cassettes, cluster=cluster, on_progress=show)
    _finish(result, as_json)


def replay(
    run: Annotated[
        Path | None, Argument(metavar="[RUN]", help="A run's folder. [default: the bundled one]")
    ] = None,
    task: Annotated[str | None, Option(help="Run this task's tools and check again, with the arms.")] = None,
    code: Annotated[
        list[str] | None, Option(metavar="FILE.py", help="With --task: another file that the run needs.")
    ] = None,
    cassettes: Cassettes = None,
    as_json: AsJson = False,
) -> None:
    """Run a recording again, offline, and compare."""
    from abrun import api

    with reserved_stdout():
        result = api.replay(run, task=task, code=code or (), cassettes=cassettes)
    _finish(result, as_json)


def list_names(as_json: AsJson = False) -> None:
    """Show the built-in injectors, tasks and arms."""
    from abrun.experiment.catalog import listing

    if as_json:
        print(json.dumps(listing(), indent=1))
        return
    for kind, items in listing().items():
        print(f"{kind.capitalize()}:", *(f"  {name:<17}{line}" for name, line in items.items()), "", sep="\n")
    print("Your own: --task FILE.py, --injector FILE.py:NAME, --arms baseline,FILE.py:NAME")


def register(app: typer.Typer, bench: typer.Typer) -> None:
    for command in (inject, replay, resume, run):
        app.command()(command)
    app.command("list")(list_names)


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
    if as_json:
        from abrun.report.text import printable

        print(result.model_dump_json(indent=1, ensure_ascii=True))
        for problem in filter(None, [*result.problems, result.stop_reason]):
            print(printable(problem), file=sys.stderr)
    else:
        from abrun.report.terminal import print_result

        print_result(result)
    raise typer.Exit(result.exit_status)


def _limits(
    concurrency: int | None, requests: int | None, cost: float | None, timeout: float | None
) -> "Limits":
    from abrun.files import validated
    from abrun.settings import Limits, given

    values = given(concurrency=concurrency, max_requests=requests, max_cost=cost, request_timeout=timeout)
    return validated(Limits, values, "abrun")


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
