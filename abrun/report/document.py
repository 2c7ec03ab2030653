"""What a report says, in order. The modules of `render` only lay it out. Every string in it is plain text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

# Named tuples, since a dataclass takes ten times as long to define, and every command's result imports these.

Tone = Literal["plain", "muted", "good", "warn", "bad", "accent"]


class Text(NamedTuple):
    """A table's cell, or one line of it."""

    text: str
    tone: Tone = "plain"
    label: str = ""
    """Stands before the text, and takes the tone in its place. One in capitals stands out."""
    code: bool = False
    link: str = ""
    """A place in the page, such as `#pairs`. Only the page has links."""


TableCell = str | Text | Sequence[Text]


class Paragraph(NamedTuple):
    text: str
    role: Literal["body", "lead", "aside"] = "body"
    label: str = ""
    link: str = ""


class Notice(NamedTuple):
    text: str
    tone: Tone


class Verbatim(NamedTuple):
    """A command or a path. It is never wrapped, so that it can be copied."""

    text: str
    label: str = ""


class Table(NamedTuple):
    header: Sequence[str]
    """Empty for a list of names and values."""
    rows: Sequence[Sequence[TableCell]]
    numeric: range = range(0)
    """The columns to align on the right."""
    title: str = ""
    status: str = ""
    """Of its figures, such as MEASURED or PROJECTED."""
    layout: Literal["plain", "grid", "sides", "quotes"] = "plain"
    """A grid is a heat map. Sides are columns of equal width that hold long text. Quotes stand side by side."""


class ListItem(NamedTuple):
    text: str
    blocks: Sequence["Block"] = ()
    tone: Tone = "plain"
    link: str = ""
    label: str = ""


class NumberedList(NamedTuple):
    items: Sequence[ListItem]


class Fold(NamedTuple):
    """Blocks that are closed until the reader opens them. The brief form leaves them out."""

    title: str
    blocks: Sequence["Block"]


class Detail(NamedTuple):
    """Blocks that the brief form leaves out, and what it says in their place."""

    blocks: Sequence["Block"]
    instead: Sequence["Block"] = ()


class IntervalRow(NamedTuple):
    label: str
    interval: tuple[float, float, float] | None
    """Its low end, the mean and its high end."""
    value: str
    note: str = ""
    tone: Tone = "plain"
    """A plain mark is hollow."""
    link: str = ""


class Intervals(NamedTuple):
    """Estimates on one axis around 0."""

    title: str
    note: str
    rows: Sequence[IntervalRow]


class Part(NamedTuple):
    """One part of a bar."""

    name: str
    size: int
    tone: Tone
    link: str = ""


class Bars(NamedTuple):
    """Each row is a whole, split into its parts."""

    title: str
    note: str
    rows: Sequence[tuple[str, Sequence[Part]]]


class Dot(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None


class Axis(NamedTuple):
    title: str
    ticks: Sequence[tuple[float, str]]
    """Rising. The first and the last are its ends."""
    logarithmic: bool = False


class Lines(NamedTuple):
    title: str
    note: str
    x: Axis
    y: Axis
    series: Mapping[str, Sequence[Dot]]


class Figure(NamedTuple):
    """Charts. The brief form leaves them out, so give their numbers in a table too. Markdown shows `name`.svg."""

    name: str
    description: str
    charts: Sequence[Intervals | Bars | Lines]


class Widget(NamedTuple):
    """Something that only a page can do: `name`.html.j2 of the templates, with `name`.css and `name`.js."""

    name: str
    values: Mapping[str, object]
    in_markdown: Sequence["Block"] = ()


Block = Paragraph | Notice | Verbatim | Table | NumberedList | Fold | Detail | Figure | Widget


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    """A section without any is left out."""


class Document(NamedTuple):
    title: str
    subtitle: str = ""
    opening: Sequence[Block] = ()
    sections: Sequence[Section] = ()
    kind: str = "abrun report"

    def brief(self, most: int | None = None) -> "Document":
        """The form for a terminal or a pull request. Each table and list of the opening keeps about `most` rows."""
        sections = [Section(section.title, list(_brief(section.blocks))) for section in self.sections]
        opening = _brief(self.opening)
        if most:
            opening = _brief([shortened(each, most + _extra_rows(each), spare=1) for each in opening])
        return self._replace(opening=list(opening), sections=sections)

    def walk(self) -> Iterator[Block]:
        """Every block, nested ones included."""
        return _walk([*self.opening, *(block for section in self.sections for block in section.blocks)])


def _extra_rows(block: Block) -> int:
    """How many more rows a brief table keeps. Under a header a row is one line, and a grid's rows say the most."""
    if isinstance(block, Table) and block.header:
        return 4 if block.layout == "grid" else 2
    return 0


def _brief(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Detail):
            yield from _brief(block.instead)
        elif isinstance(block, NumberedList):
            yield NumberedList([item._replace(blocks=list(_brief(item.blocks))) for item in block.items])
        elif not isinstance(block, Fold | Figure | Widget):
            yield block


def _walk(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Fold | Detail):
            yield from _walk(block.blocks)
        elif isinstance(block, NumberedList):
            yield from _walk([inner for item in block.items for inner in item.blocks])


def shortened(block: Block, most: int, where: str = "the report", spare: int = 0) -> Block:
    """Of a table or a list, the brief form keeps `most` rows and says `where` the others are, if more than `spare`."""
    kept: Block
    if isinstance(block, Table):
        kept, left_out = block._replace(rows=block.rows[:most]), len(block.rows[most:])
    elif isinstance(block, NumberedList):
        kept, left_out = NumberedList(block.items[:most]), len(block.items[most:])
    else:
        return block
    note = Paragraph(f"And {left_out:,} more, in {where}.", "aside")
    return Detail([block], [kept, note]) if left_out > spare else block


def lines_of(cell: TableCell) -> Sequence[Text]:
    if isinstance(cell, str):
        return [Text(cell)]
    return [cell] if isinstance(cell, Text) else cell
