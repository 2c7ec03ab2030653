"""A replay that runs the task or the program, the check, the injectors and the arms again: a regression test."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, zip_longest

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.analysis.trials import TrialSummary
from abrun.core.episode import Episode, Turn
from abrun.errors import UsageError
from abrun.experiment.interrupts import on_interrupt
from abrun.experiment.worker import Worker
from abrun.record import cassette
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.tape import NOT_RECORDED, OfflineRecorder
from abrun.record.trials import TrialRecord
from abrun.record.volatile import blank, is_clock, substitute
from abrun.replaying.bare import verify
from abrun.replaying.differences import Fact, as_replay, both_values, first_unequal, reply_facts, where
from abrun.replaying.writes import WriteFacts
from abrun.tools.spec import ToolSpec

_PROGRAMS_AT_ONCE = 4


async def rerun(folder: RunFolder, worker: Worker, arms: Sequence[str]) -> RunResult:
    """Only `arms` run again. The figures are those of what ran."""
    bare, stored = verify(folder), folder.result()
    at_once, records = _PROGRAMS_AT_ONCE if stored.design.programs else 1, folder.trials()
    trials: list[TrialSummary] = []
    differences: list[str] = []
    task = asyncio.current_task()
    assert task
    try:
        await worker.open()
        with on_interrupt(task.cancel):
            while batch := list(islice(records, at_once)):
                jobs = (_again(folder, stored, worker, record, arms) for record in batch)
                for outcome in await asyncio.gather(*jobs, return_exceptions=True):
                    if isinstance(outcome, BaseException):
                        raise outcome
                    trials.append(outcome[0])
                    differences += outcome[1]
    finally:
        await worker.close()
    result = with_figures(bare, folder, trials)
    return as_replay(result, "code", differences or bare.differences)


async def _again(
    folder: RunFolder, stored: RunResult, worker: Worker, record: TrialRecord, arms: Sequence[str]
) -> tuple[TrialSummary, list[str]]:
    if record.void:
        return summarise(record, stored), []
    if not stored.design.programs and any(s.has("unedited") for p in record.plays for s in p.episode.steps):
        raise UsageError(
            "This run's model signed its calls, and that release showed it a corrupted call unedited. "
            "Today's loop would send other requests, so replay it without --task."
        )
    # A control may have been played in arms of its own.
    chosen = [play for play in record.plays if play.arm in arms or play.arm not in stored.design.arms]
    ledger = OfflineRecorder(cassette.load(folder.cassette_path(record.id)))
    played = await worker.repeat(replace(record, plays=chosen), ledger)
    again = {play.condition: play for play in played.record.plays}
    whole = replace(record, plays=[again.get(play.condition, play) for play in record.plays])
    changed = _changed_tool(stored.design.toolsets[record.toolset], played.tools)
    plain = _without_volatile(record)
    # In abrun's loop, a write's arguments are the model's, which the turns already hold.
    tools = stored.design.toolsets[record.toolset] if stored.design.programs else []
    writes = WriteFacts(record, {spec.name: spec for spec in tools})
    found = [
        where(record, play) + difference
        for play in chosen
        if (difference := _first_difference(play.episode, again[play.condition].episode, plain, writes))
    ]
    if changed and found:
        found = [f"{record.id}: the name, description or schema of {changed} is not as recorded."]
    return summarise(whole, stored), found


def _without_volatile(record: TrialRecord) -> Callable[[str], str]:
    """A function that blanks clocks and fresh ids before texts are compared. An id in two episodes isn't fresh."""
    values_in = cache(lambda text: blank(text)[1])
    results = ({step.result.content for step in play.episode.calls if step.result} for play in record.plays)
    episodes = Counter(value for texts in results for value in {v for text in texts for v in values_in(text)})

    def plain(text: str) -> str:
        return substitute(text, {v: "…" for v in values_in(text) if is_clock(v) or episodes[v] < 2})

    return plain


def _first_difference(
    recorded: Episode, replayed: Episode, plain: Callable[[str], str], writes: WriteFacts
) -> str | None:
    unanswered = NOT_RECORDED in replayed.error
    if unanswered and recorded.outcome == "context_full" and len(recorded.turns) == len(replayed.turns):
        replayed.end(recorded.outcome)
        unanswered = False
    was, now = recorded.turns, replayed.turns
    if sorted(turn.request for turn in was) == sorted(turn.request for turn in now):
        # Each request said the same as a recorded one. A program may send them side by side, in any order.
        order = {turn.request: position for position, turn in enumerate(was)}
        now = sorted(now, key=lambda turn: order[turn.request])
        facts = [[*_of_turns(was)], [*_of_turns(now)]]
    else:
        was = was[: len(now)] if unanswered else was
        facts = [
            [*_of_prompts(episode), *_of_turns(turns)]
            for episode, turns in ((recorded, was), (replayed, now))
        ]
    if not unanswered:
        facts[0] += _of_ending(recorded)
        facts[1] += _of_ending(replayed)
    unequal = first_unequal(facts[0], facts[1], plain)
    if not (unanswered or unequal):
        unequal = first_unequal(writes.of(recorded, replayed), writes.of(replayed, recorded))
    if unanswered and not unequal:  # What looks like a clock or an id may have been none.
        last = [
            _of_turns(turns, len(turns) - 1) if turns else _of_prompts(e)
            for e, turns in ((recorded, was), (replayed, now))
        ]
        unequal = first_unequal(last[0], last[1])
    if unequal:
        cause = f" {replayed.error}" if replayed.outcome in ("task_error", "crashed") else ""
        return f"{unequal[0]} differs: {both_values(*unequal[1:])}.{cause}"
    return f"turn {len(now) + 1}: the request differs from every recorded one." if unanswered else None


def _of_prompts(episode: Episode) -> Iterator[Fact]:
    yield "the system prompt", episode.system
    yield "the prompt", episode.prompt


def _of_turns(turns: Sequence[Turn], start: int = 0) -> Iterator[Fact]:
    for number, turn in enumerate(turns[start:], start + 1):
        at = f"turn {number}"
        yield at, "a turn"
        yield from ((f"{at}: {what}", value) for what, value in reply_facts(replace(turn, seconds=0)))
        yield f"{at}: the number of calls", len(turn.steps)
        for step in turn.steps:
            yield f"{at}: the call", f"{step.call.name} {step.call.arguments}"
            yield f"{at}: the result of {step.call.name}", step.result and step.result.content


def _of_ending(episode: Episode) -> Iterator[Fact]:
    yield f"turn {len(episode.turns) + 1}", "the episode's end"
    yield "how many requests the provider refused", sum(mark.kind == "refused" for mark in episode.marks)
    yield "the outcome", episode.outcome
    yield (
        "how often each tool ran",
        dict(sorted(Counter(each.call.name for each in episode.executions).items())),
    )
    yield "what faults and fixes did", sorted(mark.kind for step in episode.calls for mark in step.marks)
    yield "what the simulated user said", "\n".join(turn.text for turn in episode.user_turns)
    yield "the check's verdict", episode.completed
    yield "the check's scores", episode.scores


def _changed_tool(recorded: list[ToolSpec], now: list[ToolSpec]) -> str | None:
    pairs = zip_longest(recorded, now)
    return next(((a or b).name for a, b in pairs if not (a and b) or a.to_openai() != b.to_openai()), None)
