"""A server's model URL and tools address. They outlive an episode, and lead to the one under way."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress

from aiohttp import web

from abrun.proxy import routes
from abrun.proxy.server import MAX_REQUEST_BYTES, Handler, Proxy, Refusal

_NO_EPISODE = "The server asked the model for a reply outside an episode, where abrun can't record it."


class Switchboard:
    """Passes a server's traffic to the episode in play. Between episodes, nothing is injected or recorded."""

    def __init__(self, model: Handler, tools: str) -> None:
        self.url = self.tools_address = ""
        self.has_strayed = False
        """The server has asked the model outside an episode, so it may still be at work on an earlier one."""
        self._idle = self._current = (model, tools)
        self._announcements: dict[bytes, None] = {}
        self._lines: set[asyncio.Task[None]] = set()
        self._in_flight = 0
        self._last_active = 0.0

    @asynccontextmanager
    async def listening(self, proxy: Proxy) -> AsyncIterator[None]:
        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._lines.add(line := asyncio.create_task(self._forward(reader, writer)))
            line.add_done_callback(self._lines.discard)

        listener = await asyncio.start_server(connected, "127.0.0.1", 0, limit=MAX_REQUEST_BYTES)
        self.tools_address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            async with proxy.listening(self._answer) as self.url:
                yield
        finally:
            listener.close()
            for line in self._lines:
                line.cancel()
            await asyncio.gather(*self._lines, return_exceptions=True)

    @asynccontextmanager
    async def leading_to(self, model: Handler, tools: str) -> AsyncIterator[None]:
        # A tool announces itself only once, when it is imported.
        for announcement in list(self._announcements):
            reader, writer = await _connect(tools)
            writer.write(announcement)
            await reader.read()
            writer.close()
        self._current, self.has_strayed = (model, tools), False
        try:
            yield
        finally:
            self._current = self._idle

    def is_quiet(self, seconds: float) -> bool:
        return not self._in_flight and time.monotonic() - self._last_active >= seconds

    @contextmanager
    def _active(self) -> Iterator[None]:
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._last_active = time.monotonic()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._current is self._idle and routes.wire_of(request.method, request.rel_url.raw_path):
            self.has_strayed = True
            raise Refusal(403, _NO_EPISODE)
        with self._active():
            return await self._current[0](request)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError):
            if "tools" in json.loads(first := await reader.readline()):
                self._announcements[first] = None
            answers, onward = await _connect(self._current[1])
            onward.write(first)
            await asyncio.gather(_pipe(reader, onward), self._pass_back(answers, writer))

    async def _pass_back(self, answers: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A call is over once it has its outcome, though a late write keeps its line open."""
        with closing(writer):
            with self._active():
                while (line := await answers.readline()) and "run" in json.loads(line):
                    writer.write(line)
            writer.write(line)
            await _pipe(answers, writer)


async def _connect(address: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    host, _, port = address.rpartition(":")
    return await asyncio.open_connection(host, int(port), limit=MAX_REQUEST_BYTES)


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
