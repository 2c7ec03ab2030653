"""An MCP server as one episode's world."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp.shared.exceptions import MCPError
from pydantic_core import to_json

from abrun.core.task import World
from abrun.core.world import semaphore
from abrun.errors import UsageError, unknown
from abrun.mcp.connection import Connection, McpServerError
from abrun.mcp.convert import spec_of, text_of, value_of
from abrun.mcp.handle import McpHandle, McpToolError
from abrun.mcp.server import McpServer
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox


@asynccontextmanager
async def opened(server: McpServer) -> AsyncIterator[World]:
    async with AsyncExitStack() as stack:
        if server.url and server.setup:  # Or one episode's set-up would wipe another's work.
            await stack.enter_async_context(semaphore(server.url, 1))
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="abrun-", ignore_cleanup_errors=True)))
        folder = None if server.url else _working_folder(scratch, server.seed_folder)
        # Hundreds that start at once would all miss the timeout.
        async with semaphore("starting", 4 * (os.cpu_count() or 1)):
            connection = Connection(server, scratch, folder)
            stack.push_async_callback(connection.close)
            await connection.start()
        world = _McpWorld(server, connection, folder)
        if server.setup:
            await world.run(partial(server.setup, world.state))
        yield world


def _working_folder(scratch: Path, seed: Path | None) -> Path:
    folder = scratch.resolve() / "work"
    folder.mkdir()
    if seed:
        shutil.copytree(seed, folder, dirs_exist_ok=True)
    return folder


class _McpWorld(World):
    def __init__(self, server: McpServer, connection: Connection, folder: Path | None) -> None:
        self._server = server
        self._connection = connection
        self._folder = folder
        self.state = McpHandle(self._ask, folder)
        self.instructions = self._placeless(connection.instructions)
        specs = (spec_of(tool, server.trusted) for tool in connection.tools)
        self._all = {
            spec.name: replace(spec, description=self._placeless(spec.description)) for spec in specs
        }
        hidden = [server.hide] if isinstance(server.hide, str) else server.hide
        for name in hidden:
            if name not in self._all:
                raise unknown("tool to hide", name, self._all)
        self.specs = [spec for name, spec in self._all.items() if name not in hidden]
        if not self.specs:
            raise UsageError(f"The {server} offers no tools.")

    async def execute(self, name: str, arguments: dict[str, Any]) -> Result:
        to_json(arguments)  # What can't be encoded fails here, and not in the transport, which would close.
        try:
            result = await self._connection.call(name, arguments)
        except MCPError as error:
            return Result.error(self._placeless(error.message))
        text = self._placeless(text_of(result))
        return Result.error(text or f"{name} failed.") if result.is_error else Result(text)

    async def _ask(self, name: str, arguments: dict[str, Any]) -> Any:
        arguments = self._toolbox.check(Call(name, to_json(arguments).decode()))
        try:
            async with asyncio.timeout(self._server.timeout):
                result = await self._connection.call(name, arguments)
        except TimeoutError:
            late = f"did not answer {name} in {self._server.timeout:g} s"
            raise McpServerError(self._connection.described(late)) from None
        if result.is_error:
            raise McpToolError(f"{name} failed: {text_of(result)}")
        return value_of(result)

    @cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(self._all.values())

    def _placeless(self, text: str) -> str:
        """The folder's name is random, and would make two arms' equal transcripts differ."""
        return text.replace(str(self._folder), ".") if self._folder else text
