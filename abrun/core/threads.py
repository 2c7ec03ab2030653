"""Users' code runs off the runner's thread, so that code which blocks or hangs skews no timing and stops no run."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self
from weakref import WeakValueDictionary

_Outcome = tuple[Any, Exception | None]
_Jobs = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[_Outcome]] | None]
_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


class _Batch:
    """Calls that the event loop makes in one go. Any thread may add one, if it may call `schedule`."""

    def __init__(self, schedule: Callable[[Callable[[], None]], object]) -> None:
        self._schedule = schedule
        self._calls: deque[tuple[Callable[..., None], tuple[object, ...]]] = deque()
        self._scheduled = False

    def add(self, call: Callable[..., None], *arguments: object) -> None:
        self._calls.append((call, arguments))
        if not self._scheduled:
            self._scheduled = True
            self._schedule(self._run)

    def _run(self) -> None:
        self._scheduled = False  # First, so that a call which comes meanwhile is never left waiting.
        while self._calls:
            call, arguments = self._calls.popleft()
            call(*arguments)


_batches: WeakValueDictionary[object, _Batch] = WeakValueDictionary()


def _batch(schedule: Callable[[Callable[[], None]], object]) -> _Batch:
    """One batch for all of an event loop's worlds, since changing threads costs far more than most tools do."""
    return _batches.setdefault(schedule, _Batch(schedule))


class WorldThread:
    """One daemon thread for a world's plain functions.

    A pool would break worlds that are bound to a thread (SQLite), and would wait at exit for a tool that hangs.
    """

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._outgoing, self._incoming = _batch(self._loop.call_soon), _batch(self._loop.call_soon_threadsafe)
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._outgoing.add(self._jobs.put, None)

    async def run(self, function: Callable[[], Any]) -> Any:
        done = self._loop.create_future()
        self._outgoing.add(self._jobs.put, (function, done))
        try:
            value = _value(await done)
        except asyncio.CancelledError:
            # The thread may never come back, so later calls get a new one.
            self._outgoing.add(self._jobs.put, None)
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
            except _FAILURES as error:
                outcome = _failure(error)
            with suppress(RuntimeError):  # The run ended while this call hung.
                self._incoming.add(_settle, done, outcome)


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
    except _FAILURES as error:
        return _failure(error)


def _failure(error: Exception | SystemExit | asyncio.CancelledError) -> _Outcome:
    if isinstance(error, asyncio.CancelledError):  # If it is abrun that cancelled, nobody reads this.
        return None, RuntimeError("the code was cancelled")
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
