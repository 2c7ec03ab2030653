"""One episode's connection to a server, from its start until its last process is gone."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
from mcp import types
from mcp.client import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from abrun.core.task import WorldLost
from abrun.errors import UsageError
from abrun.mcp.settings import McpSettings

_MOST_PAGES = 1000
_LOG_TAIL_BYTES = 8192
_LOG_TAIL_LINES = 5
_SHORTEST_SECRET = 8

# Or the SDK prints a traceback for each line of a server's banner.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpServerError(WorldLost):
    """The server died or stopped answering."""


class McpConnection:
    """The SDK's scopes live in a task of their own, which is asked to stop and never cancelled.

    asyncio's cancellation cuts through the shield around the SDK's shutdown, and would leave a process.
    """

    def __init__(self, server: McpSettings, scratch: Path, folder: Path | None) -> None:
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self._server = server
        self._folder = folder
        self._pid_file = scratch / "pid"
        self._log_file = scratch / "stderr"
        self._refusal = ""
        self._scope = anyio.CancelScope()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold())

    async def start(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(either, timeout=self._server.timeout, return_when="FIRST_COMPLETED")
        if self._client.done():
            return
        why = self._holder.result() if self._holder.done() else f"no answer in {self._server.timeout:g} s"
        failed = "can't be used" if self._server.url else "did not start"
        raise UsageError(self.described(f"{failed}: {self._refusal or why}"))

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if not self._holder.done():
            with suppress(ConnectionClosedError, SessionNotFoundError):
                return await self._client.result().call_tool(name, arguments)
        raise McpServerError(self.described(f"was lost during a call to {name}"))

    async def close(self) -> None:
        """Returns, or lets a cancellation through, only when the server is gone."""
        self._scope.cancel()
        cancelled = None
        while not self._holder.done():
            try:
                await asyncio.wait([self._holder])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled

    def described(self, event: str) -> str:
        """A message with the end of the server's own, less the keys that it was given: it goes on record."""
        message = f"The {self._server} {event.rstrip('.')}."
        with suppress(FileNotFoundError), self._log_file.open("rb") as log:
            log.seek(max(0, self._log_file.stat().st_size - _LOG_TAIL_BYTES))
            if lines := log.read().decode(errors="replace").strip().splitlines():
                message += " Its last words:\n" + "\n".join(lines[-_LOG_TAIL_LINES:])
        url = urlsplit(self._server.url or "")
        given = [*self._server.env.values(), *self._server.headers.values(), url.password or ""]
        for secret in " ".join([*given, *dict(parse_qsl(url.query)).values()]).split():
            if len(secret) >= _SHORTEST_SECRET:
                message = message.replace(secret, "<hidden>")
        return message

    async def _hold(self) -> str:
        """Keeps the connection open until it is closed, and says why if it failed."""
        try:
            with self._scope:
                # The model should read what the server sent, even if that breaks the server's own schema.
                async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                    self.tools = await _all_tools(client)
                    self.instructions = (client.instructions or "").strip()
                    self._client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            return _cause(error)
        finally:
            self._kill_survivors()
        return "it was closed"

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self._server
        async with AsyncExitStack() as stack:
            if server.url:
                # No timeout of its own: each caller has one.
                http = httpx2.AsyncClient(
                    headers=server.headers, timeout=None, event_hooks={"response": [self._note]}
                )
                await stack.enter_async_context(http)
                streams = streamable_http_client(
                    server.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                program, *arguments = self._noting_pid(server.argv())
                command = StdioServerParameters(
                    command=program, args=arguments, env=dict(server.env), cwd=self._folder
                )
                streams = stdio_client(command, stack.enter_context(self._log_file.open("w")))
            yield await stack.enter_async_context(streams)

    async def _note(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        self._refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""

    def _noting_pid(self, argv: list[str]) -> list[str]:
        """The SDK keeps the process to itself, and spares the children of a server that exits or crashes."""
        if os.name != "posix":
            return argv  # There, its job object ends them.
        return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self._pid_file), *argv]

    def _kill_survivors(self) -> None:
        with suppress(OSError, ValueError):
            os.killpg(int(self._pid_file.read_text()), signal.SIGKILL)  # The SDK gave it a group of its own.


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools.update((tool.name, tool) for tool in page.tools)
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise McpServerError(f"its list of tools goes on past {_MOST_PAGES} pages")


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if isinstance(error, ConnectionClosedError):
        return _cause(error.__cause__) if error.__cause__ else "it closed the connection"
    return str(error) or type(error).__name__
