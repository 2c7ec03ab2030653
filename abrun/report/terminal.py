"""For the turntax report, until it is a document."""

import textwrap

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from abrun.report.document import Table
from abrun.report.text import printable

WIDTH = 80


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def laid_out(table: Table, gap: int = 2) -> RichTable:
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
        laid.add_row(*(str(c) for c in row))
    return laid
