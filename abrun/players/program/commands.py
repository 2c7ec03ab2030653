"""The user's commands: written for their own folder, and run in a fresh one."""

import re
import shlex
from pathlib import Path

_TOKEN = re.compile(r"""(?:[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[;&|()\n]+|>+|<+""", re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+=")
_WRAPPERS = ("env", "exec", "time", "nice", "timeout", "!")
_INTERPRETER = re.compile(
    r"(?:python|pypy)[\d.]*|pytest|uvx?|poetry|pdm|pipenv|node|deno|bunx?|npx|tsx|ts-node|(?:ba|z|da)?sh"
    r"|ruby|perl|php|java|go|Rscript"
)


class ShellCommand:
    """A shell command whose programs and scripts are the ones in `project`, wherever it runs."""

    def __init__(self, text: str, project: Path) -> None:
        self.inputs: list[Path] = []
        """The other files in `project` that it names, relative to it."""
        self.scripts: list[str] = []
        """The programs and scripts in `project` that it runs."""
        self._project = project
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
            return self._script(word) if is_ours and "/" in word else token
        if expected == "script" and is_ours and not word.endswith((".env", ".txt", ".toml")):
            self._expects = "argument"
            return self._script(word)
        if expected == "output" or (expected == "script" and word in ("-c", "-m", "-e")):
            self._expects = "argument"
        elif self._is_file(named := word.rpartition("=")[2]):
            if ".." in Path(named).parts:
                return shlex.quote(word.removesuffix(named) + str(self._project / named))
            self.inputs.append(Path(named))
        return token

    def _script(self, word: str) -> str:
        self.scripts.append(word)
        return shlex.quote(str(self._project / word))

    def _is_file(self, word: str) -> bool:
        try:
            return not Path(word).is_absolute() and (self._project / word).is_file()
        except OSError:  # A prompt, too long for a name.
            return False
