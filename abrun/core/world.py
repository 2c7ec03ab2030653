"""Running a task's tools and its check for one episode."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import to_json

from abrun.core.episode import Episode
from abrun.core.grade import Grade, as_grade
from abrun.core.task import Task, World, WorldLost, WorldSource
from abrun.core.threads import WorldThread
from abrun.errors import InvalidCall, UsageError, describe
from abrun.tools.calls import Call, Result
from abrun.tools.declare import AnyTool, tools_of
from abrun.tools.toolbox import Toolbox

_semaphores: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Semaphore] = (
    WeakValueDictionary()
)


def semaphore(name: str, width: int) -> asyncio.Semaphore:
    """A semaphore that all of this run's episodes share, whichever task they belong to."""
    return _semaphores.setdefault((asyncio.get_running_loop(), name), asyncio.Semaphore(width))


@asynccontextmanager
async def open_world(task: Task[Any]) -> AsyncIterator[World]:
    if isinstance(task.world, WorldSource):
        async with task.world.open() as world:
            yield world
        return
    # One semaphore for all tasks, since any two may share their functions' state.
    async with semaphore("outside state", 1) if task.serial else nullcontext():
        with WorldThread() as thread:
            state = await thread.run(task.world) if task.world else None
            tools = {each.spec.name: each for each in task.tools} or tools_of(state)
            yield _PythonWorld(state, tools, thread)


async def execute(world: World, tools: Toolbox, call: Call, timeout: float) -> Result:
    """Whatever goes wrong with the call, the model reads its cause."""
    try:
        arguments = tools.check(call)
        async with asyncio.timeout(timeout) as deadline:
            return as_result(await world.execute(call.name, arguments))
    except InvalidCall as error:
        return Result.error(str(error)).marked("invalid")
    except WorldLost:
        raise
    except Exception as error:
        if isinstance(error, TimeoutError) and deadline.expired():
            return Result.error(f"{call.name} timed out after {timeout:g} s.")
        return Result.error(f"{type(error).__name__}: {error}")


async def grade(world: World, task: Task[Any], episode: Episode, timeout: float) -> Grade:
    """A check that raises has failed the episode: it may well have tripped over what the agent left behind."""
    if task.completed is None:
        return Grade(False)
    check = partial(task.completed, world.state, episode.answer)
    try:
        async with asyncio.timeout(timeout) as deadline:
            return as_grade(await world.run(partial(check, episode) if task.check_takes_episode else check))
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, TimeoutError) and deadline.expired():
            return Grade(False, f"The check timed out after {timeout:g} s.")
        return Grade(False, f"The check raised {describe(error).removesuffix(': ')}")


def as_result(value: object) -> Result:
    if isinstance(value, Result):
        return value
    text = value if isinstance(value, str) else _json(value)
    return Result.read(text if text.isascii() else text.encode(errors="replace").decode())


def _json(value: object) -> str:
    try:
        return to_json(value, fallback=_plain, inf_nan_mode="strings").decode()
    except ValueError:  # The call has taken effect, so it must not read as a failure.
        return str(value)


def _plain(value: object) -> object:
    """An object with no text of its own would show its address, which no two episodes share."""
    if type(value).__repr__ is not object.__repr__ or type(value).__str__ is not object.__str__:
        return str(value)
    fields = getattr(value, "__dict__", {})
    return {name: each for name, each in fields.items() if not name.startswith("_")} or type(value).__name__


async def _collected(items: AsyncIterator[object]) -> list[object]:
    return [item async for item in items]


class _PythonWorld(World):
    def __init__(self, state: object, tools: dict[str, AnyTool], thread: WorldThread) -> None:
        self.state = state
        self.specs = [each.spec for each in tools.values()]
        self._tools = tools
        self._thread = thread

    async def execute(self, name: str, arguments: dict[str, Any]) -> object:
        value = await self._thread.run(self._tools[name].bind(arguments))
        # A generator's body is the tool's own code, so it runs in the tool's thread and under its time limit.
        if isinstance(value, AsyncIterator):
            return await self._thread.run(partial(_collected, value))
        return await self._thread.run(partial(list, value)) if isinstance(value, Iterator) else value

    async def run(self, function: Callable[[], Any]) -> Any:
        return await self._thread.run(function)
