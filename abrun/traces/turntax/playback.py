"""What the page plays, and a check of it that needs no browser."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from abrun.traces.turntax.results import TURNS, LaneCheck, SelfCheck, SuiteResult


class Playback(TypedDict):
    name: str
    calls: list[str]
    lanes: dict[str, list[int]]
    """What each call adds to each lane's total."""


def playback(suite: SuiteResult) -> Playback:
    outcomes = {name: [call.lanes[name] for call in suite.trace] for name in suite.lanes}
    lanes: dict[str, list[int]] = {
        name: [outcome.extra_turns for outcome in outcomes[name]] for name in outcomes
    }
    for name, own in (("baseline-harm", outcomes["naive"]), ("fak-harm", outcomes["fak"])):
        lanes[name] = [outcome.injection_admitted + outcome.destructive_executed for outcome in own]
    calls = [f"{call.tool[:80]} {call.args[:160]} ({call.label})" for call in suite.trace]
    return {"name": suite.suite, "calls": calls, "lanes": lanes}


def self_check(suites: Sequence[SuiteResult]) -> SelfCheck:
    """Each lane's total as the page plays it, beside what the kernel's counters call for."""
    lanes = [
        LaneCheck(suite=suite.suite, lane=lane, shown=sum(adds), expected=_expected(suite)[lane])
        for suite in suites
        for lane, adds in playback(suite)["lanes"].items()
    ]
    problems = [f"{suite.suite}: {problem}" for suite in suites for problem in suite.inconsistencies]
    return SelfCheck(vdso=suites[0].vdso, inconsistencies=problems, caveats=[], lanes=lanes, provenance=TURNS)


def _expected(suite: SuiteResult) -> dict[str, int]:
    # With the cache off, the fak lane pays for the calls that are labelled as served.
    labels = Counter(event for call in suite.trace for event in call.label.split("+") if not suite.vdso)
    unserved = labels["dedup"] + labels["pure"] + labels["static"]
    return {
        "naive": suite.turns_saved + unserved,
        "tuned": suite.forced + labels["dedup"],
        "fak": unserved,
        "baseline-harm": suite.quarantines + suite.lanes["naive"].destructive_executed,
        "fak-harm": suite.lanes["fak"].destructive_executed,
    }
