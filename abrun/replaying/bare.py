"""A bare replay: the model's side from the cassettes, the tools' side from the record. It imports nothing."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from urllib.parse import urlsplit

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.core.episode import VOID_OUTCOMES, Episode, TranscriptDigest
from abrun.models.failures import ProviderError
from abrun.models.replies import read_reply
from abrun.players.base import request_key, shown_digest
from abrun.record import cassette
from abrun.record.cassette import Interaction
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.tape import answer_of
from abrun.record.trials import Play, TrialRecord, scope
from abrun.replaying.differences import as_replay, contrast, reply_facts, where
from abrun.replaying.header import edited_figures, edited_header, missing_trials

_BROKEN_OFF = (*VOID_OUTCOMES, "context_full", "crashed")
"""Outcomes that no reply in the cassette accounts for."""


def verify(folder: RunFolder) -> RunResult:
    stored = folder.result()
    shown = {name: shown_digest(specs) for name, specs in stored.design.toolsets.items()}
    trials, differences, keys = [], [], 0
    for record in folder.trials():
        trials.append(summarise(record, stored))
        recorded = {interaction.key: interaction for interaction in interactions_of(folder, record)}
        keys += len(recorded)
        for play in record.plays:
            if found := _reenact(stored, record, play, shown[record.toolset], recorded):
                differences.append(where(record, play) + found)
    result = with_figures(stored, folder, trials)
    if result.requests < keys:
        differences.append(
            f"The cassettes hold {keys} replies, but requests.log has only {result.requests} requests."
        )
    differences += [*missing_trials(result, trials), *edited_header(stored)]
    if stored.recorded_as == stored.format and (stored.state != "running" or stored.harms or stored.controls):
        differences += edited_figures(stored, result)
    return as_replay(result, differences)


def interactions_of(folder: RunFolder, record: TrialRecord) -> list[Interaction]:
    answered = any(play.episode.turns for play in record.plays)
    return cassette.read(folder.cassette_path(record.id)) if answered else []


def _reenact(
    run: RunResult, record: TrialRecord, play: Play, shown: str, recorded: Mapping[str, Interaction]
) -> str | None:
    episode, agent = play.episode, run.experiment.runs_programs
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
        for (what, was), (_, now) in zip(reply_facts(turn), reply_facts(heard), strict=True):
            if was != now:
                return f"turn {number}: {what} differs: {contrast(was, now)}."
        was = _distinct(
            f"{call.name} {call.arguments}" for call in (step.meant or step.call for step in turn.steps)
        )
        now = _distinct(f"{call.name} {call.arguments}" for call in reply.calls if reply.finish == "stop")
        if was != now and not (agent and not was) and episode.outcome not in _BROKEN_OFF:
            return f"turn {number}: the model's call differs: {contrast(was, now)}."
        if not now:
            outcome = "answered" if reply.finish == "stop" else reply.finish
        so_far.turns.append(turn)
        digest.add(turn)
    cut_short = outcome == "turn_cap" and len(episode.turns) != play.max_turns
    if not agent and episode.outcome not in _BROKEN_OFF and (cut_short or outcome != episode.outcome):
        return f"the record ends as '{episode.outcome}' after {len(episode.turns)} turns, and the cassette does not."
    return None


def _distinct(calls: Iterator[str]) -> str:
    """A fault may have doubled a call."""
    return "; ".join(call for call, _ in groupby(calls))
