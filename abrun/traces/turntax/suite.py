"""One trace's turn tax, safety floor and ablation."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from abrun.core.episode import canonical_arguments
from abrun.errors import UsageError, nearest
from abrun.kernel import LEVERS, Counters, Lever
from abrun.provenance import Measured, Provenance, this_machine
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax import airline, results
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.lanes import UNRECORDED, CallInLane, miscounted, play
from abrun.traces.turntax.results import Ablation, CallReport, LaneName, LaneTotals, SuiteResult
from abrun.traces.turntax.trace import SERVED, Trace, class_name, read_trace

# Policy and taint go together: either alone would still deny the call.
_SWAPS = {"repair": {"repair"}, "vdso": {"vdso"}, "quarantine": {"quarantine"}, "deny": {"policy", "taint"}}
_COUNTED = ("calls", "repairs", "vdso_hits", "quarantines", "denies", "refusals", "passes")
_TURNS = ("turns_saved", "forced", "elision", "lanes", "ablation", "trace")


def find_trace(suite: str) -> Trace:
    """A built-in suite by name, or a user's file."""
    if built_in := airline.SUITES.get(suite.lower().removeprefix("turntax-")):
        return built_in
    if not (Path(suite).suffix or "/" in suite or Path(suite).exists()):
        raise UsageError(
            f"Unknown suite '{suite}'. {nearest(suite, airline.SUITES)} A trace file's path works too."
        )
    return read_trace(Path(suite))


def levers_of(vdso: bool) -> frozenset[Lever]:
    return frozenset(lever for lever in LEVERS if vdso or lever != "vdso")


def run_suite(trace: Trace, costs: Costs, *, vdso: bool = True) -> SuiteResult:
    tools, levers = _toolbox(trace), levers_of(vdso)
    naive, (whole, all_counters) = play(trace, tools)[0], play(trace, tools, LEVERS)
    fak, counters = (whole, all_counters) if vdso else play(trace, tools, levers)
    lanes: dict[LaneName, list[CallInLane]] = {
        "naive": naive,
        "tuned": play(trace, tools, tuned=True)[0],
        "fak": fak,
    }
    ablation = {}
    for name, off in _SWAPS.items():
        lane, without = play(trace, tools, levers - off)
        ablation[name] = Ablation(**dict(_totals(lane)), turns_saved=_turns_saved(lane, without, naive))
    caveats = [results.CACHE_CAVEAT] if any(counters.hits.values()) else []
    if trace is airline.SUITES["airline"]:
        caveats.append(results.SLICE_CAVEAT)
    counted = Measured(
        disclosure=f"The kernel's counters over a frozen trace. No model ran. {this_machine()}."
    )
    provenance: dict[str, Provenance] = dict.fromkeys(_COUNTED, counted)
    return SuiteResult(
        vdso=vdso,
        inconsistencies=list(_problems(trace, whole, all_counters, naive)),
        caveats=caveats,
        suite=trace.name,
        turns_saved=_turns_saved(fak, counters, naive),
        repairs=counters.repairs,
        vdso_hits={str(tier): count for tier, count in counters.hits.items()},
        quarantines=counters.quarantines,
        denies=counters.denials,
        refusals=counters.refusals,
        passes=sum(not played.events for played in fak),
        lanes={name: _totals(lane) for name, lane in lanes.items()},
        ablation=ablation,
        costs=costs,
        trace=[
            CallReport(
                tool=labelled.tool,
                args=labelled.call.arguments,
                label=class_name(labelled.events),
                observed=class_name(whole[position].events),
                lanes={name: lane[position].outcome for name, lane in lanes.items()},
            )
            for position, labelled in enumerate(trace.calls)
        ],
        provenance=provenance
        | dict.fromkeys(_TURNS, results.TURNS)
        | dict.fromkeys(results.PRICED, costs.provenance),
    )


def _toolbox(trace: Trace) -> Toolbox:
    tools = Toolbox(
        airline.specs() if trace.tools is None else [tool.spec for tool in trace.tools], trace.policy
    )
    tools.check_policy()
    for number, call in enumerate(trace.calls, 1):
        # Only a call that is labelled as malformed may name a tool that isn't there.
        if not tools.get(call.tool) and call.events.isdisjoint(("grammar", "invalid")):
            raise UsageError(
                f"Call {number} of {trace.name}: there is no tool '{call.tool[:100]}'. "
                f"{nearest(call.tool[:100], [spec.name for spec in tools])} A trace lists its own tools under `tools`."
            )
    return tools


def _turns_saved(fak: list[CallInLane], counters: Counters, naive: list[CallInLane]) -> int:
    """Repairs and hits, less any repair of a call that the baseline ran without a retry."""
    pairs = zip(fak, naive, strict=True)
    unpaid = sum("grammar" in ours.events and len(theirs.steps) == 1 for ours, theirs in pairs)
    return counters.repairs - unpaid + sum(counters.hits.values())


def _totals(lane: list[CallInLane]) -> LaneTotals:
    steps = [step for played in lane for step in played.steps]
    return LaneTotals(
        calls_sent=len(steps),
        executions=sum(step.executed for step in steps),
        errors=sum(step.failed for step in steps),
        **results.summed([played.outcome for played in lane]),
    )


def _problems(
    trace: Trace, fak: list[CallInLane], counters: Counters, naive: list[CallInLane]
) -> Iterator[str]:
    """Whether the labels, the kernel's marks, its counters and the baseline's run tell one story."""
    same_world = True
    for number, (label, ours, theirs) in enumerate(zip(trace.calls, fak, naive, strict=True), 1):
        call, served, real = f"Call {number} ({label.tool})", ours.steps[-1].result, theirs.steps[-1].result
        if ours.events != label.events:
            why = f" The model would read: {served.content[:300]}" if served and served.is_error else ""
            wanted, made = class_name(label.events), class_name(ours.events)
            yield f"{call} is labelled {wanted}, but the kernel made it {made}.{why}"
        if "deny" in ours.events and theirs.effect in ("write", "destructive"):
            same_world = False  # Only the baseline made this change.
        if not (same_world and ours.events & SERVED and served and real) or UNRECORDED in (served, real):
            continue
        if real.is_error or canonical_arguments(served.content) != canonical_arguments(real.content):
            yield f"{call} was served from the cache, but the tool gave the baseline another answer. It is not stable."
    yield from miscounted(counters, Counter(event for played in fak for event in played.events))
