"""`--base`: the old version of the working folder, checked out from git into a temporary folder.

Git only reads the user's repository. Untracked files, such as `.env` and dependencies, are linked ("lent").
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.players.program import watchdog
from abrun.players.program.project import files_named, shared_paths
from abrun.settings import Experiment

_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_READ_ONLY = (
    "-c",
    "core.splitIndex=false",
    "-c",
    "core.fsmonitor=false",
    "-c",
    f"core.hooksPath={os.devnull}",
)
_BUILT = re.compile(r".*\.([cm]?js|jar|class|pyc|so|dylib|dll|wasm|beam)")
_DEPENDENCIES = re.compile(r"node_modules|vendor|pyvenv\.cfg|conda-meta|.*\.dist-info")
_MANIFESTS = ("requirements*.txt", "*.lock", "package-lock.json", "pnpm-lock.yaml", "pylock.toml")
_BUILD_IT = "Build it in the command, or give --agent twice, with the old version's command first."


class OldVersion:
    """The checkout of `--base`. The first arm runs there, and a lone arm runs in the working folder too."""

    def __init__(self, experiment: Experiment, arms: Sequence[Arm], working: Path) -> None:
        self._ref, self._working = (experiment.base or "").strip(), working.resolve()
        if not shutil.which("git"):
            raise UsageError("--base needs git, which is not on PATH.")
        self._top = self._repository()
        self.commit = self._resolve()
        self._shared = shared_paths(experiment.share, working)
        root = self._temporary_folder()
        self._folder = root / self._working.relative_to(self._top)
        old, *new = arms if arms[1:] else [*arms, *arms]
        try:
            self._check_out(self._top, self.commit, root)
            self._lend_commands_files([experiment.check, experiment.reset], [old.agent, old.server])
        except OSError as error:
            raise UsageError(
                f"--base: can't write the old version in {root.parent}: {error.strerror}."
            ) from None
        self._refuse_missing_files([old.agent, old.server])
        if old.name == new[0].name or old.name.startswith("agent-"):
            old, new[0] = (
                replace(old, name="old"),
                replace(new[0], name="new", description="The folder as it is."),
            )
        known_as = self._ref if self.commit.startswith(self._ref) else f"{self._ref}, at {self.commit[:10]}"
        self.arms = [replace(old, folder=self._folder, description=f"The folder as of {known_as}."), *new]
        self.caveats = (
            self._shared_dependencies() if (old.agent, old.env) == (new[0].agent, new[0].env) else {}
        )

    def _repository(self) -> Path:
        try:
            return Path(_git(self._working, "rev-parse", "--show-toplevel")).resolve()
        except UsageError as error:
            raise UsageError(
                f"{error} Run abrun in your repository, or give --agent twice instead."
            ) from None

    def _resolve(self) -> str:
        try:
            return _git(self._top, "rev-parse", "--verify", "--end-of-options", f"{self._ref}^{{commit}}")
        except UsageError:
            advice = "Name a branch, a tag or a commit, and fetch it first if it is someone else's."
        if _git(self._top, "rev-parse", "--is-shallow-repository") == "true":
            advice = "This clone is shallow. Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
        raise UsageError(f"--base: this repository has no commit '{self._ref}'. {advice}")

    def _temporary_folder(self) -> Path:
        """Named as an episode's is, so that no copy of the project takes it in. Its watchdog removes it."""
        root = Path(tempfile.gettempdir()).resolve() / f"abrun-{secrets.token_hex(5)}000000"
        command = [sys.executable, "-P", watchdog.__file__, str(root)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )
        weakref.finalize(self, process.communicate)
        return root

    def _check_out(self, repository: Path, commit: str, into: Path) -> None:
        into.mkdir(0o700, parents=True, exist_ok=True)
        index = into / ".git/index"
        # A repository of its own, for an agent that runs git. It reads the user's objects in place.
        form = _git(repository, "rev-parse", "--show-object-format")
        _git(into, "init", "--quiet", "--template=", f"--object-format={form}")
        own = repository / _git(repository, "rev-parse", "--git-common-dir")
        (into / ".git/objects/info/alternates").write_bytes(bytes(own / "objects") + b"\n")
        (into / ".git/HEAD").write_text(f"{commit}\n")
        if (own / "shallow").exists():
            shutil.copy(own / "shallow", into / ".git")
        # From the user's repository, whose settings hold its filters, such as those of git-lfs.
        _git(repository, "read-tree", commit, index=index)
        _git(repository, "checkout-index", "--all", "--index", f"--prefix={into}/", index=index)
        if repository == self._top and not self._folder.is_dir():
            raise UsageError(f"--base: '{self._ref}' has no folder {self._working.relative_to(self._top)}.")
        for entry in _git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
            if found := re.fullmatch(r"160000 commit (\w+)\t(.*)", entry, re.DOTALL):
                self._check_out_submodule(repository / found[2], found[1], into / found[2])
        ignored = set(_listed(repository, "--ignored", "--exclude-standard"))
        for name in _listed(repository):
            self._lend(repository / name, into / name, name in ignored)

    def _check_out_submodule(self, folder: Path, commit: str, into: Path) -> None:
        name = folder.relative_to(self._top)
        if (folder / ".git").exists():
            try:
                _git(folder, "cat-file", "-e", f"{commit}^{{commit}}")
            except UsageError:
                raise UsageError(
                    f"--base: the submodule {name} lacks the old version's commit. "
                    f"Run `git -C {name} fetch origin {commit}`."
                ) from None
            self._check_out(folder, commit, into)
        # One that isn't checked out here is empty in both versions.
        elif folder.is_relative_to(self._working) and not (folder.is_dir() and not any(folder.iterdir())):
            raise UsageError(
                f"--base: the old version's submodule {name} is no longer here. Check that version out yourself, "
                "and give --agent twice."
            )

    def _lend(self, path: Path, link: Path, is_ignored: bool) -> None:
        """What was built from the new version's code is not lent, since the old version would run it."""
        is_shared = any(each.is_relative_to(path) for each in self._shared)
        is_output = (is_ignored or path.is_dir()) and path.is_relative_to(self._working) and not is_shared
        if path.name == "__pycache__" or (is_output and _is_built(path)):
            return
        if not os.path.lexists(link):
            if _make_parent(link):
                link.symlink_to(path)
        elif (
            path.is_dir() and link.is_dir() and not link.is_symlink()
        ):  # Only the old version tracks some of it.
            for inner in path.iterdir():
                self._lend(inner, link / inner.name, is_ignored)

    def _lend_commands_files(self, shared: Iterable[str | None], own: Iterable[str | None]) -> None:
        """The check's and the reset's files that the old version lacks. See `Folder.judging` for those that it has."""
        for name in files_named(shared) - files_named(own):
            link = self._folder / name
            if (
                (self._working / name).is_file()
                and _make_parent(link)
                and not _is_own(link, self._working / name)
            ):
                link.unlink(missing_ok=True)
                shutil.copy2(self._working / name, link)

    def _refuse_missing_files(self, commands: Iterable[str | None]) -> None:
        """A command of several steps may make the file itself."""
        for name in sorted(files_named(each for each in commands if not re.search(r"[;&>\n]", each or ""))):
            if (self._working / name).is_file() and not (self._folder / name).exists():
                raise UsageError(
                    f"--base: the command names {name}, which '{self._ref}' doesn't have. {_BUILD_IT}"
                )

    def _shared_dependencies(self) -> dict[str, str]:
        files = sorted(
            file for pattern in _MANIFESTS for file in self._working.glob(pattern) if file.is_file()
        )
        for file in files:
            was = self._folder / file.name
            if was.is_file() and was.read_bytes().split() != file.read_bytes().split():
                return {
                    "Dependencies": f"{file.name} has changed. Unless the command installs them, both versions ran "
                    "with the same packages, and the verdict says nothing of that change."
                }
        return {}


def _is_own(path: Path, working: Path) -> bool:
    """Whether the old version has something at `path`, other than a link to the `working` folder's file."""
    return path.exists() and not path.samefile(working)


def _make_parent(link: Path) -> bool:
    """False if the way there is a file, or a link, through which a write would reach the user's own folder."""
    if any(each.is_symlink() or each.is_file() for each in link.parents):
        return False
    link.parent.mkdir(parents=True, exist_ok=True)
    return True


def _is_built(path: Path) -> bool:
    """Whether it is a compiled program, or holds one and no one else's packages."""
    if not path.is_dir():
        return _is_program(path)
    for folder, folders, files in os.walk(path):
        if any(map(_DEPENDENCIES.fullmatch, (Path(folder).name, *folders, *files))):
            return False
        folders[:] = [name for name in folders if name != "__pycache__"]
        if any(_is_program(Path(folder, name)) for name in files):
            return True
    return False


def _is_program(file: Path) -> bool:
    if _BUILT.fullmatch(file.name):
        return True
    if file.suffix or not file.is_file() or not os.access(file, os.X_OK | os.R_OK):
        return False
    with file.open("rb") as opened:
        return b"\0" in opened.read(64)


def _listed(repository: Path, *options: str) -> list[str]:
    """What git doesn't track. A folder with no tracked file in it is one entry."""
    names = _git(repository, "ls-files", "-z", "--others", "--directory", *options).split("\0")
    return [name.rstrip("/") for name in names if name]


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
    done = subprocess.run(
        ["git", *_READ_ONLY, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise UsageError(f"--base: git says: {done.stderr.decode(errors='replace').strip().rstrip('.')}.")
    return os.fsdecode(done.stdout).removesuffix("\n")
