"""The user's commands: written for their own folder, and run in a fresh one."""

import asyncio
import os
import re
import shlex
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

_TOKEN = re.compile(r"""(?:[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[;&|()\n]+|>+|<+""", re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+=")
_WRAPPERS = ("env", "exec", "time", "nice", "timeout", "!")
_INTERPRETER = re.compile(
    r"(?:python|pypy)[\d.]*|pytest|uvx?|poetry|pdm|pipenv|node|deno|bunx?|npx|tsx|ts-node|(?:ba|z|da)?sh"
    r"|ruby|perl|php|java|go|Rscript"
)
_TAIL_BYTES = 600


class Command:
    """A shell command whose programs and scripts are the ones in `home`, wherever it runs."""

    def __init__(self, text: str, home: Path) -> None:
        self.inputs: list[Path] = []
        """The other files in `home` that it names, relative to it."""
        self._home = home
        self._expects = "program"
        self.text = _TOKEN.sub(lambda token: self._placed(token[0]), text)

    def _placed(self, token: str) -> str:
        expected = self._expects
        if token[0] in ";&|()\n<>":
            self._expects = {">": "output", "<": "argument"}.get(token[0], "program")
            return token
        (word,) = shlex.split(token)
        is_ours = self._is_file(word)
        if expected == "program":
            if _ASSIGNMENT.match(word) or word in _WRAPPERS or word[:1].isdigit():
                return token
            self._expects = "script" if _INTERPRETER.fullmatch(Path(word).name) else "argument"
            return shlex.quote(str(self._home / word)) if is_ours and "/" in word else token
        if expected == "script" and is_ours and not word.endswith((".env", ".txt", ".toml")):
            self._expects = "argument"
            return shlex.quote(str(self._home / word))
        if expected == "output" or (expected == "script" and word in ("-c", "-m", "-e")):
            self._expects = "argument"
        elif self._is_file(named := word.rpartition("=")[2]):
            if ".." in Path(named).parts:
                return shlex.quote(word.removesuffix(named) + str(self._home / named))
            self.inputs.append(Path(named))
        return token

    def _is_file(self, word: str) -> bool:
        try:
            return not Path(word).is_absolute() and (self._home / word).is_file()
        except OSError:  # A prompt, too long for a name.
            return False


class Folder:
    """One episode's working folder, with the output of its commands beside it."""

    def __init__(self, root: Path) -> None:
        self.work = root / "work"
        self.output = root / "output"
        self._log = root / "log"
        self.work.mkdir()

    @contextmanager
    def lent(self, home: Path, files: list[Path]) -> Iterator[None]:
        """Copies of input files. One that is left as it was goes again: it may be an earlier run's output."""
        copies = {}
        for file in files:
            (self.work / file).parent.mkdir(parents=True, exist_ok=True)
            copy = Path(shutil.copy2(home / file, self.work / file))
            copies[copy] = copy.stat().st_mtime_ns
        yield
        for copy, modified in copies.items():
            if copy.is_file() and copy.stat().st_mtime_ns == modified:
                copy.unlink()

    async def run(self, command: Command, environment: Mapping[str, str], *, checking: bool = False) -> int:
        """The exit status. However this ends, nothing that the command started is left running."""
        with self._log.open("wb") as log, self.output.open("rb" if checking else "wb") as output:
            process = await asyncio.create_subprocess_shell(
                command.text,
                cwd=self.work,
                env={**environment, "PWD": str(self.work)},
                stdin=output if checking else asyncio.subprocess.DEVNULL,
                stdout=log if checking else output,
                stderr=log,
                start_new_session=True,
            )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    def last_words(self) -> str:
        """The end of the last command's standard error, from a word's start so that no key is cut in two."""
        with self._log.open("rb") as log:
            cut = log.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            words = log.read().decode(errors="replace").split()
        return " ".join(words[1:] if cut else words)


@contextmanager
def fresh_folder(name: str) -> Iterator[Folder]:
    """The same name gets the same path while it is free, so that a shared reply's paths hold in every arm."""
    for number in count():
        root = Path(tempfile.gettempdir()).resolve() / f"abrun-{name}-{number}"
        with suppress(FileExistsError):
            root.mkdir(mode=0o700)
            break
    try:
        yield Folder(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
