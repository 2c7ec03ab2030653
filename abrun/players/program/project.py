"""What an episode gets of the user's folder: copies of its files, and links to its dependencies."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from abrun.errors import UsageError
from abrun.players.program.layout import Layout, entries
from abrun.record.store import CASSETTES, REQUESTS, TRIALS

WORK = "work"
MAX_FILES = 20_000
MAX_BYTES = 500_000_000
_CASSETTE = re.compile(r"(m\d+-t\d+-)?trial-\d+\.json")


def shared_paths(names: Sequence[str], working: Path) -> list[Path]:
    """What `--share` names. A relative path starts in the working folder, or else in HOME."""
    paths = []
    for name in names:
        places = (start / os.path.expanduser(name) for start in (working, Path.home()))  # noqa: PTH111
        if not name.strip() or not (found := next(filter(os.path.exists, places), None)):
            raise UsageError(f"--share '{name}' is neither in this folder nor in your HOME. Create it first.")
        paths.append(Path(os.path.normpath(found.absolute())))
    return paths


def files_named(commands: Iterable[str | None]) -> set[str]:
    """The words of some commands that could be paths inside their folder."""
    words = {os.path.normpath(word) for word in re.findall(r"[\w./-]+", " ".join(filter(None, commands)))}
    return {word for word in words if not word.startswith(("/", ".."))}


class Project:
    """The files of an arm's `folder`. That is the user's `working` folder, or another version of it."""

    def __init__(self, folder: Path, working: Path, shared: Sequence[Path]) -> None:
        self.folder, self.working = folder.resolve(), working.resolve()
        self.layout = Layout([WORK])
        self.environments: dict[str, Path] = {}
        """The Python environments that are linked, by their place in the copy."""
        self._shared = {
            f"{WORK}/{path.relative_to(start)}": path
            for path in shared
            for start in (working, self.working)
            if path.is_relative_to(start)
        }
        self._placed = {self.working: WORK, self.folder: WORK}
        """Where the copy has each real folder. A link into one of them leads there instead."""
        self._files, self._bytes = Counter[str](), Counter[str]()
        self._total_bytes = 0
        if not self.folder.is_dir():
            raise UsageError(f"There is no folder {folder} to run the agent in.")
        self._add_entries(self.folder, WORK)
        # Node also looks in the folders above, where a monorepo keeps its packages.
        above = (parent / "node_modules" for parent in self.working.parents)
        if modules := next(filter(Path.is_dir, above), None):
            self._add_packages(modules, "node_modules")

    def place_of(self, path: Path) -> str | None:
        """Where the copy has this real path, if it lies in a folder that was copied."""
        for start in (path, *path.parents):
            if start in self._placed:
                return os.path.normpath(f"{self._placed[start]}/{path.relative_to(start)}")
        return None

    def is_another_versions(self, path: Path) -> bool:
        """Whether a path is among the working folder's own files, though this arm has another folder."""
        in_environment = any((parent / "pyvenv.cfg").exists() for parent in path.parents)
        return self._is_only_in_working(path) and not in_environment

    def _is_only_in_working(self, path: Path) -> bool:
        return path.is_relative_to(self.working) and not path.is_relative_to(self.folder)

    def _add_entries(self, folder: Path, place: str) -> None:
        for entry in entries(folder):
            inner = f"{place}/{entry.name}"
            with suppress(OSError):  # It has gone since it was listed.
                if inner in self._shared:
                    self.layout.links[inner] = str(self._shared[inner])
                elif entry.is_symlink():
                    self._add_link(Path(os.path.realpath(entry)), inner)
                elif entry.is_dir():
                    self._add_folder(Path(entry), inner)
                elif entry.is_file():
                    self._add_file(entry.path, entry.stat().st_size, inner)

    def _add_link(self, target: Path, place: str) -> None:
        """What lies outside is copied in, since a write through a link would reach the user's own file."""
        within = self.place_of(target)
        # An old version may have a link to something that only the working folder has, such as `.env`.
        is_lent = self._is_only_in_working(target)
        if within and not (is_lent and (within == place or not self._has(within))):
            self.layout.link_inside(place, within)
        elif target.is_dir():
            self._placed.setdefault(target, place)
            self._add_folder(target, place)
        elif target.is_file():
            self._add_file(str(target), target.stat().st_size, place)
        elif target.is_char_device():
            self.layout.links[place] = str(target)

    def _has(self, place: str) -> bool:
        return os.path.lexists(self.folder / Path(place).relative_to(WORK))

    def _add_file(self, file: str, size: int, place: str) -> None:
        # A git worktree has a file in place of `.git`, which leads git's writes to the user's repository.
        if place.endswith("/.git") and (place == f"{WORK}/.git" or b": /" in Path(file).read_bytes()):
            return
        self.layout.files[place] = file
        self._count(place, size)

    def _add_folder(self, folder: Path, place: str) -> None:
        names = {entry.name for entry in entries(folder)}
        if self._placed.get(folder, place) != place:
            self.layout.link_inside(place, self._placed[folder])
        elif names & {"pyvenv.cfg", "conda-meta"}:
            self.layout.links[place] = str(folder)
            self.environments[place] = folder
        elif place.endswith("/node_modules"):
            self._add_packages(folder, place)
        elif place.endswith("/.git/objects"):
            # Git reads the user's objects where they are, and writes new ones in the copy.
            self.layout.folders += [place, f"{place}/info"]
            self.layout.written[f"{place}/info/alternates"] = bytes(folder) + b"\n"
        elif not _is_left_out(folder, names):
            self.layout.folders.append(place)
            self._count(place, 0)
            self._add_entries(folder, place)

    def _add_packages(self, folder: Path, place: str) -> None:
        """One link, unless workspaces or `npm link` have put links to the project's own code among the packages."""
        if not self._leads_back(folder):
            self.layout.links[place] = str(folder)
            return
        self.layout.folders.append(place)
        for entry in entries(folder):
            if own := self._own_code(entry):
                self.layout.link_inside(f"{place}/{entry.name}", own)
            elif _groups_packages(entry):
                self._add_packages(Path(entry), f"{place}/{entry.name}")
            else:
                self.layout.links[f"{place}/{entry.name}"] = entry.path

    def _leads_back(self, folder: Path) -> bool:
        return any(
            self._own_code(entry) or (_groups_packages(entry) and self._leads_back(Path(entry)))
            for entry in entries(folder)
        )

    def _own_code(self, entry: os.DirEntry[str]) -> str | None:
        place = self.place_of(Path(os.path.realpath(entry))) if entry.is_symlink() else None
        return None if place is None or "node_modules" in place.split("/") else place

    def _count(self, place: str, size: int) -> None:
        top = place.split("/")[1]
        self._files[top] += 1
        self._bytes[top] += size
        self._total_bytes += size
        too_many = len(self.layout.files) + len(self.layout.folders) > MAX_FILES
        if too_many or self._total_bytes > MAX_BYTES:
            ((largest, _),) = (self._files if too_many else self._bytes).most_common(1)
            limit = f"{MAX_FILES:,} files" if too_many else f"{MAX_BYTES // 10**6} MB"
            raise UsageError(
                f"Each episode runs in a copy of {self.folder}, which is past the limit of {limit}."
                f" Much of that is '{largest}'. If the agent doesn't write there, --share links it instead."
                " Or run abrun in a smaller folder."
            )


def _groups_packages(entry: os.DirEntry[str]) -> bool:
    return (entry.name[0] == "@" or entry.name == ".bin") and entry.is_dir(follow_symlinks=False)


def _is_left_out(folder: Path, names: set[str]) -> bool:
    """abrun's runs, under any name, and the caches of tools such as mypy."""
    is_run = TRIALS in names and bool(names & {REQUESTS, CASSETTES})
    is_cassettes = bool(names) and all(map(_CASSETTE.fullmatch, names))
    return is_run or is_cassettes or (folder.name.startswith(".") and "CACHEDIR.TAG" in names)
