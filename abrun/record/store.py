"""A run's folder: `result.json`, `trials.jsonl`, `requests.log` and the cassettes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson
from pydantic import ValidationError

from abrun.errors import UsageError
from abrun.files import describe_invalid, read_text, write_whole
from abrun.record import format1
from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.record.trials import TRIAL_RECORD, TrialRecord

RESULT, TRIALS, REQUESTS, CASSETTES = "result.json", "trials.jsonl", "requests.log", "cassettes"


class RunFolder:
    def __init__(self, path: Path | str, cassettes: Path | str | None = None) -> None:
        """`cassettes` overrides the place that the run recorded, for cassettes that have moved."""
        path = Path(path)
        self.as_given = path.parent if path.name == RESULT else path
        self.path = self.as_given.absolute()  # A tool may change the working folder.
        self._format1: RunResult | None = None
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

    def result(self) -> RunResult:
        """As stored. For a run that was killed, `summary.recompute` has the figures."""
        file = self.path / RESULT
        if not file.is_file():
            raise UsageError(f"{self.path} is not a run: it has no {RESULT}.")
        text = read_text(file)
        try:
            result = (
                RunResult.model_validate(format1.header(orjson.loads(text)))
                if format1.SCHEMA in text[:100]
                else RunResult.model_validate_json(text)
            )
        except ValidationError as error:
            raise UsageError(_why_unreadable(file, text, error)) from None
        self._cassettes = self._cassettes or self.path / result.cassettes
        result.path = self.as_given
        self._format1 = result if result.recorded_as == format1.SCHEMA else None
        return result

    def save(self, result: RunResult) -> None:
        write_whole(self.path / RESULT, result.model_dump_json(indent=1).encode() + b"\n")

    def trials(self) -> Iterator[TrialRecord]:
        """In the order they finished."""
        return (self._record(number, line) for number, line in self._lines())

    def trial(self, trial_id: str) -> TrialRecord:
        needle = orjson.dumps(trial_id)
        for number, line in self._lines():
            if needle in line[:200] and (record := self._record(number, line)).id == trial_id:
                return record
        raise UsageError(f"{self.path} has no finished trial '{trial_id}'.")

    def append(self, record: TrialRecord) -> None:
        with (self.path / TRIALS).open("ab") as file:
            file.write(_line(record))

    def drop_void_trials(self) -> int:
        """How many were dropped, to be played again. A torn last line goes too."""
        partial, dropped = self.path / f".{TRIALS}.partial", 0
        with partial.open("wb") as file:
            for record in self.trials():
                dropped += record.void
                file.write(b"" if record.void else _line(record))
        partial.replace(self.path / TRIALS)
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
        with lock:
            yield

    def discard(self) -> None:
        """Remove a new run that never got a reply, so that its command can be given again."""
        for name in (RESULT, TRIALS, REQUESTS, ".lock"):
            (self.path / name).unlink(missing_ok=True)
        for folder in (self.cassettes, self.path):
            with suppress(OSError):
                folder.rmdir()

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            with (self.path / TRIALS).open("rb") as file:
                for number, line in enumerate(file, 1):
                    if line.strip() and (line.endswith(b"\n") or _is_json(line)):  # Else torn by a full disk.
                        yield number, line
        except OSError as error:
            raise UsageError(f"{self.path} is damaged: can't read {TRIALS}: {error.strerror}.") from None

    def _record(self, number: int, line: bytes) -> TrialRecord:
        try:
            record = TRIAL_RECORD.validate_json(line)
            return format1.trial(record, self._format1) if self._format1 else record
        except ValidationError as error:
            cause = describe_invalid(RunResult, error)
            raise UsageError(f"{self.path / TRIALS} is damaged at line {number}: {cause}") from None


def relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _line(record: TrialRecord) -> bytes:
    return TRIAL_RECORD.dump_json(record, exclude_defaults=True) + b"\n"


def _is_json(line: bytes) -> bool:
    with suppress(ValueError):
        return bool(orjson.loads(line))
    return False


def _why_unreadable(file: Path, text: str, error: ValidationError) -> str:
    schema = re.search(r'"schema":\s*"([^"]*)"', text)
    if schema and schema[1] != RESULT_SCHEMA:
        return f"{file} has the format '{schema[1]}', and this abrun reads runs in {RESULT_SCHEMA}."
    return f"{file} is damaged: {describe_invalid(RunResult, error)}"
