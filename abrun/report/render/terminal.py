"""A document in the terminal, drawn by rich. Import this late, since rich is slow to load."""

import io
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.rule import Rule
from rich.table import Table as RichTable
from rich.text import Text as RichText

from abrun.report.document import (
    Block,
    Document,
    Fold,
    Notice,
    NumberedList,
    Paragraph,
    Table,
    TableCell,
    Verbatim,
    lines_of,
)
from abrun.report.text import backticked, printable

PROSE_WIDTH, TABLE_WIDTH, LEAST_WIDTH = 80, 160, 40
_GAP, _LONGEST_WORD = 2, 28
_STYLES = {"bold": "bold", "lead": "bold", "muted": "dim", "aside": "dim"}
_STYLES |= {"bad": "red", "good": "green", "warn": "yellow", "accent": "cyan"}


def print_document(document: Document) -> None:
    """Prints a brief form, or any other document that has no Detail, Figure or Widget."""
    width = max(LEAST_WIDTH, min(shutil.get_terminal_size().columns, TABLE_WIDTH))
    heading = [*_prose(document.title, width, "bold"), *_prose(document.subtitle, width, "muted")]
    parts = [heading, list(_blocks(document.opening, width))]
    for section in document.sections:
        if section.blocks:
            parts.append([*_prose(section.title, width, "bold"), *_blocks(section.blocks, width)])
    _write("\n\n".join("\n".join(lines) for lines in parts if lines))


def print_lines(lines: Iterable[str | RichText]) -> None:
    """Prints each line unwrapped. Pass any text from outside through `styled` first."""
    _write("\n".join(drawn for line in lines for drawn in _drawn(line)))


def styled(text: str, style: str = "") -> RichText:
    """`style` is a tone, a paragraph's role, or bold."""
    return RichText.assemble((printable(text).expandtabs(4), _STYLES.get(style, "")), overflow="fold")


def _write(text: str) -> None:
    # Not through rich, which would answer a closed pipe by exiting with a status of its own.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(text, flush=True)


def _drawn(content: RenderableType, width: int | None = None) -> list[str]:
    """Its lines, in colour if standard output wants that. Without a width, no line is wrapped."""
    # Rich ignores the width on a dumb terminal unless it has a height too.
    console = Console(width=width, height=25, markup=False, emoji=False, highlight=False, force_jupyter=False)
    with console.capture() as captured:
        console.print(content, soft_wrap=width is None)
    return [line.rstrip() for line in captured.get().removesuffix("\n").split("\n")]


def _prose(text: str, width: int, style: str = "") -> list[str]:
    return _drawn(styled(backticked(text), style), min(width, PROSE_WIDTH)) if text else []


def _blocks(blocks: Sequence[Block], width: int, *, spaced: bool = True) -> Iterator[str]:
    for number, block in enumerate(blocks):
        aside = isinstance(block, Paragraph) and block.role == "aside"
        another_notice = isinstance(block, Notice) and isinstance(blocks[number - 1], Notice)
        if spaced and number and not (aside or another_notice or isinstance(block, Verbatim)):
            yield ""
        yield from _block(block, width)


def _block(block: Block, width: int) -> Iterator[str]:
    match block:
        case Paragraph():
            yield from _prose(
                f"{block.label}. {block.text}" if block.label else block.text, width, block.role
            )
        case Notice():
            yield from _prose(block.text, width, block.tone)
        case Verbatim():
            yield from _drawn(styled(block.label and f"{block.label}: ") + styled(block.text, "accent"))
        case Table():
            if block.title or block.status:
                gap = "  " if block.title else ""
                yield from _drawn(styled(block.title, "bold") + gap + styled(block.status, "muted"))
            yield from _sides(block, width) if block.layout == "sides" else _table(block, width)
        case Fold():
            yield from _prose(block.title, width, "bold")
            yield from _blocks(block.blocks, width)
        case NumberedList():
            indent = len(f"{len(block.items)}. ")
            inner = min(width, PROSE_WIDTH) - indent
            for number, item in enumerate(block.items, 1):
                first, *rest = (
                    *_prose(item.text, inner, item.tone),
                    *_blocks(item.blocks, inner, spaced=False),
                )
                yield f"{number}.".ljust(indent) + first
                yield from (" " * indent + line for line in rest)


def _cell(cell: TableCell) -> RichText:
    lines = (styled(f"{line.label} {line.text}".strip(" "), line.tone) for line in lines_of(cell))
    return RichText("\n", overflow="fold").join(lines)


def _sides(table: Table, width: int) -> list[str]:
    drawing = RichTable(box=box.ASCII, show_edge=False, pad_edge=False, show_lines=True, expand=True)
    for name in table.header:
        drawing.add_column(styled(name), ratio=1)
    for row in table.rows:
        drawing.add_row(*map(_cell, row))
    return _drawn(drawing, width)


def _table(table: Table, width: int) -> Iterator[str]:
    """Rich would squeeze figures until they break, so columns that can't fit go below, with the first one again."""
    columns = [list(map(_cell, column)) for column in zip(*table.rows, strict=True)]
    names = [styled(name) for name in table.header or [""] * len(columns)]
    widest = [_widest(cells, "\n") for cells in columns]
    # Text may wrap between words, and so may a header, but not a figure such as "3 of 4".
    least = [
        max(_widest([names[n]]), widest[n] if n in table.numeric else min(_widest(cells), _LONGEST_WORD))
        for n, cells in enumerate(columns)
    ]
    groups = [[0]] if columns else []
    for column in range(1, len(columns)):
        if len(groups[-1]) > 1 and sum(least[n] + _GAP for n in groups[-1]) + least[column] > width:
            groups.append([0])
        groups[-1].append(column)
    roomy = sum(max(size, name.cell_len) + _GAP for size, name in zip(widest, names, strict=False)) <= width
    for group in groups:
        drawing = RichTable(box=None, padding=(0, _GAP, 0, 0), show_header=bool(table.header))
        for n in group:
            header = Group(names[n], Rule(characters="-", style="dim"))
            numeric = n in table.numeric
            fixed = least[n] if numeric and not roomy else None
            drawing.add_column(header, justify="right" if numeric else "left", width=fixed)
        for row in zip(*(columns[n] for n in group), strict=True):
            drawing.add_row(*row)
        yield from [""] if group is not groups[0] else []
        yield from _drawn(drawing, width + _GAP)  # The last column's gap is blank.


def _widest(texts: list[RichText], separator: str | None = None) -> int:
    """The width of the widest word or, with a separator, of the widest piece."""
    return max((cell_len(piece) for text in texts for piece in text.plain.split(separator)), default=0)
