"""What each later arm changes against the first. No arm is called the best: each gain stands beside its harm."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from abrun.record.figures.symptoms import SYMPTOMS
from abrun.report.document import Block, Paragraph, Table, TableCell, Text, Tone
from abrun.report.numbers import listed
from abrun.report.run.finding import Shift, shifts
from abrun.report.run.views import FEWEST_PAIRS, View, compares_versions
from abrun.report.text import uncoded
from abrun.settings import NO_FAULT


def overview(found: Sequence[View]) -> list[Block]:
    """`found` is all of a run's views, the worst first."""
    by_arm: defaultdict[str, list[View]] = defaultdict(list)
    for view in found:
        if not view.is_harm and view.contrast.pairs:
            by_arm[view.right.arm].append(view)
    if not by_arm:
        return []
    result = found[0].result
    first, *arms = result.design.arms
    said = {
        arm: (changes(by_arm[arm], better=True), changes(by_arm[arm], better=False))
        for arm in arms
        if arm in by_arm
    }
    # Those that gain come first, and of them those that harm nothing.
    order = sorted(said, key=lambda arm: (not said[arm][0], bool(said[arm][1])))
    lines = {arm: [*(said[arm][0] or [Text("no gain seen")]), *said[arm][1]] for arm in order}
    # A line has the figures of only one fault, and a tie must hold under all.
    figures = {
        arm: frozenset((_condition(v), s.text) for v in by_arm[arm] for s in shifts(v)) for arm in order
    }
    rows = tied(lines, figures)
    what = "version" if compares_versions(result) else "fix"
    blocks: list[Block] = [
        Table([], rows, title=f"{'Each' if len(said) > 1 else 'The'} {what}, against {first}")
    ]
    if what == "fix" and len(order) == 1 and (about := result.design.about_arms.get(order[0])):
        blocks += [Paragraph(f"{order[0]}: {about.description}", "aside")] * bool(about.description)
    clean = [view for view in found if view.kind == "clean" and view.contrast.pairs]
    if clean and len(clean) < len(found) and not changes(clean, better=False):
        costs = list(filter(None, map(_dearer, clean)))
        blocks.append(Paragraph(f"With no fault, {listed(costs, 3) or 'no cost was seen'}.", "aside"))
    return blocks


def _dearer(view: View) -> str:
    """What an arm's clean episodes cost beyond the first arm's, where chance doesn't explain it or can't be tested."""
    for change, what in ((view.cost, "costs {1}"), (view.tokens, "uses {1} tokens")):
        if change.mean > 0 and (change.significant or change.all_agree or change.pairs < FEWEST_PAIRS):
            return f"{view.right.arm} " + f"{what} an episode (against {{0}})".format(*change.sides())
    return ""


def tied(
    lines: Mapping[str, Sequence[Text]], figures: Mapping[str, Hashable] | None = None
) -> list[list[TableCell]]:
    """A row for each arm. Those that have the same lines, and the same `figures` behind them, share one."""
    alike: defaultdict[Hashable, list[str]] = defaultdict(list)
    for arm, own in lines.items():
        alike[*((line.label, line.text) for line in own), figures and figures[arm]].append(arm)
    rows: list[list[TableCell]] = []
    for first, *others in alike.values():
        tie = " (a tie)" if others and lines[first][0].tone == "good" else ""
        rows.append([", ".join([first, *others]) + tie, lines[first]])
    return rows


def changes(found: Sequence[View], *, better: bool) -> list[Text]:
    """One arm's gains or its harms: the figures of the one that matters most, and the names of other faults."""
    own = [(view, shift) for view in found for shift in shifts(view) if shift.better == better]
    if not own:
        return []
    view, first = min(own, key=lambda each: _order(*each))
    several = len(view.result.design.injectors) > 1 or view.place or view.kind == "clean"
    label, said = _better_or_worse([(view, first)]), uncoded(first.text)
    alike = [each for each, shift in own if shift.verb == first.verb]
    if again := _conditions(each for each in alike if each is not view):
        said += f"; also {again}"
    rest = [(each, shift) for each, shift in own if each not in alike]
    if len(rest) == 1:
        unsure = "" if _is_sure(*rest[0]) else ", which may be chance"
        said += f"; {_condition(rest[0][0])} it {uncoded(rest[0][1].text)}{unsure}"
    elif rest:
        said += f"; {_better_or_worse(rest)} in another way {_conditions(each for each, _ in rest)}"
    tone: Tone = "good" if better else "warn" if first.change is view.turns else "bad"
    link = view.link("right" if first.change is view.completion else first.show)
    return [Text(said, tone, f"{label} {_condition(view)}:" if several else f"{label}:", link=link)]


def _better_or_worse(found: Sequence[tuple[View, Shift]]) -> str:
    seems = "" if any(_is_sure(*each) for each in found) else "seems "
    return seems + ("better" if found[0][1].better else "worse")


def _conditions(found: Iterable[View]) -> str:
    return listed(list(map(_condition, dict.fromkeys(found))), 3)


def _order(view: View, shift: Shift) -> tuple[bool, bool, int]:
    """The surest gain comes first, but the gravest harm, however unsure."""
    gravity = SYMPTOMS.index(shift.show) if shift.show in SYMPTOMS else len(SYMPTOMS)
    return bool(shift.better) and not _is_sure(view, shift), shift.change is view.turns, gravity


def _is_sure(view: View, shift: Shift) -> bool:
    """No figure tests most symptoms, so it is enough that one is clearly commoner than in the first arm."""
    if shift.change:
        return shift.change.significant
    return view.contrast.pairs >= FEWEST_PAIRS and view.worst is not None and view.worst.symptom == shift.show


def _condition(view: View) -> str:
    fault = view.contrast.fault
    return " / ".join(["with no fault" if fault == NO_FAULT else f"under {fault}", *view.place])
