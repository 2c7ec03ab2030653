"""A replay that runs the task or the program, the check, the injectors and the arms again: a regression test."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, zip_longest
from typing import NoReturn

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.core.episode import Episode
from abrun.errors import UsageError
from abrun.experiment.interrupts import on_interrupt
from abrun.experiment.worker import Worker
from abrun.models.failures import ProviderError
from abrun.record import cassette
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.tape import Recorded
from abrun.record.trials import TrialRecord, TrialSummary
from abrun.record.volatile import blank, is_clock, substitute
from abrun.replaying.bare import verify
from abrun.replaying.differences import Fact, as_replay, both_values, first_unequal, reply_facts, where
from abrun.spending.reservations import PendingRequest
from abrun.tools.spec import ToolSpec

_NOT_RECORDED = "The cassette has no such request."
_PROGRAMS_AT_ONCE = 4


async def rerun(folder: RunFolder, worker: Worker, arms: Sequence[str]) -> RunResult:
    """Only `arms` run again. The figures are those of what ran."""
    bare, stored = verify(folder), folder.result()
    at_once, records = _PROGRAMS_AT_ONCE if stored.experiment.runs_programs else 1, folder.trials()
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
    if stored.recorded_as != stored.format and any(
        s.has("unedited") for p in record.plays for s in p.episode.steps
    ):
        raise UsageError(
            "This run's model signed its calls, and that release showed it a corrupted call unedited. "
            "Today's loop would send other requests, so replay it without --task."
        )
    # Format 1 played its controls in arms of their own.
    chosen = [play for play in record.plays if play.arm in arms or play.arm not in stored.design.arms]
    ledger = _Offline(cassette.load(folder.cassette_path(record.id)))
    played = await worker.repeat(replace(record, plays=chosen), ledger)
    again = {play.condition: play for play in played.record.plays}
    whole = replace(record, plays=[again.get(play.condition, play) for play in record.plays])
    changed = _changed_tool(stored.design.toolsets[record.toolset], played.tools)
    plain = _without_volatile(record)
    found = [
        where(record, play) + difference
        for play in chosen
        if (difference := _first_difference(play.episode, again[play.condition].episode, plain))
    ]
    if changed and found:
        found = [f"{record.id}: the name, description or schema of {changed} is not as recorded."]
    return summarise(whole, stored), found


def _without_volatile(record: TrialRecord) -> Callable[[str], str]:
    """The tape has judged the clocks and ids that the model read. But an id that two episodes got is not fresh."""
    values_in = cache(lambda text: blank(text)[1])
    results = ({step.result.content for step in play.episode.steps if step.result} for play in record.plays)
    episodes = Counter(value for texts in results for value in {v for text in texts for v in values_in(text)})

    def plain(text: str) -> str:
        return substitute(text, {v: "…" for v in values_in(text) if is_clock(v) or episodes[v] < 2})

    return plain


def _first_difference(recorded: Episode, replayed: Episode, plain: Callable[[str], str]) -> str | None:
    unanswered = _NOT_RECORDED in replayed.error
    if unanswered and recorded.outcome == "context_full" and len(recorded.turns) == len(replayed.turns):
        replayed, unanswered = replace(replayed, outcome=recorded.outcome), False
    turns = len(replayed.turns)
    cut = replace(recorded, turns=recorded.turns[:turns]) if unanswered else recorded
    unequal = first_unequal(_facts(cut, not unanswered), _facts(replayed, not unanswered), plain)
    if unanswered and not unequal:  # What looks like a clock or an id may have been none.
        unequal = first_unequal(_last(cut), _last(replayed))
    if unequal:
        cause = f" {replayed.error}" if replayed.outcome in ("task_error", "crashed") else ""
        return f"{unequal[0]} differs: {both_values(*unequal[1:])}.{cause}"
    return f"turn {turns + 1}: the request differs from every recorded one." if unanswered else None


def _facts(episode: Episode, ended: bool) -> Iterator[Fact]:
    yield "the system prompt", episode.system
    yield "the prompt", episode.prompt
    for number in range(len(episode.turns)):
        yield f"turn {number + 1}", "a turn"
        yield from _turn_facts(episode, number)
    if ended:
        yield f"turn {len(episode.turns) + 1}", "the episode's end"
        yield "the outcome", episode.outcome
        yield "what the simulated user said", "\n".join(turn.text for turn in episode.user_turns)
        yield "the check's verdict", episode.completed
        yield "the check's scores", episode.scores


def _last(episode: Episode) -> Iterator[Fact]:
    return _turn_facts(episode, len(episode.turns) - 1) if episode.turns else _facts(episode, ended=False)


def _turn_facts(episode: Episode, index: int) -> Iterator[Fact]:
    turn, at = episode.turns[index], f"turn {index + 1}"
    yield f"{at}: the user's message", turn.user
    yield from ((f"{at}: {what}", value) for what, value in reply_facts(replace(turn, seconds=0)))
    yield f"{at}: the number of calls", len(turn.steps)
    for step in turn.steps:
        yield f"{at}: the call", f"{step.call.name} {step.call.arguments}"
        yield f"{at}: the result of {step.call.name}", step.result and step.result.content
        yield f"{at}: the verdicts on {step.call.name}", [mark.kind for mark in step.marks]
        yield f"{at}: how often {step.call.name} ran", len(step.executions)


def _changed_tool(recorded: list[ToolSpec], now: list[ToolSpec]) -> str | None:
    pairs = zip_longest(recorded, now)
    return next(((a or b).name for a, b in pairs if not (a and b) or a.to_openai() != b.to_openai()), None)


@dataclass
class _Offline:
    """A ledger that admits no request, so that a replay can't reach a model, and that writes nothing."""

    content: bytes
    offline: bool = True

    async def recorded(self, trial: str) -> Recorded:
        return Recorded(self.content)

    async def admit(self, trial: str, pending: PendingRequest) -> NoReturn:
        raise ProviderError("rejected", _NOT_RECORDED)

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        pass

    def _never(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("No request was admitted.")

    answered = failed = limit_refused = settle = gave_up = abandon = _never
