"""The episode's end of the line to `@abrun.injectable` and `abrun mcp-relay`. See `abrun.injectables`."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from abrun.core.middleware import INTERRUPTED
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.folders import Folder
from abrun.proxy.server import MAX_REQUEST_BYTES
from abrun.tools.calls import Call, Result

_NOT_RUN = Result.error("The program no longer waited for this call.").marked("invalid")


@asynccontextmanager
async def serving_tools(
    calls: ProgramCalls, folder: Folder, fail: Callable[[Exception], None]
) -> AsyncIterator[str]:
    """Yields the address. `fail` ends the episode."""
    lines: list[_Line] = []
    handlers: set[asyncio.Task[None]] = set()

    async def answer(line: _Line) -> None:
        try:
            await line.serve(calls)
        except Exception as error:
            fail(error)

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        lines[:] = [*(line for line in lines if line.is_open), _Line(reader, writer, folder)]
        handlers.add(handler := asyncio.create_task(answer(lines[-1])))
        handler.add_done_callback(handlers.discard)

    server = await asyncio.start_server(connected, "127.0.0.1", 0, limit=MAX_REQUEST_BYTES)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for line in lines:
            line.close()
        await asyncio.gather(*handlers)


class _Line:
    """One connection, which carries one call or one announcement."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, folder: Folder) -> None:
        self.is_open = True
        self._reader = reader
        self._writer = writer
        self._folder = folder
        self._own: Result | None = None
        self._raised = False

    async def serve(self, calls: ProgramCalls) -> None:
        message = await self._read()
        if "tools" in message:
            calls.announce(message["tools"])
        elif "ending" in message:
            await calls.land_late_writes()
        elif "call" in message:
            step = await calls.arrive(message["call"], message["arguments"], self._execute)
            assert step.result
            # A write that is late runs over this line, later.
            late = step.has("late")
            self._write(self._outcome(step.result) | {"late": late})
            if late:
                return
        self.close()

    def close(self) -> None:
        self.is_open = False
        self._writer.close()

    async def _execute(self, made: Call, call: Call) -> Result:
        """`made` is the call as the program made it."""
        if not self.is_open:
            return _NOT_RUN
        before = made.args
        self._write({"run": {key: value for key, value in call.args.items() if value != before.get(key)}})
        if not (answer := await self._read()):
            return INTERRUPTED
        text, self._raised = answer["text"], answer["raised"]
        self._own = Result.error(text) if self._raised else Result.read(text, answer["failed"])
        return self._own.marked("invalid") if answer["invalid"] else self._own

    def _outcome(self, result: Result) -> dict[str, Any]:
        if result == self._own:
            return {}
        # A tool that returns its errors gets a reworded one back in the same way.
        if result.is_error and (self._raised or not (self._own and self._own.is_error)):
            return {"give": result.message, "raise": True, "failed": True}
        return {"give": result.content, "raise": False, "failed": result.is_error}

    async def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._folder.shown((await self._reader.readline()).decode())))
        self.close()
        return {}

    def _write(self, message: dict[str, Any]) -> None:
        if self.is_open:
            self._writer.write(f"{self._folder.real(json.dumps(message))}\n".encode())
