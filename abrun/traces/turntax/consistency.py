"""Whether a trace's labels, the kernel's marks, its counters and the baseline's run tell one story."""

from collections import Counter
from collections.abc import Iterator

from abrun.core.episode import canonical_arguments
from abrun.kernel import Counters
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax.lanes import UNRECORDED, Lane
from abrun.traces.turntax.trace import SERVED, Event, class_name


def inconsistencies(fak: Lane, naive: Lane, tools: Toolbox) -> list[str]:
    marked = Counter(event for played in fak.calls for event in played.events)
    return [*_mislabelled(fak), *miscounted(fak.counters, marked), *_wrongly_served(fak, naive, tools)]


def miscounted(counters: Counters, expected: Counter[Event]) -> Iterator[str]:
    counted: dict[Event, int] = {
        "grammar": counters.repairs,
        "dedup": counters.hits["content"],
        "pure": counters.hits["pure"],
        "static": counters.hits["static"],
        "quarantine": counters.quarantines,
        "deny": counters.denials,
        "invalid": counters.refusals,
    }
    for event, count in counted.items():
        if count != expected[event]:
            yield f"The kernel counted {count} of class {event}, but the calls hold {expected[event]}."


def _mislabelled(fak: Lane) -> Iterator[str]:
    for number, played in enumerate(fak.calls, 1):
        label, step = played.labelled, played.first
        if played.events != label.events:
            why = f" The model would read: {step.result.content[:300]}" if step.result and step.failed else ""
            yield (
                f"Call {number} ({label.tool}) is labelled {class_name(label.events)}, "
                f"but the kernel made it {class_name(played.events)}.{why}"
            )


def _wrongly_served(fak: Lane, naive: Lane, tools: Toolbox) -> Iterator[str]:
    for number, (ours, theirs) in enumerate(zip(fak.calls, naive.calls, strict=True), 1):
        if "deny" in ours.events and theirs.effect(tools) in ("write", "destructive"):
            return  # Only the baseline made this change, so from here on the two worlds differ.
        served, real = ours.last.result, theirs.last.result
        if not (ours.events & SERVED and served and real) or UNRECORDED in (served, real):
            continue
        if real.is_error or canonical_arguments(served.content) != canonical_arguments(real.content):
            yield (
                f"Call {number} ({ours.labelled.tool}) was served from the cache, "
                "but the tool gave the baseline another answer. It is not stable."
            )
