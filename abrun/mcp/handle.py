"""What a task's check and set-up are given."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any


class McpToolError(Exception):
    """A tool answered a check's call with an error. Uncaught, it means the task was not completed."""


class McpHandle:
    """One episode's server. Calls made here pass no injector or kernel, and are no part of the episode."""

    def __init__(
        self, call: Callable[[str, dict[str, Any]], Coroutine[Any, Any, Any]], folder: Path | None
    ) -> None:
        self._call = call
        self._folder = folder
        self._loop = asyncio.get_running_loop()

    @property
    def folder(self) -> Path:
        """The server's working folder, which is removed after the check."""
        if self._folder is None:
            raise ValueError("A server that is reached by `url` has no folder here. Call its tools instead.")
        return self._folder

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """The tool's structured content or, without any, its text."""
        return asyncio.run_coroutine_threadsafe(self._call(tool, arguments), self._loop).result()

    async def acall(self, tool: str, /, **arguments: Any) -> Any:
        """`call`, for an async function."""
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._call(tool, arguments), self._loop)
        )
