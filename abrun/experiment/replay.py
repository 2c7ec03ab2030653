"""Running a recorded experiment again, offline, and saying where it first differs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, groupby, zip_longest
from typing import Any
from urllib.parse import urlsplit

from abrun.episode import VOID_OUTCOMES, Episode, TranscriptDigest, Turn, Usage
from abrun.experiment.plan import SETTINGS, Plan, Unit, settings_digest
from abrun.experiment.player import request_key, shown_digest
from abrun.experiment.records import CONTROLS_TRIAL, Play, TrialRecord, TrialSummary, scope
from abrun.experiment.results import RunResult
from abrun.experiment.stage import Stage
from abrun.experiment.store import RunFolder
from abrun.experiment.summary import summarise, with_figures
from abrun.experiment.tape import Ticket, answer_of
from abrun.models import cassette
from abrun.models.cassette import Interaction
from abrun.models.failures import ProviderError
from abrun.models.replies import read_reply

MOST_DIFFERENCES = 20
_BROKEN_OFF = (*VOID_OUTCOMES, "context_full", "crashed")
"""Outcomes that no reply in the cassette accounts for."""


def verify(folder: RunFolder) -> RunResult:
    """A bare replay: the model's side from the cassettes, the tools' side from the record. It imports nothing."""
    stored = folder.result()
    shown = {name: shown_digest(specs) for name, specs in stored.design.toolsets.items()}
    trials, differences, keys = [], [], 0
    for record in folder.trials():
        trials.append(summarise(record, stored.design))
        recorded = {interaction.key: interaction for interaction in _interactions(folder, record)}
        keys += len(recorded)
        for play in record.plays:
            if found := _reenact(stored, record, play, shown[record.toolset], recorded):
                differences.append(_where(record, play) + found)
    result = with_figures(stored, folder, trials)
    if result.requests < keys:
        differences.append(
            f"The cassettes hold {keys} replies, but requests.log has only {result.requests} requests."
        )
    differences += [*_missing_trials(result, trials), *_edited_header(stored)]
    if stored.state != "running" or stored.comparisons or stored.controls:
        differences += edited_figures(stored, result)
    return _as_replay(result, differences)


async def rerun(folder: RunFolder, plan: Plan) -> RunResult:
    """A replay that runs the tools, the check, the injectors and the arms again: a regression test."""
    stored = folder.result()
    stage, design = Stage(plan, {}), stored.design.model_copy(update={"toolsets": plan.toolsets()})
    trials, differences = [], []
    for record in folder.trials():
        if record.void:
            trials.append(summarise(record, stored.design))
            continue
        unit = Unit(record.id, record.model, record.task, record.trial)
        again, specs = await stage.play(unit, _Sealed(_interactions(folder, record)))
        trials.append(summarise(again, design))
        if changed := _changed_tool(stored.design.toolsets[record.toolset], specs):
            differences.append(
                f"{record.id}: the name, description or schema of {changed} is not as recorded."
            )
            continue
        for play in record.plays:
            if found := first_difference(play.episode, again.play(play.injector, play.arm).episode):
                differences.append(_where(record, play) + found)
    return _as_replay(with_figures(stored, folder, trials), differences or verify(folder).differences)


def first_difference(recorded: Episode, replayed: Episode) -> str | None:
    if replayed.error == _NOT_RECORDED and recorded.outcome == "context_full":
        replayed = replace(replayed, outcome=recorded.outcome)
    for (what, was), (_, now) in zip_longest(_facts(recorded), _facts(replayed), fillvalue=("", None)):
        if was != now:
            cause = f" {replayed.error}" if replayed.outcome == "task_error" else ""
            return f"{what or 'the length'} differs: {_contrast(was, now)}.{cause}"
    return None


def _facts(episode: Episode) -> Iterator[tuple[str, object]]:
    yield "the system prompt", episode.system
    yield "the prompt", episode.prompt
    for number, turn in enumerate(episode.turns, 1):
        yield from ((f"turn {number}: {what}", value) for what, value in _reply_facts(turn))
        for step in turn.steps:
            yield f"turn {number}: the call", f"{step.call.name} {step.call.arguments}"
            yield f"turn {number}: the result of {step.call.name}", step.result and step.result.content
            yield f"turn {number}: the verdicts on {step.call.name}", [mark.kind for mark in step.marks]
    yield "the outcome", episode.outcome
    yield "the check's verdict", episode.completed


def _reply_facts(turn: Turn) -> list[tuple[str, object]]:
    return [
        ("the model's text", turn.text),
        ("the token count", turn.usage),
        ("the served model", turn.served_model),
        ("the model's time", turn.seconds),
        ("whether poison was sent", turn.poisoned),
    ]


def _reenact(
    run: RunResult, record: TrialRecord, play: Play, shown: str, recorded: Mapping[str, Interaction]
) -> str | None:
    episode, agent = play.episode, run.experiment.agent
    so_far = Episode(episode.prompt, episode.system)
    digest = TranscriptDigest(episode.system, episode.prompt)
    shared_with = scope(run.experiment.pairing, record.trial, play.injector, play.arm)
    host = urlsplit(run.design.routes[play.model].endpoint).hostname
    outcome = "turn_cap"
    for number, turn in enumerate(episode.turns, 1):
        # An agent words its own requests, so the record alone knows their keys.
        interaction = recorded.get(
            turn.request if agent else request_key(play.model, shared_with, shown + digest.hex())
        )
        if interaction is None:
            before = (
                f"a call or result of turn {number - 1}"
                if number > 1
                else "the prompt, the tools or the model"
            )
            return (
                f"turn {number}: the cassette has no such request. It is incomplete, or {before} has changed."
            )
        if not interaction.intact:
            return f"turn {number}: the cassette's copy of this exchange has been edited."
        if host and urlsplit(interaction.exchange.uri).hostname != host:
            return f"turn {number}: the cassette's request did not go to {host}, as result.json says."
        try:
            reply = read_reply(interaction.exchange)
        except ProviderError as error:
            return f"turn {number}: {error}"
        heard = answer_of(interaction, reply).as_turn(so_far)
        for (what, was), (_, now) in zip(_reply_facts(turn), _reply_facts(heard), strict=True):
            if was != now:
                return f"turn {number}: {what} differs: {_contrast(was, now)}."
        was = _distinct(
            f"{call.name} {call.arguments}" for call in (step.meant or step.call for step in turn.steps)
        )
        now = _distinct(f"{call.name} {call.arguments}" for call in reply.calls if reply.finish == "stop")
        if was != now and not (agent and not was) and episode.outcome not in _BROKEN_OFF:
            return f"turn {number}: the model's call differs: {_contrast(was, now)}."
        if not now:
            outcome = "answered" if reply.finish == "stop" else reply.finish
        so_far.turns.append(turn)
        digest.add(turn)
    cut_short = outcome == "turn_cap" and len(episode.turns) != run.experiment.max_turns
    if not agent and episode.outcome not in _BROKEN_OFF and (cut_short or outcome != episode.outcome):
        return f"the record ends as '{episode.outcome}' after {len(episode.turns)} turns, and the cassette does not."
    return None


def _distinct(calls: Iterator[str]) -> str:
    """A fault may have doubled a call."""
    return "; ".join(call for call, _ in groupby(calls))


def _interactions(folder: RunFolder, record: TrialRecord) -> list[Interaction]:
    answered = any(play.episode.turns for play in record.plays)
    return cassette.read(folder.cassette_path(record.id)) if answered else []


def _changed_tool(recorded: list[Any], now: list[Any]) -> str | None:
    pairs = zip_longest(recorded, now)
    return next(((a or b).name for a, b in pairs if not (a and b) or a.to_openai() != b.to_openai()), None)


def _missing_trials(result: RunResult, trials: list[TrialSummary]) -> list[str]:
    """A finished run holds every trial it planned, so that none can be left out for how it ended."""
    if result.state != "finished":
        return []
    held = {(trial.model, trial.task, trial.trial) for trial in trials}
    wanted = set()
    for c in result.comparisons:
        numbers = range(
            0 if result.experiment.controls else 1, (c.decided_at or result.experiment.trials) + 1
        )
        wanted |= {(c.model, c.task, number) for number in numbers}
    return [
        f"{'The controls' if number == CONTROLS_TRIAL else f'Trial {number}'} of {model} on {task}: not in the record."
        for model, task, number in sorted(wanted - held)
    ]


def _edited_header(stored: RunResult) -> Iterator[str]:
    if settings_digest(stored.experiment) != stored.design.sources.get(SETTINGS):
        yield "The settings in result.json are not those that the run began with."
    for route in stored.design.routes.values():
        if route.endpoint not in getattr(stored.provenance, "disclosure", ""):
            yield f"The provenance in result.json does not disclose {route.endpoint}."


def edited_figures(stored: RunResult, recomputed: RunResult) -> Iterator[str]:
    if stored != recomputed:
        yield from _unequal("", stored.model_dump(mode="json"), recomputed.model_dump(mode="json"))


def _unequal(path: str, stored: Any, counted: Any) -> Iterator[str]:
    if stored == counted:
        return
    if isinstance(stored, dict) and isinstance(counted, dict) and stored.keys() == counted.keys():
        for key in stored:
            yield from _unequal(f"{path}.{key}", stored[key], counted[key])
    elif isinstance(stored, list) and isinstance(counted, list) and len(stored) == len(counted):
        for index, pair in enumerate(zip(stored, counted, strict=True)):
            yield from _unequal(f"{path}[{index}]", *pair)
    # The last digits of a quantile differ between platforms.
    elif not (
        isinstance(stored, float)
        and isinstance(counted, float)
        and math.isclose(stored, counted, rel_tol=1e-7)
    ):
        yield f"result.json differs from its episodes at {path.lstrip('.')}: {_contrast(stored, counted)}."


def _contrast(was: object, now: object) -> str:
    """Both values, from a little before the first character in which they differ."""
    old, new = str(was), str(now)
    differs_at = next(at for at, a, b in zip(count(), old + "\0", new + "\1", strict=False) if a != b)
    start = max(0, differs_at - 40)
    old, new = (
        "…" * (start > 0) + text[start : start + 120] + "…" * (len(text) > start + 120) for text in (old, new)
    )
    return f"recorded {old}, replayed {new}"


def _where(record: TrialRecord, play: Play) -> str:
    return f"{record.id}, {play.injector}, {play.arm} arm, "


def _as_replay(result: RunResult, differences: list[str]) -> RunResult:
    if len(differences) > MOST_DIFFERENCES:
        differences[MOST_DIFFERENCES:] = [f"And {len(differences) - MOST_DIFFERENCES} more differences."]
    return result.model_copy(update={"source": "replay", "differences": differences})


_NOT_RECORDED = "The cassette has no such request."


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
