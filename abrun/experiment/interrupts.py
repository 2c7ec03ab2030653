"""Ctrl-C, a notebook's stop button, SIGTERM and a closed terminal all stop a run in the same way."""

import asyncio
import gc
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
_handlers: ContextVar[list[Callable[[], object]]] = ContextVar("handlers")
_terminated = threading.Event()
_COLLECT_AFTER = 20_000


def wait(work: Coroutine[Any, Any, Value]) -> Value:
    """Run `work` to its end, also where a notebook's own loop is running. There an interrupt ends the cell too."""
    if _terminated.is_set():  # A script that loops over runs must not begin the next.
        work.close()
        raise SystemExit(3)
    with suppress(RuntimeError):
        loop = None
        loop = asyncio.get_running_loop()
    try:
        with _fewer_collections():
            return _beside_a_loop(work) if loop else asyncio.run(_wrapped(work))()
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """A run keeps many objects and makes few cycles, so at Python's usual pace collecting takes a sixth of its CPU."""
    usual, *_ = gc.get_threshold()
    if not 0 < usual < _COLLECT_AFTER:
        yield
        return
    gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(usual)


async def _wrapped(work: Coroutine[Any, Any, Value]) -> Callable[[], Value]:
    """`asyncio.run` takes the repr of its result as it restores the signal handler, and a run's is huge."""
    value = await work
    return lambda: value


@contextmanager
def on_interrupt(handle: Callable[[], object]) -> Iterator[None]:
    """`handle` is called in the running loop."""
    loop, handlers = asyncio.get_running_loop(), _handlers.get([])
    handlers.append(lambda: loop.call_soon_threadsafe(handle))
    try:
        with _signals(handlers[-1]):
            yield
    finally:
        handlers.pop()


def _beside_a_loop(work: Coroutine[Any, Any, Value]) -> Value:
    handlers: list[Callable[[], object]] = []
    interrupted = threading.Event()

    async def main() -> Value:
        _handlers.set(handlers)
        task = asyncio.ensure_future(work)
        with on_interrupt(task.cancel):
            if interrupted.is_set():
                task.cancel()
            return await task

    def interrupt() -> None:
        interrupted.set()
        for innermost in handlers[-1:]:
            innermost()

    with ThreadPoolExecutor(1) as pool, _signals(interrupt):
        future = pool.submit(asyncio.run, main())
        while not future.done():
            try:
                future.exception(timeout=0.1)  # Windows delivers no signal to a thread that waits for good.
            except TimeoutError:
                continue
            except KeyboardInterrupt:
                interrupt()
    if interrupted.is_set():
        raise KeyboardInterrupt
    return future.result()


@contextmanager
def _signals(handle: Callable[[], object]) -> Iterator[None]:
    def on_signal(number: int, _: object) -> None:
        if number != signal.SIGINT:
            _terminated.set()
        handle()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, on_signal) for number in numbers if main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
