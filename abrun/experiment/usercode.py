"""Loading users' files, named as `file.py` or `file.py:name`."""

import ast
import hashlib
import importlib
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from abrun.errors import UsageError, describe, nearest
from abrun.files import read_toml
from abrun.fixes.arms import Arm
from abrun.settings import Experiment

_CODE = re.compile(
    r"\.(py|ipynb|[cm]?[jt]sx?|(ba|z)?sh|rb|go|rs|java|jar|kt|cs|php|pl|lua|r|exs?|swift|c|cpp|h|sql"
    r"|ya?ml|md|j2|jinja2?|hbs|tmpl|prompty?|baml)$|(prompt|instruction|system|config|package).*\.(txt|json|xml)$",
    re.IGNORECASE,
)
_imported_neighbours: set[str] = set()
"""Modules that an earlier experiment in this process imported. The next one must read them afresh."""


class UserCode:
    """Imports each file once, and keeps the SHA-256 of everything that the experiment read."""

    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir
        self.sources: dict[str, str] = {}
        self.moved: dict[str, Path] = {}
        """Files that are no longer where the experiment says."""
        self._modules: dict[Path, ModuleType] = {}
        self._neighbours: dict[str, Path] = {}

    def locate(self, file: str) -> Path:
        return self.moved.get(file) or self.workdir / Path(file).expanduser()

    def note(self, name: str, path: Path) -> None:
        self.sources[name] = _sha(path)

    def note_programs(self, experiment: Experiment, arms: Sequence[Arm]) -> None:
        """The code and prompts in each arm's folder, but not what a program may store there, such as a log."""
        from abrun.players.program.project import Project, shared_paths

        shared = shared_paths(experiment.share, self.workdir)
        commands = [experiment.check, experiment.reset, *(c for arm in arms for c in (arm.agent, arm.server))]
        words = set(re.findall(r"[\w./-]+", " ".join(filter(None, commands))))
        for folder, arm in {arm.folder: arm for arm in arms}.items():
            copied = Project(folder or self.workdir, self.workdir, shared).layout.files
            files = {place.partition("/")[2]: Path(file) for place, file in copied.items()}
            code = {name: _sha(file) for name, file in files.items() if _is_code(name, file)}
            whose = f"{arm.name}'s" if folder else "the folder's"
            self.sources[f"{whose} code and prompts"] = hashlib.sha256(ascii(code).encode()).hexdigest()
            if folder is None:  # By name too, which is how a run that has moved knows its folder.
                self.sources |= {name: sha for name, sha in code.items() if {name, f"./{name}"} & words}

    def value(self, file: str, *names: str) -> object:
        """The first of `names` that the file defines."""
        namespace = vars(self._module(file))
        for name in names:
            if name in namespace:
                return namespace[name]
        public = [name for name in namespace if not name.startswith("_")]
        wanted = " or ".join(f"`{name}`" for name in names)
        raise UsageError(f"{file} does not define {wanted}. {nearest(names[0], public) if public else ''}")

    def _module(self, file: str) -> ModuleType:
        path = self.locate(file).resolve()
        if path not in self._modules:
            if not path.is_file():
                raise UsageError(
                    f"There is no file {file} in {self.workdir}. Run abrun where that path starts."
                )
            self.note(file, path)
            self._claim_neighbours(path, "", path.parent)
            self._modules[path] = _import(file, path)
        return self._modules[path]

    def _claim_neighbours(self, path: Path, package: str, folder: Path) -> None:
        """The modules beside a user's file that it imports are part of the experiment too."""
        for name, file in _neighbours(path, package, folder):
            if self._neighbours.get(name) == file:
                continue
            if name in _imported_neighbours and name not in self._neighbours:
                sys.modules.pop(name, None)
            other = self._neighbours.get(name) or getattr(sys.modules.get(name), "__file__", file)
            if Path(other or "").resolve() != file.resolve():
                raise UsageError(f"{file} has the same module name as {other}, which is in use. Rename it.")
            if name not in sys.modules:
                _imported_neighbours.add(name)
            self._neighbours[name] = file
            self.note(f"module {name}", file)
            self._claim_neighbours(file, _package(name, file), folder)


def _sha(path: Path) -> str:
    # Line ends don't count, so that a checkout on Windows is the same experiment.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _is_code(name: str, file: Path) -> bool:
    if "/.git/" in f"/{name}" or not os.access(file, os.R_OK):
        return False
    if file.suffix == ".toml":  # An experiment's own file is compared apart, since its limits may change.
        with suppress(UsageError):
            return not read_toml(file).keys() <= Experiment.model_fields.keys()
    return bool(_CODE.search(name)) or (not file.suffix and os.access(file, os.X_OK))


def _neighbours(path: Path, package: str, folder: Path) -> Iterator[tuple[str, Path]]:
    for name in _imported_names(path, package):
        stem = folder.joinpath(*name.split("."))
        file = next(
            (file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None
        )
        if file and name.partition(".")[0] != "abrun":
            yield name, file


def _package(module: str, file: Path) -> str:
    return module if file.name == "__init__.py" else module.rpartition(".")[0]


def _imported_names(path: Path, package: str) -> Iterator[str]:
    """Each module that the file may import, after the packages that hold it."""
    with suppress(SyntaxError, ValueError, ImportError):  # Importing it will say what is wrong, and where.
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
                start = resolve_name(source, package).split(".") if source else []
                for alias in node.names:
                    parts = [*start, *alias.name.split(".")]
                    yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _import(file: str, path: Path) -> ModuleType:
    module = ModuleType(f"abrun_user_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    folder = str(path.parent)
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise UsageError(f"{file} failed to import{where}: {describe(error)}") from None
    finally:
        # Last from now on: a tool may import a neighbour late, but none may shadow what abrun imports.
        sys.path.remove(folder)
        sys.path += [] if folder in sys.path else [folder]
    return module
