"""The agent loop. It knows no arm, injector or provider by name."""

from dataclasses import replace

from abrun.core.episode import Answer, Episode, Outcome, UserMessage
from abrun.core.middleware import Execute, Pipeline
from abrun.core.transcript import Ask, Transcript
from abrun.core.user import User
from abrun.tools.calls import CallIds
from abrun.tools.toolbox import Toolbox


async def play(
    episode: Episode,
    ask: Ask,
    user: User,
    tools: Toolbox,
    pipeline: Pipeline,
    execute: Execute,
    max_turns: int,
    seed: int,
) -> Outcome:
    """Add events to `episode` until it has an outcome. If anything raises, it keeps the events so far."""
    transcript, ids = Transcript(episode.system, episode.prompt), CallIds()
    outcome: Outcome = "turn_cap"
    message = None
    for _ in range(max_turns):
        turn, reply = await transcript.ask(ask, tools, message, seed)
        episode.add(turn)
        message = None
        if reply.finish == "stop" and reply.calls:
            for call in reply.calls:
                for step, sent in pipeline.propose(call):
                    if (own := ids.unique(step.call.id)) != step.call.id:
                        step.call = sent = replace(sent, id=own)
                    turn.steps.append(step)
                    await pipeline.drive(step, sent, execute)
        else:
            # A cut-off reply's last call may look whole and not be, so none of its calls runs.
            if reply.finish == "stop":
                episode.add(Answer(turn.text))
            if reply.finish not in ("stop", "empty") or (message := await user(episode)) is None:
                outcome = "answered" if reply.finish == "stop" else reply.finish
                transcript.add(turn)
                break
            episode.add(UserMessage(message))
            pipeline.user_message(message)
        transcript.add(turn, reply.echo)
    episode.keep_digest(transcript)
    await pipeline.settle()
    return outcome
