"""One pair side by side in the terminal."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from abrun.analysis.summary import recompute
from abrun.record.store import RunFolder
from abrun.report import origin
from abrun.report.choice import Wanted, count_pairs, pick
from abrun.report.console import console
from abrun.report.numbers import plural
from abrun.report.sides import Line, Room, Sides, TurnView
from abrun.report.terminal import STYLES, styled

ROOM = Room(characters=400, lines=40, turns=40)
WIDTH = 160
_LOOKS = {
    "system": ("system: ", ""),
    "user": ("user: ", ""),
    "text": ("says: ", ""),
    "call": ("", "bold"),
    "result": ("-> ", "dim"),
    "error": ("-> ", "red"),
    "note": ("", ""),
}


def print_pair(folder: RunFolder, wanted: Wanted, *, full: bool) -> None:
    result = folder.result()
    if result.state != "finished":
        result = recompute(folder)
    choice = pick(result, wanted)
    sides = choice.sides(folder.trial(choice.record), Room() if full else ROOM)
    out = console(max_width=WIDTH)
    out.print(styled(choice.title, "bold"))
    out.print(styled(origin.source_label(result), "bold yellow" if origin.is_scripted(result) else ""))
    out.print(f"Model: {origin.model_line(result, choice.model)}\n")
    if sides.shared:
        out.print(styled("Shared by both arms", "bold"))
        out.print(_shared(sides, full))
        out.print()
    out.print(_arms(sides))
    if not full:
        pairs = plural(count_pairs(result), "pair")
        out.print(styled(f"One of {pairs}: --trial picks another, and --full shows all of it.", "dim"))


def _shared(sides: Sides, full: bool) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for turn in sides.shared:
        calls = [line.text.partition(" ")[0] for line in turn.lines if line.kind == "call"]
        table.add_row(turn.title, ", ".join(calls) if calls and not full else Group(*map(_line, turn.lines)))
    return table


def _arms(sides: Sides) -> Table:
    table = Table(box=box.SQUARE, expand=True, show_lines=True)
    for side in sides.arms:
        table.add_column(side.arm, ratio=1, overflow="fold")
    for row in sides.rows:
        table.add_row(*(_turn(turn, row.diverges) for turn in row.turns))
    table.add_row(
        *(
            Group(
                *side.notes,
                styled(side.ending.text, f"bold {STYLES[side.ending.tone]}"),
                styled(f"transcript {side.sha[:12]}", "dim"),
            )
            for side in sides.arms
        )
    )
    return table


def _turn(turn: TurnView | None, diverges: bool) -> Group:
    if turn is None:
        return Group()
    heading = styled(turn.title, "dim")
    if diverges:
        heading = styled(f"{turn.title}: the arms diverge here", "bold magenta")
    return Group(heading, *map(_line, turn.lines))


def _line(line: Line) -> Text:
    prefix, style = _LOOKS[line.kind]
    text = styled(prefix + line.text, style)
    if line.badge is None:
        return text
    return Text.assemble((f"[{line.badge.text}]", f"bold {STYLES[line.badge.tone]}"), " ", text)
