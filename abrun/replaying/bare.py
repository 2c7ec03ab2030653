"""A bare replay: the model's side from the tape, the tools' side from the record. It runs none of the user's code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import urlsplit

from abrun.analysis.episodes import summarise
from abrun.analysis.trials import TrialSummary
from abrun.core.episode import VOID_OUTCOMES, Turn
from abrun.core.transcript import Transcript
from abrun.core.user import discrepancy
from abrun.models.failures import ProviderError
from abrun.models.replies import read_reply
from abrun.players.base import shown_digest
from abrun.record import cassette
from abrun.record.cassette import Interaction
from abrun.record.queries import request_key
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, without_contrasts
from abrun.record.tape import OfflineRecorder, Recorded, Tape, as_reply
from abrun.record.trials import Play, TrialRecord
from abrun.redaction import PLACEHOLDER, Redactor, same_but_for_secrets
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
        name: None if stored.design.programs or PLACEHOLDER.search(str(specs)) else shown_digest(specs)
        for name, specs in stored.design.toolsets.items()
    }
    trials, differences, paid, redact = [], [], 0, Redactor()
    for record in folder.trials():
        trials.append(summarise(record, stored))
        answered = any(play.episode.turns or _refusals(play) for play in record.plays)
        content = cassette.read(folder.cassette_path(record.id)) if answered else b""
        tape = Tape(record.id, Recorded(content), OfflineRecorder(content), 0, redact)
        paid += tape.paid
        trial = _Verifier(stored, record, shown[record.toolset], tape)
        differences += [where(record, play) + found for play in record.plays if (found := trial.check(play))]
    result = counted(folder, stored, trials)
    if result.requests < paid:
        differences.append(
            f"The cassettes hold {paid} replies, but requests.log has only {result.requests} requests."
        )
    result.differences[:0] = differences
    return result, trials


@dataclass
class _Verifier:
    run: RunResult
    record: TrialRecord
    shown: str | None
    """The digest of the trial's tools. None where request keys can't be recomputed, as for a program."""
    tape: Tape

    def check(self, play: Play) -> str | None:
        checks = (self._agent, self._refused, self._user, self._judge, self._ending)
        return next(filter(None, (check(play) for check in checks)), None)

    def _agent(self, play: Play) -> str | None:
        episode, shown = play.episode, self.shown
        transcript = Transcript(episode.system, episode.prompt)
        poisons = [mark.detail for step in episode.calls for mark in step.marks if mark.kind == "poison"]
        unread: Iterable[str] = (episode.system, episode.prompt)
        for number, turn in enumerate(episode.turns, 1):
            if shown and any(map(PLACEHOLDER.search, (*unread, turn.user or ""))):
                shown = None
            shared_with = play.scope_at(number - 1, self.run.experiment.pairing, self.record.trial)
            key = shown and request_key(play.model, shared_with, shown + transcript.hex(turn.user))
            if not (candidates := self.tape.look_up(turn.request, key)):
                before = (
                    f"a call or result of turn {number - 1}"
                    if number > 1
                    else "the prompt, the tools or the model"
                )
                return f"turn {number}: the cassette has no such request. It is incomplete, or {before} has changed."
            if found := self._turn(turn, play, play.model, candidates, poisons):
                return f"turn {number}: {found}"
            transcript.add(turn)
            unread = _texts(turn)
        return None

    def _refused(self, play: Play) -> str | None:
        for message in _refusals(play):
            if not any(same_but_for_secrets(message, error.message) for error in self.tape.refusals()):
                return f"the cassette has no such refusal by the provider: {message}"
        return None

    def _judge(self, play: Play) -> str | None:
        for number, turn in enumerate(play.episode.judge_turns, 1):
            if found := self._turn(turn, play, None, self.tape.look_up(turn.request, None), ()):
                return f"the judge's turn {number}: {found}"
        return None

    def _user(self, play: Play) -> str | None:
        if play.user_model is None:
            return None
        for number, turn in enumerate(play.episode.user_turns, 1):
            if found := self._turn(turn, play, play.user_model, self.tape.look_up(turn.request, None), ()):
                return f"the simulated user's turn {number}: {found}"
        return discrepancy(play.episode)

    def _turn(
        self, turn: Turn, play: Play, model: str | None, candidates: list[Interaction], poisons: Sequence[str]
    ) -> str | None:
        """A reply has a copy for each episode whose clocks and ids were put in. One of them must fit."""
        found = None
        for interaction in candidates:
            if not (mismatch := self._mismatch(turn, play, model, interaction, poisons)):
                return None
            found = found or mismatch
        return found or "the cassette has no such request."

    def _mismatch(
        self, turn: Turn, play: Play, model: str | None, interaction: Interaction, poisons: Sequence[str]
    ) -> str | None:
        """With no `model`, any of the run's models may have been asked."""
        routes = self.run.design.routes
        names = [model] if model else routes
        hosts = {urlsplit(routes[name].endpoint).hostname if name in routes else name for name in names}
        if all(hosts) and urlsplit(interaction.exchange.uri).hostname not in hosts and not interaction.reused:
            return f"the cassette's request did not go to {min(map(str, hosts))}, as result.json says."
        try:
            reply = read_reply(interaction.exchange)
        except ProviderError as error:
            return str(error)
        poisoned = any(phrase in interaction.request for phrase in poisons)
        facts = [*reply_facts(turn)], [*reply_facts(as_reply(interaction, reply).as_turn(poisoned))]
        made = _distinct(step.meant or step.call for step in turn.steps)
        unrun = play.episode.outcome in _BROKEN_OFF and turn is play.episode.turns[-1]
        of_another = not any(turn is each for each in play.episode.turns)
        if not (unrun or of_another) and (made or not self._is_program(play)):
            facts[0].append(("the model's call", made))
            facts[1].append(("the model's call", _distinct(reply.calls if reply.finish == "stop" else ())))
        if unequal := first_unequal(*facts):
            return f"{unequal[0]} differs: {both_values(*unequal[1:])}."
        return None if interaction.intact else "the cassette's copy of this exchange has been edited."

    def _is_program(self, play: Play) -> bool:
        return bool((arm := self.run.design.about_arms.get(play.arm)) and arm.agent)

    def _ending(self, play: Play) -> str | None:
        episode = play.episode
        if self._is_program(play) or episode.outcome in _BROKEN_OFF:
            return None
        endings = {"turn_cap"} if len(episode.turns) == play.max_turns else set()
        if episode.turns and not episode.turns[-1].steps:
            finish = read_reply(self.tape.look_up(episode.turns[-1].request, None)[0].exchange).finish
            endings.add("answered" if finish == "stop" else finish)
        if episode.outcome in endings:
            return None
        return f"the record ends as '{episode.outcome}' after {len(episode.turns)} turns, and the cassette does not."


def _refusals(play: Play) -> list[str]:
    return [mark.detail for mark in play.episode.marks if mark.kind == "refused"]


def _texts(turn: Turn) -> Iterator[str]:
    yield turn.text
    for step in turn.steps:
        yield from (step.call.name, step.call.arguments, step.result.content if step.result else "")


def _distinct(calls: Iterable[Call]) -> str:
    """The calls as text, each once, since a fault may have doubled one."""
    return "; ".join(call for call, _ in groupby(f"{call.name} {call.arguments}" for call in calls))
