"""A run's folder: `result.json`, `trials.jsonl`, `requests.log` and the cassettes."""

import errno
import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError
from pydantic_core import to_json

from abrun.errors import UsageError, describe
from abrun.files import describe_invalid, read_text, write_atomically
from abrun.record import lines, migrations
from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.record.trials import TrialRecord
from abrun.redaction import with_variables

RESULT, TRIALS, REQUESTS, CASSETTES = "result.json", "trials.jsonl", "requests.log", "cassettes"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


class RunFolder:
    def __init__(self, path: Path | str, cassettes: Path | str | None = None) -> None:
        """`cassettes` overrides the place that the run recorded, for cassettes that have moved."""
        path = Path(path)
        self.as_given = path.parent if path.name == RESULT else path
        self.path = self.as_given.absolute()  # A tool may change the working folder.
        self._header: RunResult | None = None
        self._cassettes = None if cassettes is None else Path(cassettes).absolute()

    @staticmethod
    def create(path: Path, cassettes: Path | None) -> "RunFolder":
        cassettes = cassettes or path / CASSETTES
        if cassettes.resolve() == path.resolve():
            raise UsageError(
                "--cassettes must not be the run's own folder. Leave it out to keep them inside."
            )
        try:
            for folder, flag in ((path, "--out"), (cassettes, "--cassettes")):
                if folder.exists() and (folder.is_file() or any(folder.iterdir())):
                    hint = f", or go on with `abrun resume {folder}`" if (folder / RESULT).exists() else ""
                    raise UsageError(
                        f"{folder} is in use, and a run never overwrites. Give a new {flag}{hint}."
                    )
            path.mkdir(parents=True, exist_ok=True)
            (path / TRIALS).touch(exist_ok=False)  # Of two processes that got this far, only one goes on.
            cassettes.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Can't create {error.filename}: {error.strerror}.") from None
        return RunFolder(path, cassettes)

    @property
    def cassettes(self) -> Path:
        if self._cassettes is None:
            self.result()
        assert self._cassettes
        return self._cassettes

    def cassette_path(self, trial_id: str) -> Path:
        if not re.fullmatch(r"[\w-]+", trial_id):
            raise UsageError(f"{self.path} is damaged: '{trial_id}' is not a trial's id.")
        return self.cassettes / f"{trial_id}.json"

    def stored(self) -> dict[str, Any]:
        """`result.json` as it is, in whichever format."""
        file = self.path / RESULT
        if not file.is_file():
            raise UsageError(f"{self.path} is not a run: it has no {RESULT}.")
        try:
            data = dict(json.loads(read_text(file)))
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"{file} is damaged: {error}.") from None
        if "schema" in data and data["schema"] not in migrations.SCHEMAS:
            raise UsageError(
                f"{file} has the format '{data['schema']}', and this abrun reads up to {RESULT_SCHEMA}."
            )
        return data

    def result(self) -> RunResult:
        """The result as stored. `summary.recompute` counts the figures again, which a killed or an older run needs."""
        data, file = self.stored(), self.path / RESULT
        try:
            result = RunResult.model_validate(migrations.header(data))
        except ValidationError as error:
            raise UsageError(f"{file} is damaged: {describe_invalid(RunResult, error)}") from None
        except _DAMAGE as error:
            raise UsageError(f"{file} is damaged: {describe(error)}.") from None
        self._cassettes = self._cassettes or self.path / result.cassettes
        result.path = self.as_given
        self._header = without_contrasts(result)
        return result

    def save(self, result: RunResult) -> None:
        """Seals it too."""
        # A program's requests may have shown, since the command was made, that one of its words is a key.
        result.command = with_variables(result.command)
        data = result.model_dump(mode="json")
        result.seal = data["seal"] = seal(data)
        write_atomically(self.path / RESULT, to_json(data, indent=1) + b"\n")

    def trials(self) -> Iterator[TrialRecord]:
        """The finished trials, in the order that they finished."""
        return (self._record(number, line) for number, line in self._lines())

    def trial(self, trial_id: str) -> TrialRecord:
        needle = orjson.dumps(trial_id)
        for number, line in self._lines():
            if needle in line[:200] and (record := self._record(number, line)).id == trial_id:
                return record
        raise UsageError(f"{self.path} has no finished trial '{trial_id}'.")

    def edited_lines(self) -> list[int]:
        """The numbers of those lines of `trials.jsonl` whose seal is broken."""
        sealed = migrations.is_sealed((self._header or self.result()).recorded_as)
        return [number for number, line in self._lines() if sealed and not lines.is_intact(line)]

    def append(self, line: bytes) -> None:
        with (self.path / TRIALS).open("ab") as file:
            file.write(line)

    def drop_void_trials(self) -> int:
        """How many were dropped, to be played again. A torn last line goes too."""
        partial, dropped = self.path / f".{TRIALS}.partial", 0
        try:
            with partial.open("wb") as file:
                for number, line in self._lines():
                    if self._record(number, line).void:
                        dropped += 1
                    else:
                        file.write(line.rstrip() + b"\n")
            partial.replace(self.path / TRIALS)
        finally:
            partial.unlink(missing_ok=True)
        return dropped

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another abrun process is writing {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Can't write in {self.path}: {error.strerror}.") from None
        try:
            with lock:
                yield
        except (OSError, UsageError) as error:
            # Whatever was being written, the replies so far are paid for, and another folder would not have them.
            cause = error if isinstance(error, OSError) else error.__context__
            if not isinstance(cause, OSError) or cause.errno not in _NO_ROOM:
                raise
            raise UsageError(self._no_room(cause)) from None

    def discard(self) -> None:
        """Remove a new run that never got a reply, so that its command can be given again."""
        for name in (RESULT, TRIALS, REQUESTS, ".lock"):
            (self.path / name).unlink(missing_ok=True)
        for folder in (self.cassettes, self.path):
            with suppress(OSError):
                folder.rmdir()

    def _no_room(self, error: OSError) -> str:
        has_replies = any(self.cassettes.iterdir())
        then = (
            f"go on with `abrun resume {shlex.quote(str(self.as_given))}`" if has_replies else "start again"
        )
        return f"Can't write {error.filename or f'in {self.path}'}: {error.strerror}. Make room, and {then}."

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            with (self.path / TRIALS).open("rb") as file:
                for number, line in enumerate(file, 1):
                    if line.strip() and (line.endswith(b"\n") or _is_json(line)):  # Else torn by a full disk.
                        yield number, line
        except OSError as error:
            raise UsageError(f"{self.path} is damaged: can't read {TRIALS}: {error.strerror}.") from None

    def _record(self, number: int, line: bytes) -> TrialRecord:
        header = self._header or self.result()
        try:
            return lines.decode(migrations.trial(orjson.loads(line), header))
        except _DAMAGE as error:
            cause = (
                describe_invalid(RunResult, error) if isinstance(error, ValidationError) else describe(error)
            )
            raise UsageError(f"{self.path / TRIALS} is damaged at line {number}: {cause}") from None


def bundled_run() -> Path:
    """The recording that ships with abrun."""
    # `experiments` and `cassettes` lie beside `tasks`, in a checkout and in the wheel alike.
    tasks = find_spec("abrun.tasks")
    assert tasks and tasks.origin
    return Path(tasks.origin).parents[1] / "experiments" / "agent-live" / "local-alias"


def without_contrasts(result: RunResult) -> RunResult:
    """The result without its contrasts, which list every episode and so take nearly all of its memory."""
    return result.model_copy(update={"harms": [], "comparisons": [], "clean": []})


def relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def trial_id(models: Sequence[str], tasks: Sequence[str], model: str, task: str, trial: int) -> str:
    place = f"m{models.index(model) + 1}-t{tasks.index(task) + 1}-" if len(models) * len(tasks) > 1 else ""
    return f"{place}trial-{trial:04}"


def seal(stored: dict[str, Any]) -> str:
    """Shows a hand edit of a result, whatever its spacing and key order. Where its files lie may change."""
    sealed = {key: value for key, value in stored.items() if key not in ("seal", "cassettes", "workdir")}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()[:32]


def _is_json(line: bytes) -> bool:
    with suppress(ValueError):
        return bool(orjson.loads(line))
    return False
