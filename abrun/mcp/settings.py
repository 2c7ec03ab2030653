"""The settings of an MCP server, and the handle by which a task's check and `setup` call it."""

import asyncio
import inspect
import shlex
import shutil
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from abrun.errors import UsageError
from abrun.redaction import SETTINGS_IN_CODE

_SCRIPTS = {".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".rb", ".sh"}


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


def _callers_folder() -> Path:
    """The folder of the file that creates the McpServer or, in an interactive session, the current one."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return Path(file).absolute().parent if file else Path.cwd()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class McpSettings:
    command: Sequence[str | Path] | str | None = None
    """Starts a server on stdio, afresh for each episode and in a folder of its own."""
    url: str | None = None
    """A running server's Streamable HTTP endpoint. Each episode has its own connection."""
    trusted: bool = False
    """Whether to believe the tools' annotations, such as `readOnlyHint`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """For `command`, which otherwise inherits only the likes of PATH and HOME."""
    files: Path | str | None = None
    """For `command`, a folder whose contents each episode's folder starts with."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For `url`."""
    setup: Callable[[McpHandle], object] | None = None
    """Runs before each episode. With `url`, episodes then take turns at the server."""
    isolated: bool = False
    """With `url`: no state outlives a connection, so episodes need no `setup` and may run side by side."""
    hide: Sequence[str] = ()
    """Tools that only `setup` and the check may call."""
    timeout: float = 60.0
    """Seconds for the server to start, and for each call by `setup` or the check."""
    _base_folder: Path = field(default_factory=_callers_folder, init=False)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError("An McpServer needs either `command` or `url`.")
        if self.url and not self.url.lower().startswith(("http://", "https://")):
            raise UsageError("An McpServer's `url` starts with http:// or https://.")
        for name in ("env", "files") if self.url else ("headers",):
            if getattr(self, name):
                raise UsageError(
                    f"An McpServer's `{name}` can't go with `{'url' if self.url else 'command'}`."
                )
        for name, value in {**self.env, **self.headers}.items():
            if not isinstance(value, str):
                raise UsageError(f"The McpServer's {name} must be a string, not {type(value).__name__}.")
        if self.url and not (self.setup or self.isolated):
            raise UsageError(
                "At a `url`, one arm could see another's work. Give the McpServer a `setup` that resets it, "
                "or isolated=True if no state outlives a connection."
            )
        if not isinstance(self.trusted, bool):
            raise UsageError("An McpServer's `trusted` is True or False.")
        if self.seed_folder and not self.seed_folder.is_dir():
            raise UsageError(f"The McpServer's `files` is not a folder: {self.seed_folder}")
        command = self.command if isinstance(self.command, str) else " ".join(map(str, self._words))
        SETTINGS_IN_CODE[self] = [dict(self.env), dict(self.headers), self.url, command]

    def __str__(self) -> str:
        """A name for messages, without the arguments, user name or query, which may hold keys."""
        if self.url:
            parts = urlsplit(self.url)
            return f"MCP server at {parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        program, *arguments = (Path(word) for word in self._words)
        scripts = [argument.name for argument in arguments if argument.suffix in _SCRIPTS]
        return f"MCP server `{' '.join([program.name, *scripts])}`"

    @property
    def seed_folder(self) -> Path | None:
        return self._base_folder / self.files if self.files else None

    def argv(self) -> list[str]:
        """The command with absolute paths to the user's scripts, since it runs in the episode's folder."""
        program, *arguments = self._words
        beside = self._base_folder / program if Path(program).name != str(program) else program
        found = shutil.which(beside, path=self.env.get("PATH")) or shutil.which(program)
        if found is None:
            raise FileNotFoundError(f"there is no program '{program}'")
        return [str(Path(found).absolute()), *map(self._resolve_path, arguments)]

    @property
    def _words(self) -> Sequence[str | Path]:
        return shlex.split(self.command) if isinstance(self.command, str) else self.command or ()

    def _resolve_path(self, argument: str | Path) -> str:
        # Only scripts: a database or a "." outside the episode's folder would be shared between episodes.
        if isinstance(argument, Path) or Path(str(argument)).suffix in _SCRIPTS:
            for folder in (self._base_folder, Path.cwd()):
                if (folder / argument).exists():
                    return str(folder / argument)
        return str(argument)
