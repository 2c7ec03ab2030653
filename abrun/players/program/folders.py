"""Where an episode's commands run: a working folder, a home and a temporary folder of their own."""

import asyncio
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path

from abrun.injectables import ADDRESS_VARIABLE
from abrun.players.program import watchdog
from abrun.players.program.commands import ShellCommand
from abrun.players.program.home import Home

_SHOWN_NAME = "abrun-episode"
_TAIL_BYTES = 65_536
_MAX_ANSWER_BYTES = 1_000_000
# The shell reports to the watchdog itself, so that it is never running and unknown. It then stays, since
# `abrun mcp-relay` looks for its $0.
_SHELL = 'echo "+$$" >&0; exec <"$2"; /bin/sh -c "$1"; exit $?'


class Folders:
    """Makes a run's folders, under the eye of a watchdog."""

    def __init__(self) -> None:
        self._prefix = f"{Path(tempfile.gettempdir()).resolve()}/abrun-{secrets.token_hex(5)}"
        self._numbers = count()
        self._home = Home(Path.home())
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", watchdog.__file__, self._prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        self._watchdog.communicate()

    @contextmanager
    def fresh(self) -> Iterator["Folder"]:
        assert self._watchdog.stdin
        root = Path(f"{self._prefix}{next(self._numbers):06}")
        root.mkdir(mode=0o700)
        try:
            yield Folder(root, self._home, self._watchdog.stdin.fileno())
        finally:
            shutil.rmtree(root, ignore_errors=True)


class Folder:
    """No two episodes have the same path, since programs such as Claude Code keep a memory for each path."""

    def __init__(self, root: Path, home: Home, watchdog_pipe: int) -> None:
        self.work = root / "work"
        self.output = root / "output"
        self._root = root
        self._log = root / "log"
        self._watchdog = watchdog_pipe
        self.variables = {"PWD": str(self.work), "TMPDIR": str(root / "tmp"), **home.make(root / "home")}
        self.work.mkdir()
        (root / "tmp").mkdir()

    def shown(self, text: str) -> str:
        """The text with one name for the folder in every episode, so that the model's replies can be shared."""
        return text.replace(self._root.name, _SHOWN_NAME)

    def real(self, text: str) -> str:
        return text.replace(_SHOWN_NAME, self._root.name)

    @contextmanager
    def lent(self, project: Path, files: list[Path]) -> Iterator[None]:
        """Copies of input files. One that is left as it was goes again: it may be an earlier run's output."""
        copies = {}
        for file in files:
            (self.work / file).parent.mkdir(parents=True, exist_ok=True)
            copy = Path(shutil.copy2(project / file, self.work / file))
            copies[copy] = copy.stat().st_mtime_ns
        yield
        for copy, modified in copies.items():
            if copy.is_file() and copy.stat().st_mtime_ns == modified:
                copy.unlink()

    @asynccontextmanager
    async def running(
        self, command: ShellCommand, environment: Mapping[str, str], *, checking: bool = False
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """On leaving, nothing that the command started is left running. A check reads the agent's output."""
        marker = f"{ADDRESS_VARIABLE}={environment[ADDRESS_VARIABLE]}" if not checking else "sh"
        with self._log.open("wb") as log, self.output.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _SHELL, marker, command.text, self.output if checking else os.devnull),
                cwd=self.work,
                env=environment,
                stdin=self._watchdog,
                stdout=log if checking else output,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            (watchdog.end_tree if process.returncode is None else watchdog.end_group)(process.pid)
            os.write(self._watchdog, f"-{process.pid}\n".encode())
            await process.wait()

    def printed(self) -> str:
        """The agent's standard output: its answer to its user."""
        return self._tail(self.output, _MAX_ANSWER_BYTES).strip()

    def log_tail(self) -> str:
        """The end of the last command's standard error, and of a check's standard output."""
        return self._tail(self._log, _TAIL_BYTES)

    def _tail(self, path: Path, size: int) -> str:
        with path.open("rb") as file:
            if cut := max(0, path.stat().st_size - size):
                file.seek(cut)
            text = file.read().decode(errors="replace")
        # From a whole word on, since half a key would no longer be known as one.
        return self.shown("… " + "".join(text.split(maxsplit=1)[1:]) if cut else text)
