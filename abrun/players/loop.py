"""abrun's own loop as a player: a fresh world, the model's turns, and then the check."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

from abrun.core import loop, user
from abrun.core.episode import Episode, UserMessage
from abrun.core.messages import Request
from abrun.core.middleware import MiddlewareFailure, Pipeline, wrong_type
from abrun.core.task import World, WorldLost
from abrun.core.transcript import RecordedReply
from abrun.core.world import execute, grade, open_world
from abrun.errors import describe
from abrun.fixes.arms import Arm
from abrun.models.base import Model
from abrun.models.failures import ProviderError
from abrun.players.base import EpisodeContext, Player, shown_digest
from abrun.players.instance import TaskInstance


class LoopPlayer(Player):
    def __init__(self, models: Mapping[str, Model]) -> None:
        self._models = models

    async def play(self, context: EpisodeContext) -> None:
        instance, episode = context.instance, context.episode
        assert isinstance(instance, TaskInstance)
        async with AsyncExitStack() as stack:
            try:
                world = await stack.enter_async_context(open_world(instance.task))
            except Exception as error:
                episode.add(UserMessage(instance.task.prompt))
                episode.end("task_error", f"The world could not be set up: {describe(error)}")
                return
            try:
                await self._converse(context, instance, world)
            except WorldLost as error:  # The agent's own call may have done it, so the pair stands.
                episode.end("crashed", str(error))
            except user.UserSilent as error:
                episode.end("provider_error", str(error))
            else:
                given = await grade(world, instance.task, episode, context.tool_timeout)
                episode.completed, episode.reason = given.passed, given.reason
                episode.scores = dict(given.scores)
            try:
                await stack.aclose()
            except Exception as error:  # What the agent left behind may have done it, so the pair stands.
                episode.end(
                    episode.outcome, episode.error or f"The world could not be closed: {describe(error)}"
                )

    async def _converse(self, context: EpisodeContext, instance: TaskInstance, world: World) -> None:
        task, tools, episode = instance.task, instance.tools, context.episode
        system = "\n\n".join(filter(None, (task.system, world.instructions)))
        episode.system = _reworded(context.arm, "system", system)
        episode.add(UserMessage(_reworded(context.arm, "prompt", task.prompt)))

        async def ask(request: Request, size: int) -> RecordedReply:
            return await context.ask(self._models, request, instance.shown, instance.size + size)

        pipeline = Pipeline(*context.layers(tools), record=episode.add)
        run = partial(execute, world, tools, timeout=context.tool_timeout)
        speak = self._user(context, instance, world)
        outcome = await loop.play(episode, ask, speak, tools, pipeline, run, context.max_turns, context.seed)
        unended = outcome == "turn_cap" and not isinstance(task.user, Sequence)
        episode.end(outcome, _unended(episode, isinstance(task.user, user.SimulatedUser)) if unended else "")

    def _user(self, context: EpisodeContext, instance: TaskInstance, world: World) -> user.User:
        given = instance.task.user
        if isinstance(given, Sequence):
            return user.listed(given)
        if not isinstance(given, user.SimulatedUser):
            return user.computed(given, world.run, context.tool_timeout)

        async def ask(request: Request, size: int) -> RecordedReply:
            try:
                return await context.ask(self._models, request, shown_digest(()), size, user=True)
            except ProviderError as error:
                if error.kind == "context":  # Not the agent's context, so not the agent's failure.
                    raise user.UserSilent(f"The simulated user's context is full: {error}") from None
                raise

        return user.simulated(given, instance.task.prompt, ask, context.seed)


def _reworded(arm: Arm, part: str, text: str) -> str:
    """An arm whose own code fails here has failed its episode, as it would in any hook."""
    reword = getattr(arm, part)
    try:
        text = reword(text) if reword else text
        if not isinstance(text, str):
            raise wrong_type(text, "a string")
    except (Exception, SystemExit) as error:
        raise MiddlewareFailure(arm, part, error) from error
    return text


def _unended(episode: Episode, simulated: bool) -> str:
    """Advice for a user who never ended the conversation. Empty if the agent only made calls in the second half."""
    if all(turn.steps for turn in episode.turns[len(episode.turns) // 2 :]):
        return ""
    who, fix = (
        ("The simulated user", "Say in its instructions when it is done")
        if simulated
        else ("The task's `user` function", "Have it return None when the user is done")
    )
    return f"{who} had not ended the conversation at the turn cap. {fix}, or raise the task's max_turns."
