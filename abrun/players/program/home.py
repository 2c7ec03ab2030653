"""An episode's home folder: the program finds the user's settings and tools, and what it stores stays there."""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# Bounds on the work that each episode pays for. What is past them is linked.
_MAX_ENTRIES = 200
_MAX_COPIED_BYTES = 4_000_000
_BLOCK_BYTES = 4096
_LOGIN = re.compile(
    r"auth|cred|token|secret|key|login|session|cookie|netrc|pass|ssh|gnupg|\.pem", re.IGNORECASE
)
_XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


class Home:
    """Programs store things in hidden folders, so those are remade, the shallowest first."""

    def __init__(self, real: Path) -> None:
        self._real = real
        self._entries: dict[Path, Callable[[Path, Path], object]] = {}
        self._bytes_left = _MAX_COPIED_BYTES
        folders, room = deque([Path()]), _MAX_ENTRIES
        while folders:
            folder = folders.popleft()
            with suppress(OSError):
                paths = sorted(folder / entry.name for entry in (real / folder).iterdir())
                # Other programs' folders must not use up the room for this one's, such as ~/.agent.
                is_deep = len(folder.parts) > 1
                if folder.parts:
                    if len(paths) > (room // 2 if is_deep else _MAX_ENTRIES):
                        continue
                    self._entries[folder] = _remake
                if is_deep:
                    room -= len(paths)
                for path in paths:
                    found = (real / path).lstat()
                    self._entries[path] = shutil.copy2 if self._claim_copy(path, found) else os.symlink
                    if stat.S_ISDIR(found.st_mode) and path.parts[0].startswith("."):
                        folders.append(path)

    def make(self, own: Path) -> dict[str, str]:
        """The variables that point a program there."""
        own.mkdir()
        for path, make in self._entries.items():
            with suppress(FileNotFoundError, PermissionError):
                make(self._real / path, own / path)
        variables = {"HOME": str(own)}
        for name in _XDG_VARIABLES:
            if (path := Path(os.environ.get(name, ""))).is_relative_to(self._real):
                variables[name] = str(own / path.relative_to(self._real))
        return variables

    def _claim_copy(self, path: Path, found: os.stat_result) -> bool:
        """Not a program, which is tied to its path. Nor a login, whose renewed token must be kept."""
        is_data = stat.S_ISREG(found.st_mode) and not found.st_mode & 0o111
        if not is_data or found.st_size > self._bytes_left // 4:
            return False
        if not found.st_mode & 0o044 and self._may_be_login(path):
            return False
        self._bytes_left -= max(found.st_size, _BLOCK_BYTES)
        return True

    def _may_be_login(self, path: Path) -> bool:
        try:
            return bool(_LOGIN.search(str(path))) or b"refresh" in (self._real / path).read_bytes().lower()
        except OSError:
            return True


def _remake(_: Path, folder: Path) -> None:
    folder.mkdir(0o700)
