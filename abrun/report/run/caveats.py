"""The caveats that a run's own data calls for."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from abrun.core.episode import VOID_OUTCOMES
from abrun.record.results import RunResult
from abrun.report.numbers import plural
from abrun.report.run import origin
from abrun.report.run.views import KINDS, View, episodes, views
from abrun.settings import NO_FAULT

FEW_PAIRS = 10
NAMED = 3


class Caveat(NamedTuple):
    topic: str
    text: str


def caveats(result: RunResult) -> list[Caveat]:
    found = list(_of_the_run(result))
    # A scan's cells are short by design, and its grid says how short.
    about = [] if result.scan else views(result, "harms", "comparisons") or views(result, "clean")
    for topic, fact, meaning in _OF_A_CONTRAST:
        if facts := [(view, said) for view in about if (said := fact(view))]:
            found.append(Caveat(topic, f"{_listed(facts, len(about))}. {meaning}"))
    return [*found, *_of_the_method(result)]


def _listed(facts: list[tuple[View, str]], of: int) -> str:
    if len(facts) == of and len({said for _, said in facts}) == 1:
        return facts[0][1]
    named = [f"{said} ({view.label}: {' against '.join(view.names)})" for view, said in facts[:NAMED]]
    if rest := len(facts) - len(named):
        named.append(f"Likewise in {rest:,} more")
    return ". ".join(named)


def _few_pairs(view: View) -> str:
    c = view.contrast
    if 1 < c.instances < min(c.compared, FEW_PAIRS):
        return f"The change in turns rests on {c.instances} task instances, in {c.compared:,} pairs"
    few = 0 < c.compared < FEW_PAIRS
    return f"The change in turns rests on {plural(c.compared, 'pair')}" if few else ""


def _left_out(view: View) -> str:
    c = view.contrast
    if not 0 < c.compared < c.pairs:
        return ""
    return f"The change in turns leaves out {c.pairs - c.compared:,} of {c.pairs:,} pairs"


def _unanswered(view: View) -> str:
    cut = sum(e.outcome != "answered" for pair in view.counted if pair.both_completed for e in pair.episodes)
    return f"The task was done, but the model never answered, in {plural(cut, 'episode')}" if cut else ""


def _one_instance(view: View) -> str:
    return "Every pair ran the same task instance" if len({p.instance for p in view.counted}) == 1 else ""


def _duplicates(view: View) -> str:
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


def _in_pairs(what: str, count: Callable[[View], int]) -> Callable[[View], str]:
    return lambda view: f"{what} in {plural(pairs, 'pair')}" if (pairs := count(view)) else ""


def _unknown(key: str) -> Callable[[View], int]:
    return lambda view: sum(any(getattr(e, key) is None for e in pair.episodes) for pair in view.counted)


def _decided(view: View) -> str:
    trial = view.contrast.decided_at
    return f"The stopping rule ended it after trial {trial:,}" if trial else ""


_OF_A_CONTRAST: list[tuple[str, Callable[[View], str], str]] = [
    ("Few pairs", _few_pairs, "Read the interval, not only the mean."),
    (
        "Turns leave out failures",
        _left_out,
        "Turns are compared only where both episodes completed, so read them beside completion.",
    ),
    ("Episodes cut short", _unanswered, "Their turns count only up to the cap or failure that ended them."),
    ("One task instance", _one_instance, "The result speaks for that prompt, not for tasks of its kind."),
    ("Near-duplicate transcripts", _duplicates, "Repeats narrow an interval without adding variety."),
    (
        "Void pairs",
        _in_pairs("The provider or the task's set-up failed", lambda view: view.contrast.void),
        "Such a pair counts for neither side.",
    ),
    (
        "Fault not fired",
        _in_pairs("The fault did not fire", lambda view: view.contrast.not_fired),
        "Such a pair is left out.",
    ),
    (
        "Unknown calls",
        _in_pairs("abrun could not tell which of the program's calls ran or failed", _unknown("executions")),
        "Errors, retries and repeated writes are then unknown, not 0. Mark the tools with @abrun.injectable.",
    ),
    (
        "Unknown tokens",
        _in_pairs("Token counts are missing", _unknown("prompt_tokens")),
        "Tokens and cost are then unknown, not 0.",
    ),
    (
        "Early stopping",
        _decided,
        "Later trials are left out, and a mean taken at the stop tends to run large.",
    ),
]


def _of_the_run(result: RunResult) -> Iterator[Caveat]:
    if origin.is_scripted(result):
        yield Caveat("Scripted", "A script wrote the replies. These figures say nothing about a real model.")
    if result.recorded_as != result.format:
        yield Caveat(
            "No clean episodes",
            "This run was recorded before abrun played each task without the fault too, so it can compare arms "
            "but can't say what the fault cost.",
        )
    if again := result.trials_played_again:
        yield Caveat("Trials played again", f"On resuming, {plural(again, 'void trial')} got another try.")
    if notice := origin.state_notice(result):
        yield Caveat("Unfinished run", f"{notice} The figures cover the finished trials, and may change.")
    if result.reused and result.reused.replies:
        yield Caveat("Reused replies", f"{origin.reuse_notice(result)} The model may have changed since.")
    if warnings := origin.served_model_warnings(result):
        yield Caveat("Another model answered", f"{' '.join(warnings)} The figures are the served model's.")


def _of_the_method(result: RunResult) -> Iterator[Caveat]:
    routes = result.design.routes
    if result.recorded_as != result.format and any(map(origin.runs_locally, routes)):
        yield Caveat(
            "Strict schema",
            "The local model of that time decoded under a schema that supplied tool and argument names, and each "
            "error was followed by an invitation to try again. Both made recovery easier than it would be.",
        )
    if unpriced := [label for label, route in routes.items() if route.price is None]:
        yield Caveat(
            "Unknown price", f"No price is known for {', '.join(unpriced)}: its cost is unknown, not 0."
        )
    if result.experiment.pairing == "independent":
        yield Caveat(
            "Independent pairing",
            "Each episode sampled the model by itself, so a pair can differ before the fault, by chance alone.",
        )
    if not result.scan and any(len(getattr(result, kind)) > 1 for kind in KINDS):
        yield Caveat(
            "Many comparisons",
            "Findings use Holm's correction across the rows of each table. Intervals are not widened, so one can "
            "exclude 0 beside a change that could still be chance.",
        )
    if not result.controls:
        yield Caveat(
            "No controls", "The controls were not run, so nothing has checked the experiment itself."
        )
    if unsettled := dict.fromkeys(c.name for c in result.controls if c.status == "inconclusive"):
        yield Caveat("Inconclusive controls", f"These neither passed nor failed: {', '.join(unsettled)}.")


def failure_causes(result: RunResult) -> list[tuple[str, int]]:
    """Why episodes were void, crashed or failed, with how many, the commonest first."""
    causes: Counter[str] = Counter()
    for _, _, e in episodes(result):
        if e.outcome in VOID_OUTCOMES:
            causes[f"A pair is void: {e.error}"] += 1
        elif not e.completed and (why := e.error or e.reason):
            causes[f"Under {e.arm}{' with no fault' if e.fault == NO_FAULT else ''}: {why}"] += 1
    return [(" ".join(cause[:300].split()), times) for cause, times in causes.most_common()]


def turn_cap_notice(result: RunResult) -> str:
    clean = result.clean_episodes
    if not (capped := sum(each.capped for each in clean)):
        return ""
    said = f"{capped:,} of {plural(sum(each.episodes for each in clean), 'clean episode')} hit the turn cap"
    if why := next((each.capped_error for each in clean if each.capped_error), None):
        return f"{said}. {why}"
    return f"{said}, so the cap may be too low for this task. Raise it with --max-turns."
