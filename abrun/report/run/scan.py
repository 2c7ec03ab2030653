"""A scan's findings, and what each fix does about them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from abrun.record.figures.scan import Cell, Remedy, Scan, ScanFinding
from abrun.record.figures.symptoms import SYMPTOMS
from abrun.record.results import RunResult
from abrun.report.document import (
    Block,
    Fold,
    ListItem,
    NumberedList,
    Paragraph,
    Table,
    Text,
    Tone,
    Verbatim,
)
from abrun.report.numbers import listed, out_of, plural
from abrun.report.run import deeds, finding, fixes, grid
from abrun.report.run.choice import show_command
from abrun.report.run.views import View, cell_key, place
from abrun.report.text import sentences
from abrun.settings import FIXES, THEN

BRIEF_FINDINGS = 10
_EFFECTS: dict[str, tuple[str, Tone]] = {
    "cures": ("cures it", "good"),
    "helps": ("helps", "good"),
    "worsens": ("makes it worse", "bad"),
    "no_effect_seen": ("no effect seen", "muted"),
}


class ScanReport:
    def __init__(self, result: RunResult, scan: Scan, found: Sequence[View]) -> None:
        self._result, self._scan = result, scan
        self._cells = {cell_key(cell): cell for cell in scan.cells}
        self._harms = {cell_key(view.contrast): view for view in found if view.is_harm}
        self._between_arms = {(*cell_key(v.contrast)[:3], v.right.arm): v for v in found if not v.is_harm}
        self._clean = [view for view in found if view.kind == "clean" and view.contrast.pairs]

    def findings(self) -> Iterator[Block]:
        yield Paragraph(self._headline(), "lead")
        if limits := sentences(*self._limits()):
            yield Paragraph(limits)
        if self._scan.findings:
            yield NumberedList(list(map(self._item, self._scan.findings)))

    def commands(self) -> Iterator[Block]:
        """For the terminal, whose findings leave out their commands."""
        found = [*enumerate(self._scan.findings[:BRIEF_FINDINGS], 1)]
        checks = [Verbatim(line, f"Check {n}") for n, each in found if (line := self._check_command(each))]
        if checks:
            yield Paragraph("To check a fix, run its finding's command. That exits 4 until the fix works.")
            yield from checks
        yield from [
            Verbatim(line, f"Try fixes on {n}") for n, each in found if (line := self._fix_command(each))
        ][:1]

    def _headline(self) -> str:
        found, first = self._scan.findings, self._result.design.arms[0]
        tried = sum(cell.arm == first and bool(cell.tries) for cell in self._scan.cells)
        if not (tried or found):
            return "No cell could be judged, so nothing is known of where the agent breaks."
        confirmed = Counter(each.symptom for each in found if each.confirmed)
        cells = f"in {plural(tried, 'cell')} tried"
        said = f"No finding was confirmed {cells}."
        if confirmed:
            counts = listed(
                [f"{confirmed[name]} {name}" for name in SYMPTOMS if confirmed[name]], len(SYMPTOMS)
            )
            said = f"{plural(confirmed.total(), 'finding')} {cells}: {counts}."
        if sighted := [each.symptom for each in found if not each.confirmed]:
            said += f" Seen, but not confirmed: {listed([f'{n} {name}' for name, n in Counter(sighted).items()])}."
        named = {(each.arm, fault) for each in found for fault in each.faults}
        if others := sum(
            c.status == "unconfirmed" and (c.arm, c.fault) not in named for c in self._scan.cells
        ):
            said += f" {plural(others, 'cell')} with a ? in the grid broke, but could not be confirmed."
        return said

    def _limits(self) -> Iterator[str]:
        result, first = self._result, self._result.design.arms[0]
        if not self._scan.findings and any(cell.tries for cell in self._scan.cells):
            yield "That is no proof that there is none: a cell that never broke got few tries."
        clean = [each for each in result.clean_episodes if each.arm == first]
        if failed := sum(each.episodes - each.completed for each in clean):
            some = out_of(failed, sum(each.episodes for each in clean))
            yield f"{some} episodes failed with no fault, so their trials count in no cell."
        if result.state == "finished" and not self._scan.settled:
            yield "The trials ran out before every cell was settled: give more with --trials."

    def _first_cell(self, found: ScanFinding) -> Cell:
        return self._cells[found.model, found.task, found.faults[0], found.arm]

    def _item(self, found: ScanFinding) -> ListItem:
        result, cell = self._result, self._first_cell(found)
        view = self._harms[cell_key(cell)]
        where = f" ({', '.join(names)})" if (names := place(result, cell)) else ""
        count = out_of(found.seen, found.tries)
        if cell.placebos_broke:
            count += f" (placebos: {cell.placebos_broke:,} of {cell.placebos:,} broke)"
        count += "" if found.confirmed else ", not confirmed"
        when, agent = finding.event(result, cell.fault), finding.agent(result, cell.arm)
        said = f"When {when}{where}, {agent} {deeds.did(found.symptom, found.deed, cell.target)}: {count}."
        reasons = (pair.episodes[0].reason for pair in view.contrast.trials if pair.trial == found.trial)
        also = self._other_cells(found)
        blocks = deeds.evidence(found.deed, next(reasons, None), also)
        if limits := finding.limits(view):
            blocks.append(Paragraph(limits, "aside"))
        if rows := fixes.tied(self._remedies(found)):
            blocks.append(Table([], rows))
        else:
            blocks.append(Paragraph(f"The usual cure: {deeds.USUAL_CURES[found.deed.kind]}.", "aside"))
        size = (
            grid.size(cell)
            if found.confirmed
            else "It was seen too seldom to confirm, but no placebo showed it."
        )
        commands = {
            "See it": show_command(view, found.trial),
            "Check a fix. This exits 4 until it works": self._check_command(found),
            "Try the ready-made fixes": self._fix_command(found),
        }
        more: list[Block] = [
            Paragraph(size, "aside"),
            *(Verbatim(line, name) for name, line in commands.items() if line),
        ]
        blocks.append(Fold(sentences(also, "How sure, and the commands"), more))
        label = found.symptom.upper() if found.confirmed else f"{found.symptom}?"
        link = view.link(trials=found.trials)
        return ListItem(said, blocks, deeds.tone_of(found.symptom), link, label)

    def _other_cells(self, found: ScanFinding) -> str:
        """A fault at the first cell's place needs only its own name."""
        first = self._first_cell(found)
        others = (self._cells[found.model, found.task, fault, found.arm] for fault in found.faults[1:])
        names = [
            grid.column_of(cell) if grid.row_of(cell) == grid.row_of(first) else cell.fault for cell in others
        ]
        return f"Also under {listed(names, 3)}." if names else ""

    def _check_command(self, found: ScanFinding) -> str | None:
        """None for an unconfirmed finding, since the cell's command would not fail on it."""
        return self._first_cell(found).check_command if found.confirmed else None

    def _fix_command(self, found: ScanFinding) -> str | None:
        cell = self._first_cell(found)
        # A run of a Python program's own objects has a comment in place of its command.
        if (
            self._result.command.startswith("#")
            and cell.status == "weak"
            and not self._result.design.arms[1:]
        ):
            return f"abrun.scan(..., injectors={cell.fault.split(THEN)!r}, arms={[cell.arm, *FIXES]!r})"
        return cell.fix_command

    def _remedies(self, found: ScanFinding) -> dict[str, list[Text]]:
        """By arm, the most helpful first. Remedies are stored on the first arm's cells."""
        by_arm: defaultdict[str, list[tuple[Cell, Remedy]]] = defaultdict(list)
        for fault in found.faults:
            for remedy in (cell := self._cells[found.model, found.task, fault, found.arm]).remedies:
                by_arm[remedy.arm].append((cell, remedy))
        said = {arm: list(self._effects(found, own)) for arm, own in by_arm.items()}
        return dict(sorted(said.items(), key=lambda item: (item[1][0].tone != "good", len(item[1]))))

    def _effects(self, found: ScanFinding, own: list[tuple[Cell, Remedy]]) -> Iterator[Text]:
        """What one fix does in a finding's cells. If it helps, then also the harm that it does elsewhere."""
        arm = own[0][1].arm
        for effect, (label, tone) in _EFFECTS.items():
            if not (alike := [each for each in own if each[1].effect == effect]):
                continue
            (cell, remedy), key = alike[0], (*cell_key(alike[0][0])[:3], arm)
            where = f" under {listed([each.fault for each, _ in alike], 3)}" if len(alike) < len(own) else ""
            count = f"{remedy.broke:,} break" if remedy.broke else "none breaks"
            # A fix is tried where either arm's clean episode completed, so it may have other pairs than its cell.
            count += "" if remedy.tries == cell.tries else f" in {plural(remedy.tries, 'pair')}"
            count += f" ({left})" if remedy.broke and (left := self._cells[key].symptom) else ""
            if effect == "helps" and remedy.broke >= remedy.first_broke:
                label, tone = "only changes it", "warn"
            link = self._between_arms[key].link()
            yield (
                Text(count, tone, f"{label}{where}:", link=link)
                if tone != "muted"
                else Text(label + where, tone)
            )
        if any(remedy.effect in ("cures", "helps") for _, remedy in own):
            cells = (
                c for c in self._scan.cells if any((r.arm, r.effect) == (arm, "worsens") for r in c.remedies)
            )
            made = (fault for each in self._scan.findings if each.arm == arm for fault in each.faults)
            if worse := [
                f for f in dict.fromkeys([*(c.fault for c in cells), *made]) if f not in found.faults
            ]:
                yield Text(f"under {listed(worse, 3)}", "bad", "but it is worse")
            yield from fixes.changes([view for view in self._clean if view.right.arm == arm], better=False)
