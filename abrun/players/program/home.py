"""An episode's HOME: copies of the user's settings, and links only to caches and to what `--share` names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from heapq import heappop, heappush
from pathlib import Path

from abrun.players.program.layout import Layout, entries

HOME = "home"
# Bounds on the work that each episode pays for.
_MAX_ENTRIES = 500
_MAX_ENTRIES_OF_A_FOLDER = 100
_MAX_FILE_BYTES = 1_000_000
_MAX_BYTES = 10_000_000
_CACHES = (".cache", ".npm", "Library/Caches")
_XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


def add_home(layout: Layout, shared: Sequence[Path]) -> None:
    real = Path.home()
    caches = [*(real / name for name in _CACHES), Path(os.environ.get("XDG_CACHE_HOME", ""))]
    named = {_place(path): path for path in (*filter(os.path.exists, caches), *shared)}
    links = {place: path for place, path in named.items() if place}
    links = {p: path for p, path in links.items() if not any(str(up) in links for up in Path(p).parents)}
    layout.links |= {place: str(path) for place, path in links.items()}
    if HOME not in links:
        folders = {HOME, *_add_settings(layout, real)}
        folders |= {str(parent) for place in links for parent in Path(place).parents[:-1]}
        layout.folders += sorted(folders)


def home_variables(root: Path) -> dict[str, str]:
    """What points a program at the HOME in `root`."""
    variables = {"HOME": str(root / HOME)}
    for name in _XDG_VARIABLES:
        if place := _place(Path(os.environ.get(name, ""))):
            variables[name] = str(root / place)
    # Packages from `pip install --user` are dependencies, as those in `.venv` are.
    if (Path.home() / ".local/lib").is_dir() and "PYTHONUSERBASE" not in os.environ:
        variables["PYTHONUSERBASE"] = str(Path.home() / ".local")
    return variables


def _place(path: Path) -> str | None:
    for home in (Path.home(), Path.home().resolve()):
        if path.is_relative_to(home):
            return str(HOME / path.relative_to(home))
    return None


def _add_settings(layout: Layout, real: Path) -> list[str]:
    """Programs keep settings in hidden files and folders. Returns the folders that were added.

    Those nearest the top go first, and of those the smallest, so that a full folder can't crowd out `~/.aws`.
    """
    waiting = [(0, 0, f"{HOME}/{entry.name}", entry) for entry in entries(real) if entry.name[0] == "."]
    folders, room, bytes_left = [], _MAX_ENTRIES, _MAX_BYTES
    while waiting and room:
        depth, _, place, entry = heappop(waiting)
        with suppress(OSError):
            if place in layout.links:
                continue
            if entry.is_dir():
                # `.config/agent` is as near the top as `.agent` is.
                inside, is_top = entries(entry.path), place == f"{HOME}/.config"
                for each in inside if is_top or len(inside) <= _MAX_ENTRIES_OF_A_FOLDER else ():
                    heappush(waiting, (0 if is_top else depth + 1, len(inside), f"{place}/{each.name}", each))
                folders.append(place)
                room -= 1
            elif entry.is_file() and (size := entry.stat().st_size) <= min(_MAX_FILE_BYTES, bytes_left):
                layout.files[place] = entry.path
                room, bytes_left = room - 1, bytes_left - size
    return folders
