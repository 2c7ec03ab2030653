"""A scan's part of a run's document: the grid of tools and faults, and the weak spots."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from abrun.record.figures import Cell, Remedy, Scan
from abrun.record.results import RunResult
from abrun.report.document import (
    Block,
    Detail,
    Fold,
    ListItem,
    NumberedList,
    Paragraph,
    Section,
    Table,
    Text,
    Tone,
    Verbatim,
)
from abrun.report.numbers import listed, out_of, percent, plural
from abrun.report.run import finding, tables
from abrun.report.run.choice import show_command
from abrun.report.run.views import View, cell_key, place
from abrun.report.text import code, sentences
from abrun.settings import FIXES, NO_FAULT

_BRIEF_SPOTS = 10
_MARKS: dict[str, tuple[str, Tone, str]] = {
    "weak": ("!", "bad", "weak spot"),
    "unconfirmed": ("?", "warn", "not confirmed"),
    "blank": (".", "muted", "fault doesn't fit"),
    "untested": ("-", "muted", "not tested"),
}
_EFFECTS: dict[str, tuple[str, Tone]] = {
    "cures": ("cures it", "good"),
    "helps": ("helps", "good"),
    "worsens": ("makes it worse", "bad"),
    "no_effect_seen": ("no effect seen", "plain"),
}


class ScanReport:
    def __init__(self, result: RunResult, scan: Scan, found: Sequence[View]) -> None:
        self._result, self._scan = result, scan
        self._harms = {cell_key(view.contrast): view for view in found if view.is_harm}
        self._between_arms = {
            (v.contrast.model, v.contrast.task, v.contrast.fault, v.right.arm): v
            for v in found
            if not v.is_harm
        }

    def opening(self) -> Iterator[Block]:
        """The worst weak spot, which the brief form leaves to the list below, and then the first arm's grid."""
        headline = Paragraph(self._headline(), "lead")
        if not self._scan.weak_spots:
            yield headline
        else:
            worst = self._scan.weak_spots[0]
            view, remedies = self._harms[cell_key(worst)], self._remedies(worst)
            lead = [
                Paragraph(_what_breaks(worst, view), "lead", link=view.link(trial=worst.example)),
                Paragraph(sentences(_how_sure(worst), finding.limits(view)), label="How sure"),
                *([Paragraph(_effects(remedies), label="The fixes")] if remedies else []),
            ]
            yield Detail([*lead, Paragraph(headline.text, label="The whole scan")], [headline])
        yield from self._grids(self._result.design.arms[:1])

    def sections(self, run: str) -> Iterator[Section]:
        """`run` is the run's folder as the commands name it."""
        spots = NumberedList([self._weak_spot(cell, run) for cell in self._scan.weak_spots])
        if rest := spots.items[_BRIEF_SPOTS:]:
            note = Paragraph(f"The report has the other {len(rest):,}.", "aside")
            yield Section("Weak spots", [Detail([spots], [NumberedList(spots.items[:_BRIEF_SPOTS]), note])])
        elif spots.items:
            yield Section("Weak spots", [spots])
        if grids := list(self._grids(self._result.design.arms[1:])):
            yield Section("The grid with each fix", [Detail(grids)])

    def every_cell(self) -> Section:
        tried = [view for view in self._harms.values() if view.contrast.trials]
        table = [Fold("Completion, repeated writes and turns", tables.overview(tried))] if tried else []
        return Section("Every cell", table)

    def _headline(self) -> str:
        """The counts are those of the first arm's grid."""
        result, scan, first = self._result, self._scan, self._result.design.arms[0]
        tried = [cell for cell in scan.cells if cell.arm == first and (cell.tries or cell.screening_tries)]
        if not tried and not scan.weak_spots:
            return "No fault was tried, so nothing is known of where the agent breaks."
        weak, doubts = (sum(cell.status == status for cell in tried) for status in ("weak", "unconfirmed"))
        found = f"{plural(weak, 'weak spot')} confirmed" if weak else "No weak spot was confirmed"
        found += f" in {plural(len(tried), 'cell')} tried"
        if made := [cell.arm for cell in scan.weak_spots if cell.arm != first]:
            found += f", and {len(made):,} more under {listed([code(arm) for arm in dict.fromkeys(made)])}"
        said = [f"{found}."]
        if not scan.weak_spots:
            said.append("That is no proof that there is none: a cell that never broke got few tries.")
        if doubts:
            said.append(f"{plural(doubts, 'other cell')} broke, but could not be confirmed.")
        clean = [each for each in result.clean_episodes if each.arm == first]
        if failed := sum(each.episodes - each.completed for each in clean):
            some = out_of(failed, sum(each.episodes for each in clean))
            said.append(f"{some} episodes failed with no fault, so their trials count in no cell.")
        if result.state == "finished" and not scan.settled:
            said.append("The trials ran out before every cell was settled: give more with --trials.")
        return sentences(*said)

    def _grids(self, arms: list[str]) -> Iterator[Block]:
        shown = [cell for cell in self._scan.cells if cell.arm in arms]
        grids: defaultdict[tuple[str, str, str], dict[tuple[str, str], Cell]] = defaultdict(dict)
        for cell in shown:
            fault = cell.fault.removesuffix(f"@{cell.target}")
            grids[cell.arm, cell.task, cell.model][cell.target, fault] = cell
        for (arm, task, _), cells in grids.items():
            faults = list(dict.fromkeys(fault for _, fault in cells))
            called = {tool for (tool, _), cell in cells.items() if cell.status not in ("not_called", "blank")}
            unused = {tool for (tool, _), cell in cells.items() if cell.status == "not_called"} - called
            rows = [
                [Text(tool), *(self._grid_cell(cells.get((tool, fault))) for fault in faults)]
                for tool in dict.fromkeys([*self._scan.tools[task], *(tool for tool, _ in cells)])
                if tool not in unused
            ]
            named = [arm] if len(self._result.design.arms) > 1 else []
            title = " / ".join([*named, *place(self._result, next(iter(cells.values())))])
            yield Table(["broke/tried", *faults], rows, range(1, len(faults) + 1), title, layout="grid")
            if unused:
                yield Paragraph(
                    f"Not called in a clean episode, so not tested: {listed(sorted(unused), 12)}.", "aside"
                )
        if legend := _legend(shown):
            yield Paragraph(legend, "aside")

    def _grid_cell(self, cell: Cell | None) -> Text:
        if cell is None or cell.status == "blank":
            return Text(".", "muted")
        view = self._harms.get(cell_key(cell))
        link = view.link(trial=cell.example) if view and view.contrast.trials else ""
        if cell.status in ("untested", "not_called"):
            return Text("-", "muted", link=link)
        mark, tone, _ = _MARKS.get(cell.status, ("", "plain", ""))
        return Text(f"{mark} {cell.broke:,}/{cell.tries:,}".strip(), tone, link=link)

    def _weak_spot(self, cell: Cell, run: str) -> ListItem:
        view = self._harms[cell_key(cell)]
        blocks: list[Block] = [Detail([Paragraph(_how_sure(cell), "aside")])]
        if limits := finding.limits(view):
            blocks.append(Paragraph(limits, "aside"))
        if remedies := self._remedies(cell):
            blocks.append(Table([], [self._remedy_row(cell, remedy) for remedy in remedies]))
        blocks.append(Verbatim(show_command(view, cell.example, run), "See it"))
        if cell.fix_command:
            blocks.append(Verbatim(cell.fix_command, "Try fixes"))
        # A run of a Python program's own objects has a comment in place of its command.
        elif not remedies and self._result.command.startswith("#"):
            aim = f"injector={cell.injector!r}, target={cell.target!r}, arms={[cell.arm, *FIXES]!r}"
            blocks.append(Verbatim(f"abrun.inject(..., {aim})", "Try fixes"))
        return ListItem(_what_breaks(cell, view), blocks, "bad", view.link(trial=cell.example))

    def _remedies(self, cell: Cell) -> list[Remedy]:
        """Remedies are stored on the first arm's cell, also where only a later arm's cell is weak."""
        alike = (other for other in self._scan.cells if cell_key(other)[:3] == cell_key(cell)[:3])
        return [remedy for other in alike for remedy in other.remedies if remedy.broke or remedy.first_broke]

    def _remedy_row(self, cell: Cell, remedy: Remedy) -> list[Text]:
        said, tone = _EFFECTS[remedy.effect]
        view, clean = (
            self._between_arms.get((cell.model, cell.task, f, remedy.arm)) for f in (cell.fault, NO_FAULT)
        )
        first = self._result.design.arms[0]
        detail = f"{out_of(remedy.broke, remedy.tries)} break ({first}: {remedy.first_broke:,})"
        if view and view.writes.mean and remedy.broke:
            detail += f", and {'more' if view.writes.mean > 0 else 'fewer'} repeat a write"
        if clean and clean.contrast.pairs:
            done, turns = clean.right.completed - clean.left.completed, clean.turns
            costs = [f"{done:+,} of {clean.contrast.pairs:,} completed"] if done else []
            costs += [f"{turns.signed(turns.mean)} turns"] if turns.mean else []
            detail += f"; clean episodes: {', '.join(costs) or 'no cost seen'}"
        return [Text(remedy.arm, link=view.link() if view else ""), Text(detail, tone, f"{said}:")]


def _legend(cells: list[Cell]) -> str:
    statuses = {cell.status for cell in cells}
    marks = "; ".join(
        f"{mark} {meaning}" for status, (mark, _, meaning) in _MARKS.items() if status in statuses
    )
    tries = min((cell.tries for cell in cells if cell.status == "not_seen"), default=0)
    times = {1: "once", 2: "twice"}.get(tries, f"{tries:,} times")
    return sentences(
        marks and f"{marks}.", f"0/{tries} was tried only {times}: it may still break." if tries else ""
    )


def _what_breaks(cell: Cell, view: View) -> str:
    again = "makes the write again" if finding.repeated_tools(view) == [cell.target] else "repeats a write"
    if cell.repeated_writes and cell.repeated_writes == cell.broke:
        does = f"{again} and fails the task" if cell.failed == cell.broke else again
    else:
        does = "fails the task or repeats a write" if cell.repeated_writes else "fails the task"
    where = f" ({', '.join(view.place)})" if view.place else ""
    when = finding.event(view.result, cell.fault)
    return f"When {when}{where}, {finding.agent(view)} {does}: {out_of(cell.broke, cell.tries)}."


def _how_sure(cell: Cell) -> str:
    said = f"It breaks {percent(cell.low)} to {percent(cell.high)} of such episodes (95% interval)."
    if cell.screening_tries:
        return f"{said} That leaves out the {plural(cell.screening_tries, 'try', 'tries')} that picked this cell."
    return said


def _effects(remedies: list[Remedy]) -> str:
    seen = [(effect, what) for effect, (what, tone) in _EFFECTS.items() if tone != "plain"]
    said = [
        f"{code(remedy.arm)} {what}"
        for effect, what in seen
        for remedy in remedies
        if remedy.effect == effect
    ]
    return f"{listed(said, 9)}." if said else "None was seen to change it."
