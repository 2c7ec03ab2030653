"""Finding result files, and holding each to the checks of its schema."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import BaseModel, Field, ValidationError

from abrun.errors import UsageError, nearest
from abrun.experiment.estimate import Estimate
from abrun.files import describe_invalid, read_text
from abrun.guard.bench.served import ServedInlineResult
from abrun.provenance import Pending
from abrun.record.results import RunResult
from abrun.record.store import RESULT, TRIALS
from abrun.report.check import guard_hop
from abrun.report.check.derived import differences
from abrun.report.check.outcomes import CheckedFile
from abrun.report.check.reports import REPORTS
from abrun.report.check.runs import check_run
from abrun.report.check.status import provenance_faults
from abrun.traces.audit.result import AuditResult
from abrun.traces.kernel_bench import KernelBench
from abrun.traces.turntax.results import BreakevenResult, SelfCheck, StochasticResult, SuiteResult

MAX_BYTES = 2_000_000_000


class PendingResult(BaseModel):
    """Stands in for a result that has not been run."""

    format: Literal["abrun.pending/1"] = Field("abrun.pending/1", alias="schema")
    provenance: Pending


_KINDS: tuple[type[BaseModel], ...] = (
    *(Estimate, PendingResult, AuditResult, ServedInlineResult, KernelBench),
    *(SuiteResult, StochasticResult, BreakevenResult, SelfCheck),
)
"""Every result but a run and the guard-hop row. One may have `problems`: reasons not to trust it."""
MODELS: dict[str, type[BaseModel]] = {
    field.default: model
    for model in _KINDS
    for field in model.model_fields.values()
    if field.alias == "schema"
}


def check_all(paths: Sequence[Path]) -> Iterator[CheckedFile]:
    found = {file: False for path in paths if path.is_dir() for file in _candidates(path)}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        if not path.is_dir():
            found[path.with_name(RESULT) if path.name in REPORTS else path] = True  # Only its run can vouch.
    done: set[Path] = set()
    # Runs go first, since each vouches for its cassettes.
    for file in sorted(found, key=lambda file: file.name != RESULT):
        if file.resolve() not in done:
            checked, cassettes = _check(file, named=found[file])
            done.update(each.resolve() for each in (file, *cassettes))
            yield checked


def _candidates(folder: Path) -> list[Path]:
    files = {file for file in folder.rglob("*.[jJ][sS][oO][nN]") if not file.is_dir()}
    return sorted(files | {record.with_name(RESULT) for record in folder.rglob(TRIALS)})


def _check(file: Path, *, named: bool) -> tuple[CheckedFile, list[Path]]:
    try:
        data = _read(file)
        if not (named or file.name == RESULT or _claims_to_be_a_result(data)):
            return CheckedFile(file, "skipped", "not a result of abrun's"), []
        note, faults, cassettes = _examine(file, data)
    except UsageError as error:
        note, faults, cassettes = "", [str(error)], []
    except RecursionError:
        note, faults, cassettes = "", ["It is nested too deeply."], []
    except OverflowError:
        note, faults, cassettes = "", ["It holds a number that is too large."], []
    return CheckedFile(file, "REFUSED", faults=faults) if faults else CheckedFile(file, "ok", note), cassettes


def _claims_to_be_a_result(data: object) -> bool:
    return isinstance(data, dict) and not data.keys().isdisjoint(
        ("schema", "provenance", guard_hop.HOP, guard_hop.CACHE)
    )


def _examine(file: Path, data: object) -> tuple[str, list[str], list[Path]]:
    if not isinstance(data, dict) or not isinstance(schema := data.get("schema"), str):
        raise UsageError('It names no "schema", so it is not a result of abrun\'s.')
    if schema == guard_hop.SCHEMA:
        return _note(schema, guard_hop.parts_of(data).values()), list(guard_hop.row_faults(data)), []
    is_run = re.fullmatch(r"abrun\.result/\d+", schema)
    if not is_run and schema not in MODELS:
        known = [RunResult.model_fields["format"].default, *MODELS, guard_hop.SCHEMA]
        raise UsageError(f"Its schema '{schema}' is unknown. {nearest(schema, known)}")
    if faults := list(provenance_faults(data)):
        return "", faults, []
    if is_run:
        data.clear()  # A long run's memory goes to counting it again.
        return check_run(file)
    model = MODELS[schema]
    try:
        result = model.model_validate(data, extra="forbid")
    except ValidationError as error:
        raise UsageError(f"It does not fit {schema}: {describe_invalid(model, error)}") from None
    faults = [*getattr(result, "problems", ()), *differences(data, result)]
    return _note(schema, [data["provenance"], *data["provenance"].values()]), faults, []


def _note(schema: str, entries: Iterable[object]) -> str:
    statuses = {str(entry["status"]) for entry in entries if isinstance(entry, dict) and "status" in entry}
    return f"{schema}; {' and '.join(sorted(statuses))}"


def _read(file: Path) -> object:
    try:
        return json.loads(
            read_text(file, MAX_BYTES), object_pairs_hook=_once_each, parse_constant=_no_constant
        )
    except ValueError as error:
        raise UsageError(f"It is not valid JSON: {error}.") from None


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Of a repeated key, a reader would see the first value and the check the last."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is repeated")
    return found


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
