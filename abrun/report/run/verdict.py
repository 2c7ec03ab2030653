"""A gate's verdict, as blocks of a run's document. A run without a margin has none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abrun.record.figures.episodes import Pair
from abrun.record.figures.gate import Gate, GateCheck
from abrun.record.results import RunResult
from abrun.report.document import (
    Block,
    Detail,
    Notice,
    Paragraph,
    Table,
    TableCell,
    Text,
    Tone,
    Verbatim,
    shortened,
)
from abrun.report.numbers import listed, out_of, plural
from abrun.report.run import choice, deeds
from abrun.report.run.deeds import did
from abrun.report.run.views import View, place
from abrun.report.text import sentences, uncoded
from abrun.settings import NO_FAULT

_BRIEF_CHECKS, _FLIPS, _NAMED_HARMS, _NAMED_CASES = 20, 10, 3, 10
_NAME_CHARACTERS = 80
_TONES: dict[str, Tone] = {"block": "bad", "undecided": "warn", "pass": "good"}
"""The worst first."""


class FlippedCase(NamedTuple):
    """A case that went well more often in one version than in the other, under one condition."""

    name: str
    trials: list[int]
    went_well: tuple[int, int]
    example: Pair
    check: GateCheck
    view: View

    @property
    def loss(self) -> float:
        return (self.went_well[0] - self.went_well[1]) / len(self.trials)

    @property
    def what_happened(self) -> str:
        """What the worse version did."""
        episode = self.example.episodes[self.loss > 0]
        return uncoded(f"{episode.arm} {did(episode.symptom, episode.deed) if episode.deed else 'fails'}")


def headline(result: RunResult) -> list[Block]:
    if (gate := result.gate) is None:
        return []
    if why := why_no_verdict(result):
        return [Notice(f"NO VERDICT. {why}", "bad")]
    verdict = Notice(
        sentences(f"{gate.verdict.upper()}.", gate.reason, advice(result, gate)), _TONES[gate.verdict]
    )
    said = [
        *warnings(result, gate.checks if gate.verdict != "block" else ()),
        *result.design.caveats.values(),
    ]
    return [verdict, *(Notice(text, "warn") for text in said)]


def why_no_verdict(result: RunResult) -> str:
    """Why the run gets no verdict, if it gets none. The exit status follows the same rule."""
    if result.problems:
        return "The result can't be trusted."
    return "" if result.state == "finished" else "The run has not finished."


def advice(result: RunResult, gate: Gate) -> str:
    if gate.verdict != "undecided":
        return ""
    if any(contrast.void for contrast in (*result.comparisons, *result.clean)):
        return "`abrun resume` plays again the trials that failed outside the arms."
    if not gate.more_trials:
        return "More trials like these would not decide it."
    trials = max(len(contrast.trials) for contrast in result.clean) + gate.more_trials
    return (
        f"About {plural(gate.more_trials, 'more trial')} would decide it, if they go like these: "
        f"give --trials {trials}, and --reuse this run."
    )


def warnings(result: RunResult, checks: Sequence[GateCheck]) -> Iterator[str]:
    """What a reviewer must know, though it was not enough to block."""
    harms = [
        f"{did(harm.symptom, harm.deed)} ({condition_name(result, check)}, case "
        f"{harm.instance[:_NAME_CHARACTERS]}, {harm.times:,} of {check.pairs:,} episodes)"
        for check in checks
        for harm in check.new_harms
    ]
    if harms:
        yield f"Only the new version {listed(harms, _NAMED_HARMS)}."
    if broken := list(dict.fromkeys(case[:_NAME_CHARACTERS] for check in checks for case in check.broken)):
        where = listed([condition_name(result, check) for check in checks if check.broken], _NAMED_HARMS)
        yield f"Always completed before, and never now ({where}): {listed(broken, _NAMED_CASES)}."


def evidence(result: RunResult, found: Sequence[View]) -> Iterator[Block]:
    """The cases that flipped, each condition that the gate checked, and what a pass could have missed."""
    if (gate := result.gate) is None:
        return
    first, *others = result.design.arms
    names = [first, others[0] if len(others) == 1 else "new"]
    worst: dict[tuple[str, str], FlippedCase] = {}
    for case in flipped_cases(gate.checks, found):
        worst.setdefault((case.check.task, case.name), case)
    if cases := list(worst.values()):
        yield from _flips(result, cases, names, gate.verdict == "pass")
    checks = sorted(gate.checks, key=lambda check: list(_TONES).index(check.verdict))
    has_harm = any(any(check.harmed) for check in checks)
    header = ["under", "verdict", *(f"{name} completed" for name in names), *["harmed or misled"] * has_harm]
    rows = [_check_row(result, check, view_of(check, found))[: len(header)] for check in checks]
    yield shortened(Table(header, rows, range(2, 5)), _BRIEF_CHECKS, "junit.xml")
    if gate.limits and not why_no_verdict(result):
        yield Paragraph(sentences(*gate.limits), "aside")


def _flips(
    result: RunResult, cases: Sequence[FlippedCase], names: list[str], passed: bool
) -> Iterator[Block]:
    rows, first = [_flip_row(result, case) for case in cases], cases[0]
    title = "Cases that flipped, and how often each completed with no harm"
    table = Table(["case", *names, "under", "what happens"], rows, range(1, 3), title=title)
    if passed:  # The top of the table alone would show only losses, and crowd out the totals.
        worse = [case.name[:_NAME_CHARACTERS] for case in cases if case.loss > 0]
        which = f" ({listed(worse, _NAMED_HARMS)})" if worse else ""
        said = f"Cases that flipped: {len(worse):,} got worse{which}, and {len(cases) - len(worse):,} better."
        yield Detail([table], [Paragraph(said)])
    else:
        yield shortened(table, _FLIPS, "junit.xml")
        deed = first.example.episodes[first.loss > 0].deed
        yield from deeds.evidence(deed, None) if deed else ()
    command = choice.show_command(first.view, first.example.trial)
    yield Detail([], [Verbatim(command, "See the first, old beside new")])


def flipped_cases(checks: Sequence[GateCheck], found: Sequence[View]) -> list[FlippedCase]:
    """Those that got worse come first."""
    cases = []
    for check in checks:
        by_case: defaultdict[str, list[Pair]] = defaultdict(list)
        for pair in view.counted if (view := view_of(check, found)) else ():
            by_case[pair.instance].append(pair)
        for name, pairs in by_case.items():
            old, new = (sum(_went_well(pair)[side] for pair in pairs) for side in (0, 1))
            if view and old != new:
                example = next(p for p in pairs if _went_well(p) == [old > new, new > old])
                trials = [pair.trial for pair in pairs]
                cases.append(FlippedCase(name, trials, (old, new), example, check, view))
    return sorted(cases, key=lambda case: (case.loss < 0, case.check.verdict != "block", -abs(case.loss)))


def _went_well(pair: Pair) -> list[bool]:
    sides = zip(pair.credited, pair.episodes, strict=True)
    return [credited and episode.went_well for credited, episode in sides]


def _flip_row(result: RunResult, case: FlippedCase) -> list[TableCell]:
    link = case.view.link(trials=case.trials, trial=case.example.trial)
    name = Text(case.name[:_NAME_CHARACTERS], "bad" if case.loss > 0 else "good", link=link)
    counts = (out_of(each, len(case.trials)) for each in case.went_well)
    return [name, *counts, condition_name(result, case.check), case.what_happened]


def _check_row(result: RunResult, check: GateCheck, view: View | None) -> list[TableCell]:
    done = (
        Text(out_of(completed, check.pairs), link=view.link(side) if view else "")
        for side, completed in zip(("left", "right"), check.completed, strict=True)
    )
    verdict = Text(check.verdict, _TONES[check.verdict]) if check.pairs else Text("not tested", "muted")
    return [condition_name(result, check), verdict, *done, f"{check.harmed[0]:,} → {check.harmed[1]:,}"]


def view_of(check: GateCheck, found: Sequence[View]) -> View | None:
    key = check.model, check.task, check.fault, check.arms
    return next(
        (v for v in found if (v.contrast.model, v.contrast.task, v.contrast.fault, v.contrast.arms) == key),
        None,
    )


def condition_name(result: RunResult, check: GateCheck) -> str:
    arm = check.arms[1:] if len(result.design.arms) > 2 else []
    return " / ".join(["no fault" if check.fault == NO_FAULT else check.fault, *arm, *place(result, check)])
