"""Running a task's tools for one episode."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from abrun.errors import InvalidCall, UsageError
from abrun.task import Check, Task, World, WorldSource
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


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


class _PythonWorld:
    def __init__(self, state: object, thread: "WorldThread") -> None:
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
        return bool(await self._thread.run(partial(completed, self._state, answer)))


@lru_cache(maxsize=256)
def _tools_of(world: type) -> dict[str, tuple[str, Declaration]]:
    tools = {declared.spec.name: (name, declared) for name, declared in declarations(world).items()}
    if not tools:
        raise UsageError(f"{world.__name__} has no tools. Mark its methods with @tool.")
    return tools


class WorldThread:
    """One daemon thread for a world's blocking code.

    A pool would break worlds that are bound to a thread (SQLite), and would wait at exit for a tool that hangs.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._start()

    async def run(self, function: Callable[[], Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function()
        done = self._loop.create_future()
        self._jobs.put((function, done))
        try:
            value, error = await done
        except asyncio.CancelledError:
            self.stop()  # The thread may never come back, so later calls get a new one.
            self._start()
            raise
        if error:
            raise error
        return await value if inspect.isawaitable(value) else value

    def stop(self) -> None:
        self._jobs.put(None)

    def _start(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, args=(self._jobs,), daemon=True).start()

    def _work(self, jobs: "SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]") -> None:
        for function, done in iter(jobs.get, None):
            outcome: tuple[Any, Exception | None]
            try:
                outcome = (function(), None)
            except Exception as error:
                outcome = (None, error)
            except SystemExit as error:
                outcome = (None, RuntimeError(f"the code called sys.exit({error.code!r})"))
            with suppress(RuntimeError):  # The run ended while this call hung.
                self._loop.call_soon_threadsafe(_settle, done, outcome)


def _settle(done: asyncio.Future[Any], outcome: object) -> None:
    if not done.cancelled():
        done.set_result(outcome)
