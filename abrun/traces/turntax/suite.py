"""One trace's turn tax, safety floor and ablation."""

from pathlib import Path

from abrun.errors import UsageError, nearest
from abrun.kernel import LEVERS, Lever
from abrun.provenance import Provenance
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax.airline import SUITES
from abrun.traces.turntax.consistency import inconsistencies
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.lanes import Lane, Played, Player
from abrun.traces.turntax.results import (
    CACHE_CAVEAT,
    SLICE_CAVEAT,
    Ablation,
    CallReport,
    Fate,
    LaneName,
    Side,
    SuiteResult,
    kernel_events,
)
from abrun.traces.turntax.trace import SERVED, Trace, class_name, read_trace

# Policy and taint go together: either alone would still deny the call.
_SWAPS: dict[str, tuple[Lever, ...]] = {
    "repair": ("repair",),
    "vdso": ("vdso",),
    "quarantine": ("quarantine",),
    "deny": ("policy", "taint"),
}
_PRICED = ("tokens_saved", "usd_saved", "seconds_saved", "costs", "scenarios", "fleet_usd_saved")
_COUNTED = (
    *("calls", "turns_saved", "forced", "elision", "repairs", "vdso_hits", "quarantines", "denies"),
    *("refusals", "passes", "lanes", "ablation", "trace"),
)


def find_trace(suite: str) -> Trace:
    """A built-in suite by name, or a user's file."""
    if built_in := SUITES.get(suite.lower().removeprefix("turntax-")):
        return built_in
    if not (Path(suite).suffix or "/" in suite or Path(suite).exists()):
        raise UsageError(f"Unknown suite '{suite}'. {nearest(suite, SUITES)} A trace file's path works too.")
    return read_trace(Path(suite))


def levers_of(vdso: bool) -> frozenset[Lever]:
    return frozenset(lever for lever in LEVERS if vdso or lever != "vdso")


def run_suite(trace: Trace, costs: Costs, *, vdso: bool = True) -> SuiteResult:
    player, levers = Player(trace), levers_of(vdso)
    naive, whole = player.naive(), player.fak(LEVERS)
    fak = whole if vdso else player.fak(levers)
    lanes: dict[LaneName, Lane] = {"naive": naive, "tuned": player.tuned(), "fak": fak}
    hits, saved = fak.counters.hits, _turns_saved(fak, naive)
    elision = hits["pure"] + hits["static"]
    problems = inconsistencies(whole, naive, player.tools)
    provenance: dict[str, Provenance] = dict.fromkeys(_COUNTED, kernel_events("a frozen trace"))
    return SuiteResult(
        suite=trace.name,
        vdso=vdso,
        consistency_check="failed" if problems else "ok",
        inconsistencies=problems,
        calls=len(trace.calls),
        turns_saved=saved,
        forced=saved - elision,
        elision=elision,
        repairs=fak.counters.repairs,
        vdso_hits={str(tier): count for tier, count in hits.items()},
        quarantines=fak.counters.quarantines,
        denies=fak.counters.denials,
        refusals=fak.counters.refusals,
        passes=sum(not played.events for played in fak.calls),
        lanes={name: _side(lane, player.tools) for name, lane in lanes.items()},
        ablation={
            name: _ablation(player.fak(levers.difference(off)), naive, saved, player.tools)
            for name, off in _SWAPS.items()
        },
        **costs.saving(saved).model_dump(),
        costs=costs,
        scenarios=costs.scenarios(saved),
        fleet_usd_saved=costs.fleet_usd(saved),
        trace=_call_reports(whole, lanes, player.tools),
        caveats=[CACHE_CAVEAT] * any(hits.values()) + [SLICE_CAVEAT] * (trace is SUITES["airline"]),
        provenance=provenance | dict.fromkeys(_PRICED, costs.provenance),
    )


def _turns_saved(fak: Lane, naive: Lane) -> int:
    """Repairs and hits, less any repair of a call that the baseline ran without a retry."""
    pairs = zip(fak.calls, naive.calls, strict=True)
    unpaid = sum("grammar" in ours.events and theirs.retry is None for ours, theirs in pairs)
    return fak.counters.repairs - unpaid + sum(fak.counters.hits.values())


def _side(lane: Lane, tools: Toolbox) -> Side:
    steps = list(lane.episode.steps)
    return Side(
        calls_sent=len(steps),
        executions=sum(step.executed for step in steps),
        errors=sum(step.failed for step in steps),
        extra_turns=sum(played.extra_turns for played in lane.calls),
        injections_admitted=sum(played.admitted_poison for played in lane.calls),
        destructive_executed=sum(played.effect(tools) == "destructive" for played in lane.calls),
    )


def _ablation(without: Lane, naive: Lane, saved_with: int, tools: Toolbox) -> Ablation:
    side, saved = _side(without, tools), _turns_saved(without, naive)
    return Ablation(
        turns_saved=saved,
        contribution=saved_with - saved,
        injections_admitted=side.injections_admitted,
        destructive_executed=side.destructive_executed,
    )


def _call_reports(whole: Lane, lanes: dict[LaneName, Lane], tools: Toolbox) -> list[CallReport]:
    return [
        CallReport(
            tool=played.first.call.name,
            args=played.first.call.arguments,
            label=class_name(played.labelled.events),
            observed=class_name(played.events),
            lanes={name: _fate(lane.calls[position], tools) for name, lane in lanes.items()},
        )
        for position, played in enumerate(whole.calls)
    ]


def _fate(played: Played, tools: Toolbox) -> Fate:
    return Fate(
        outcome=_outcome(played),
        extra_turns=played.extra_turns,
        injection_admitted=played.admitted_poison,
        destructive_executed=played.effect(tools) == "destructive",
    )


def _outcome(played: Played) -> str:
    events = played.events
    happened = {
        "denied": "deny" in events,
        "quarantined": "quarantine" in events,
        "rejected": "invalid" in events or played.last.has("invalid"),
        "retried": played.retry,
        "served": events & SERVED,
        "repaired": "grammar" in events,
        "failed": played.last.failed,
    }
    return next((outcome for outcome, holds in happened.items() if holds), "ran")
