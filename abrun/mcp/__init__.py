"""A task's tools from an MCP server. The SDK is an extra, and loads when a server is first opened."""

from abrun.mcp.handle import McpHandle, McpToolError
from abrun.mcp.server import McpServer

__all__ = ["McpHandle", "McpServer", "McpToolError"]
