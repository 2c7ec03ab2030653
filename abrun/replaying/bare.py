"""A bare replay: the model's side from the cassettes, the tools' side from the record. It imports nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import urlsplit

from abrun.analysis.episodes import summarise
from abrun.core.episode import VOID_OUTCOMES, Turn
from abrun.core.transcript import Answer, Transcript
from abrun.core.user import discrepancy
from abrun.models.failures import ProviderError
from abrun.models.replies import read_reply
from abrun.players.base import shown_digest
from abrun.record import cassette
from abrun.record.cassette import Cassette, Interaction
from abrun.record.queries import request_key
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, without_contrasts
from abrun.record.trials import Play, TrialRecord, TrialSummary, scope
from abrun.redaction import PLACEHOLDER
from abrun.replaying.differences import as_replay, both_values, first_unequal, reply_facts, where
from abrun.replaying.figures import counted
from abrun.tools.calls import Call

_BROKEN_OFF = (*VOID_OUTCOMES, "context_full", "crashed")
"""Outcomes that no reply in the cassette accounts for."""


def verify(folder: RunFolder) -> RunResult:
    result, _ = compare(folder)
    return as_replay(result, "record", result.differences)


def compare(folder: RunFolder) -> tuple[RunResult, list[TrialSummary]]:
    """The run counted again, with its `differences` from its cassettes, and the trials that were counted."""
    stored = without_contrasts(folder.result())
    # A text that was redacted no longer gives the key under which its reply was recorded.
    shown = {
        name: None
        if stored.experiment.runs_programs or PLACEHOLDER.search(str(specs))
        else shown_digest(specs)
        for name, specs in stored.design.toolsets.items()
    }
    trials, differences, paid = [], [], 0
    for record in folder.trials():
        trials.append(summarise(record, stored))
        answered = any(play.episode.turns for play in record.plays)
        recorded = cassette.read(folder.cassette_path(record.id)) if answered else Cassette()
        paid += sum(not (each.copy_of or each.reused) for each in recorded.by_key.values())
        trial = _Trial(stored, record, shown[record.toolset], recorded)
        differences += [where(record, play) + found for play in record.plays if (found := trial.check(play))]
    result = counted(folder, stored, trials)
    if result.requests < paid:
        differences.append(
            f"The cassettes hold {paid} replies, but requests.log has only {result.requests} requests."
        )
    result.differences[:0] = differences
    return result, trials


@dataclass
class _Trial:
    run: RunResult
    record: TrialRecord
    shown: str | None
    """The digest of its tools. None where the record alone knows the keys, as a program words its own requests."""
    recorded: Cassette

    def __post_init__(self) -> None:
        self._by_origin: defaultdict[str, list[Interaction]] = defaultdict(list)
        for each in self.recorded.by_key.values():
            self._by_origin[each.origin].append(each)

    def check(self, play: Play) -> str | None:
        return self._agent(play) or self._user(play) or self._ending(play)

    def _agent(self, play: Play) -> str | None:
        episode, shown = play.episode, self.shown
        transcript = Transcript(episode.system, episode.prompt)
        shared_with = scope(self.run.experiment.pairing, self.record.trial, play.fault, play.arm)
        unread: Iterable[str] = (episode.system, episode.prompt)
        for number, turn in enumerate(episode.turns, 1):
            if shown and any(map(PLACEHOLDER.search, (*unread, turn.user or ""))):
                shown = None
            candidates = self._by_origin[turn.request]
            if shown:
                key = request_key(play.model, shared_with, shown + transcript.hex(turn.user))
                candidates = [each for each in candidates if each.key == key]
            if not candidates:
                before = (
                    f"a call or result of turn {number - 1}"
                    if number > 1
                    else "the prompt, the tools or the model"
                )
                return f"turn {number}: the cassette has no such request. It is incomplete, or {before} has changed."
            if found := self._turn(turn, play, play.model, candidates, transcript):
                return f"turn {number}: {found}"
            transcript.add(turn)
            unread = _texts(turn)
        return None

    def _user(self, play: Play) -> str | None:
        if play.user_model is None:
            return None
        for number, turn in enumerate(play.episode.user_turns, 1):
            if found := self._turn(turn, play, play.user_model, self._by_origin[turn.request], None):
                return f"the simulated user's turn {number}: {found}"
        return discrepancy(play.episode)

    def _turn(
        self, turn: Turn, play: Play, model: str, candidates: list[Interaction], transcript: Transcript | None
    ) -> str | None:
        """A reply has a copy for each episode whose clocks and ids were put in. One of them must fit."""
        found = None
        for interaction in candidates:
            if not (mismatch := self._mismatch(turn, play, model, interaction, transcript)):
                return None
            found = found or mismatch
        return found or "the cassette has no such request."

    def _mismatch(
        self, turn: Turn, play: Play, model: str, interaction: Interaction, transcript: Transcript | None
    ) -> str | None:
        route = self.run.design.routes.get(model)
        host = urlsplit(route.endpoint).hostname if route else model
        if host and urlsplit(interaction.exchange.uri).hostname != host and not interaction.reused:
            return f"the cassette's request did not go to {host}, as result.json says."
        try:
            reply = read_reply(interaction.exchange)
        except ProviderError as error:
            return str(error)
        answer = Answer(reply, interaction.origin, interaction.request, interaction.seconds, interaction.form)
        facts = [*reply_facts(turn)], [*reply_facts(answer.as_turn(transcript or Transcript("", "")))]
        # A step that is not shown and that the model did not mean was seen only inside a program.
        made = _distinct(step.meant or step.call for step in turn.steps if step.shown or step.meant)
        unrun = play.episode.outcome in _BROKEN_OFF and turn is play.episode.turns[-1]
        if transcript and not unrun and (made or not self.run.experiment.runs_programs):
            facts[0].append(("the model's call", made))
            facts[1].append(("the model's call", _distinct(reply.calls if reply.finish == "stop" else ())))
        if unequal := first_unequal(*facts):
            return f"{unequal[0]} differs: {both_values(*unequal[1:])}."
        return None if interaction.intact else "the cassette's copy of this exchange has been edited."

    def _ending(self, play: Play) -> str | None:
        episode = play.episode
        if self.run.experiment.runs_programs or episode.outcome in _BROKEN_OFF:
            return None
        endings = {"turn_cap"} if len(episode.turns) == play.max_turns else set()
        if episode.turns and not episode.turns[-1].steps:
            finish = read_reply(self._by_origin[episode.turns[-1].request][0].exchange).finish
            endings.add("answered" if finish == "stop" else finish)
        if episode.outcome in endings:
            return None
        return f"the record ends as '{episode.outcome}' after {len(episode.turns)} turns, and the cassette does not."


def _texts(turn: Turn) -> Iterator[str]:
    yield turn.text
    for step in turn.steps:
        yield from (step.call.name, step.call.arguments, step.result.content if step.result else "")


def _distinct(calls: Iterable[Call]) -> str:
    """A fault may have doubled a call."""
    return "; ".join(call for call, _ in groupby(f"{call.name} {call.arguments}" for call in calls))
