"""Where an episode's commands run: a copy of the arm's folder, a HOME and a temporary folder of their own."""

import asyncio
import errno
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from abrun.fixes.arms import Arm
from abrun.injectables import ADDRESS_VARIABLE
from abrun.players.program import watchdog
from abrun.players.program.home import add_home, home_variables
from abrun.players.program.installs import Installs
from abrun.players.program.layout import Layout
from abrun.players.program.project import WORK, Project, shared_paths
from abrun.settings import Experiment

_SHOWN_NAME = "abrun-episode"
_SHOWN_ID = "abrun_episode"
_TAIL_BYTES = 65_536
_MAX_ANSWER_BYTES = 1_000_000
_PROBE = bytes(128 * 1024)
_LITTLE_ROOM_BYTES = 10**9
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class _Original:
    """An arm's folder and the user's HOME, as they were when the arm first played."""

    folder: Path
    layout: Layout
    installs: Installs


class Folders:
    """Makes a run's folders, off the event loop. A watchdog process removes any that are left at exit."""

    def __init__(self, experiment: Experiment, arms: Sequence[Arm], working: Path) -> None:
        self._working, self._arms = working, arms
        self._shared = shared_paths(experiment.share, working)
        self._temporary = Path(tempfile.gettempdir()).resolve()
        self._prefix = f"{self._temporary}/abrun-{secrets.token_hex(5)}"
        self._numbers = count()
        self._threads = ThreadPoolExecutor(2)
        self._originals: Future[dict[tuple[Path | None, str | None], _Original]] | None = None
        self._spares: dict[tuple[Path | None, str | None], Future[Path]] = {}
        """The next episode's copy is made while this one's runs."""
        self._was_full = False
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", watchdog.__file__, self._prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._watchdog.communicate()

    @asynccontextmanager
    async def fresh(self, arm: Arm) -> AsyncIterator["Folder"]:
        assert self._watchdog.stdin
        self._originals = self._originals or self._threads.submit(self._freeze)
        original = (await asyncio.shield(asyncio.wrap_future(self._originals)))[key := _key(arm)]
        copying = self._spares.get(key) or self._threads.submit(self._copy, original)
        self._spares[key] = self._threads.submit(self._copy, original)
        root = await asyncio.wrap_future(copying)
        try:
            yield Folder(root, original, self._watchdog.stdin.fileno())
        finally:
            self._was_full = self._was_full or not self._has_room()
            self._threads.submit(shutil.rmtree, root, ignore_errors=True)

    @asynccontextmanager
    async def stopping_if_full(self, stop: type[Exception]) -> AsyncIterator[None]:
        """A full disk stops the run. It may have failed any episode under way, so none of those is kept."""
        try:
            yield
        except Exception as error:
            self._was_full |= isinstance(error, OSError) and error.errno in _NO_ROOM
            if not self._was_full and self._has_room():
                raise
            self._was_full = True
        if self._was_full or not self._has_room():
            self._was_full = True
            raise stop(
                f"The disk with {self._temporary}, where episodes run, is full."
                " Make room, or set TMPDIR to another disk."
            )

    def heed(self, last_words: str) -> None:
        """Check a program's error for a full disk. It may have freed some space since, so a probe would miss it."""
        if any(os.strerror(code).lower() in last_words.lower() for code in _NO_ROOM):
            self._was_full |= shutil.disk_usage(self._temporary).free < _LITTLE_ROOM_BYTES

    def _has_room(self) -> bool:
        """By trying, since a quota doesn't show in the free space."""
        try:
            with tempfile.TemporaryFile(dir=self._temporary) as probe:
                probe.write(_PROBE)
        except OSError as error:
            return error.errno not in _NO_ROOM
        return True

    def _freeze(self) -> dict[tuple[Path | None, str | None], _Original]:
        originals = {}
        for key, arm in {_key(arm): arm for arm in self._arms}.items():
            project = Project(arm.folder or self._working, self._working, self._shared)
            commands = [text for a in self._arms if _key(a) == key for text in (a.agent, a.server) if text]
            installs = Installs(project, commands, {**os.environ, **arm.env})
            add_home(project.layout, self._shared)
            project.layout.folders.append("tmp")
            originals[key] = _Original(project.folder, project.layout.frozen_in(self._new_root()), installs)
        return originals

    def _copy(self, original: _Original) -> Path:
        original.layout.copy_to(root := self._new_root())
        return root

    def _new_root(self) -> Path:
        return Path(f"{self._prefix}{next(self._numbers):06}")


def _key(arm: Arm) -> tuple[Path | None, str | None]:
    """Arms with the same folder and the same Python have the same copies."""
    return arm.folder, arm.env.get("PATH")


class Folder:
    """No two copies have the same path, since programs such as Claude Code keep a memory for each path."""

    def __init__(self, root: Path, original: _Original, watchdog_pipe: int) -> None:
        self.root = root
        self.work = root / WORK
        self.output = root / "output"
        self.watchdog = watchdog_pipe
        self._original = original
        self.stand_ins = {root.name: _SHOWN_NAME}
        """What differs by episode, and what the model sees in its place."""
        self.episode_id = ""
        self.begin_episode()

    def begin_episode(self) -> None:
        """Give the folder a new episode id and empty its output. A server's folder is used for many episodes."""
        self.stand_ins.pop(self.episode_id, None)
        self.episode_id = f"abrun_{secrets.token_hex(8)}"
        self.stand_ins[self.episode_id] = _SHOWN_ID
        self.output.write_bytes(b"")

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """The user's variables, changed to lead into this folder, with an arm's `own`."""
        environment = {
            **{name: value for name, value in os.environ.items() if name != ADDRESS_VARIABLE},
            **home_variables(self.root),
            "PWD": str(self.work),
            "TMPDIR": str(self.root / "tmp"),
            "ABRUN_PROJECT": str(self._original.folder),
            **own,
        }
        return environment | self._original.installs.variables(self.root, environment)

    def shown(self, text: str) -> str:
        """The text as it is in every episode, so that the model's replies can be shared."""
        for own, stand_in in self.stand_ins.items():
            text = text.replace(own, stand_in)
        return text

    def real(self, text: str) -> str:
        for own, stand_in in self.stand_ins.items():
            text = text.replace(stand_in, own)
        return text

    def printed(self) -> str:
        """The agent's standard output: its answer to its user."""
        return self.tail(self.output, _MAX_ANSWER_BYTES).strip()

    def tail(self, path: Path, size: int = _TAIL_BYTES) -> str:
        with path.open("rb") as file:
            if cut := max(0, path.stat().st_size - size):
                file.seek(cut)
            text = file.read().decode(errors="replace")
        # From a whole word on, since half a key would no longer be known as one.
        return self.shown("… " + "".join(text.split(maxsplit=1)[1:]) if cut else text)
