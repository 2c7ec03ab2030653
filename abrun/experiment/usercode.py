"""Loading users' files, named as `file.py` or `file.py:name`."""

import ast
import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from abrun.errors import UsageError, nearest


def split_reference(reference: str) -> tuple[str, str] | None:
    """The file and the name in it, or None where `reference` names no file."""
    file, _, name = reference.rpartition(":")
    if file.lower().endswith(".py"):
        return file, name
    return (reference, "") if reference.lower().endswith(".py") else None


class UserCode:
    """Imports each file once, and keeps the SHA-256 of everything that the experiment read."""

    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir
        self.sources: dict[str, str] = {}
        self.moved: dict[str, Path] = {}
        """Files that are no longer where the experiment says."""
        self._modules: dict[Path, ModuleType] = {}

    def locate(self, file: str) -> Path:
        return self.moved.get(file) or self.workdir / Path(file).expanduser()

    def note(self, name: str, path: Path) -> None:
        # Line ends don't count, so that a checkout on Windows is the same experiment.
        self.sources[name] = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()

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
                raise UsageError(f"There is no file {file}.")
            self._modules[path] = _import(file, path)
            self.note(file, path)
            self._note_neighbours(path, path.parent)
        return self._modules[path]

    def _note_neighbours(self, path: Path, folder: Path) -> None:
        """The modules beside a user's file that it imports are part of the experiment too."""
        for name in _imported_names(path):
            stem = folder.joinpath(*name.split("."))
            for file in (stem.with_suffix(".py"), stem / "__init__.py"):
                if (
                    file.is_file()
                    and f"module {name}" not in self.sources
                    and name.partition(".")[0] != "abrun"
                ):
                    self.note(f"module {name}", file)
                    self._note_neighbours(file, folder)


def _imported_names(path: Path) -> Iterator[str]:
    with suppress(SyntaxError):  # In a module that is imported late, or never.
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _import(file: str, path: Path) -> ModuleType:
    module = ModuleType(f"abrun_user_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise UsageError(f"{file} failed to import{where}: {describe(error)}") from None
    return module


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
