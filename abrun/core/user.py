"""The user's side of a conversation: a list of messages, a function, or a model."""

import asyncio
import reprlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from abrun.core.episode import Episode
from abrun.core.transcript import Ask, Transcript
from abrun.errors import UsageError, describe
from abrun.tools.toolbox import Toolbox

User = Callable[[Episode], Awaitable[str | None]]
"""Asked after each of the agent's answers for the next message. None ends the conversation."""
UserFunction = Callable[[Episode], str | Awaitable[str | None] | None]

STOP = "###STOP###"
_SILENCE = "(The agent said nothing.)"
_NO_TOOLS = Toolbox()
_ROLE = f"""\
You play a user who is talking to an agent. Write only the user's next message, and keep it short. Never invent \
facts that your instructions don't give. When your instructions are fulfilled, or can't be, reply with {STOP} and \
nothing else.

Your instructions:
{{instructions}}

You began the conversation with:
{{prompt}}"""


@dataclass(frozen=True)
class SimulatedUser:
    instructions: str
    """Who the user is, what they know and want, and when they are done."""
    model: Any = None
    """A name, ModelSettings or ScriptedModel. By default, the experiment's model."""

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str) or not self.instructions.strip():
            raise UsageError(
                "A SimulatedUser needs instructions: what the user wants, and when they are done."
            )


class UserSilent(Exception):
    """A simulated user's model gave no whole message, which is no arm's failure."""


def listed(messages: Sequence[str]) -> User:
    left = iter(messages)

    async def speak(_: Episode) -> str | None:
        return next(left, None)

    return speak


def computed(
    function: UserFunction, run: Callable[[Callable[[], Any]], Awaitable[Any]], timeout: float
) -> User:
    """A user played by `function`. A bug in that ends the run, so that it isn't counted as the agent's failure."""
    fix = "It must return the next message, or None to end the conversation, whatever the agent did."

    async def speak(episode: Episode) -> str | None:
        try:
            async with asyncio.timeout(timeout) as deadline:
                message = await run(partial(function, episode))
        except Exception as error:
            what = (
                f"took over {timeout:g} s" if deadline.expired() else f"raised {describe(error).rstrip('.')}"
            )
            raise UsageError(
                f"The task's `user` function {what}, after turn {len(episode.turns)}. {fix}"
            ) from None
        if message is None or (isinstance(message, str) and message.strip()):
            return message
        raise UsageError(f"The task's `user` function returned {reprlib.repr(message)}. {fix}")

    return speak


def simulated(user: SimulatedUser, prompt: str, ask: Ask, seed: int) -> User:
    """A user played by a model, which sees only the agent's answers, with the roles reversed.

    So arms whose answers are equal get the same reply, whatever happened to their calls.
    """
    system = _ROLE.format(instructions=user.instructions, prompt=prompt)
    transcript: Transcript | None = None

    async def speak(episode: Episode) -> str | None:
        nonlocal transcript
        heard: str | None = episode.answer.strip() or _SILENCE
        if transcript is None:
            transcript, heard = Transcript(system, heard or ""), None
        turn, reply = await transcript.ask(ask, _NO_TOOLS, heard, seed)
        episode.user_turns.append(turn)
        if STOP not in turn.text and (reply.finish not in ("stop", "empty") or reply.calls):
            cause = "it made a tool call" if reply.finish == "stop" else reply.finish.replace("_", " ")
            raise UserSilent(f"The simulated user's model gave no whole message ({cause}).")
        transcript.add(turn, reply.echo)
        return _message(turn.text)

    return speak


def discrepancy(episode: Episode) -> str | None:
    """What is wrong, if the messages that the agent heard are not those that the simulated user's model wrote."""
    heard = [turn.user for turn in episode.turns if turn.user is not None]
    said = [_message(turn.text) for turn in episode.user_turns]
    if episode.outcome in ("answered", "empty"):
        expected: list[str | None] = [*heard, None]
    else:  # The episode may have ended before the agent could reply.
        expected = [*heard, *said[len(heard) : len(heard) + 1]]
    if said != expected:
        return "the user's messages are not those of the simulated user's model."
    return None


def _message(text: str) -> str | None:
    return None if STOP in text else text.strip() or None
