"""A list of what an episode's folder holds, from which any number of copies can be made."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = b"/<abrun-root>"
"""In a written file, stands for the folder of the copy that holds it."""
OWN_FOLDER = re.compile(r"abrun-[0-9a-f]{10}\d{6}")
"""The name of an episode's folder, which is never copied: TMPDIR may lie inside the project."""


@dataclass
class Layout:
    """Keys are paths from the copy's root. They are strings, since `Path` would cost more than the copying."""

    folders: list[str] = field(default_factory=list)
    """Each after its parent."""
    files: dict[str, str] = field(default_factory=dict)
    """Each value is the file to copy."""
    links: dict[str, str] = field(default_factory=dict)
    written: dict[str, bytes] = field(default_factory=dict)
    """Each value is the file's content. These may be scripts, so they are made executable."""

    def link_inside(self, path: str, target: str) -> None:
        self.links[path] = os.path.relpath(target, path.rpartition("/")[0])

    def frozen_in(self, root: Path) -> "Layout":
        """The same layout, with its files as they are now, whatever the user edits during the run."""
        self.copy_to(root)
        copies = {path: f"{root}/{path}" for path in self.files}
        return replace(self, files={path: copy for path, copy in copies.items() if os.path.lexists(copy)})

    def copy_to(self, root: Path) -> None:
        root.mkdir(0o700)
        for path in self.folders:
            os.mkdir(f"{root}/{path}", 0o700)  # noqa: PTH102
        for path, source in self.files.items():
            with suppress(FileNotFoundError, PermissionError):  # The user's program couldn't read it either.
                _copy(source, f"{root}/{path}")
        for path, content in self.written.items():
            (root / path).write_bytes(content.replace(ROOT, bytes(root)))
            (root / path).chmod(0o700)
        for path, target in self.links.items():
            os.symlink(target, f"{root}/{path}")  # noqa: PTH211


def _copy(source: str, target: str) -> None:
    """Twice as fast as `shutil.copy2` on small files. The times keep compiled Python and `make` up to date."""
    with open(source, "rb", 0) as original, open(target, "xb") as copy:  # noqa: PTH123
        found = os.fstat(original.fileno())
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fchmod(copy.fileno(), found.st_mode & 0o777)
        os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """In order of name. A folder that can't be read has none."""
    with suppress(OSError), os.scandir(folder) as found:
        return sorted((each for each in found if not OWN_FOLDER.fullmatch(each.name)), key=lambda e: e.name)
    return []
