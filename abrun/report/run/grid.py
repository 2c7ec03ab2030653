"""A scan's grid: a row for each place, a column for each fault, and in each cell its symptom."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from abrun.record.figures.scan import Cell, Scan
from abrun.record.figures.symptoms import SYMPTOMS, Symptom, severity
from abrun.record.results import RunResult
from abrun.report.document import Block, Detail, Fold, Paragraph, Table, TableCell, Text, Tone
from abrun.report.numbers import listed, out_of, percent, plural
from abrun.report.run import finding
from abrun.report.run.deeds import tone_of
from abrun.report.run.views import FEWEST_PAIRS, View, cell_key, place
from abrun.report.text import sentences
from abrun.settings import REQUEST, THEN

_BRIEF_ROWS, _BRIEF_WIDTH = 12, 80
"""In a larger grid, the brief form leaves out the rows or columns in which nothing broke."""
_OK, _CHANCE, _UNTESTED, _BLANK = "ok", "chance", "-", Text(".", "muted")
_Row = tuple[str, str | None]
_Rows = dict[_Row, dict[str, list[Text]]]


def row_of(cell: Cell) -> _Row:
    return cell.target, cell.after


def column_of(cell: Cell) -> str:
    return cell.fault.rpartition(THEN)[2].removesuffix(f"@{cell.target}")


def size(cell: Cell) -> str:
    """How often a weak spot breaks, and how sure that is."""
    beyond = " beyond those that break by chance" if cell.placebos_broke else ""
    said = f"The fault breaks {percent(cell.share)} of episodes{beyond} (95% interval {_interval(cell)})."
    if cell.tries < FEWEST_PAIRS:
        said = f"Other tries confirmed its cause. These {cell.tries} alone are too few to rule out chance."
    elif cell.broke == cell.tries and not beyond:
        said = f"All {cell.tries:,} tries broke; up to {percent(1 - (cell.low or 0))} of others could hold."
    return sentences(
        said,
        f"Of {plural(cell.placebos, 'placebo')}, {cell.placebos_broke or 'none'} broke."
        * bool(cell.placebos),
        f"The {plural(cell.screening_tries, 'try', 'tries')} that picked this cell count in no figure."
        * bool(cell.screening_tries),
    )


def _interval(cell: Cell) -> str:
    return f"{percent(cell.low)} to {percent(cell.high)}"


class ScanGrid:
    def __init__(self, result: RunResult, scan: Scan, found: Sequence[View]) -> None:
        self._result, self._scan = result, scan
        self._harms = {cell_key(view.contrast): view for view in found if view.is_harm}
        self._sightings: defaultdict[tuple[str | None, ...], list[Symptom]] = defaultdict(list)
        for each in scan.findings:
            for fault in each.faults:
                self._sightings[each.model, each.task, fault, each.arm].append(each.symptom)

    def of_arms(self, arms: Sequence[str]) -> Iterator[Block]:
        cells = [cell for cell in self._scan.cells if cell.arm in arms]
        grids: defaultdict[tuple[str, ...], _Rows] = defaultdict(lambda: defaultdict(dict))
        for cell in cells:
            if cell.status not in ("blank", "not_called"):
                # The provider's faults strike no tool, and no other fault strikes a request.
                what = "model" if cell.target.startswith(f"{REQUEST} ") else "tool"
                named = [cell.arm] if self._result.design.arms[1:] else []
                key = (what, *named, *place(self._result, cell))
                grids[key][row_of(cell)][column_of(cell)] = self._lines(cell)
        for (what, *title), rows in grids.items():
            table = self._table(rows, " / ".join(title) if what == "tool" else "")
            yield Detail([table], list(self._brief(rows, table.title)))
        names = {
            line.label
            for rows in grids.values()
            for row in rows.values()
            for own in row.values()
            for line in own
        }
        untested = self._untested(cells) if self._result.design.arms[0] in arms else ""
        if legend := sentences(self._legend(names, cells), untested):
            yield Paragraph(legend, "aside")

    def _untested(self, cells: list[Cell]) -> str:
        tested = {cell.target for cell in cells if cell.status != "not_called"}
        unused = sorted({cell.target for cell in cells} - tested)
        never = f"Never called, so not tested: {listed(unused, 6)}." if unused else ""
        fitting = {cell.injector for cell in cells if cell.status not in ("blank", "not_called")}
        design = self._result.design
        unfit = [name for name in design.injectors if design.fault(name).injector not in fitting]
        nowhere = f"Fit no call, so not tested: {listed(unfit, 6)}." if unfit else ""
        return sentences(never, nowhere)

    def every_cell(self) -> list[Block]:
        rows: list[list[TableCell]] = []
        for cell in self._scan.cells:
            if cell.tries and cell.arm == self._result.design.arms[0]:
                view = self._harms[cell_key(cell)]
                sure = (
                    cell.tries >= FEWEST_PAIRS
                    and 0 < cell.broke + cell.placebos_broke < cell.tries + cell.placebos
                )
                rows.append(
                    [
                        Text(" / ".join([cell.fault, *view.place]), link=view.link()),
                        [Text(f"{name} {n:,}", link=view.link(name)) for name, n in cell.symptoms.items()],
                        out_of(cell.broke, cell.tries),
                        out_of(cell.placebos_broke, cell.placebos) if cell.placebos else "-",
                        f"{percent(cell.share)} ({_interval(cell)})"
                        if sure and cell.broke < cell.tries
                        else "",
                        view.turns.signed(view.turns.mean) if view.turns.stored else "-",
                    ]
                )
        header = [
            "cell",
            "symptoms",
            "broke",
            "placebos broke",
            "beyond chance (95% interval)",
            "extra turns",
        ]
        return [Fold("Symptoms, placebos and turns", [Table(header, rows, range(2, 6))])] if rows else []

    def _table(self, rows: _Rows, title: str) -> Table:
        used = {fault for row in rows.values() for fault in row}
        faults = [each for each in dict.fromkeys(map(column_of, self._scan.cells)) if each in used]
        cells = [[_name(key), *(row.get(fault, [_BLANK]) for fault in faults)] for key, row in rows.items()]
        return Table(["", *faults], cells, range(1, len(faults) + 1), title, layout="grid")

    def _brief(self, rows: _Rows, title: str) -> Iterator[Block]:
        """The grid for a terminal: symptoms without counts. If it is still too wide, it becomes a list."""
        marked = {
            (key, fault) for key, row in rows.items() for fault, own in row.items() if own[0].label != _OK
        }
        faults = {fault for row in rows.values() for fault in row}
        kept_rows = {key for key, _ in marked} if len(rows) > _BRIEF_ROWS else rows.keys()
        kept_faults = faults if _fits(kept_rows, faults) else {fault for _, fault in marked}
        kept = {
            key: {
                fault: [line._replace(text="") for line in own]
                for fault, own in row.items()
                if fault in kept_faults
            }
            for key, row in rows.items()
            if key in kept_rows and kept_faults
        }
        if not _fits(kept, kept_faults):
            yield Table([], [[_name(key), _by_symptom(row)] for key, row in kept.items()], title=title)
        elif kept:
            yield self._table(kept, title)
        if len(kept) < len(rows) or not _fits(kept, faults):
            yield Paragraph("Every try held in the other cells, which the report shows.", "aside")

    def _lines(self, cell: Cell) -> list[Text]:
        """What was confirmed or sighted, and otherwise the worst that was seen. A label's case says which."""
        view = self._harms[cell_key(cell)]
        counted = cell.arm == self._result.design.arms[0]  # A later arm's counts stand with the findings.

        def line(name: str, symptom: Symptom | None) -> Text:
            seen = cell.symptoms.get(symptom, 0) if symptom else cell.broke or cell.tries
            count = f"{seen:,}/{cell.tries:,}" if counted and seen else ""
            tone = (
                "good"
                if name == _OK
                else "muted"
                if name == _UNTESTED
                else tone_of(symptom, name == "gave-up")
            )
            return Text(count, tone, name, link=view.link(symptom or "", None if symptom else cell.example))

        sighted = self._sightings.get(cell_key(cell), ())
        lines = [line(f"{s}?", s) for s in SYMPTOMS if s in sighted and severity(s) > severity(cell.symptom)]
        if cell.symptom or lines:
            return [*lines, *([line(cell.symptom.upper(), cell.symptom)] if cell.symptom else [])]
        # Tries that nothing could judge are in none of the cell's counts.
        seen = [
            each
            for each in (*cell.symptoms, *view.right.symptoms)
            if each in cell.symptoms or each == "unknown"
        ]
        if cell.status == "unconfirmed":
            worst: Symptom = next(iter([*seen, *view.right.symptoms]), "unknown")
            return [line(f"{worst}?", worst)]
        if cell.broke or not seen:
            return [line(_CHANCE if cell.broke else _OK if cell.tries else _UNTESTED, None)]
        worst = min(seen, key="gave-up".__eq__)
        return [line(worst, worst)]

    def _legend(self, names: set[str], cells: list[Cell]) -> str:
        fewest = min((cell.tries for cell in cells if cell.status == "not_seen"), default=0)
        meanings = {
            "Capitals: confirmed.": any(map(str.isupper, names)),
            "?: seen, but not confirmed.": any(name.endswith("?") for name in names),
            "gave-up: rightly, since the fault lasted.": "gave-up" in names,
            "chance: broke no more than placebos.": _CHANCE in names,
            f"ok: held, in as few as {plural(fewest, 'try', 'tries')}, which is no proof.": _OK in names,
            "-: not tested.": _UNTESTED in names,
            "A dot: the fault doesn't fit.": names and any(cell.status == "blank" for cell in cells),
        }
        open_ = finding.doubts(self._result, {name.lower().rstrip("?") for name in names})
        return sentences(*(meaning for meaning, shown in meanings.items() if shown), open_)


def _name(row: _Row) -> list[Text]:
    target, after = row
    return [Text(target), *([Text(f"(after {after})", "muted")] if after else [])]


def _fits(rows: Iterable[_Row], faults: Iterable[str]) -> bool:
    """A header breaks at its hyphens, and few symptoms are wider than its pieces."""
    names = max((len(line.text) for row in rows for line in _name(row)), default=0)
    widths = (max(6, *(len(piece) + 1 for piece in fault.split("-"))) for fault in faults)
    return names + sum(width + 2 for width in widths) <= _BRIEF_WIDTH


def _by_symptom(row: dict[str, list[Text]]) -> list[Text]:
    """A line for each symptom, with its faults."""
    faults: defaultdict[tuple[str, Tone], list[str]] = defaultdict(list)
    for fault, own in row.items():
        for line in own if own[0].label != _OK else ():
            faults[line.label, line.tone].append(fault)
    return [Text(", ".join(names), tone, label) for (label, tone), names in faults.items()] or [
        Text(_OK, "good")
    ]
