"""The server that `@abrun.injectable` and `abrun mcp-relay` connect to. The client is in `abrun.injectables`."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from abrun.core.call_site import CallSite
from abrun.core.middleware import INTERRUPTED, Paused
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.folders import Folder
from abrun.proxy.server import MAX_REQUEST_BYTES
from abrun.tools.calls import Call, Result, Step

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
        self._site = CallSite()

    async def serve(self, calls: ProgramCalls) -> None:
        message = await self._read()
        if "tools" in message:
            calls.announce(message["tools"])
        elif "ending" in message:
            await calls.land_late_writes()
        elif "call" in message:
            # The decorator of an earlier release names no features.
            self._site = CallSite(tuple(message.get("features", ())))
            order = await self._order(calls, message["call"], message["arguments"])
            self._write(order)
            if order.get("late"):  # The write runs over this line, later.
                return
        self.close()

    def close(self) -> None:
        self.is_open = False
        self._writer.close()

    async def _order(self, calls: ProgramCalls, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the program is to do once the call has had all its attempts."""
        try:
            step = await calls.arrive(name, arguments, self._execute, self._site, self._leave_waiting)
        except Paused:
            return {"late": False}
        if step.has("hang"):
            self.close()
        if step.has("disconnect"):
            return {"disconnect": True}
        return self._substitute(calls, step) | {"late": step.has("late")}

    async def _leave_waiting(self) -> None:
        self._write({"hang": True})
        await self._read()

    async def _execute(self, made: Call, call: Call) -> Result:
        """`made` is the call as the program made it."""
        if not self.is_open:
            return _NOT_RUN
        before = made.args
        self._write({"run": {key: value for key, value in call.args.items() if value != before.get(key)}})
        if not (answer := await self._read()):
            return INTERRUPTED
        if answer.get("paused"):
            raise Paused
        text, self._raised, self._site.shape = answer["text"], answer["raised"], answer.get("shape")
        self._own = Result.error(text) if self._raised else Result.read(text, answer["failed"])
        return self._own.marked("invalid") if answer["invalid"] else self._own

    def _substitute(self, calls: ProgramCalls, step: Step) -> dict[str, Any]:
        result, own = step.result, self._own
        if result is None or result == own:
            return {}
        # A tool that returns its errors gets a reworded one back in the same way.
        returns_errors = own.is_error and not self._raised if own else calls.is_soft_error(step)
        if result.is_error and not returns_errors:
            return {"give": result.message, "raise": True, "failed": True}
        shape = calls.shape_for(step, self._site)
        return {"give": result.content, "raise": False, "failed": result.is_error, "shape": shape}

    async def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._folder.shown((await self._reader.readline()).decode())))
        self.close()
        return {}

    def _write(self, message: dict[str, Any]) -> None:
        if self.is_open:
            self._writer.write(f"{self._folder.real(json.dumps(message))}\n".encode())
