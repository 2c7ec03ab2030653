"""A task's tools from an MCP server. The MCP SDK is optional, so it is imported when a server is first opened."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.util import find_spec

from abrun.core.task import World, WorldSource
from abrun.errors import UsageError
from abrun.mcp.settings import McpHandle, McpSettings, McpToolError

__all__ = ["McpHandle", "McpServer", "McpToolError"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class McpServer(McpSettings, WorldSource[McpHandle]):
    """An MCP server as a task's `world`. `McpSettings` explains the arguments."""

    def open(self) -> AbstractAsyncContextManager[World]:
        if find_spec("mcp") is None:
            raise UsageError("This task needs the MCP SDK. Install it with: pip install mcp")
        from abrun.mcp.world import open_world

        return open_world(self)
