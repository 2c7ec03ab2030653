"""A replay that runs the tools, the check, the injectors and the arms again: a regression test."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.core.episode import Episode, Usage
from abrun.experiment.plan import Plan
from abrun.experiment.worker import Worker
from abrun.models.failures import ProviderError
from abrun.record.cassette import Interaction
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.tape import Ticket
from abrun.replaying.bare import interactions_of, verify
from abrun.replaying.differences import as_replay, contrast, reply_facts, where

_NOT_RECORDED = "The cassette has no such request."


async def rerun(folder: RunFolder, plan: Plan) -> RunResult:
    stored = folder.result()
    worker, design = Worker(plan, {}, Path()), stored.design.model_copy(update={"toolsets": plan.toolsets()})
    trials, differences = [], []
    for record in folder.trials():
        if record.void:
            trials.append(summarise(record, stored))
            continue
        again, specs = await worker.repeat(record, _Sealed(interactions_of(folder, record)))
        trials.append(summarise(again, stored.model_copy(update={"design": design})))
        if changed := _changed_tool(stored.design.toolsets[record.toolset], specs):
            differences.append(
                f"{record.id}: the name, description or schema of {changed} is not as recorded."
            )
            continue
        for play in record.plays:
            if found := _first_difference(play.episode, again.play(play.injector, play.arm).episode):
                differences.append(where(record, play) + found)
    return as_replay(with_figures(stored, folder, trials), differences or verify(folder).differences)


def _first_difference(recorded: Episode, replayed: Episode) -> str | None:
    if replayed.error == _NOT_RECORDED and recorded.outcome == "context_full":
        replayed = replace(replayed, outcome=recorded.outcome)
    for (what, was), (_, now) in zip_longest(_facts(recorded), _facts(replayed), fillvalue=("", None)):
        if was != now:
            cause = f" {replayed.error}" if replayed.outcome == "task_error" else ""
            return f"{what or 'the length'} differs: {contrast(was, now)}.{cause}"
    return None


def _facts(episode: Episode) -> Iterator[tuple[str, object]]:
    yield "the system prompt", episode.system
    yield "the prompt", episode.prompt
    for number, turn in enumerate(episode.turns, 1):
        yield from ((f"turn {number}: {what}", value) for what, value in reply_facts(turn))
        for step in turn.steps:
            yield f"turn {number}: the call", f"{step.call.name} {step.call.arguments}"
            yield f"turn {number}: the result of {step.call.name}", step.result and step.result.content
            yield f"turn {number}: the verdicts on {step.call.name}", [mark.kind for mark in step.marks]
    yield "the outcome", episode.outcome
    yield "the check's verdict", episode.completed


def _changed_tool(recorded: list[Any], now: list[Any]) -> str | None:
    pairs = zip_longest(recorded, now)
    return next(((a or b).name for a, b in pairs if not (a and b) or a.to_openai() != b.to_openai()), None)


class _Sealed:
    """A ledger that admits no request, so that a replay can't reach a model."""

    def __init__(self, interactions: list[Interaction]) -> None:
        self._interactions = interactions

    async def recorded(self, trial: str) -> list[Interaction]:
        return self._interactions

    async def admit(self, model: str, tokens: int) -> Ticket:
        raise ProviderError("rejected", _NOT_RECORDED)

    async def answered(
        self, ticket: Ticket, trial: str, interaction: Interaction, usage: Usage | None
    ) -> None:
        raise AssertionError("No request was admitted.")

    async def failed(self, ticket: Ticket, error: ProviderError) -> None:
        raise AssertionError("No request was admitted.")
