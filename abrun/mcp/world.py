"""An MCP server as one episode's world."""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic_core import to_json

from abrun.core.task import World
from abrun.core.world import semaphore
from abrun.errors import UsageError, unknown
from abrun.mcp.connection import McpConnection, McpServerError
from abrun.mcp.settings import McpHandle, McpSettings, McpToolError
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

# What the SDK's client raises for a result that is `input_required`, since abrun's loop has no one to ask.
_NO_INPUT = tuple(f"{kind} not supported" for kind in ("Elicitation", "Sampling", "List roots"))


@asynccontextmanager
async def open_world(server: McpSettings) -> AsyncIterator[World]:
    async with AsyncExitStack() as stack:
        # One episode at a time, or a `setup` would wipe another episode's work.
        if server.url and server.setup:
            await stack.enter_async_context(semaphore(server.url, 1))
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="abrun-", ignore_cleanup_errors=True)))
        folder = None if server.url else _working_folder(scratch, server.seed_folder)
        # Hundreds that start at once would all miss the timeout.
        async with semaphore("starting", 4 * (os.cpu_count() or 1)):
            connection = McpConnection(server, scratch, folder)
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
    def __init__(self, server: McpSettings, connection: McpConnection, folder: Path | None) -> None:
        self._server = server
        self._connection = connection
        self._folder = folder
        self.state = McpHandle(self._call_for_check, folder)
        self.instructions = self._without_folder(connection.instructions)
        specs = (_spec_of(tool, server.trusted) for tool in connection.tools)
        self._all = {
            spec.name: replace(spec, description=self._without_folder(spec.description)) for spec in specs
        }
        hidden = [server.hide] if isinstance(server.hide, str) else server.hide
        for name in hidden:
            if name not in self._all:
                raise unknown("tool to hide", name, self._all)
        self.specs = [spec for name, spec in self._all.items() if name not in hidden]
        if not self.specs:
            raise UsageError(f"The {server} offers no tools.")

    async def execute(self, name: str, arguments: dict[str, Any]) -> Result:
        # Fail here on what can't be encoded. In the transport it would close the connection.
        to_json(arguments)
        try:
            result = await self._connection.call(name, arguments)
        except MCPError as error:
            if error.message in _NO_INPUT:
                return Result.error(f"{name} did not run: it needs input that nobody here can give.").marked(
                    "invalid"
                )
            return Result.error(self._without_folder(error.message))
        text = self._without_folder(_text_of(result))
        return Result.error(text or f"{name} failed.") if result.is_error else Result(text)

    async def _call_for_check(self, name: str, arguments: dict[str, Any]) -> Any:
        arguments = self._toolbox.check(Call(name, to_json(arguments).decode()))
        try:
            async with asyncio.timeout(self._server.timeout):
                result = await self._connection.call(name, arguments)
        except TimeoutError:
            late = f"did not answer {name} in {self._server.timeout:g} s"
            raise McpServerError(self._connection.error_message(late)) from None
        if result.is_error:
            raise McpToolError(f"{name} failed: {_text_of(result)}")
        return _value_of(result)

    @cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(self._all.values())

    def _without_folder(self, text: str) -> str:
        """`text` with "." for the working folder, whose random name would make equal episodes differ."""
        return text.replace(str(self._folder), ".") if self._folder else text


def _spec_of(tool: types.Tool, trusted: bool) -> ToolSpec:
    # Without trusted hints, assume that a tool writes, so it is never cached, and returns untrusted text.
    spec = ToolSpec(tool.name, tool.description or "", tool.input_schema, effect="write", untrusted=True)
    hints = tool.annotations
    if not trusted or hints is None or not hints.model_dump(exclude={"title"}, exclude_none=True):
        return spec
    # A hint that is left out has the protocol's default. No hint promises that a read is stable.
    outside = hints.open_world_hint is not False
    spec = replace(spec, effect_declared=True, idempotent=bool(hints.idempotent_hint))
    if hints.read_only_hint:
        return replace(spec, effect="read", untrusted=outside)
    if hints.destructive_hint is not False:
        spec = replace(spec, effect="destructive")
    return replace(spec, untrusted=outside, egress=outside)


def _text_of(result: types.CallToolResult) -> str:
    """A result as the model reads it. Structured content is used only without text, which usually repeats it."""
    parts = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(filter(None, parts))


def _value_of(result: types.CallToolResult) -> Any:
    """A result as a task's check reads it: the structured content, or else the text."""
    value = result.structured_content
    if value is None:
        return _text_of(result)
    # The Python SDK wraps whatever is not an object.
    return value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type}, not shown]"
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[{block.resource.uri}, not shown]"
