"""A document in the terminal. Laid out here, since rich's console would add a tenth to every start-up."""

import io
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from abrun.report.document import (
    Block,
    Cell,
    Command,
    Document,
    Fold,
    Items,
    Notice,
    Paragraph,
    Stats,
    Table,
    lines_of,
)
from abrun.report.text import backticked, printable

PROSE_WIDTH, TABLE_WIDTH, LEAST_WIDTH = 80, 160, 40
_GAP, _LONGEST_WORD = 2, 28
_STYLES = {"bold": "1", "muted": "2", "bad": "31", "good": "32", "warn": "33", "accent": "36"}
_STYLE_CODES = re.compile("\x1b\\[\\d+m")


def print_document(document: Document) -> None:
    width = max(LEAST_WIDTH, min(shutil.get_terminal_size().columns, TABLE_WIDTH))
    print_lines(_document(document, width))


def print_lines(lines: Iterable[str]) -> None:
    """Lines from `styled`. Their colours reach only a terminal that wants them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    text = "\n".join(line.rstrip() for line in lines)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(text if coloured else _STYLE_CODES.sub("", text), flush=True)


def styled(text: str, style: str = "") -> str:
    """`style` is a tone, or bold."""
    text = printable(text)
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if text and style in _STYLES else text


def _document(document: Document, width: int) -> Iterator[str]:
    heading = [*_prose(document.title, width, "bold"), *_prose(document.subtitle, width, "muted")]
    parts = [heading, list(_blocks(document.opening, width))]
    for section in document.sections:
        if lines := list(_blocks(section.blocks, width)):
            parts.append([*_prose(section.title, width, "bold"), *lines])
    for number, part in enumerate(filter(None, parts)):
        if number:
            yield ""
        yield from part


def _blocks(blocks: Sequence[Block], width: int, *, spaced: bool = True) -> Iterator[str]:
    last = None
    for block in blocks:
        if lines := list(_block(block, width)):
            aside = isinstance(block, Paragraph) and block.role == "aside"
            run_on = isinstance(block, Command) or (isinstance(block, Notice) and isinstance(last, Notice))
            if spaced and last and not (aside or run_on):
                yield ""
            yield from lines
            last = block


def _block(block: Block, width: int) -> Iterator[str]:
    match block:
        case Paragraph():
            style = {"lead": "bold", "aside": "muted", "body": ""}[block.role]
            yield from _prose(f"{block.label}. {block.text}" if block.label else block.text, width, style)
        case Notice():
            yield from _prose(block.text, width, block.tone)
        case Command():  # Never wrapped, so that it can be copied.
            yield styled(f"{block.label}: " if block.label else "") + styled(block.text, "accent")
        case Stats():
            yield from _table(Table([], [[f.label, f.text] for f in block.figures], range(1)), width)
        case Table():
            yield from _table(block, width)
        case Fold():
            yield from _prose(block.title, width, "bold")
            yield from _blocks(block.blocks, width)
        case Items():
            indent = len(f"{len(block.items)}. ")
            inner = min(width, PROSE_WIDTH) - indent
            for number, item in enumerate(block.items, 1):
                lines = [*_prose(item.text, inner, item.tone), *_blocks(item.blocks, inner, spaced=False)]
                for mark, line in zip_longest([f"{number}."], lines, fillvalue=""):
                    yield mark.ljust(indent) + line


def _prose(text: str, width: int, style: str = "") -> list[str]:
    return (
        [styled(line, style) for line in _wrapped(backticked(text), min(width, PROSE_WIDTH))] if text else []
    )


def _wrapped(text: str, width: int, *, at_hyphens: bool = False) -> Iterator[str]:
    for paragraph in printable(text).expandtabs(4).split("\n"):
        for line in textwrap.wrap(paragraph, width, break_on_hyphens=at_hyphens) or [""]:
            if _size(line) <= width:
                yield line
            else:
                from rich.cells import chop_cells

                yield from chop_cells(line, width)


def _size(line: str) -> int:
    """In a terminal's cells, of which some characters take two."""
    line = _STYLE_CODES.sub("", line)
    if line.isascii():
        return len(line)
    from rich.cells import cell_len

    return cell_len(line)


def _texts(cell: Cell) -> list[tuple[str, str]]:
    return [(f"{line.label} {line.text}".strip(" "), line.tone) for line in lines_of(cell)]


def _table(table: Table, width: int) -> Iterator[str]:
    if table.title or table.status:
        yield f"{styled(table.title, 'bold')}  {styled(table.status, 'muted')}".lstrip()
    count = len(table.header or next(iter(table.rows), ()))
    if table.layout == "sides":
        yield from _columns(table, dict.fromkeys(range(count), (width + 3) // count - 3), " | ")
        return
    needs = [_needs(table, column) for column in range(count)]
    groups: list[list[int]] = [[0]] if count else []
    for column in range(1, count):  # Columns that can't fit go below, with the first one again.
        if len(groups[-1]) > 1 and sum(needs[n][0] + _GAP for n in groups[-1]) + needs[column][0] > width:
            groups.append([0])
        groups[-1].append(column)
    for number, group in enumerate(groups):
        widths = {n: min(needs[n][-1], width) for n in group}
        for _ in range(sum(widths.values()) + _GAP * (len(group) - 1) - width):
            # Headers wrap before cells do, and the widest first.
            widest = max(group, key=lambda n: (widths[n] > needs[n][1], widths[n] > needs[n][0], widths[n]))
            widths[widest] -= 1
        if number:
            yield ""
        yield from _columns(table, widths, " " * _GAP)


def _needs(table: Table, column: int) -> tuple[int, int, int]:
    """The least width that breaks no word or figure, that which wraps no cell, and that which wraps nothing."""
    header = printable(table.header[column]) if table.header else ""
    cells = [printable(text) for row in table.rows for text, _ in _texts(row[column])]
    whole = cells if column in table.numeric else [word for cell in cells for word in cell.split()]
    least = min(max(map(_size, [*whole, *re.split(r"\s|(?<=[a-z]{2}-)(?=[a-z]{2})", header)])), _LONGEST_WORD)
    unwrapped = max(1, least, *map(_size, cells))
    return least, unwrapped, max(unwrapped, _size(header))


def _columns(table: Table, widths: dict[int, int], gap: str) -> Iterator[str]:
    def padded(line: str, column: int) -> str:
        space = " " * (widths[column] - _size(line))
        return space + line if column in table.numeric else line + space

    def row(cells: Iterable[list[str]]) -> Iterator[str]:
        for lines in zip_longest(*cells, fillvalue=""):
            yield gap.join(map(padded, lines, widths))

    rule = styled(gap.join("-" * width for width in widths.values()), "muted")
    if table.header:
        names = [[*_wrapped(table.header[n], widths[n], at_hyphens=True)] for n in widths]
        height = max(map(len, names))
        yield from row([""] * (height - len(name)) + [styled(n, "bold") for n in name] for name in names)
    for number, cells in enumerate(table.rows):
        if table.layout == "sides" or (table.header and not number):
            yield rule
        yield from row(
            [styled(line, tone) for text, tone in _texts(cells[n]) for line in _wrapped(text, widths[n])]
            for n in widths
        )
