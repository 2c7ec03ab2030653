"""A scan's result: the grid of tools and faults, and its weak spots."""

from collections import defaultdict
from collections.abc import Iterator

from abrun.record.figures import Cell, Remedy, Scan
from abrun.record.results import RunResult
from abrun.report.document import Block, Command, Item, Items, Paragraph, Table, Text, Tone
from abrun.report.numbers import listed, out_of, percent, plural
from abrun.report.run import finding
from abrun.report.run.choice import show_command
from abrun.report.run.measures import measure
from abrun.report.run.views import View, cell_key, harms_by_cell, place, views
from abrun.report.text import code, sentences
from abrun.settings import FIXES

_MARKS: dict[str, tuple[str, Tone]] = {
    "weak": ("!", "bad"),
    "unconfirmed": ("?", "warn"),
    "not_seen": ("", "plain"),
}
_LEGEND = {
    "weak": "! weak spot",
    "unconfirmed": "? not confirmed",
    "blank": ". fault doesn't fit",
    "untested": "- not tested",
}
_EFFECTS: dict[str, tuple[str, Tone]] = {
    "cures": ("cures it", "good"),
    "helps": ("helps", "good"),
    "worsens": ("makes it worse", "bad"),
    "no_effect_seen": ("no effect seen", "plain"),
}


def headline(result: RunResult, scan: Scan) -> str:
    """Its counts are those of the first arm's grid."""
    first = result.design.arms[0]
    tried = [cell for cell in scan.cells if cell.arm == first and (cell.tries or cell.screening_tries)]
    if not tried and not scan.weak_spots:
        return "No fault was tried, so nothing is known of where the agent breaks."
    weak, doubts = (sum(cell.status == status for cell in tried) for status in ("weak", "unconfirmed"))
    found = f"{plural(weak, 'weak spot')} confirmed" if weak else "No weak spot was confirmed"
    found += f" in {plural(len(tried), 'cell')} tried"
    if made := [cell.arm for cell in scan.weak_spots if cell.arm != first]:
        found += f", and {len(made):,} more under {listed([code(arm) for arm in dict.fromkeys(made)])}"
    clean = [each for each in result.clean_episodes if each.arm == first]
    played, completed = sum(each.episodes for each in clean), sum(each.completed for each in clean)
    return sentences(
        f"{found}.",
        ""
        if scan.weak_spots
        else "That is no proof that there is none: a cell that never broke got few tries.",
        f"{plural(doubts, 'other cell')} broke, but could not be confirmed." if doubts else "",
        f"{out_of(played - completed, played)} episodes failed with no fault, so their trials count in no cell."
        if completed < played
        else "",
        ""
        if scan.settled or result.state != "finished"
        else "The trials ran out before every cell was settled: give more with --trials.",
    )


def fixes(result: RunResult, cell: Cell) -> str:
    """What the later arms do to a weak spot, in a sentence. Empty if none was tried."""
    remedies, said = _remedies(result, cell), []
    for effect, (what, _) in _EFFECTS.items():
        if effect != "no_effect_seen":
            said += [f"{code(remedy.arm)} {what}" for remedy in remedies if remedy.effect == effect]
    return f"{listed(said, 9)}." if said else "None was seen to change it." if remedies else ""


def grids(result: RunResult, scan: Scan, arms: list[str]) -> Iterator[Block]:
    harms = harms_by_cell(result)
    groups: defaultdict[tuple[str, str, str], dict[tuple[str, str], Cell]] = defaultdict(dict)
    for cell in scan.cells:
        if cell.arm in arms:
            groups[cell.arm, cell.task, cell.model][
                cell.target, cell.fault.removesuffix(f"@{cell.target}")
            ] = cell
    for (arm, task, _), cells in groups.items():
        faults = list(dict.fromkeys(fault for _, fault in cells))
        called = {tool for (tool, _), cell in cells.items() if cell.status not in ("not_called", "blank")}
        unused = {tool for (tool, _), cell in cells.items() if cell.status == "not_called"} - called
        rows = [
            [Text(tool), *(_grid_cell(cells.get((tool, fault)), harms) for fault in faults)]
            for tool in dict.fromkeys(tool for tool in (*scan.tools[task], *(tool for tool, _ in cells)))
            if tool not in unused
        ]
        named = [arm] if len(result.design.arms) > 1 else []
        title = " / ".join([*named, *place(result, next(iter(cells.values())))])
        yield Table(["broke/tried", *faults], rows, range(1, len(faults) + 1), title, layout="grid")
        if unused:
            yield Paragraph(
                f"Not called in a clean episode, so not tested: {listed(sorted(unused), 12)}.", "aside"
            )
    if groups:
        yield Paragraph(_legend([cell for cells in groups.values() for cell in cells.values()]), "aside")


def _legend(cells: list[Cell]) -> str:
    statuses = {cell.status for cell in cells}
    marks = "; ".join(said for status, said in _LEGEND.items() if status in statuses)
    tries = min((cell.tries for cell in cells if cell.status == "not_seen"), default=0)
    times = {1: "once", 2: "twice"}.get(tries, f"{tries:,} times")
    return sentences(
        marks and f"{marks}.", f"0/{tries} was tried only {times}: it may still break." if tries else ""
    )


def _grid_cell(cell: Cell | None, harms: dict[tuple[str | None, ...], View]) -> Text:
    if cell is None or cell.status == "blank":
        return Text(".", "muted")
    link = (
        view.link(trial=cell.example) if (view := harms.get(cell_key(cell))) and view.contrast.trials else ""
    )
    if cell.status not in _MARKS:
        return Text("-", "muted", link=link)
    mark, tone = _MARKS[cell.status]
    return Text(f"{mark} {cell.broke:,}/{cell.tries:,}".strip(), tone, link=link)


def spot(result: RunResult, cell: Cell, view: View) -> str:
    tools = {tool for pair in view.counted for tool in pair.episodes[0].repeated_writes or ()}
    again = "makes the write again" if tools == {cell.target} else "repeats a write"
    if cell.repeated_writes and cell.repeated_writes == cell.broke:
        does = f"{again} and fails the task" if cell.failed == cell.broke else again
    else:
        does = "fails the task or repeats a write" if cell.repeated_writes else "fails the task"
    where = f" ({', '.join(view.place)})" if view.place else ""
    who = finding.agent(result, cell.arm)
    return f"When {finding.event(result, cell.fault)}{where}, {who} {does}: {out_of(cell.broke, cell.tries)}."


def how_sure(cell: Cell) -> str:
    said = f"It breaks {percent(cell.low)} to {percent(cell.high)} of such episodes (95% interval)."
    if cell.screening_tries:
        return f"{said} That leaves out the {plural(cell.screening_tries, 'try', 'tries')} that picked this cell."
    return said


def weak_spots(result: RunResult, cells: list[Cell], run: str, *, brief: bool = False) -> Items:
    """`run` stands for the run's folder in the commands."""
    harms, items = harms_by_cell(result), []
    for cell in cells:
        view = harms[cell_key(cell)]
        blocks: list[Block] = [] if brief else [Paragraph(how_sure(cell), "aside")]
        if limits := finding.limits(view):
            blocks.append(Paragraph(limits, "aside"))
        if remedies := _remedies(result, cell):
            blocks.append(Table([], [_remedy(result, cell, remedy) for remedy in remedies]))
        blocks.append(Command(show_command(view, cell.example, run), "See it"))
        if cell.fix_command:
            blocks.append(Command(cell.fix_command, "Try fixes"))
        elif not remedies and result.command.startswith(
            "#"
        ):  # No command can name a Python program's own objects.
            aim = f"injector={cell.injector!r}, target={cell.target!r}, arms={[cell.arm, *FIXES]!r}"
            blocks.append(Command(f"abrun.inject(..., {aim})", "Try fixes"))
        items.append(Item(spot(result, cell, view), blocks, "bad", view.link(trial=cell.example)))
    return Items(items)


def _remedies(result: RunResult, cell: Cell) -> list[Remedy]:
    """They are kept on the first arm's cell, also where only a later arm's is weak."""
    cells = result.scan.cells if result.scan else []
    found = [
        remedy for other in cells if cell_key(other)[:3] == cell_key(cell)[:3] for remedy in other.remedies
    ]
    return [remedy for remedy in found if remedy.broke or remedy.first_broke]


def _remedy(result: RunResult, cell: Cell, remedy: Remedy) -> list[Text]:
    said, tone = _EFFECTS[remedy.effect]
    key = (cell.model, cell.task, remedy.arm)
    own = [
        v
        for v in views(result, "comparisons", "clean")
        if (v.contrast.model, v.contrast.task, v.right.arm) == key
    ]
    view = next((view for view in own if view.contrast.fault == cell.fault), None)
    detail = f"{out_of(remedy.broke, remedy.tries)} break ({result.design.arms[0]}: {remedy.first_broke:,})"
    if view and view.losses[1] and remedy.broke:
        detail += f", and {'more' if view.losses[1] > 0 else 'fewer'} repeat a write"
    if clean := next((view for view in own if view.kind == "clean" and view.contrast.pairs), None):
        done, turns = clean.right.completed - clean.left.completed, measure(clean, "turn_delta")
        costs = [f"{done:+,} of {clean.contrast.pairs:,} completed"] if done else []
        costs += [f"{turns.signed(turns.change)} turns"] if turns.change else []
        detail += f"; clean episodes: {', '.join(costs) or 'no cost seen'}"
    return [Text(remedy.arm, link=view.link() if view else ""), Text(detail, tone, f"{said}:")]
