"""The user's commands, each run by the shell exactly as it was typed."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from abrun.injectables import ADDRESS_VARIABLE
from abrun.players.program import watchdog
from abrun.players.program.folders import Folder
from abrun.redaction import Redactor

CANNOT_RUN = (126, 127)
_LAST_WORDS = 600
# Of a stack trace, Python's or Node's, only the exception is kept.
_TRACEBACK = "Traceback (most recent call last):"
_FRAMES = re.compile(r"\A\n(?:  .*\n)+|^ +at .*$", re.MULTILINE)
# The shell sends the watchdog its own pid, so that it never runs unwatched. It doesn't exec the command, since
# `abrun mcp-relay` finds the episode's address in this shell's $0.
_SHELL = 'echo "+$$" >&0; exec <"$2"; /bin/sh -c "$1"; exit $?'


@dataclass
class Command:
    """A command that has been started."""

    process: asyncio.subprocess.Process
    folder: Folder
    log: Path

    async def status(self, limit: float) -> int | None:
        """None if it is still running after `limit` seconds."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), limit)
        return self.process.returncode

    def has_background(self) -> bool:
        """Whether something that it started is still running, now that it has exited."""
        with suppress(OSError):
            os.killpg(self.process.pid, 0)
            return True
        return False

    def kill(self) -> None:
        (watchdog.end_tree if self.process.returncode is None else watchdog.end_group)(self.process.pid)

    def last_words(self, secrets: Redactor) -> str:
        """The end of its log. That is redacted before it is cut, since half a key would not be recognised."""
        log = secrets(self.folder.tail(self.log))
        text = " ".join(_FRAMES.sub("", log.rpartition(_TRACEBACK)[2]).split())
        return text if len(text) <= _LAST_WORDS else f"… {text[-_LAST_WORDS:].split(' ', 1)[-1]}"

    def ending(self, status: int | None, limit: float, secrets: Redactor) -> str:
        """Completes "The agent …"."""
        how = f"did not end within {limit:g} s" if status is None else f"exited with status {status}"
        return f"{how}: {words}" if (words := self.last_words(secrets)) else f"{how}."


@asynccontextmanager
async def running(
    role: str, text: str, folder: Folder, environment: Mapping[str, str]
) -> AsyncIterator[Command]:
    """On leaving, nothing that the command started is left running. The "check" reads what the "agent" printed."""
    address, log = environment.get(ADDRESS_VARIABLE), folder.root / f"{role}.log"
    marker = f"{ADDRESS_VARIABLE}={address}" if address else "sh"
    log.write_bytes(b"")
    with ExitStack() as files:
        errors = files.enter_context(log.open("ab"))
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _SHELL, marker, text, folder.output if role == "check" else os.devnull),
            cwd=folder.work,
            env=environment,
            stdin=folder.watchdog,
            stdout=files.enter_context(folder.output.open("ab")) if role == "agent" else errors,
            stderr=errors,
            start_new_session=True,
        )
    command = Command(process, folder, log)
    try:
        yield command
    finally:
        command.kill()
        os.write(folder.watchdog, f"-{process.pid}\n".encode())
        await process.wait()
