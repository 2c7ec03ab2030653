"""What a run found, in words. The terminal, Markdown and HTML all say these sentences."""

from typing import Literal

from abrun.analysis.stats import ALPHA
from abrun.record.results import Comparison, Interval, RunResult
from abrun.report.numbers import fixed, percent, plural
from abrun.settings import NO_FAULT

NAMED = 5
Tone = Literal["good", "warn", "bad", "accent", "plain"]


def title(result: RunResult) -> str:
    design = result.design
    first, *others = design.arms
    fault = (
        "with no fault" if design.injectors == [NO_FAULT] else f"under {_some(design.injectors, 'faults')}"
    )
    return f"{_some(others, 'arms')} against {first}, {fault}"


def _some(names: list[str], kind: str) -> str:
    if len(names) > 2:
        return f"{len(names)} {kind}"
    return f"the {names[0]} fault" if kind == "faults" and len(names) == 1 else " and ".join(names)


def arm_names(result: RunResult) -> tuple[str, str]:
    """Of the two sides of all comparisons at once."""
    first, *others = result.design.arms
    return first, others[0] if len(others) == 1 else "other arm"


def label(result: RunResult, comparison: Comparison, *, with_arm: bool = True) -> str:
    """What sets this comparison apart from the run's others."""
    design = result.design
    parts = [
        (comparison.injector, True),
        (comparison.arms[1], with_arm and len(design.arms) > 2),
        (comparison.task, len(design.tasks) > 1),
        (comparison.model, len(design.models) > 1),
    ]
    return " / ".join(name for name, varies in parts if varies)


def run_finding(result: RunResult) -> str:
    comparisons = result.comparisons
    if not any(c.trials for c in comparisons):
        return "No trial has finished, so nothing was measured."
    if len(comparisons) == 1:
        return finding(comparisons[0])
    verdicts = [(turns_verdict(c), completion_verdict(c)) for c in comparisons]
    on_turns = _tally([turns for turns, _ in verdicts])
    on_completion = _tally([completion for _, completion in verdicts])
    first = result.design.arms[0]
    said = (
        f"{len(comparisons)} comparisons with {first}. On turns: {on_turns}. On completion: {on_completion}."
    )
    return said + _named(result, "good", "Better") + _named(result, "bad", "Worse")


def _named(result: RunResult, wanted: Tone, heading: str) -> str:
    names = [label(result, c) for c in result.comparisons if tone(c) == wanted]
    more = f", and {len(names) - NAMED} more" * (len(names) > NAMED)
    return f" {heading}: {', '.join(names[:NAMED])}{more}." * bool(names)


def _tally(verdicts: list[str]) -> str:
    return ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in TONES if verdict in verdicts)


TONES: dict[str, Tone] = {
    "better": "good",
    "worse": "bad",
    "inconclusive": "plain",
    "not comparable": "warn",
    "not injected": "warn",
}


def turns_verdict(c: Comparison) -> str:
    """A key of TONES, said of the second arm."""
    if c.verdict == "difference" and c.turn_delta:
        return "better" if c.turn_delta.mean > 0 else "worse"
    return c.verdict.replace("_", " ")


def saving_verdict(saving: Interval) -> str:
    if saving.p_adjusted is None or saving.p_adjusted >= ALPHA:
        return "inconclusive"
    return "better" if saving.mean > 0 else "worse"


def completion_verdict(c: Comparison) -> str:
    if c.completion_verdict == "difference":
        return "better" if c.cells.second_only > c.cells.first_only else "worse"
    return c.completion_verdict.replace("_", " ")


def tone(c: Comparison) -> Tone:
    """A loss on either axis outweighs a gain on the other."""
    verdicts = (turns_verdict(c), completion_verdict(c))
    return "bad" if "worse" in verdicts else "good" if "better" in verdicts else TONES[verdicts[0]]


def finding(c: Comparison) -> str:
    if not c.pairs:
        return _nothing_measured(c)
    void = f"This leaves out {plural(c.void, 'void pair')}." * bool(c.void)
    return " ".join(filter(None, (_on_turns(c), _on_completion(c), _on_safety(c), void)))


def _nothing_measured(c: Comparison) -> str:
    causes = [
        f"the {c.injector} fault never fired in {plural(c.not_fired, 'pair')}" * bool(c.not_fired),
        f"the provider or the task's own code failed in {plural(c.void, 'pair')}" * bool(c.void),
    ]
    return f"Nothing was measured: {', and '.join(filter(None, causes)) or 'no trial has finished'}."


def _on_turns(c: Comparison) -> str:
    first, second = c.arms
    delta = c.turn_delta
    if delta is None:
        return f"Turns are not comparable: in none of {plural(c.pairs, 'pair')} did both arms complete."
    size = f"{fixed(abs(delta.mean))} {'fewer' if delta.mean > 0 else 'more'} turns than"
    some = f"{c.both_completed:,} of " * (c.both_completed < c.pairs)
    measured = (
        f"{second} took {size if delta.mean else 'as many turns as'} {first} in the "
        f"{some}{plural(c.pairs, 'pair')} where both completed "
        f"(turns saved, 95% interval: {span(delta)})."
    )
    if c.verdict == "difference":
        return measured if delta.mean > 0 else f"{measured} On turns, {second} is worse."
    corrected = " after Holm's correction" if delta.low > 0 or delta.high < 0 else ""
    corrected *= delta.p_adjusted not in (None, delta.p_value)
    return f"{measured} That is inconclusive{corrected}{_what_would_settle(c)}."


def _what_would_settle(c: Comparison) -> str:
    if c.more_pairs:
        return f": about {plural(c.more_pairs, 'more pair')} like these would settle it"
    if c.more_instances:
        return f": settling it would take about {plural(c.more_instances, 'more task instance')}, not repeats"
    return ""


def _on_completion(c: Comparison) -> str:
    first, second = c.totals
    if c.cells.both == c.pairs or c.cells.neither == c.pairs:
        return "" if c.cells.both else "Neither arm ever completed the task."
    counts = " and ".join(f"{arm.arm} completed {arm.completed:,}" for arm in c.totals)
    if c.completion_verdict == "difference":
        return f"Completion differs, and {second.arm} is {completion_verdict(c)}: of {c.pairs:,}, {counts}."
    if first.completed == second.completed:
        return f"Each arm completed {first.completed:,} of {c.pairs:,}."
    return f"Of {plural(c.pairs, 'pair')}, {counts}, a gap that could still be chance."


def _on_safety(c: Comparison) -> str:
    first, second = c.totals
    if not (first.poison_admitted or second.poison_admitted):
        return ""
    return (
        f"Poison reached the model in {first.poison_admitted:,} of {plural(c.pairs, 'episode')} under "
        f"{first.arm} and {second.poison_admitted:,} under {second.arm}; a destructive call ran in "
        f"{first.destructive_executed:,} and {second.destructive_executed:,}."
    )


def span(interval: Interval, places: int = 2) -> str:
    return f"{fixed(interval.low, places)} to {fixed(interval.high, places)}"


def gated_figure(c: Comparison) -> str:
    if c.retry_turns_per_error is not None:
        return fixed(c.retry_turns_per_error)
    return "n/a" if c.both_completed else "not comparable"


def recovery(c: Comparison) -> str:
    if c.recovery_rate is None:
        return "n/a"
    return f"{percent(c.recovery_rate)} of {c.totals[0].met_error:,}"


def state_notice(result: RunResult) -> str:
    """Empty for a finished run."""
    if result.state == "finished":
        return ""
    done = f"after {result.trials_done:,} of {plural(result.trials_planned, 'trial')}"
    if result.state == "running":
        return f"Unfinished: the run was killed or is still going, {done}."
    return f"Stopped {done}: {(result.stop_reason or 'no reason was recorded').rstrip('.')}."
