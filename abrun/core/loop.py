"""The agent loop. It knows no arm, injector or provider by name."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from abrun.core.episode import Episode, TranscriptDigest, Turn
from abrun.core.messages import Reply, Request
from abrun.core.middleware import Pipeline
from abrun.tools.calls import Call, CallIds, Result
from abrun.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply, with the facts about its request that the record keeps."""

    reply: Reply
    key: str
    request_body: str
    seconds: float

    def as_turn(self, episode: Episode) -> Turn:
        """The next turn of `episode`, before any of its calls has run."""
        reply = self.reply
        poisoned = episode.holds_poison(self.request_body)
        return Turn(reply.text, [], reply.usage, self.seconds, reply.served_model, None, self.key, poisoned)


Ask = Callable[[Request], Awaitable[Answer]]
Execute = Callable[[Call], Awaitable[Result]]


async def play(
    episode: Episode,
    ask: Ask,
    tools: Toolbox,
    pipeline: Pipeline,
    execute: Execute,
    max_turns: int,
    seed: int,
) -> None:
    """Add turns to `episode` until it has an outcome. If anything raises, it keeps the turns so far."""
    digest = TranscriptDigest(episode.system, episode.prompt)
    echoes: list[Any] = []
    encoded: list[Any] = []
    ids = CallIds()
    for number in range(max_turns):
        request = Request(
            episode.system, episode.prompt, tools, episode.turns, echoes, digest.hex(), seed + number, encoded
        )
        answer = await ask(request)
        reply = answer.reply
        turn = answer.as_turn(episode)
        episode.turns.append(turn)
        # A cut-off reply's last call may look whole and not be, so none of its calls runs.
        if reply.finish != "stop" or not reply.calls:
            episode.outcome = "answered" if reply.finish == "stop" else reply.finish
            return
        for call in reply.calls:
            for step, sent in pipeline.propose(call, signed=reply.signed):
                if step.shown and (own := ids.unique(step.call.id)) != step.call.id:
                    step.call = replace(step.call, id=own)
                turn.steps.append(step)
                opened = pipeline.begin(step, sent)
                pipeline.finish(opened, opened.answer or await execute(step.ran or sent))
        echoes.append(reply.echo)
        digest.add(turn)
    episode.outcome = "turn_cap"
