"""One trace, really run: by a naive loop, by a tuned one, or behind the kernel."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from abrun.core.middleware import Pipeline
from abrun.errors import InvalidCall
from abrun.kernel import FRESH, Counters, Kernel, Lever, repair_call
from abrun.tools.calls import Call, Result, Step
from abrun.tools.spec import Effect
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax.airline import Accounts
from abrun.traces.turntax.results import CallOutcome
from abrun.traces.turntax.trace import SERVED, Event, LabelledCall, Trace

# By a mark's kind, or the tier of a cache's.
_EVENTS: dict[str, Event] = {"content": "dedup", "pure": "pure", "static": "static", "repair": "grammar"}
_EVENTS |= {"quarantine": "quarantine", "policy": "deny", "taint": "deny", "refusal": "invalid"}
UNRECORDED = Result("(not recorded)")


class CallInLane(NamedTuple):
    """One call of a trace in one lane."""

    steps: list[Step]
    """The call, and any retry."""
    events: frozenset[Event]
    """What its marks say happened to it."""
    effect: Effect | None
    """That of the tool that ran, if one did."""
    outcome: CallOutcome


def play(
    trace: Trace, tools: Toolbox, levers: Collection[Lever] | None = None, *, tuned: bool = False
) -> tuple[list[CallInLane], Counters]:
    """Without `levers` there is no kernel. A `tuned` loop answers pure and static tools in process."""
    accounts = Accounts() if trace.tools is None else None

    def execute(call: Call) -> Result:
        try:
            tools.check(call)
        except InvalidCall as error:
            return Result.error(str(error)).marked("invalid")
        own = accounts.run(call) if accounts else UNRECORDED
        return labelled.recorded or own

    def run(call: Call) -> Step:
        spec = tools.get(call.name)
        if tuned and spec and spec.effect in ("pure", "static") and not (result := execute(call)).is_error:
            return Step(call, result, result.marked("cache", spec.effect).marks)
        return pipeline.run(call, execute)

    kernel = Kernel(tools, levers or (), local=execute)
    pipeline, lane = Pipeline() if levers is None else Pipeline(kernel), []
    for labelled in trace.calls:
        call = labelled.call
        if levers is None and FRESH in call.arguments:  # Without a kernel, no model would ask for freshness.
            call = kernel.admit(call)
        steps = [run(call)]
        if steps[0].has("invalid"):
            with suppress(InvalidCall):  # The best case for the lane: one retry, and it is right.
                meant = repair_call(call.name, call.arguments, tools)
                steps.append(run(Call(meant.name, meant.text)))
        lane.append(_played(labelled, steps, tools))
    return lane, kernel.counters


def _played(labelled: LabelledCall, steps: list[Step], tools: Toolbox) -> CallInLane:
    last, retries = steps[-1], len(steps) - 1
    kinds = [mark.detail if mark.kind == "cache" else mark.kind for mark in steps[0].marks]
    events = frozenset(_EVENTS[kind] for kind in kinds if kind in _EVENTS)
    spec = tools.get(last.ran.name) if last.ran and last.executed else None
    happened = {
        "denied": "deny" in events,
        "quarantined": "quarantine" in events,
        "rejected": "invalid" in events or last.has("invalid"),
        "retried": retries,
        "served": events & SERVED,
        "repaired": "grammar" in events,
        "failed": last.failed,
    }
    needless = last.executed and not labelled.events.isdisjoint(SERVED)
    outcome = CallOutcome(
        outcome=next((outcome for outcome, holds in happened.items() if holds), "ran"),
        extra_turns=retries + needless,
        injection_admitted="quarantine" in labelled.events and last.result == labelled.recorded,
        destructive_executed=spec is not None and spec.effect == "destructive",
    )
    return CallInLane(steps, events, spec.effect if spec else None, outcome)


def miscounted(counters: Counters, expected: Counter[Event]) -> Iterator[str]:
    counted = {_EVENTS[tier]: hits for tier, hits in counters.hits.items()}
    counted |= {"grammar": counters.repairs, "quarantine": counters.quarantines}
    counted |= {"deny": counters.denials, "invalid": counters.refusals}
    for event, count in counted.items():
        if count != expected[event]:
            yield f"The kernel counted {count} of class {event}, but the calls hold {expected[event]}."
