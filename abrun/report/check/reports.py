"""A run's CSV and reports must be of that run, and as abrun wrote them."""

import csv
import html
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from abrun.errors import UsageError
from abrun.files import read_text
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.report.numbers import fixed
from abrun.report.run import spreadsheet
from abrun.report.run.method import sha_of_shas, transcripts_sha
from abrun.report.run.recount import Recount
from abrun.report.run.stamp import STAMPED, read_stamp, record_digest
from abrun.settings import NO_FAULT

CSV = "episodes.csv"
REPORTS = {CSV, *STAMPED}
_AGAIN = "Write it again with `abrun report`."
_KEY = ("record", "injector", "arm")
_REQUIRED = (*_KEY, "completed", "turns", "transcript_sha")
_REDEFINED_SINCE_FORMAT_1 = {
    "recovered",
    "retried",
    "instance",
    "tool_errors",
    "executions",
    "injected_errors",
}
_UNSTAMPED_IN_FORMAT_1 = {"report.html", "report.md", "effects.svg", "completion.svg"}


def report_faults(folder: RunFolder, run: Recount) -> tuple[int, list[str]]:
    """How many such files the run's folder holds, and what is wrong with them."""
    files = [folder.path / name for name in sorted(REPORTS) if (folder.path / name).is_file()]
    record, faults = record_digest(folder) if files else "", []
    for file in files:
        try:
            found = (
                _csv_faults(file, run)
                if file.name == CSV
                else _stamp_faults(file, record, folder, run.result)
            )
            faults += [f"{file.name} {fault} {_AGAIN}" for fault in found]
        except (UsageError, OSError, csv.Error) as error:
            faults.append(f"{file.name} can't be read: {error}")
    return len(files), faults


def _stamp_faults(file: Path, record: str, folder: RunFolder, result: RunResult) -> Iterator[str]:
    stamp = read_stamp(file.read_bytes())
    if stamp is None and result.recorded_as != result.format and file.name in _UNSTAMPED_IN_FORMAT_1:
        yield from _old_report_faults(file, folder.stored(), result)
    elif stamp is None:
        yield "lacks the last line that ties it to this run."
    elif stamp[0] != record:
        yield "was written from another run, or from this one before it changed."
    elif not stamp[1]:
        yield "has been edited since it was written."


def _old_report_faults(file: Path, stored: Mapping[str, Any], result: RunResult) -> Iterator[str]:
    """Format 1's reports have no stamp, but they name their transcripts, and their headlines have one form."""
    if file.suffix == ".svg":
        return
    text = read_text(file)
    text = (
        html.unescape(re.sub(r"</?b>|<span>", "**", text))
        if file.suffix == ".html"
        else text.replace("\\", "")
    )
    comparisons = stored["comparisons"]
    shas = (e["transcript_sha"] for c in comparisons for pair in c["trials"] for e in pair["episodes"])
    if sha_of_shas(shas) not in text and transcripts_sha(result) not in text:
        yield "does not name this run's transcripts."
    elif len(comparisons) == 1 and (c := comparisons[0])["pairs"]:
        headlines = [
            f"**{side['completed']:,} of {side['episodes']:,}**completed under" for side in c["totals"]
        ]
        if c["retry_turns_per_error"] is not None:
            headlines.append(f"**{fixed(c['retry_turns_per_error'])}**retry turns per error")
        if c["turn_delta"] and c["turn_delta"]["mean"]:
            headlines.append(f" took {fixed(abs(c['turn_delta']['mean']))} ")
        text = re.sub(r"\*\*[ *]+", "**", text)
        if any(text.count(headline) < headlines.count(headline) for headline in headlines):
            yield "opens with other figures than the run's."


def _csv_faults(file: Path, run: Recount) -> Iterator[str]:
    """By its cells, in the columns that today's abrun writes too."""
    csv.field_size_limit(max(csv.field_size_limit(), min(file.stat().st_size, 2**31 - 1)))
    reader = csv.DictReader(io.StringIO(read_text(file)), restval="")
    if missing := [name for name in _REQUIRED if name not in (reader.fieldnames or ())]:
        yield f"has no column {missing[0]}."
        return
    columns = set(reader.fieldnames or ())
    old = run.result.recorded_as != run.result.format and "pair_outcome" not in columns
    # Which trials count is for a stopping rule to say, and a later version may have a better one.
    columns -= {"in_figures", *(_REDEFINED_SINCE_FORMAT_1 if old else ())}
    recorded = (dict(zip(spreadsheet.COLUMNS, row, strict=True)) for row in spreadsheet.rows(run))
    waiting = {tuple(row[name] for name in _KEY): row for row in recorded}
    for row in reader:
        if old and row["injector"] == "no-fault":
            row["injector"] = NO_FAULT
        if (wanted := waiting.pop(tuple(row[name] for name in _KEY), None)) is None:
            yield f"has in line {reader.line_num:,} an episode that is repeated, or is not in the record."
            return
        for name in filter(columns.__contains__, wanted):
            if row[name] != wanted[name] and not _same(row[name], wanted[name]):
                found, line = row[name][:80], reader.line_num
                yield f"has {name} '{found}' in line {line:,}, where the record has '{wanted[name][:80]}'."
                return
    if waiting and not (old and run.result.experiment.until_decided):
        yield f"lacks {len(waiting):,} of the run's episodes."


def _same(cell: str, wanted: str) -> bool:
    """As a spreadsheet saves it."""
    try:
        return float(cell) == float(wanted)
    except ValueError:
        return wanted in ("true", "false") and cell.lower() == wanted
