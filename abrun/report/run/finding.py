"""What a contrast found, in sentences."""

from collections import Counter

from abrun.analysis.stats import ALPHA
from abrun.record.results import RunResult
from abrun.report.numbers import fixed, listed, out_of, p_value, percent, plural
from abrun.report.run.views import Change, View
from abrun.report.text import code, sentences
from abrun.settings import NO_FAULT


def finding(view: View) -> str:
    return sentences(what_happened(view), how_sure(view), limits(view))


def what_happened(view: View, *, when: bool = True) -> str:
    if not view.contrast.pairs:
        return f"Nothing was measured: {left_out(view) or 'no trial has finished'}."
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


def agent(view: View) -> str:
    """The agent on the right side."""
    return f"the {code(view.right.arm)} agent" if len(view.result.design.arms) > 1 else "the agent"


def repeated_tools(view: View) -> list[str]:
    """The tools whose writes the right side repeated, the commonest first."""
    repeats = (view.left_and_right(pair.episodes)[1].repeated_writes for pair in view.counted)
    return [tool for tool, _ in Counter(tool for tools in repeats for tool in tools or ()).most_common()]


def _strikes_provider(injector: str) -> bool:
    return injector.startswith("provider-")


def _when(view: View) -> str:
    c = view.contrast
    when = "With no fault" if c.fault == NO_FAULT else f"When {event(view.result, c.fault, c.target)}"
    asides = view.place
    if c.not_fired:  # The counts that follow are of these trials alone.
        asides.append(f"which happened in {out_of(c.pairs, c.pairs + c.not_fired)} trials")
    return f"{when} ({'; '.join(asides)})" if asides else when


def left_out(view: View) -> str:
    """Why some pairs are in no figure, as part of a sentence."""
    c, causes = view.contrast, []
    if c.not_fired:
        causes.append(f"the {c.fault} fault never fired in {plural(c.not_fired, 'pair')}")
    if c.void:
        causes.append(f"the provider or the task's set-up failed in {plural(c.void, 'pair')}")
    return ", and ".join(causes)


def _harm(view: View) -> str:
    c, clean, faulted = view.contrast, view.left, view.right
    harms = []
    if view.only_left:
        of = plural(clean.completed, "episode")
        harms.append(f"fails {view.only_left:,} of {of} that it completes without the fault")
    if view.only_right:
        harms.append(f"completes {view.only_right:,} that it fails without the fault")
    if faulted.repeated_writes:
        named = listed(list(map(code, repeated_tools(view))), 3)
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
    return f"{agent(view)} {said}."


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
    return f"{agent(view)} {_joined([done, *changes])}."


def _joined(clauses: list[str]) -> str:
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def _on_scores_and_turns(view: View) -> list[str]:
    said = [
        "scores {1} on {name} (against {0})".format(*each.sides(), name=code(name))
        for name, each in view.scores.items()
        if each.mean
    ]
    c, turns = view.contrast, view.turns
    if turns.mean:
        some = f", in the {plural(c.compared, 'pair')} where both completed"
        means = "{1} against {0}".format(*turns.sides()) + (some if c.compared < c.pairs else "")
        said.append(f"takes {fixed(abs(turns.mean))} {'more' if turns.mean > 0 else 'fewer'} turns ({means})")
    return said


def how_sure(view: View, *, brief: bool = False) -> str:
    # A gate decides by its own test, and a second verdict beside it would only confuse.
    if not view.contrast.pairs or view.result.gate:
        return ""
    changed = [each for each in view.findings if each.mean]
    if not changed:
        could = view.completion.interval()
        return f"No difference was seen, but completion could still change by {could} points (95% interval)."
    first, *others = changed
    said = [f"The change in {first.name} {_chance(first)} ({_evidence(first)})."]
    if brief:
        return said[0]
    if first.stored and first.stored.unlike and first.pairs > 1:
        agree = "went the same way" if first.metric.binary else f"differ by exactly {abs(first.mean):,.6g}"
        unlike = percent(first.stored.unlike)
        said.append(f"All {first.pairs:,} pairs {agree}; up to {unlike} of pairs could be unlike them.")
    for sure in (True, False):
        if alike := [each for each in others if each.significant == sure]:
            also = " too" if sure == first.significant else ""
            said.append(f"The change in {listed([each.name for each in alike])} {_chance(alike[0])}{also}.")
    return sentences(*said, _what_would_settle(view) if first is view.turns else "")


def _chance(change: Change) -> str:
    return "is unlikely to be chance" if change.significant else "could still be chance"


def _evidence(change: Change) -> str:
    assert change.stored
    p = p_value(change.stored.p_adjusted)
    unit = " points" if change.metric.binary else ""
    said = f"95% interval {change.interval()}{unit}; p {f'< {p[1:]}' if p[0] == '<' else f'= {p}'}"
    if not change.significant and (change.stored.p_value or 1) < ALPHA:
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
    if result.experiment.fault_at == "wire" and c.fault != NO_FAULT and not _strikes_provider(c.injector):
        said.append(
            "The fault was put on the wire, so only the model was tested, not the program's own handling."
        )
    if c.void and c.pairs:
        said.append(f"This leaves out {plural(c.void, 'void pair')}.")
    return sentences(*said)
