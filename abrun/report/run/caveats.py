"""The caveats that a run's own data calls for, and why its episodes failed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from abrun.analysis.tries import PARTICULARS
from abrun.record.results import RunResult
from abrun.report.numbers import plural
from abrun.report.run.ranking import KINDS, views
from abrun.report.run.views import View, episodes
from abrun.settings import NO_FAULT

_FEW_PAIRS, _NAMED = 10, 3
_MEANINGS = {
    "Few pairs": "A mean of so few may be far from the truth.",
    "Turns leave out failures": "Turns count only where both episodes completed, so read them beside completion.",
    "Episodes cut short": "Their turns count only up to the cap or failure that ended them.",
    "One task instance": "The result speaks for that prompt, not for tasks of its kind.",
    "Near-duplicate transcripts": "Repeats narrow an interval without adding variety.",
    "Unknown calls": "Errors, retries and repeated writes are then unknown. Mark the tools with @abrun.injectable.",
    "Unknown tokens": "Tokens and cost are then unknown, not 0.",
    "Early stopping": "Later trials are left out, and a mean taken at the stop tends to run large.",
}


class Caveat(NamedTuple):
    topic: str
    text: str


def caveats(result: RunResult) -> list[Caveat]:
    # A scan's cells have few pairs by design, and its grid says how few.
    about = [] if result.scan else views(result, "harms", "comparisons") or views(result, "clean")
    facts: defaultdict[str, list[tuple[View, str]]] = defaultdict(list)
    for view in about:
        for topic, fact in _of_a_contrast(view):
            facts[topic].append((view, fact))
    found = {topic: f"{_listed(each, len(about))}. {_MEANINGS[topic]}" for topic, each in facts.items()}
    return list(map(Caveat._make, [*result.design.caveats.items(), *found.items(), *_of_the_run(result)]))


def _listed(facts: list[tuple[View, str]], contrasts: int) -> str:
    """A fact that holds in every contrast is said once. Otherwise the first few are named."""
    if len(facts) == contrasts and len({said for _, said in facts}) == 1:
        return facts[0][1]
    named = [f"{said} ({view.label}: {' against '.join(view.names)})" for view, said in facts[:_NAMED]]
    return ". ".join([*named, f"Likewise in {len(facts) - _NAMED:,} more"] if facts[_NAMED:] else named)


def _of_a_contrast(view: View) -> Iterator[tuple[str, str]]:
    c, pairs = view.contrast, view.counted
    if 1 < c.instances < min(c.compared, _FEW_PAIRS):
        yield (
            "Few pairs",
            f"The change in turns rests on {c.instances} task instances, in {c.compared:,} pairs",
        )
    elif 0 < c.compared < _FEW_PAIRS:
        yield "Few pairs", f"The change in turns rests on {plural(c.compared, 'pair')}"
    if 0 < c.compared < c.pairs:
        yield (
            "Turns leave out failures",
            f"The change in turns leaves out {c.pairs - c.compared:,} of {c.pairs:,} pairs",
        )
    if cut := sum(e.outcome != "answered" for pair in pairs if pair.both_completed for e in pair.episodes):
        yield (
            "Episodes cut short",
            f"The task was done, but the model never answered, in {plural(cut, 'episode')}",
        )
    if len({pair.instance for pair in pairs}) == 1:
        yield "One task instance", "Every pair ran the same task instance"
    if alike := _alike(view):
        yield "Near-duplicate transcripts", alike
    if unknown := sum(any(e.executions is None for e in pair.episodes) for pair in pairs):
        yield "Unknown calls", f"In {plural(unknown, 'pair')}, abrun could not tell which calls ran or failed"
    if unknown := sum(any(e.prompt_tokens is None for e in pair.episodes) for pair in pairs):
        yield "Unknown tokens", f"Token counts are missing in {plural(unknown, 'pair')}"
    if c.decided_at:
        yield "Early stopping", f"The stopping rule ended it after trial {c.decided_at:,}"


def _alike(view: View) -> str:
    pairs = view.contrast.pairs
    distinct = len({tuple(e.transcript_sha for e in pair.episodes) for pair in view.counted})
    if distinct < pairs:
        return f"The {pairs:,} pairs hold only {plural(distinct, 'distinct pair')} of transcripts"
    # Wording varies where behaviour does not, so look at the counts too.
    shapes = Counter(
        (pair.instance, *((e.turns, e.tool_calls, e.tool_errors, e.completed) for e in pair.episodes))
        for pair in view.counted
    )
    if (most := max(shapes.values(), default=0)) > max(2, pairs / 2):
        return f"{most:,} of {pairs:,} pairs agree in instance, turns, calls, errors and completion"
    return ""


def _of_the_run(result: RunResult) -> Iterator[tuple[str, str]]:
    if again := result.trials_played_again:
        yield "Trials played again", f"On resuming, {plural(again, 'void trial')} got another try."
    if unpriced := [label for label, route in result.design.routes.items() if route.price is None]:
        yield "Unknown price", f"No price is known for {', '.join(unpriced)}: its cost is unknown, not 0."
    if result.experiment.pairing == "independent":
        yield (
            "Independent pairing",
            "Each episode sampled the model anew, so a pair can differ before the fault.",
        )
    if not result.scan and any(len(getattr(result, kind)) > 1 for kind in KINDS):
        yield (
            "Many comparisons",
            "Findings use Holm's correction across the rows of each table. Intervals are not widened, so one can "
            "exclude 0 beside a change that could still be chance.",
        )
    if not result.controls:
        yield "No controls", "The controls were not run, so nothing has checked the experiment itself."
    if unsettled := dict.fromkeys(c.name for c in result.controls if c.status == "inconclusive"):
        yield "Inconclusive controls", f"These neither passed nor failed: {', '.join(unsettled)}."


def failure_causes(result: RunResult) -> list[tuple[str, int]]:
    """Why episodes were void, crashed or failed, with how many, the commonest first. Ids are ignored."""
    causes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for _, e in episodes(result):
        void, why = e.void, " ".join((e.error or e.reason or "")[:300].split())
        if void or (why and not e.completed):
            who = (
                "A pair is void"
                if void
                else f"Under {e.arm}{' with no fault' if e.fault == NO_FAULT else ''}"
            )
            causes[who, PARTICULARS.sub("", why)].append(why)
    found = [
        (f"{who}: {own[0]}{' (or the like)' * (len(set(own)) > 1)}", len(own))
        for (who, _), own in causes.items()
    ]
    return sorted(found, key=lambda cause: -cause[1])
