"""Python installs of the project itself, which would make an episode import the user's folder and not its copy.

An environment with an editable install gets a thin stand-in in each episode: the same interpreter and packages,
with the install's paths changed to the copy's.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from abrun.errors import UsageError
from abrun.players.program.layout import ROOT, entries
from abrun.players.program.project import WORK, Project

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "CLASSPATH", "VIRTUAL_ENV")
_MAX_SCRIPT_BYTES = 65_536
_PATH = re.compile(r"[^\s;&|()<>'\"=]+")
_ASK = (
    "import json, site, sys, sysconfig; own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []; "
    "print(json.dumps([sys.executable, sys._base_executable, sysconfig.get_path('scripts'), "
    "'%d.%d' % sys.version_info[:2], own + site.getsitepackages()]))"
)


@dataclass(frozen=True)
class _Python:
    executable: Path
    base: Path
    """The interpreter that a virtual environment was made from."""
    scripts: Path
    version: str
    sites: list[Path]

    @staticmethod
    def at(executable: Path | str) -> "_Python | None":
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            done = subprocess.run([executable, "-E", "-c", _ASK], capture_output=True, cwd="/", timeout=30)
            own, base, scripts, version, sites = json.loads(done.stdout.strip().rpartition(b"\n")[2])
            return _Python(Path(own), Path(base), Path(scripts).resolve(), version, list(map(Path, sites)))
        return None

    @staticmethod
    def behind(program: Path) -> "_Python | None":
        """The interpreter that `program` is, or that it is a script for."""
        if re.fullmatch(r"python[\d.]*", program.name):
            return _Python.at(program)
        with suppress(OSError), program.open("rb") as file:
            # For a long path, pip writes a shell's first line and names Python on the second.
            named = re.match(
                rb"#!(?:/bin/sh\n'{3}exec' ['\"]?)?(/[^\n]*?/python[\d.]*)['\"\s]", file.read(1024)
            )
            return _Python.at(os.fsdecode(named[1])) if named else None
        return None

    def hooks(self) -> Iterator[Path]:
        """The files by which an install adds to what Python imports."""
        for site in self.sites:
            yield from (*site.glob("*.pth"), *site.glob("_*editable*.py"))


class Installs:
    """Adds the stand-ins to the project's layout. Refuses an arm that would still run another version's code."""

    def __init__(self, project: Project, commands: Sequence[str], environment: Mapping[str, str]) -> None:
        self._project = project
        folders = "|".join(re.escape(str(each)) for each in (project.folder, project.working))
        self._own_path = re.compile(rf"(?<![\w./-])(?:{folders})(?=[/'\"\s]|$)".encode())
        self._thin_bins: dict[Path, str] = {}
        """For a folder on PATH, the place of its stand-in."""
        self._checked: set[Path] = set()
        """The script folders of the environments that PATH or a relative path leads to."""
        for place, folder in project.environments.items():
            if python := _Python.at(folder / "bin/python"):
                self._put_right(python, place)
        search_path = environment.get("PATH")
        found = shutil.which("python", path=search_path) or shutil.which("python3", path=search_path)
        is_linked = found and Path(found).parent.parent.resolve() in project.environments.values()
        if found and not is_linked and (python := _Python.at(found)):
            self._put_right(python, None, on_path=Path(found).parent)
        if project.folder != project.working:
            for word in dict.fromkeys(_PATH.findall(" ".join(commands))):
                self._check_named(word, search_path)

    def variables(self, root: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """The search paths that lead into the user's folder, changed to lead into the copy in `root`."""
        variables = {
            name: os.pathsep.join(self._moved(name, part, root) for part in value.split(os.pathsep))
            for name in _SEARCH_PATHS
            if (value := environment.get(name))
        }
        # `uv run` would install the copy into the user's own environment, which the copy links to.
        if self._project.environments or "UV_PROJECT_ENVIRONMENT" in environment:
            variables["UV_NO_SYNC"] = "1"
        return variables

    def _moved(self, name: str, part: str, root: Path) -> str:
        if name == "PATH" and (stand_in := self._thin_bins.get(Path(part))):
            return f"{root / stand_in}{os.pathsep}{part}"
        place = self._project.place_of(Path(part).resolve()) if part.startswith("/") else None
        # An old version's folder may lack the working folder's environment.
        is_missing = place and name in ("PATH", "VIRTUAL_ENV") and not (root / place).exists()
        return str(root / place) if place and not is_missing else part

    def _put_right(self, python: _Python, place: str | None, on_path: Path | None = None) -> None:
        """Give an environment with an editable install its stand-in. `place` is its path in the copy, if it has one."""
        self._checked.add(python.scripts)
        self._check_not_copied_in(python)
        if not self._is_editable(python):
            return
        layout, thin = self._project.layout, place or "python"
        layout.links.pop(thin, None)
        if on_path:
            self._thin_bins[on_path] = f"{thin}/bin"
        site = f"{thin}/lib/python{python.version}/site-packages"
        layout.folders += [thin, f"{thin}/bin", f"{thin}/lib", site.rpartition("/")[0], site]
        settings = f"home = {python.base.parent}\ninclude-system-site-packages = false\n"
        layout.written[f"{thin}/pyvenv.cfg"] = settings.encode()
        # Python reads these files in order of name, and doesn't read those in a folder that one of them adds.
        layout.written[f"{site}/!packages.pth"] = b"\n".join(map(bytes, python.sites))
        for hook in python.hooks():
            layout.written.setdefault(f"{site}/{hook.name}", self._in_copy(hook))
        real, own = bytes(python.executable.parent / "python"), ROOT + f"/{thin}/bin/python".encode()
        for name in ("python", "python3", f"python{python.version}"):
            layout.links[f"{thin}/bin/{name}"] = str(python.executable)
        for entry in entries(python.scripts):
            if (script := f"{thin}/bin/{entry.name}") in layout.links:
                continue
            is_small = entry.is_file() and entry.stat().st_size <= _MAX_SCRIPT_BYTES
            text = Path(entry).read_bytes() if is_small else b""
            if b"\0" not in text and (moved := self._moved_text(text.replace(real, own))) != text:
                layout.written[script] = moved
            elif place:  # Otherwise PATH still has it.
                layout.links[script] = entry.path

    def _in_copy(self, hook: Path) -> bytes:
        text = hook.read_bytes()
        if hook.suffix == ".pth":  # A line may be relative to the file, or lead through a link.
            text = b"\n".join(
                line
                if line.startswith((b"import", b"#"))
                else bytes((hook.parent / os.fsdecode(line)).resolve())
                for line in map(bytes.rstrip, text.splitlines())
                if line
            )
        return self._moved_text(text)

    def _moved_text(self, text: bytes) -> bytes:
        """Paths into an environment stay, since the packages are still there. Its own path is the copy's."""
        environments = tuple(bytes(folder) + b"/" for folder in self._project.environments.values())
        return self._own_path.sub(
            lambda found: (
                found[0] if text.startswith(environments, found.start()) else ROOT + f"/{WORK}".encode()
            ),
            text,
        )

    def _is_editable(self, python: _Python) -> bool:
        return any(ROOT in self._in_copy(hook) for hook in python.hooks())

    def _check_not_copied_in(self, python: _Python) -> None:
        """`pip install .` puts one version of the project among the packages that both arms share."""
        for record in (file for site in python.sites for file in site.glob("*.dist-info/direct_url.json")):
            with suppress(OSError, ValueError, KeyError):
                origin = json.loads(record.read_bytes())
                source = Path(unquote(urlsplit(origin["url"]).path))
                if self._project.is_another_versions(source) and not origin.get("dir_info", {}).get(
                    "editable"
                ):
                    raise UsageError(
                        f"{record.parent.name.partition('-')[0]} was installed from {source} into"
                        f" {record.parents[1]}, so both versions would run that code. Install it with"
                        " `pip install -e` instead, or uninstall it."
                    )

    def _check_named(self, word: str, search_path: str | None) -> None:
        """Refuse a word of a command that leads to the working folder's code. Commands run as typed."""
        is_absolute = word.startswith("/")
        if is_absolute and self._project.is_another_versions(
            real := Path(word).parent.resolve() / Path(word).name
        ):
            raise UsageError(
                f"The command names {word}, so both versions would use the working folder's."
                f" Write it as {real.relative_to(self._project.working)}."
            )
        program = shutil.which(word, path=search_path) if is_absolute or "/" not in word else None
        python = _Python.behind(Path(program)) if program else None
        if python is None or (python.scripts in self._checked and not is_absolute):
            return
        self._check_not_copied_in(python)
        if self._is_editable(python):
            raise UsageError(
                f"{word} has an editable install of {self._project.working}, so both versions would run that code."
                f" Put {python.scripts} first on PATH, and write the command with `{Path(word).name}`."
            )
