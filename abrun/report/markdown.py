"""A report as GitHub's Markdown."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from abrun.report.caveats import Caveat
from abrun.report.document import Block, Command, Document, Figure, Fold, Notice, Paragraph, Transcripts
from abrun.report.numbers import plural
from abrun.report.sides import Line, Side, TurnView
from abrun.report.tables import Table
from abrun.report.text import printable

# Beside Markdown's own marks: GitHub's maths, emoji codes and bare links, and what would start a list.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+](?=[-\s]|$)", re.IGNORECASE
)
_NUMBERED = re.compile(r"^(\d+)(?=[.)](\s|$))")
_LABELS = {
    "system": "system: ",
    "user": "user: ",
    "text": "says: ",
    "call": "",
    "result": "→ ",
    "error": "→ **error** ",
}


def markdown(document: Document) -> str:
    parts = [
        f"# {_text(document.title)}",
        _text(document.subtitle),
        *_blocks(document.notices),
        f"**{_text(document.finding)}**",
        "\n".join(f"- **{_text(figure)}** {_text(what)}" for figure, what in document.headlines),
    ]
    for title, blocks in document.sections.items():
        parts += [f"## {title}", *_blocks(blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _text(text: str) -> str:
    return _NUMBERED.sub(r"\1\\", _ACTIVE.sub(r"\\\g<0>", _one_line(text)))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_in_cell(text: str) -> str:
    line = _one_line(text).replace("|", r"\|")
    fence, pad = _fence(line, 1), " " * ("`" in line)
    return f"{fence}{pad}{line}{pad}{fence}" if line else "*(empty)*"


def _code_block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{printable(text)}\n{fence}"


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Paragraph():
                yield f"*{_text(block.text)}*" if block.aside else _text(block.text)
            case Notice():
                yield f"> **{_text(block.text)}**"
            case Caveat():
                yield f"- **{block.topic}.** {_text(block.text)}"
            case Command():
                yield _code_block(block.text)
            case Figure():
                yield f"![{block.description}]({block.name}.svg)"
            case Fold():
                yield _folded(block.title, _blocks(block.blocks))
            case Table():
                yield from _table(block)
            case Transcripts():
                yield _transcripts(block)


def _folded(title: str, parts: Iterable[str]) -> str:
    summary = f"<details><summary>{html.escape(_one_line(title))}</summary>"
    return "\n\n".join([summary, *parts, "</details>"])


def _table(table: Table) -> Iterator[str]:
    if table.title:
        yield f"**{_text(table.title)}**"
    rows = [[_text(cell if isinstance(cell, str) else cell.text) for cell in row] for row in table.rows]
    if table.header:
        yield _grid([_text(name) for name in table.header], rows, table.numeric)
    else:
        yield "\n".join(f"- **{name}:** {value}" for name, value in rows)


def _grid(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: range = range(0)) -> str:
    rule = ["--:" if column in numeric else ":--" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _transcripts(pair: Transcripts) -> str:
    sides = pair.sides
    rows = [[_turn(turn, row.diverges) for turn in row.turns] for row in sides.rows]
    parts = [
        _grid([_text(side.arm) for side in sides.arms], [*rows, [_ending(side) for side in sides.arms]]),
        _code_block(pair.command),
    ]
    if sides.shared:
        shared = _grid(["both arms"], ([_turn(turn)] for turn in sides.shared))
        parts.insert(0, _folded(f"The prompt and {plural(sides.shared_turns, 'shared turn')}", [shared]))
    endings = "; ".join(f"{side.arm} {side.ending.text}" for side in sides.arms)
    return _folded(f"{pair.choice.title}: {endings}", parts)


def _turn(turn: TurnView | None, diverges: bool = False) -> str:
    if turn is None:
        return ""
    heading = f"**{turn.title}{': the arms diverge here' * diverges}**"
    return "<br>".join([heading, *map(_line, turn.lines)])


def _line(line: Line) -> str:
    if line.kind != "note":
        return _LABELS[line.kind] + _code_in_cell(line.text)
    if line.badge is None:
        return _text(line.text)
    return f"**{line.badge.text}** {_code_in_cell(line.text) if line.text else ''}"


def _ending(side: Side) -> str:
    return "<br>".join([*map(_code_in_cell, side.notes), f"**{side.ending.text}**", f"`{side.sha[:12]}`"])
