"""Users' code runs off the runner's thread, so that code which blocks or hangs skews no timing and stops no run."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self

_Outcome = tuple[Any, Exception | None]
_Jobs = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[_Outcome]] | None]


class WorldThread:
    """One daemon thread for a world's plain functions.

    A pool would break worlds that are bound to a thread (SQLite), and would wait at exit for a tool that hangs.
    """

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._jobs.put(None)

    async def run(self, function: Callable[[], Any]) -> Any:
        done = self._loop.create_future()
        self._jobs.put((function, done))
        try:
            value = _value(await done)
        except asyncio.CancelledError:
            self._jobs.put(None)  # The thread may never come back, so later calls get a new one.
            self._start()
            raise
        return _value(await _ASYNC_CODE.run(value)) if inspect.isawaitable(value) else value

    def _start(self) -> None:
        self._jobs: _Jobs = SimpleQueue()
        threading.Thread(target=self._work, args=(self._jobs,), daemon=True).start()

    def _work(self, jobs: _Jobs) -> None:
        for function, done in iter(jobs.get, None):
            outcome: _Outcome
            try:
                outcome = (function(), None)
            except (Exception, SystemExit) as error:
                outcome = _failure(error)
            with suppress(RuntimeError):  # The run ended while this call hung.
                self._loop.call_soon_threadsafe(_settle, done, outcome)


class _AsyncCode:
    """One event loop for all worlds' coroutines, since they may share a client that is bound to its loop."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, work: Awaitable[Any]) -> _Outcome:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
        loop = self._loop
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_caught(work), loop))
        except asyncio.CancelledError:
            # A call that blocks the loop for good must not take every later one with it.
            ping = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
            if not (await asyncio.wait([ping], timeout=1))[0] and self._loop is loop:
                self._loop = None
            raise


_ASYNC_CODE = _AsyncCode()


async def _caught(work: Awaitable[Any]) -> _Outcome:
    try:
        return await work, None
    except (Exception, SystemExit) as error:
        return _failure(error)


def _failure(error: Exception | SystemExit) -> _Outcome:
    if isinstance(error, SystemExit):
        return None, RuntimeError(f"the code called sys.exit({error.code!r})")
    return None, error


def _value(outcome: _Outcome) -> Any:
    value, error = outcome
    if error:
        raise error
    return value


def _settle(done: asyncio.Future[_Outcome], outcome: _Outcome) -> None:
    if not done.cancelled():
        done.set_result(outcome)
