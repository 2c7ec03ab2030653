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
from abrun.redaction import Redactor

_MAX_PAGES = 1000
_LOG_TAIL_BYTES = 8192
_LOG_TAIL_LINES = 5

# Without this the SDK prints a traceback for each line of a server's banner.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpServerError(WorldLost):
    """The server died or stopped answering."""


class McpConnection:
    """Holds the SDK's client in an asyncio task of its own, which is asked to stop and never cancelled.

    Cancelling it would interrupt the SDK's shutdown, and leave the server's process running.
    """

    def __init__(self, server: McpSettings, scratch: Path, folder: Path | None) -> None:
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self._server = server
        self._folder = folder
        self._pid_file = scratch / "pid"
        self._log_file = scratch / "stderr"
        self._http_error = ""
        self._scope = anyio.CancelScope()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._keep_open())

    async def start(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, timeout=self._server.timeout, return_when="FIRST_COMPLETED")
        if self._client.done():
            return
        why = self._task.result() if self._task.done() else f"no answer in {self._server.timeout:g} s"
        failed = "can't be used" if self._server.url else "did not start"
        raise UsageError(self.error_message(f"{failed}: {self._http_error or why}"))

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if not self._task.done():
            with suppress(ConnectionClosedError, SessionNotFoundError):
                return await self._client.result().call_tool(name, arguments)
        raise McpServerError(self.error_message(f"was lost during a call to {name}"))

    async def close(self) -> None:
        """Stop the server. A cancellation is raised only after the server is gone."""
        self._scope.cancel()
        cancelled = None
        while not self._task.done():
            try:
                await asyncio.wait([self._task])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled

    def error_message(self, event: str) -> str:
        """A message with the last lines of the server's stderr. Keys are hidden, since the message is recorded."""
        message = f"The {self._server} {event.rstrip('.')}."
        redact = Redactor()
        # A server that fails tends to print what it was given, so that is hidden whatever its name.
        url = urlsplit(self._server.url or "")
        for name, value in (*self._server.env.items(), *self._server.headers.items(), *parse_qsl(url.query)):
            if not Path(value).is_absolute():
                redact.add(value.strip().rpartition(" ")[2], name)
        with suppress(FileNotFoundError), self._log_file.open("rb") as log:
            if log.seek(max(0, self._log_file.stat().st_size - _LOG_TAIL_BYTES)):
                log.readline()  # Half a key would not be known as one.
            if lines := redact(log.read().decode(errors="replace")).strip().splitlines():
                message += " Its last words:\n" + "\n".join(lines[-_LOG_TAIL_LINES:])
        return redact(message)

    async def _keep_open(self) -> str:
        """Keep the connection open until `close`, and return why it ended."""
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
            self._kill_children()
        return "it was closed"

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self._server
        async with AsyncExitStack() as stack:
            if server.url:
                # No timeout of its own: each caller has one.
                http = httpx2.AsyncClient(
                    headers=server.headers, timeout=None, event_hooks={"response": [self._note_status]}
                )
                await stack.enter_async_context(http)
                streams = streamable_http_client(
                    server.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                program, *arguments = self._with_pid_file(server.argv())
                command = StdioServerParameters(
                    command=program, args=arguments, env=dict(server.env), cwd=self._folder
                )
                streams = stdio_client(command, stack.enter_context(self._log_file.open("w")))
            yield await stack.enter_async_context(streams)

    async def _note_status(self, response: httpx2.Response) -> None:
        """Remember an HTTP error's status, which the SDK's errors leave out."""
        self._http_error = (
            f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
        )

    def _with_pid_file(self, argv: list[str]) -> list[str]:
        """`argv` wrapped to write its pid. The SDK hides the process, and leaves its children running if it exits."""
        if os.name != "posix":
            return argv  # On Windows the SDK's job object ends the children.
        return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self._pid_file), *argv]

    def _kill_children(self) -> None:
        with suppress(OSError, ValueError):
            os.killpg(int(self._pid_file.read_text()), signal.SIGKILL)  # The SDK gave it a group of its own.


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools.update((tool.name, tool) for tool in page.tools)
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise McpServerError(f"its list of tools goes on past {_MAX_PAGES} pages")


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if isinstance(error, ConnectionClosedError):
        return _cause(error.__cause__) if error.__cause__ else "it closed the connection"
    return str(error) or type(error).__name__
