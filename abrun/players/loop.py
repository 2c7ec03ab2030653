"""abrun's own loop as a player: a fresh world, the model's turns, and then the check."""

import asyncio
from collections.abc import Mapping
from functools import partial

from abrun.core import loop
from abrun.core.episode import Episode
from abrun.core.messages import Request
from abrun.core.world import execute, open_world
from abrun.models.base import Exchange, Model
from abrun.players.base import EpisodeContext
from abrun.players.instance import TaskInstance


class LoopPlayer:
    def __init__(self, models: Mapping[str, Model], tool_timeout: float) -> None:
        self._models = models
        self._timeout = tool_timeout

    async def open(self) -> None:
        for model in self._models.values():
            await model.open()

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()

    async def play(self, context: EpisodeContext, episode: Episode) -> None:
        instance, arm = context.instance, context.arm
        assert isinstance(instance, TaskInstance)
        task = instance.task
        episode.prompt = arm.prompt(task.prompt) if arm.prompt else task.prompt
        episode.system = arm.system(task.system) if arm.system else task.system

        async def ask(request: Request) -> loop.Answer:
            send = partial(self._send, context.model, request)
            answer, _ = await context.fetch(
                instance.shown + request.transcript, send, instance.size + episode.size
            )
            return answer

        async with open_world(task) as world:
            run = partial(execute, world, instance.tools, timeout=self._timeout)
            pipeline = context.pipeline(instance.tools)
            await loop.play(episode, ask, instance.tools, pipeline, run, context.max_turns, context.seed)
            async with asyncio.timeout(self._timeout):
                episode.completed = await world.check(task.completed, episode.answer)

    async def _send(self, model: str, request: Request) -> Exchange:
        return await self._models[model].send(request)
