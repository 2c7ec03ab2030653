"""A run's result in the terminal, fit to paste into a chat. Imports nothing slow."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from abrun.record.results import RunResult
from abrun.report import finding, origin, tables
from abrun.report.caveats import caveats, failure_causes, served_model_warnings
from abrun.report.console import console
from abrun.report.numbers import plural, usd
from abrun.report.text import printable

WIDTH = 80
SHOWN_PROBLEMS = 5
ONE_LINE_COLUMNS = 4
STYLES = {"good": "green", "warn": "yellow", "bad": "red", "accent": "cyan", "plain": ""}


def print_result(result: RunResult) -> None:
    out = console(max_width=WIDTH)
    for part in (_heading, _figures, _finding, _controls, _trust):
        if lines := list(part(result)):
            for line in lines:
                out.print(line)
            out.print()
    for line in _next_steps(result):
        out.print(line, soft_wrap=True)  # A path or a command must stay in one piece.


def print_written(result: RunResult, files: list[Path]) -> None:
    out = console(max_width=WIDTH)
    if origin.is_scripted(result):
        out.print(styled(origin.source_label(result), "bold yellow"))
    for line in (*_finding(result), *_trust(result), ""):
        out.print(line)
    for file in files:
        out.print(f"Wrote {file}", soft_wrap=True)


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _heading(result: RunResult) -> Iterator[RenderableType]:
    design = result.design
    yield styled(finding.title(result), "bold")
    yield styled(origin.source_label(result), "bold yellow" if origin.is_scripted(result) else "")
    yield f"Model: {', '.join(origin.model_line(result, model) for model in design.models)}"
    yield (
        f"Task: {', '.join(design.tasks)}; {plural(result.trials_done, 'trial')}, "
        f"{result.experiment.pairing} pairing, seed {result.experiment.seed}"
    )
    for warning in served_model_warnings(result):
        yield styled(warning, "bold yellow")


def _figures(result: RunResult) -> Iterator[RenderableType]:
    if not any(c.pairs for c in result.comparisons):
        return
    if len(result.comparisons) == 1:
        yield from (laid_out(tables.arms(result.comparisons[0])), "")
        yield laid_out(tables.gate(result.comparisons[0]))
    else:
        for table in tables.matrices(result):
            yield from (styled(table.title, "bold"), laid_out(_fitted(table)), "")
        yield from (styled(tables.matrix_legend(result), "dim"), "", laid_out(tables.completion(result)))
    if safety := tables.safety(result):
        yield from ("", laid_out(safety))


def _fitted(matrix: tables.Table) -> tables.Table:
    """With many arms every cell takes two lines, which reads better than some of them wrapping."""
    if len(matrix.header) <= ONE_LINE_COLUMNS:
        return matrix
    rows = [
        [c if isinstance(c, str) else replace(c, text=c.text.replace(" ", "\n")) for c in row]
        for row in matrix.rows
    ]
    return replace(matrix, rows=rows)


def _finding(result: RunResult) -> Iterator[RenderableType]:
    yield styled(finding.run_finding(result), "bold")


def _controls(result: RunResult) -> Iterator[RenderableType]:
    if result.controls:
        yield laid_out(tables.controls(result))


def _trust(result: RunResult) -> Iterator[RenderableType]:
    if topics := [caveat.topic.lower() for caveat in caveats(result)]:
        yield styled(f"Caveats, which the report explains: {'; '.join(topics)}.", "dim")
    for cause in failure_causes(result)[:SHOWN_PROBLEMS]:
        yield styled(cause, "yellow")
    if result.source == "replay" and result.differences:
        yield styled("The replay DIFFERS from the recording.", "bold red")
    elif result.source == "replay":
        yield styled("The replay matches the recording: the same transcripts and figures.", "green")
    if problems := result.problems:
        yield styled("This result can't be trusted:", "bold red")
        for problem in problems[:SHOWN_PROBLEMS]:
            yield laid_out(tables.Table([], [["-", problem]]), gap=1)
        if len(problems) > SHOWN_PROBLEMS:
            yield f"  and {len(problems) - SHOWN_PROBLEMS:,} more; --json lists them."
    if notice := finding.state_notice(result):
        yield styled(notice, "bold yellow")


def _next_steps(result: RunResult) -> Iterator[str]:
    if result.source != "replay":
        yield f"Sent {plural(result.requests, 'request')}; cost {usd(result.spent_usd)}."
    if result.path is None:
        return
    path = shlex.quote(str(result.path))
    yield f"{'Recorded in' if result.source == 'replay' else 'Saved in'} {result.path}"
    if result.state != "finished":
        yield f"Go on with: abrun resume {path}"
    elif result.source != "replay":
        yield f"See a pair with: abrun show {path}"


def laid_out(table: tables.Table, gap: int = 2) -> RichTable:
    laid = RichTable(
        box=box.SIMPLE_HEAD if table.header else None,
        show_header=bool(table.header),
        show_edge=False,
        pad_edge=False,
        padding=(0, 1 if table.header else gap, 0, 0),
    )
    for column, name in enumerate(table.header or [""] * len(table.rows[0])):
        name = textwrap.fill(name, 8, break_long_words=False) if len(table.numeric) > 4 else name
        laid.add_column(name, justify="right" if column in table.numeric else "left", overflow="fold")
    for row in table.rows:
        laid.add_row(*(c if isinstance(c, str) else styled(c.text, STYLES[c.tone]) for c in row))
    return laid
