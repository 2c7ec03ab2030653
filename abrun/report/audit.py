"""An audit in the terminal and as a page."""

from rich import box
from rich.console import Console
from rich.table import Table

from abrun.report import audit_words as words
from abrun.report.numbers import count, plural
from abrun.traces.audit.result import AuditResult

_WIDTH = 140
_TOOLS_SHOWN = 20
_WORST_SHOWN = 5
_PLACES_SHOWN = 3


def audit_page(result: AuditResult) -> str:
    from abrun.report.page import render

    return render("audit.html.j2", result=result, totals=result.totals, words=words)


def print_audit(result: AuditResult, terminal: Console) -> None:
    terminal.width = min(terminal.width, _WIDTH) if terminal.is_terminal else _WIDTH
    totals = result.totals
    sizes = (plural(totals.episodes, "episode"), plural(totals.turns, "turn"), plural(totals.calls, "call"))
    terminal.print(", ".join(sizes), style="bold")
    for source in result.sources[:_TOOLS_SHOWN]:
        terminal.print(f"  {words.source_line(source, result.policy)}", style="dim", soft_wrap=True)
    terminal.print(f"\n{words.finding(result)}\n", style="bold")
    terminal.print(_figures(result))
    if result.tools:
        terminal.print()
        terminal.print(_tools(result))
    if result.worst_episodes:
        terminal.print("\nWorst episodes", style="bold")
    for episode in result.worst_episodes[:_WORST_SHOWN]:
        wasted = f"{episode.wasted_calls:,} of {plural(episode.calls, 'call')} wasted"
        terminal.print(f"  {episode.file}, {episode.position}: {wasted}", soft_wrap=True)
    _print_skipped(result, terminal)
    for caveat in words.caveats(result):
        terminal.print(f"\n{caveat}")


def _figures(result: AuditResult) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column()
    for line in words.figures(result):
        table.add_row(*line)
    return table


def _tools(result: AuditResult) -> Table:
    shown, hidden = result.tools[:_TOOLS_SHOWN], len(result.tools) - _TOOLS_SHOWN
    columns = words.tool_columns(result)
    caption = f"and {plural(hidden, 'more tool')}, in --json and --html" if hidden > 0 else None
    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, caption=caption
    )
    table.add_column("Tool", overflow="fold", max_width=44)
    table.add_column("Effect", overflow="fold")
    for title in columns.values():
        table.add_column(title, justify="right", overflow="fold")
    for tool in shown:
        effect = tool.effect if tool.declared else "write?"
        table.add_row(tool.name[:100], effect, *(count(getattr(tool, key)) for key in columns))
    return table


def _print_skipped(result: AuditResult, terminal: Console) -> None:
    if result.skipped:
        terminal.print("\nLeft out", style="bold")
    for skipped in result.skipped:
        terminal.print(f"  {skipped.count:,} × {skipped.reason}", soft_wrap=True)
        for place in skipped.places[:_PLACES_SHOWN]:
            terminal.print(f"      {place}", style="dim", soft_wrap=True)
        if len(skipped.places) > _PLACES_SHOWN:
            terminal.print("      and more, in --json and --html", style="dim")
