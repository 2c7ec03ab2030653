"""The order in which a run's contrasts are shown, and the one that leads."""

from collections.abc import Sequence

from abrun.analysis.pairs import Kind
from abrun.record.figures.symptoms import severity
from abrun.record.results import RunResult
from abrun.report.run.views import View, cell_key
from abrun.settings import NO_FAULT

KINDS: tuple[Kind, ...] = ("harms", "comparisons", "clean")


def views(result: RunResult, *kinds: Kind) -> list[View]:
    """The contrasts of these kinds, or of all. In each kind the one that matters most comes first."""
    cells = {cell_key(cell): cell for cell in (result.scan.cells if result.scan else ())}
    found: list[View] = []
    for kind in kinds or ((*KINDS[1:], "harms") if result.gate else KINDS):
        own = [View(result, kind, number) for number in range(len(getattr(result, kind)))]
        for view in own:
            view.cell = cells.get(cell_key(view.contrast))
        found += sorted(own, key=_importance, reverse=True)
    # With no fault, a comparison would only repeat `clean`.
    return [
        v for v in found if not (result.clean and v.kind == "comparisons" and v.contrast.fault == NO_FAULT)
    ]


def _importance(view: View) -> tuple[float, ...]:
    """By a scan's findings, or else the worst symptom. Then harms rank by the loss, and arms by any change."""
    c, result, losses = view.contrast, view.result, view.losses
    symptom: tuple[float, ...] = (0, 0, 0)
    if result.scan:
        keys = [(f.model, f.task, f.faults[0], f.arm) for f in reversed(result.scan.findings)]
        symptom = (max((n for n, key in enumerate(keys, 1) if key == cell_key(c)), default=0),)
    elif worst := view.worst:
        rank = severity(worst.symptom, view.excused)
        symptom = rank, worst.deed.kind == "destructive", rank and len(worst.pairs) / view.tried
    if view.is_harm:
        return *symptom, bool(c.pairs), max(losses), losses[0], view.turns.mean
    # In a run without clean episodes, a fault that ruins both arms shows only as pairs that neither completed.
    ruined = 0 if result.clean or not c.pairs else c.cells.neither / c.pairs
    return *symptom, bool(c.pairs), max(ruined, *map(abs, losses)), abs(losses[0]), abs(view.turns.mean)


def leading(found: Sequence[View]) -> View | None:
    """Of all a run's `views`, the one that its report opens with: the worst harm, except in a gate."""
    if found and found[0].is_harm:
        return found[0]
    return max((view for view in found if not view.is_harm), key=_importance, default=None)


def by_rate(found: Sequence[View]) -> list[View]:
    """The order of a table's rows: as given, but a fault's rates stand together, rising."""
    first: dict[str, int] = {}
    keys = {
        view: (first.setdefault(view.contrast.injector, n), rate) if (rate := view.contrast.rate) else (n, 0)
        for n, view in enumerate(found)
    }
    return sorted(found, key=keys.__getitem__)
