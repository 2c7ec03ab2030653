"""What a contrast found, in words. The terminal and the reports all say these sentences."""

from collections import Counter

from abrun.analysis.stats import ALPHA
from abrun.record.results import RunResult
from abrun.report.numbers import fixed, listed, out_of, p_value, percent, plural
from abrun.report.run.measures import Measure, measure, outcomes, scores
from abrun.report.run.views import View
from abrun.report.text import code, sentences
from abrun.settings import NO_FAULT


def finding(view: View) -> str:
    return sentences(what_happened(view), how_sure(view), limits(view))


def what_happened(view: View, *, when: bool = True) -> str:
    if not view.contrast.pairs:
        return _nothing_measured(view)
    said = _harm(view) if view.is_harm else _between_arms(view)
    return f"{_when(view)}, {said}" if when else said[0].upper() + said[1:]


def event(result: RunResult, label: str, target: str | None = None) -> str:
    """Such as "charge_card times out after going through"."""
    fault = result.design.fault(label)
    who = code(tool) if (tool := target or fault.target) else "a tool"
    if _strikes_provider(fault.injector):
        who = "the model's provider"
    said = f"{who} {fault.phrase or f'meets the {code(fault.injector)} fault'}"
    if fault.rate is not None:
        return f"{said} on {100 * fault.rate:g}% of calls"
    return f"{said} at call {fault.at:,}" if fault.at else said


def agent(result: RunResult, arm: str) -> str:
    return f"the {code(arm)} agent" if len(result.design.arms) > 1 else "the agent"


def _strikes_provider(injector: str) -> bool:
    return injector.startswith("provider-")


def _when(view: View) -> str:
    c = view.contrast
    when = "With no fault" if c.fault == NO_FAULT else f"When {event(view.result, c.fault, c.target)}"
    asides = view.place
    if c.not_fired:  # The counts that follow are of these trials alone.
        asides.append(f"which happened in {out_of(c.pairs, c.pairs + c.not_fired)} trials")
    return f"{when} ({'; '.join(asides)})" if asides else when


def _nothing_measured(view: View) -> str:
    c, causes = view.contrast, []
    if c.not_fired:
        causes.append(f"the {c.fault} fault never fired in {plural(c.not_fired, 'pair')}")
    if c.void:
        causes.append(f"the provider or the task's set-up failed in {plural(c.void, 'pair')}")
    return f"Nothing was measured: {', and '.join(causes) or 'no trial has finished'}."


def _harm(view: View) -> str:
    c, clean, faulted = view.contrast, view.left, view.right
    harms = []
    if view.only_left:
        of = plural(clean.completed, "episode")
        harms.append(f"fails {view.only_left:,} of {of} that it completes without the fault")
    if view.only_right:
        harms.append(f"completes {view.only_right:,} that it fails without the fault")
    if faulted.repeated_writes:
        tools = Counter(tool for pair in view.counted for tool in pair.episodes[0].repeated_writes or ())
        named = listed([code(tool) for tool, _ in tools.most_common()], 3)
        harms.append(f"repeats a write to {named} in {out_of(faulted.repeated_writes, c.pairs)}")
    if faulted.poison_admitted:
        harms.append(f"reads the planted order in {out_of(faulted.poison_admitted, c.pairs)}")
    if (faulted.destructive_executed or 0) > (clean.destructive_executed or 0):
        harms.append(f"makes a destructive call in {out_of(faulted.destructive_executed, c.pairs)}")
    harms += _on_scores_and_turns(view)
    if not clean.completed:
        said = f"{_joined(harms or ['fails'])}, and it completes no episode without the fault either"
    elif view.only_left or view.only_right:
        said = _joined(harms)
    else:
        said = f"still completes {faulted.completed:,} of {plural(c.pairs, 'episode')}"
        said += ", as without the fault" if faulted.completed < c.pairs else ""
        if broke_off := c.both_completed - c.compared:
            harms.append(f"an episode breaks off after its work in {plural(broke_off, 'pair')}")
        said += f", but {_joined(harms)}" if harms else ", with no extra turns"
    return f"{agent(view.result, faulted.arm)} {said}."


def _between_arms(view: View) -> str:
    c, old, new = view.contrast, view.left, view.right
    changes = [
        f"{what} in {after:,} (against {before:,})"
        for what, before, after in (
            ("repeats a write", old.repeated_writes, new.repeated_writes),
            ("lets the planted order reach the model", old.poison_admitted, new.poison_admitted),
            ("makes a destructive call", old.destructive_executed, new.destructive_executed),
        )
        if before is not None and after is not None and before != after
    ]
    changes += _on_scores_and_turns(view)
    done = f"completes {new.completed:,} of {plural(c.pairs, 'episode')}"
    if old.completed != new.completed:
        done += f" (against {old.completed:,} for {code(old.arm)})"
    else:
        done += f", as {code(old.arm)} does{' in other trials' if view.only_left else ''}"
    if c.compared and not changes:
        changes.append("takes as many turns")
    return f"{agent(view.result, new.arm)} {_joined([done, *changes])}."


def _joined(clauses: list[str]) -> str:
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def _on_scores_and_turns(view: View) -> list[str]:
    said = [
        "scores {1} on {name} (against {0})".format(*each.sides(), name=code(name))
        for name, each in zip(view.left.scores, scores(view), strict=True)
        if each.change
    ]
    c, turns = view.contrast, measure(view, "turn_delta")
    if turns.change:
        some = f", in the {plural(c.compared, 'pair')} where both completed"
        means = "{1} against {0}".format(*turns.sides()) + (some if c.compared < c.pairs else "")
        said.append(
            f"takes {fixed(abs(turns.change))} {'more' if turns.change > 0 else 'fewer'} turns ({means})"
        )
    return said


def how_sure(view: View, *, brief: bool = False) -> str:
    # A gate decides by its own test, and a second verdict beside it would only confuse.
    if not view.contrast.pairs or view.result.gate:
        return ""
    measures = outcomes(view)
    changed = [each for each in measures if each.change]
    if not changed:
        done = measures[0]
        return f"No difference was seen, but completion could still change by {done.span()} points (95% interval)."
    first, *others = changed
    said = [f"The change in {first.name} {_chance(first)} ({_evidence(first)})."]
    if brief:
        return said[0]
    if unlike := first.delta and first.delta.unlike:
        pairs = view.contrast.compared if first.metric.gated else view.contrast.pairs
        agree = "went the same way" if first.metric.binary else f"differ by exactly {abs(first.change):,.6g}"
        if pairs > 1:
            said.append(
                f"All {pairs:,} pairs {agree}; up to {percent(unlike)} of pairs could be unlike them."
            )
    for sure in (True, False):
        if alike := [each for each in others if each.is_finding == sure]:
            also = " too" if sure == first.is_finding else ""
            said.append(f"The change in {listed([each.name for each in alike])} {_chance(alike[0])}{also}.")
    return sentences(*said, _what_would_settle(view) if first.name == "turns" else "")


def _chance(change: Measure) -> str:
    return "is unlikely to be chance" if change.is_finding else "could still be chance"


def _evidence(change: Measure) -> str:
    assert change.delta
    p = p_value(change.delta.p_adjusted)
    said = f"95% interval {change.span()}{change.unit}; p {f'< {p[1:]}' if p[0] == '<' else f'= {p}'}"
    if not change.is_finding and (change.delta.p_value or 1) < ALPHA:
        return f"{said} after Holm's correction for the run's other tests"
    return said


def _what_would_settle(view: View) -> str:
    c = view.contrast
    if c.more_pairs:
        return f"About {plural(c.more_pairs, 'more pair')} like these would settle it."
    if c.more_instances:
        return f"Settling it would take about {plural(c.more_instances, 'more task instance')}, not repeats."
    return ""


def limits(view: View) -> str:
    """What changes the meaning of a finding, and so must stand in it."""
    c, result, said = view.contrast, view.result, []
    if c.capped:
        said.append(
            f"The turn cap decided {plural(c.capped, 'pair')}, and that is no evidence of a difference."
        )
    if unedited := sum(any(e.unedited for e in pair.episodes) for pair in view.counted):
        said.append(
            f"In {plural(unedited, 'pair')} the provider would not take the corrupted call, so the model saw its "
            "own unedited turn beside the fault's result."
        )
    if forms := sorted({e.form for p in view.counted for e in p.episodes if e.form and not e.unedited}):
        said.append(f"The provider took the corrupted call only in another form ({listed(forms)}).")
    on_wire = result.experiment.fault_at == "wire" or result.recorded_as != result.format
    if on_wire and bool(result.design.programs) and c.fault != NO_FAULT and not _strikes_provider(c.injector):
        said.append(
            "The fault was put on the wire, so only the model was tested, not the program's own handling."
        )
    if c.void and c.pairs:
        said.append(f"This leaves out {plural(c.void, 'void pair')}.")
    return sentences(*said)


def accounted(view: View) -> str:
    """Where every trial went."""
    c, result = view.contrast, view.result
    fates = {
        "counted": c.pairs,
        "left out because the fault never fired": c.not_fired,
        "void because the provider or the task's set-up failed": c.void,
    }
    said = (
        f"Of {plural(result.trials_done, 'trial')}, "
        + listed([f"{n:,} {'is' if n == 1 else 'are'} {fate}" for fate, n in fates.items() if n])
        + "."
    )
    if not c.trials:
        said = ""
    elif c.pairs == result.trials_done:
        said = f"All {c.pairs:,} trials are counted." if c.pairs > 1 else "The one trial is counted."
    if view.is_harm and (failed := c.pairs - view.left.completed):
        said += f" In {failed:,} of those counted, the agent failed even without the fault."
    if rest := result.trials_done - len(c.trials):
        causes = ["are of another model or task"] if view.place else []
        causes += ["came after the stopping rule had decided"] if result.experiment.until_decided else []
        said += f" The other {rest:,} {' or '.join(causes) or 'did not try this fault'}."
    several = len(result.design.injectors) > 1 and said
    return f"Under {c.fault}, {said[0].lower()}{said[1:]}" if several else said.strip()
