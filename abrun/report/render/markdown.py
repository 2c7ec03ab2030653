"""A document as GitHub's Markdown."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator

from abrun.report.document import (
    Block,
    Detail,
    Document,
    Figure,
    Fold,
    Notice,
    NumberedList,
    Paragraph,
    Table,
    Text,
    Verbatim,
    Widget,
    lines_of,
)
from abrun.report.text import CODE_MARK, printable

# Beside Markdown's own marks: GitHub's maths, emoji codes and bare links, and what would start a list.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+](?=[-\s]|$)", re.IGNORECASE
)
_NUMBERED = re.compile(r"^(\d+)(?=[.)](\s|$))")


def markdown(document: Document) -> str:
    """It shows each Figure from its file, which `html.figure_files` makes."""
    parts = [f"# {_text(document.title)}", _text(document.subtitle), *_blocks(document.opening)]
    for section in document.sections:
        if blocks := list(_blocks(section.blocks)):
            parts += [f"## {_text(section.title)}" if section.title else "", *blocks]
    return "\n\n".join(filter(None, parts)) + "\n"


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Paragraph():
                mark = {"lead": "**", "aside": "*", "body": ""}[block.role]
                label = f"**{_text(block.label)}.** " if block.label else ""
                yield f"{label}{mark}{_text(block.text)}{mark}"
            case Notice():
                yield f"> **{_text(block.text)}**"
            case Verbatim():
                fence = _fence(block.text, 3)
                yield f"{_text(block.label)}:" if block.label else ""
                yield f"{fence}text\n{printable(block.text)}\n{fence}"
            case Table():
                yield from _table(block)
            case NumberedList():
                for number, item in enumerate(block.items, 1):
                    mark, label = f"{number}. ", item.label and f"**{_text(item.label)}** "
                    text = "\n\n".join(filter(None, [label + _text(item.text), *_blocks(item.blocks)]))
                    yield mark + textwrap.indent(text, " " * len(mark)).lstrip()
            case Fold():
                yield f"<details><summary>{html.escape(_one_line(block.title))}</summary>"
                yield from _blocks(block.blocks)
                yield "</details>"
            case Detail():
                yield from _blocks(block.blocks)
            case Widget():
                yield from _blocks(block.in_markdown)
            case Figure():
                yield f"![{_text(block.description)}]({block.name}.svg)"


def _table(table: Table) -> Iterator[str]:
    if heading := " ".join(filter(None, (table.title, table.status and f"({table.status})"))):
        yield f"**{_text(heading)}**"
    rows = [
        ["<br>".join(_line(line, table) for line in lines_of(cell)) for cell in row] for row in table.rows
    ]
    if table.header:
        rule = ["--:" if column in table.numeric else ":--" for column in range(len(table.header))]
        yield "\n".join(f"| {' | '.join(row)} |" for row in (map(_text, table.header), rule, *rows))
    else:
        yield "\n".join(f"- **{name}:** {' '.join(values)}" for name, *values in rows)


def _line(line: Text, table: Table) -> str:
    # Text from outside is never split at a mark, and in a table a bar ends the cell even within code.
    text = _code(line.text).replace("|", r"\|") if line.code else _escaped(_one_line(line.text))
    mark = "**" if line.label.isupper() or (line.label and table.layout != "grid") else ""
    return f"{mark}{_text(line.label)}{mark} {text}".strip()


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _text(text: str) -> str:
    parts = _one_line(text).split(CODE_MARK)
    return "".join(_code(part) if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(text: str) -> str:
    escaped = _NUMBERED.sub(r"\1\\", _ACTIVE.sub(r"\\\g<0>", text))
    return re.sub(r"(?<![^\W_])@(?=\w)", "@&#8203;", escaped)  # In a pull request it would notify someone.


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = _one_line(text)
    fence, pad = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{pad}{line}{pad}{fence}" if line else ""
