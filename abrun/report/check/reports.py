"""A run's CSV and reports must be of that run, and as abrun wrote them."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from abrun.errors import UsageError
from abrun.files import read_text
from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.record.store import RunFolder
from abrun.report.check import format1
from abrun.report.run import spreadsheet
from abrun.report.run.recount import Recount, answers_in
from abrun.report.run.stamp import STAMPED, read_stamp, record_digest

CSV = "episodes.csv"
REPORTS = {CSV, *STAMPED}
_AGAIN = "Write it again with `abrun report`."
_KEY = ("record", "injector", "arm")
_REQUIRED = (*_KEY, "completed", "turns", "transcript_sha")
_UNCHECKED = ("run", "in_figures")
"""A folder may be renamed. Which trials count is for a stopping rule to say, and a later one may be better."""
_BEFORE_SYMPTOMS = {"repeated_writes", "recovered", "spared_a_write"}
"""These meant something else in a CSV that has no symptoms: writes were compared only by their tool's name."""


def report_faults(folder: RunFolder, run: Recount) -> tuple[int, list[str]]:
    """How many such files the run's folder holds, and what is wrong with them."""
    files = [folder.path / name for name in sorted(REPORTS) if (folder.path / name).is_file()]
    record, faults = record_digest(folder) if files else "", []
    for file in files:
        try:
            found = (
                _csv_faults(file, folder, run)
                if file.name == CSV
                else _stamp_faults(file, record, run.result)
            )
            faults += [f"{file.name} {fault} {_AGAIN}" for fault in found]
        except (UsageError, OSError, csv.Error) as error:
            faults.append(f"{file.name} can't be read: {error}")
    return len(files), faults


def _stamp_faults(file: Path, record: str, result: RunResult) -> Iterator[str]:
    stamp = read_stamp(file.read_bytes())
    if stamp is None:
        yield from format1.unstamped_faults(file, result) or ["lacks the last line that ties it to this run."]
    elif stamp[0] != record:
        yield "was written from another run, or from this one before it changed."
    elif not stamp[1]:
        yield "has been edited since it was written."


def _csv_faults(file: Path, folder: RunFolder, run: Recount) -> Iterator[str]:
    """Compares cell by cell, in the columns that abrun still writes."""
    csv.field_size_limit(max(csv.field_size_limit(), min(file.stat().st_size, 2**31 - 1)))
    reader = csv.DictReader(io.StringIO(read_text(file)), restval="")
    if missing := [name for name in _REQUIRED if name not in (reader.fieldnames or ())]:
        yield f"has no column {missing[0]}."
        return
    old = format1.wrote_csv(reader.fieldnames or (), run.result)
    unchecked = {*_UNCHECKED}
    if "symptom" not in (reader.fieldnames or ()) and run.result.recorded_as != RESULT_SCHEMA:
        unchecked |= _BEFORE_SYMPTOMS
        if not run.result.requests:  # A script that had never answered was not known for one.
            unchecked.add("source")
    if "answer" in (reader.fieldnames or ()):
        run = run._replace(
            answers={k: v for record in folder.trials() for k, v in answers_in(record).items()}
        )
    recorded = (dict(zip(spreadsheet.COLUMNS, row, strict=True)) for row in spreadsheet.rows(run))
    waiting = {tuple(row[name] for name in _KEY): row for row in recorded}
    for row in map(format1.csv_row, reader) if old else reader:
        if (wanted := waiting.pop(tuple(row[name] for name in _KEY), None)) is None:
            yield f"has in line {reader.line_num:,} an episode that is repeated, or is not in the record."
            return
        for name in (name for name in wanted if name in row and name not in unchecked):
            if row[name] != wanted[name] and not _same(row[name], wanted[name]):
                found, line = row[name][:80], reader.line_num
                yield f"has {name} '{found}' in line {line:,}, where the record has '{wanted[name][:80]}'."
                return
    if waiting and not (old and format1.left_rows_out(run.result)):
        yield f"lacks {len(waiting):,} of the run's episodes."


def _same(cell: str, wanted: str) -> bool:
    """Allows for a spreadsheet's 1.0 and TRUE."""
    try:
        return float(cell) == float(wanted)
    except ValueError:
        return wanted in ("true", "false") and cell.lower() == wanted
