from pathlib import Path
from typing import Annotated

import typer

from abrun.errors import UsageError


def register(app: typer.Typer, bench: typer.Typer) -> None:
    app.command()(audit)


def audit(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Logs, folders of logs, or runs.")],
    tools: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Tool schemas as JSON, for logs that hold none. May be repeated."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|PRESET",
            help="Effects and rules: a TOML file, claude-code, tau-airline, tau-retail or tau-telecom.",
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report page.")] = None,
    write_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a starter policy that lists every tool met.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Find wasted calls in real transcripts, with no model call.

    Reads OpenAI and Anthropic messages, Claude Code transcripts, tau-bench and tau2 results, and abrun's runs.
    """
    from abrun.report.audit import audit_page, print_audit
    from abrun.report.console import console
    from abrun.traces.audit import audit as run_audit
    from abrun.traces.audit import starter_policy

    if write_policy and write_policy.exists():
        raise UsageError(f"{write_policy} exists, and may hold your corrections. Name a new file.")
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{html} exists and is not a page. Give --html a name that ends in .html.")
    for output in filter(None, (html, write_policy)):
        if not output.parent.is_dir():
            raise UsageError(f"Can't write {output}: there is no folder {output.parent}.")
    result = run_audit(*paths, policy=policy, tools=tools or ())
    if as_json:
        import json

        print(json.dumps(result.model_dump(mode="json"), indent=2))
    else:
        print_audit(result, console(max_width=120))
    for output, render in ((html, audit_page), (write_policy, starter_policy)):
        if output:
            _write(output, render(result))
            console(stderr=True).print(f"Wrote {output}", soft_wrap=True)


def _write(path: Path, text: str) -> None:
    from abrun.files import write_whole

    try:
        write_whole(path, text.encode())
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from None
