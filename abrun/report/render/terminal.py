"""A document in the terminal.

Rich only measures the text. Its console would slow every command by a tenth, and takes seconds to wrap a megabyte.
"""

import io
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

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
_GAP, _LONGEST_WORD = "  ", 28
_STYLES = {"bold": 1, "lead": 1, "muted": 2, "aside": 2, "bad": 31, "good": 32, "warn": 33, "accent": 36}
_SECOND_HALF, _NO_BREAK = "\0", "\1"
"""While a text is wrapped, one follows each character that is two columns wide, and the other joins "3 of 4"."""
_COUNT = re.compile(r" of (?<=\d of )(?=\d)")
_Line = tuple[str, str]
"""Its text and its style."""


def print_document(document: Document) -> None:
    """Prints a brief form, or any other document that has no Detail, Figure or Widget."""
    print_lines(drawn(document))


def drawn(document: Document) -> list[str]:
    width = max(LEAST_WIDTH, min(shutil.get_terminal_size().columns, TABLE_WIDTH))
    heading = [*_prose(document.title, width, "bold"), *_prose(document.subtitle, width, "muted")]
    starts_with_notice = document.opening and isinstance(document.opening[0], Notice)
    parts = [[*heading, *([] if starts_with_notice else [""]), *_blocks(document.opening, width)]]
    for section in document.sections:
        if section.blocks:
            parts.append([*_prose(section.title, width, "bold"), *_blocks(section.blocks, width)])
    return "\n\n".join(filter(None, ("\n".join(lines).strip("\n") for lines in parts))).split("\n")


def print_lines(lines: Iterable[str]) -> None:
    """Prints each line unwrapped. Pass any text from outside through `styled` first."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print("\n".join(lines), flush=True)


def styled(text: str, style: str = "") -> str:
    """`style` is a tone, a paragraph's role, or bold."""
    return _coloured(printable(text).expandtabs(4), style)


def _coloured(text: str, style: str) -> str:
    if not text or style not in _STYLES or os.environ.get("NO_COLOR"):
        return text
    wanted = os.environ.get("FORCE_COLOR") or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if wanted else text


def _wrapped(text: str, width: int) -> list[str]:
    """Between words where it can, or else after a hyphen or a slash."""
    text = _COUNT.sub(f"{_NO_BREAK}of{_NO_BREAK}", printable(text).expandtabs(4))
    if not text.isascii():
        text = text.translate({ord(each): each + _SECOND_HALF for each in set(text) if cell_len(each) == 2})
    line = re.compile(rf".{{1,{width}}}(?: +|$)|.{{1,{width}}}(?<=[-/])|.{{1,{max(width, 2)}}}(?!\0)")
    found = (each for paragraph in text.split("\n") for each in line.findall(paragraph) or [""])
    return [each.replace(_SECOND_HALF, "").replace(_NO_BREAK, " ").rstrip() for each in found]


def _prose(text: str, width: int, style: str = "") -> list[str]:
    lines = _wrapped(backticked(text), min(width, PROSE_WIDTH)) if text else []
    return [_coloured(line, style) for line in lines]


def _blocks(blocks: Sequence[Block], width: int, *, spaced: bool = True) -> Iterator[str]:
    for number, block in enumerate(blocks):
        aside = isinstance(block, Paragraph) and block.role == "aside"
        alike = isinstance(block, Notice | Paragraph) and type(blocks[number - 1]) is type(block)
        if spaced and number and not (aside or alike or isinstance(block, Verbatim)):
            yield ""
        yield from _block(block, width)


def _block(block: Block, width: int) -> Iterator[str]:
    match block:
        case Paragraph():
            text = f"{block.label}. {block.text}" if block.label else block.text
            yield from _prose(text, width, block.role)
        case Notice():
            yield from _prose(block.text, width, block.tone)
        case Verbatim():
            yield styled(block.label and f"{block.label}: ") + styled(block.text, "accent")
        case Table():
            if block.title or block.status:
                yield _GAP.join(filter(None, (styled(block.title, "bold"), styled(block.status, "muted"))))
            yield from _table(block, width)
        case Fold():
            yield from _prose(block.title, width, "bold")
            yield from _blocks(block.blocks, width)
        case NumberedList():
            indent = len(f"{len(block.items)}. ")
            inner = min(width, PROSE_WIDTH) - indent
            for number, item in enumerate(block.items, 1):
                first, *rest = _prose(f"{item.label} {item.text}".lstrip(), inner)
                yield f"{number}.".ljust(indent) + first.replace(item.label, styled(item.label, item.tone), 1)
                yield from (
                    " " * indent + line for line in (*rest, *_blocks(item.blocks, inner, spaced=False))
                )


def _table(table: Table, width: int) -> Iterator[str]:
    """Columns that can't fit go below, with the first one again."""
    columns = [list(map(_cell, column)) for column in zip(*table.rows, strict=True)]
    if table.layout == "sides":
        sizes = dict.fromkeys(range(len(columns)), (width + 3) // len(columns) - 3)
        return _rows(table, columns, sizes)
    names = [printable(name) for name in table.header or [""] * len(columns)]
    texts = [
        printable("\n".join(text for cell in cells for text, _ in cell)).expandtabs(4) for cells in columns
    ]
    widest = [_widest(text.split("\n")) for text in texts]
    # Text may wrap between words, and so may a header, but not a figure such as "3 of 4".
    least = [
        max(
            _widest(re.findall(r"[^\s-]+-?", names[n])),
            widest[n] if n in table.numeric else min(_widest({*text.split()}), _LONGEST_WORD),
        )
        for n, text in enumerate(texts)
    ]
    groups = [[0]] if columns else []
    for column in range(1, len(columns)):
        if len(groups[-1]) > 1 and sum(least[n] + len(_GAP) for n in groups[-1]) + least[column] > width:
            groups.append([0])
        groups[-1].append(column)
    lines: list[str] = []
    for group in groups:
        sizes = {n: min(max(widest[n], cell_len(names[n]), least[n]), width) for n in group}
        for _ in range(sum(sizes.values()) + len(_GAP) * (len(group) - 1) - width):
            # A header gives way before any cell does, and then the widest text.
            sizes[max(group, key=lambda n: (sizes[n] > least[n], sizes[n] > widest[n], sizes[n]))] -= 1
        lines += ["", *_rows(table, columns, sizes)]
    return iter(lines[1:])


def _rows(table: Table, columns: list[list[list[_Line]]], sizes: dict[int, int]) -> Iterator[str]:
    """Of the columns that have a size."""
    sides = table.layout == "sides"

    def joined(cells: Iterable[list[_Line]], fill: _Line = ("", "")) -> Iterator[str]:
        for row in zip_longest(*cells, fillvalue=fill):
            padded = []
            for (n, size), (text, style) in zip(sizes.items(), row, strict=True):
                space, text = " " * (size - cell_len(text)), _coloured(text, style)
                padded.append(space + text if n in table.numeric and table.layout != "grid" else text + space)
            yield (" | " if sides else _GAP).join(padded).rstrip()

    def fitted(cell: list[_Line], n: int) -> list[_Line]:
        return [(line, style) for text, style in cell for line in _wrapped(text, sizes[n])]

    rule = _coloured(("-+-" if sides else _GAP).join("-" * size for size in sizes.values()), "muted")
    if table.header:
        yield from reversed([*joined(fitted([(table.header[n], "bold")], n)[::-1] for n in sizes)])
    for number in range(len(table.rows)):
        yield from [rule] if sides or (table.header and not number) else []
        yield from joined(fitted(columns[n][number], n) for n in sizes)


def _cell(cell: TableCell) -> list[_Line]:
    return [(f"{line.label} {line.text}".strip(" "), line.tone) for line in lines_of(cell)]


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=1) or 1
