"""The caveats that a run's own data calls for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from abrun.analysis.stats.pairs import counts
from abrun.core.episode import VOID_OUTCOMES
from abrun.record.results import Comparison, Pair, RunResult
from abrun.report import finding, origin
from abrun.report.numbers import plural

FEW_PAIRS = 10
NAMED_COMPARISONS = 3


@dataclass(frozen=True)
class Caveat:
    topic: str
    text: str


def caveats(result: RunResult) -> list[Caveat]:
    found = list(_of_the_run(result))
    for topic, fact, meaning in _OF_A_COMPARISON:
        if facts := [(c, said) for c in result.comparisons if (said := fact(c))]:
            found.append(Caveat(topic, f"{_listed(result, facts)}. {meaning}"))
    return [*found, *_of_the_models(result), *_of_the_method(result)]


def _listed(result: RunResult, facts: list[tuple[Comparison, str]]) -> str:
    if len(facts) == len(result.comparisons) and len({said for _, said in facts}) == 1:
        return facts[0][1] + (", in each comparison" if len(facts) > 1 else "")
    named = [f"{said} ({finding.label(result, c)})" for c, said in facts[:NAMED_COMPARISONS]]
    rest = len(facts) - len(named)
    return ". ".join(named) + (f". Likewise in {plural(rest, 'more comparison')}" if rest else "")


def _counted(c: Comparison) -> list[Pair]:
    return [pair for pair in c.trials if counts(pair)]


def _few_pairs(c: Comparison) -> str:
    if 1 < c.instances < min(c.both_completed, FEW_PAIRS):
        return f"The turn difference rests on {c.instances} task instances, in {c.both_completed:,} pairs"
    few = 0 < c.both_completed < FEW_PAIRS
    return f"The turn difference rests on {plural(c.both_completed, 'pair')}" * few


def _gated_out(c: Comparison) -> str:
    first, second = c.totals
    if c.both_completed == c.pairs:
        return ""
    said = (
        f"The turn difference leaves out {c.pairs - c.both_completed:,} of {plural(c.pairs, 'pair')}: "
        f"{first.arm} failed the task in {c.pairs - first.completed:,}, "
        f"{second.arm} in {c.pairs - second.completed:,}"
    )
    in_vain = sum(bool(p.episodes[0].recovered) and not p.episodes[0].completed for p in _counted(c))
    return said + f"; in {in_vain:,}, {first.arm} re-sent the call correctly and still failed" * bool(in_vain)


def _unanswered(c: Comparison) -> str:
    cut = sum(e.outcome != "answered" for pair in _counted(c) if pair.both_completed for e in pair.episodes)
    return f"The task was done, but the model never answered, in {plural(cut, 'compared episode')}" * bool(
        cut
    )


def _one_instance(c: Comparison) -> str:
    return "Every pair ran the same task instance" * (len({pair.instance for pair in _counted(c)}) == 1)


def _duplicates(c: Comparison) -> str:
    distinct = len({tuple(e.transcript_sha for e in pair.episodes) for pair in _counted(c)})
    if distinct < c.pairs:
        return f"The {c.pairs:,} pairs hold only {plural(distinct, 'distinct pair')} of transcripts"
    # Wording varies where behaviour does not, so look at the counts too.
    shapes = Counter(
        (pair.instance, *((e.turns, e.tool_calls, e.tool_errors, e.completed) for e in pair.episodes))
        for pair in _counted(c)
    )
    most = max(shapes.values(), default=0)
    alike = most > max(2, c.pairs / 2)
    return f"{most:,} of {c.pairs:,} pairs agree in instance, turns, calls, errors and completion" * alike


def _void(c: Comparison) -> str:
    return f"The provider or the task's own code failed in {plural(c.void, 'pair')}" * bool(c.void)


def _not_fired(c: Comparison) -> str:
    return f"The fault did not fire in {plural(c.not_fired, 'pair')}" * bool(c.not_fired)


def _unedited(c: Comparison) -> str:
    signed = sum(any(e.unedited for e in pair.episodes) for pair in _counted(c))
    return f"In {plural(signed, 'pair')} the fault struck a turn that the provider had signed" * bool(signed)


def _no_usage(c: Comparison) -> str:
    silent = sum(e.prompt_tokens is None for pair in _counted(c) for e in pair.episodes)
    return f"Token counts are missing from {plural(silent, 'episode')}" * bool(silent)


def _decided(c: Comparison) -> str:
    return f"The stopping rule ended it after trial {c.decided_at:,}" if c.decided_at else ""


_OF_A_COMPARISON: list[tuple[str, Callable[[Comparison], str], str]] = [
    ("Few pairs", _few_pairs, "Read the interval, not only the mean."),
    (
        "What the gate hides",
        _gated_out,
        "The gate drops the pairs that went worst, so read the turn difference beside completion.",
    ),
    (
        "Episodes cut short",
        _unanswered,
        "Their turns count only up to the cap or the failure that ended them.",
    ),
    ("One task instance", _one_instance, "The result speaks for that prompt, not for tasks of its kind."),
    ("Near-duplicate transcripts", _duplicates, "Repeats narrow an interval without adding variety."),
    (
        "Void pairs",
        _void,
        "Such a pair counts for neither arm, which hides a failure if an arm's own work made the check raise.",
    ),
    ("Fault not fired", _not_fired, "Such a pair is left out of every figure."),
    (
        "Unedited signed turns",
        _unedited,
        "A signed turn can't be edited, so the model saw its own correct call beside the fault's result.",
    ),
    ("Unknown tokens", _no_usage, "Tokens and cost that depend on them are unknown, not 0."),
    (
        "Early stopping",
        _decided,
        "Later trials are left out, and a mean taken at the stop tends to run large.",
    ),
]


def _of_the_run(result: RunResult) -> Iterator[Caveat]:
    if origin.is_scripted(result):
        yield Caveat("Scripted", "A script wrote the replies. These figures say nothing about a real model.")
    if again := result.trials_played_again:
        yield Caveat("Trials played again", f"On resuming, {plural(again, 'void trial')} got another try.")
    if notice := finding.state_notice(result):
        yield Caveat("Unfinished run", f"{notice} The figures cover the finished trials, and may change.")


def served_model_warnings(result: RunResult) -> list[str]:
    swaps = ((c.model, served) for c in result.comparisons for served in origin.substitutes(result, c))
    return [f"{asked} was asked for, but {served} answered." for asked, served in dict.fromkeys(swaps)]


def failure_causes(result: RunResult) -> list[str]:
    """What went wrong in episodes that are void or crashed, and what a check that never passed had to say."""
    said = []
    for c in result.comparisons:
        for e in (e for pair in c.trials for e in pair.episodes if e.error):
            if e.outcome in VOID_OUTCOMES:
                said.append(f"A pair is void: {e.error}")
            elif e.outcome == "crashed" or c.cells.neither == c.pairs:
                said.append(f"Under {e.arm}: {e.error}")
    return list(dict.fromkeys(cause[:300] for cause in said))


def _of_the_models(result: RunResult) -> Iterator[Caveat]:
    if warnings := served_model_warnings(result):
        yield Caveat("Another model answered", f"{' '.join(warnings)} The figures are the served model's.")
    routes = result.design.routes
    if any(map(origin.runs_locally, routes)):
        yield Caveat(
            "Strict schema",
            "The local route decodes under a schema that supplies tool and argument names. The model chooses "
            "whether to retry and picks the values, but it can't repeat a wrong name, and in every arm an error is "
            "followed by an invitation to try again. Both make recovery easier than it would otherwise be.",
        )
    if unpriced := [label for label, route in routes.items() if route.price is None]:
        yield Caveat(
            "Unknown price", f"No price is known for {', '.join(unpriced)}: its cost is unknown, not 0."
        )


def _of_the_method(result: RunResult) -> Iterator[Caveat]:
    if result.experiment.pairing == "independent":
        yield Caveat(
            "Independent pairing",
            "Each arm sampled the model by itself, so arms can differ before the fault, by chance alone.",
        )
    if len(result.comparisons) > 1:
        yield Caveat(
            "Many comparisons",
            f"Verdicts use Holm's correction across {plural(len(result.comparisons), 'comparison')}. "
            "Intervals are not widened, so one can exclude 0 beside an inconclusive verdict.",
        )
    if not result.controls:
        yield Caveat(
            "No controls", "The controls were not run, so nothing has checked the experiment itself."
        )
    if unsettled := dict.fromkeys(c.name for c in result.controls if c.status == "inconclusive"):
        yield Caveat("Inconclusive controls", f"These neither passed nor failed: {', '.join(unsettled)}.")
