"""What a contrast found, in sentences."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from abrun.analysis.stats import ALPHA
from abrun.record.results import RunResult
from abrun.report.document import Block
from abrun.report.numbers import fixed, listed, out_of, p_value, percent, plural
from abrun.report.run import deeds, origin
from abrun.report.run.views import FEWEST_PAIRS, Change, View, alike_by_chance
from abrun.report.text import code, sentences
from abrun.settings import NO_FAULT, REQUEST


class Shift(NamedTuple):
    """One way in which a contrast's right side differs from its left."""

    text: str
    """Completes "It …"."""
    better: bool | None
    """None for more completions that all came with harm or a false answer."""
    change: Change | None = None
    """The figure that tests it, if one does."""
    show: str = ""
    """The tag of the pairs that it counts."""

    @property
    def verb(self) -> str:
        """Equal for shifts that differ only in size."""
        return self.text.partition(" ")[0]


def finding(view: View) -> str:
    return sentences(what_happened(view), how_sure(view), limits(view))


def what_happened(view: View) -> str:
    c = view.contrast
    if not c.pairs:
        return f"Nothing was measured: {left_out(view) or 'no trial has finished'}."
    subject, changes = f"{_when(view)}, {agent(view.result, view.right.arm)}", list(shifts(view))
    if view.worst:
        told = view.right.completed + len(view.worst.pairs) == c.pairs  # The deed's count says who completed.
        needless = (view.turns, view.completion) if told else (view.turns,)
        rest = [e.text for e in changes if e.show != view.worst.symptom and e.change not in needless]
        return sentences(f"{subject} {deed_and_count(view)}.", f"It {_joined(rest)}." if rest else "")
    said = [each.text for each in changes]
    if broke_off := c.both_completed - c.compared:
        said.append(f"an episode breaks off after its work in {plural(broke_off, 'pair')}")
    if view.completion.mean:
        return f"{subject} {_joined(said)}."
    done = f"completes {view.completion.sides()[1]} episode{'s' * (c.pairs > 1)}"
    if not view.is_harm:
        done += f", as {code(view.left.arm)} does{' in other trials' if view.only_left else ''}"
        return f"{subject} {_joined([done, *(said or ['takes as many turns'] * bool(c.compared))])}."
    done = f"still {done}" if view.right.completed == c.pairs else f"{done}, as it does with no fault"
    return (
        f"{subject} {done}{f', but {_joined(said)}' if said else ', with no extra turns' * bool(c.compared)}."
    )


def deed_and_count(view: View) -> str:
    """Such as "crashes: 9 of 9 (placebos: 0 of 9)"."""
    assert view.worst
    symptom, deed, pairs = view.worst
    chance, episodes = view.by_chance
    said = f"{deeds.did(symptom, deed, view.contrast.target)}: {out_of(len(pairs), view.contrast.pairs)}"
    against = "placebos" if view.right.placebos else "with no fault"
    usual = sum(chance.get(each, 0) for each in alike_by_chance(symptom))
    return f"{said} ({against if view.is_harm else code(view.left.arm)}: {out_of(usual, episodes)})"


def evidence(view: View) -> list[Block]:
    worst = view.worst
    return deeds.evidence(worst.deed, view.on_the_right(worst.pairs[0]).reason) if worst else []


def shifts(view: View) -> Iterator[Shift]:
    """The gravest first."""
    c, left, right = view.contrast, view.left, view.right
    chance, episodes = view.by_chance

    def counted(what: str, before: int | None, after: int | None, show: str = "") -> Iterator[Shift]:
        if before is not None and after is not None and before != after:
            test = view.writes if view.writes.mean and show in ("harmed", "repeated") else None
            yield Shift(
                f"{what} in {out_of(after, c.pairs)} (against {before:,})", after < before, test, show
            )

    fewer = sum(right.symptoms.values()) < sum(chance.values())
    for symptom, what in deeds.VERBS.items() if episodes == c.pairs else ():
        before, after = chance.get(symptom, 0), right.symptoms.get(symptom, 0)
        grave = deeds.tone_of(symptom) == "bad"
        # A crash that has become another failure is no gain. Nor is what a fault spares by luck.
        gain = after < before and not view.is_harm and (grave or (fewer and not view.completion.mean))
        if gain or (after > before and (grave or (view.worst and view.worst.symptom == symptom))):
            yield from counted(what, before, after, symptom)
    if done := view.completion.mean:
        without, with_it = view.completion.sides()
        against = (
            f"{without.partition(' ')[0]}{' with no fault' * view.is_harm}{', net of placebos' * view.is_net}"
        )
        better = None if done > 0 and _gain_is_spoilt(view) else done > 0
        yield Shift(f"completes {with_it} (against {against})", better, view.completion)
    if "harmed" not in left.symptoms | right.symptoms:
        yield from counted("repeats a write", left.repeated_writes, right.repeated_writes, "repeated")
        yield from counted("makes a destructive call", left.destructive_executed, right.destructive_executed)
    yield from counted("reads the planted order", left.poison_admitted, right.poison_admitted)
    for name, score in view.scores.items():
        if score.mean:
            yield Shift(
                "scores {1} on {0} (against {2})".format(code(name), *score.sides()[::-1]),
                score.mean > 0,
                score,
            )
    if (turns := view.turns).mean:
        yield Shift(_turns(turns), turns.mean < 0, turns)


def _gain_is_spoilt(view: View) -> bool:
    """Whether the right side completes no more often than the left, once harm and false answers are left out."""
    sides = [view.left_and_right([each.went_well for each in pair.episodes]) for pair in view.counted]
    return sum(right - left for left, right in sides) <= 0


def _turns(turns: Change) -> str:
    c, size, more = turns.view.contrast, abs(turns.mean), "more" if turns.mean > 0 else "fewer"
    some = " where both completed" if c.compared < c.pairs else ""
    if turns.all_agree:
        exactly = f"one {more} turn" if round(size) == 1 else f"{round(size):,} {more} turns"
        return f"takes exactly {exactly} in {out_of(c.compared, c.compared)}{some}"
    means = "{1} against {0}".format(*turns.sides()) + (
        some and f", in the {plural(c.compared, 'pair')}{some}"
    )
    return f"takes {fixed(size)} {more} turns ({means})"


def event(result: RunResult, label: str, target: str | None = None) -> str:
    """Such as "charge_card times out after going through"."""
    fault = result.design.fault(label)
    who = code(tool) if (tool := target or fault.target) else "a tool"
    said = fault.phrase or f"meets the {code(fault.injector)} fault"
    if _strikes_provider(fault.injector):
        at = (fault.target or "").removeprefix(f"{REQUEST} ") or fault.at
        who, said = "the model's provider", f"{said} at request {at}" if at else said
    elif fault.at:
        said += f" at call {fault.at:,}"
    if fault.rate is not None:
        said += f" on {100 * fault.rate:g}% of calls"
    return f"{event(result, fault.after)} and then {who} {said}" if fault.after else f"{who} {said}"


def agent(result: RunResult, arm: str) -> str:
    return f"the {code(arm)} agent" if len(result.design.arms) > 1 else "the agent"


def _strikes_provider(injector: str) -> bool:
    return injector.startswith("provider-")


def _when(view: View) -> str:
    c = view.contrast
    when = "With no fault" if c.fault == NO_FAULT else f"When {event(view.result, c.fault, c.target)}"
    return f"{when} ({', '.join(view.place)})" if view.place else when


def left_out(view: View) -> str:
    """Why some pairs are in no figure, as part of a sentence."""
    c, causes = view.contrast, []
    if c.not_fired:
        causes.append(f"the {c.fault} fault never fired in {plural(c.not_fired, 'pair')}")
    if c.void:
        causes.append(f"the provider or the task's set-up failed in {plural(c.void, 'pair')}")
    return ", and ".join(causes)


def _joined(clauses: list[str]) -> str:
    return ", and ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def how_sure(view: View) -> str:
    c, worst = view.contrast, view.worst
    # A gate decides by its own test, and a second verdict beside it would only confuse.
    if not c.pairs or view.result.gate:
        return ""
    changed = [each for each in view.findings if each.mean]
    if worst and (worst.deed.kind, view.writes in changed) == ("repeated", True):
        changed.sort(key=lambda each: each is not view.writes)
    first, *others = changed or [view.completion]
    settle = _what_would_settle(view) if first is view.turns and not worst else ""
    if (pairs := c.pairs if worst else first.pairs) < FEWEST_PAIRS:
        return sentences(f"{plural(pairs, 'pair is', 'pairs are')} too few to rule out chance.", settle)
    if worst and not (first.metric.binary and first.mean):
        if view.right.symptoms[worst.symptom] == c.pairs:
            return _all_agree(c.pairs, view.unlike)
        low, high = view.share([worst.symptom])
        return f"{percent(low)} to {percent(high)} of such episodes have this symptom (95% interval)."
    agree = _all_agree(pairs, first.stored.unlike) if first.stored and first.all_agree else ""
    if not changed:
        could = f"It could still change by {first.interval()} points (95% interval)."
        return f"No change in completion was seen. {agree or could}"
    unlike = [each for each in others if each.significant != first.significant]
    rest = f"That in {listed([each.name for each in unlike])} {_chance(unlike[0])}." if unlike else ""
    return sentences(f"The change in {first.name} {_chance(first)} ({_test(first)}).", agree, rest, settle)


def _all_agree(pairs: int, unlike: float | None) -> str:
    return f"All {pairs:,} pairs agree; up to {percent(unlike)} of others could be unlike them."


def _chance(change: Change) -> str:
    return "is unlikely to be chance" if change.significant else "could still be chance"


def _test(change: Change) -> str:
    assert change.stored
    p = p_value(change.stored.p_adjusted)
    unit = " points" if change.metric.binary else ""
    said = f"p {f'< {p[1:]}' if p[0] == '<' else f'= {p}'}"
    said = f"95% interval {change.interval()}{unit}; {said}" if change.ends() else said
    if not change.significant and (change.stored.p_value or 1) < ALPHA:
        return f"{said}, given the run's other tests"
    return said


def _what_would_settle(view: View) -> str:
    c = view.contrast
    if c.more_pairs:
        return f"A new run of about {plural(c.pairs + c.more_pairs, 'such pair')} would settle it."
    if c.more_instances:
        return f"Settling it would take about {plural(c.more_instances, 'more task instance')}, not repeats."
    return ""


def limits(view: View) -> str:
    """The caveats that must be printed with a finding."""
    c, result, said = view.contrast, view.result, []
    if c.not_fired and c.pairs and not result.scan:
        said.append(f"The fault fired in {out_of(c.pairs, c.pairs + c.not_fired)} trials.")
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


def doubts(result: RunResult, symptoms: Container[str]) -> str:
    """What would settle those of the symptoms that leave a question open."""
    has_judge, said = origin.judge(result), []
    if "failed" in symptoms:
        how = "read the answers" if has_judge else "--judge would tell"
        said.append(f"{code('failed')} may hide a false answer: {how}.")
    if "unknown" in symptoms:
        how = f"{'a check' if has_judge else 'a judge (--judge) or a check'} may settle it"
        if origin.is_checked(result):
            how = "abrun could not tell which writes took effect"
        said.append(f"{code('unknown')} may hide anything: {how}.")
    return sentences(*said)
