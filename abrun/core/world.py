"""Running a task's tools for one episode."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from abrun.core.task import Check, Task, World, WorldSource
from abrun.core.threads import WorldThread
from abrun.errors import InvalidCall, UsageError
from abrun.tools.calls import Call, Result
from abrun.tools.declare import Declaration, declarations
from abrun.tools.toolbox import Toolbox


@asynccontextmanager
async def open_world(task: Task[Any]) -> AsyncIterator[World]:
    if isinstance(task.world, WorldSource):
        async with task.world.open() as world:
            yield world
        return
    thread = WorldThread()
    try:
        yield _PythonWorld(await thread.run(task.world), thread)
    finally:
        thread.stop()


async def execute(world: World, tools: Toolbox, call: Call, timeout: float) -> Result:
    """Whatever goes wrong, the model reads its cause."""
    try:
        arguments = tools.check(call)
        async with asyncio.timeout(timeout) as deadline:
            return await world.execute(call.name, arguments)
    except InvalidCall as error:
        return Result.error(str(error)).marked("invalid")
    except Exception as error:
        if isinstance(error, TimeoutError) and deadline.expired():
            return Result.error(f"{call.name} timed out after {timeout:g} s.")
        return Result.error(f"{type(error).__name__}: {error}")


def as_result(value: object) -> Result:
    if isinstance(value, Result):
        return value
    if isinstance(value, str):
        return Result(_encodable(value))
    failed = isinstance(value, dict) and bool(value.get("error"))
    return Result(to_json(value, fallback=str, inf_nan_mode="strings").decode(), is_error=failed)


def as_verdict(value: object) -> bool:
    """`(False, "why")` and a generator without its `all` are true to Python, and would pass every episode."""
    parts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | set) else ()
    )
    if value and (
        isinstance(value, str | Iterator) or callable(value) or any(part is False for part in parts)
    ):
        raise UsageError(f"The task's check returned a {type(value).__name__}. It must return True or False.")
    return bool(value)


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


class _PythonWorld:
    def __init__(self, state: object, thread: WorldThread) -> None:
        self._state = state
        self._thread = thread
        self._tools = _tools_of(type(state))  # type: ignore[arg-type]
        self.specs = [declared.spec for _, declared in self._tools.values()]

    async def execute(self, name: str, arguments: dict[str, Any]) -> Result:
        attribute, declared = self._tools[name]
        try:
            keywords = declared.keywords(arguments)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()]
            raise InvalidCall(f"Invalid arguments for {name}: {'; '.join(problems)}.") from None
        return as_result(await self._thread.run(partial(getattr(self._state, attribute), **keywords)))

    async def check(self, completed: Check[Any], answer: str) -> bool:
        return as_verdict(await self._thread.run(partial(completed, self._state, answer)))


@lru_cache(maxsize=256)
def _tools_of(world: type) -> dict[str, tuple[str, Declaration]]:
    tools = {declared.spec.name: (name, declared) for name, declared in declarations(world).items()}
    if not tools:
        raise UsageError(f"{world.__name__} has no tools. Mark its methods with @tool.")
    return tools
