"""Where an episode's commands run: a copy of the arm's folder, a HOME and a temporary folder of their own."""

import asyncio
import errno
import filecmp
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from abrun.fixes.arms import Arm
from abrun.injectables import ADDRESS_VARIABLE
from abrun.players.program import watchdog
from abrun.players.program.home import add_home, home_variables
from abrun.players.program.installs import Installs
from abrun.players.program.layout import Layout
from abrun.players.program.project import WORK, Project, files_named, shared_paths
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
    """An arm's folder and the user's HOME, as they were when the run's first episode began."""

    folder: Path
    layout: Layout
    installs: Installs
    newer: dict[str, str]
    """An old version's files that the check or the reset names, each with the place of the working folder's."""


class Folders:
    """Makes a run's folders, off the event loop. A watchdog process removes any that are left at exit."""

    def __init__(self, experiment: Experiment, arms: Sequence[Arm], working: Path) -> None:
        self._working, self._arms = working, arms
        self._shared = shared_paths(experiment.share, working)
        self._old = arms[0].folder if experiment.base is not None else None
        self._judges_files = sorted(files_named([experiment.check, experiment.reset]))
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
            newer = self._add_newer(project) if self._old and arm.folder == self._old else {}
            layout = project.layout.frozen_in(self._new_root())
            originals[key] = _Original(project.folder, layout, installs, newer)
        return originals

    def _add_newer(self, project: Project) -> dict[str, str]:
        newer: dict[str, str] = {}
        for name in self._judges_files:
            old, new = project.folder / name, project.working / name
            with suppress(OSError):  # A word of a command may be too long for a name.
                if old.is_file() and new.is_file() and not filecmp.cmp(old, new, shallow=False):
                    newer[name] = place = f"newer-{len(newer)}"
                    project.layout.files[place] = str(new)
        return newer

    def _copy(self, original: _Original) -> Path:
        original.layout.copy_to(root := self._new_root())
        return root

    def _new_root(self) -> Path:
        return Path(f"{self._prefix}{next(self._numbers):06}")


def _key(arm: Arm) -> tuple[Path | None, str | None]:
    """Arms with the same folder and the same Python have the same copies."""
    return arm.folder, arm.env.get("PATH")


def _stamp(file: Path) -> tuple[int, int, int] | None:
    """What changes when a file is written or replaced. None if it is gone."""
    with suppress(OSError):
        found = file.lstat()
        return found.st_ino, found.st_mtime_ns, found.st_size
    return None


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
        self._unwritten = {
            name: _stamp(self.work / name)
            for name, place in original.newer.items()
            if (root / place).exists() and (self.work / name).resolve().is_relative_to(self.work)
        }
        self.begin_episode()

    def begin_episode(self) -> None:
        """Give the folder a new episode id and empty its output. A server's folder is used for many episodes."""
        self.stand_ins.pop(self.episode_id, None)
        self.episode_id = f"abrun_{secrets.token_hex(8)}"
        self.stand_ins[self.episode_id] = _SHOWN_ID
        self.output.write_bytes(b"")

    @contextmanager
    def judging(self) -> Iterator[bool]:
        """Meanwhile an old version has the working folder's copies of the files that the check and the reset name.

        Its agent may import the same files, so they are put back. One that a command has written is state, and stays
        as it is. Yields whether any file was exchanged.
        """
        exchanged = []
        for name, stamp in self._unwritten.items():
            file, newer = self.work / name, self.root / self._original.newer[name]
            if stamp and _stamp(file) == stamp:
                # Python knows a compiled module's source by its size and its time in whole seconds.
                os.utime(newer, (earlier := file.stat().st_mtime - 2, earlier))
                old = file.rename(newer.with_suffix(".old"))
                exchanged.append((file, newer, old, _stamp(newer.rename(file))))
        try:
            yield bool(exchanged)
        finally:
            for file, newer, old, stamp in exchanged:
                if _stamp(file) == stamp:
                    file.rename(newer)
                    old.rename(file)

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
