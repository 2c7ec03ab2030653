"""`abrun audit`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from abrun.cli.options import AsJson
from abrun.cli.output import write_outputs
from abrun.errors import UsageError

_MAX_PROCESSES = 8
app = typer.Typer()


@app.command()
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
            help="Effects and rules: a TOML file, or a preset such as claude-code, codex or tau-airline.",
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report page.")] = None,
    write_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a starter policy that lists every tool met.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find wasted calls in real transcripts, with no model call.

    Reads OpenAI, Anthropic and Gemini requests, the sessions of Claude Code, Codex and the Gemini CLI, ATIF,
    tau-bench and tau2 results, and runs.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin on the workers' cores.
    from abrun.report.audit import audit_document
    from abrun.report.render.terminal import print_document
    from abrun.traces.audit import audit as run_audit
    from abrun.traces.audit import starter_policy

    if write_policy and write_policy.exists():
        raise UsageError(f"{write_policy} exists, and may hold your corrections. Name a new file.")
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{html} exists and is not a page. Give --html a name that ends in .html.")
    for output in filter(None, (html, write_policy)):
        if not output.parent.is_dir():
            raise UsageError(f"Can't write {output}: there is no folder {output.parent}.")
    result = run_audit(
        *paths, policy=policy, tools=tools or (), processes=min(os.cpu_count() or 1, _MAX_PROCESSES)
    )
    outputs = {write_policy: starter_policy(result)} if write_policy else {}
    if html:
        from abrun.report.render.html import page

        outputs[html] = page(audit_document(result))
    write_outputs(outputs)
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=2))
    else:
        print_document(audit_document(result, brief=True))
