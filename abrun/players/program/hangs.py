"""The calls that a fault never answers. A program hangs if it then does nothing else for `--tool-timeout`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from abrun.core.episode import EpisodeOver


class HungCalls:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._busy = 0
        self._idle_since = 0.0

    @contextmanager
    def activity(self) -> Iterator[None]:
        """Meanwhile the program is asking its model or running a tool, and so is not just waiting."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._idle_since = time.monotonic()

    async def wait(
        self, tool: str, limit: float, given_up: Callable[[], bool], hung_up: Awaitable[None] | None
    ) -> None:
        """Returns once the program has no more use for the call. Raises EpisodeOver if it never gives up.

        A program may give a call up and leave a thread waiting for it, so an open connection proves nothing.
        """
        released = asyncio.get_running_loop().create_future()
        ends = [released, *([asyncio.ensure_future(hung_up)] if hung_up else [])]
        self._waiting[released] = given_up
        try:
            while (left := limit if self._busy else self._idle_since + limit - time.monotonic()) > 0:
                if (await asyncio.wait(ends, timeout=left, return_when="FIRST_COMPLETED"))[0]:
                    return
        finally:
            del self._waiting[released]
            for end in ends:
                end.cancel()
        if not given_up():
            raise EpisodeOver("hung", f"The agent was still waiting for {tool} after {limit:g} s.")

    def release(self, *, every: bool = False) -> None:
        """End the calls that were given up, since a thread that waits would keep the program from exiting."""
        for released, given_up in self._waiting.items():
            if not released.done() and (every or given_up()):
                released.set_result(None)
