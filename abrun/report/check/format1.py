"""All that `check` knows of runs in `abrun.result/1`, whose reports have no stamp and whose CSV differs."""

import html
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from abrun.errors import UsageError
from abrun.files import read_text
from abrun.record import serializer
from abrun.record.results import RunResult
from abrun.record.store import RESULT
from abrun.report.numbers import fixed
from abrun.report.run.method import sha_of_shas, transcripts_sha
from abrun.settings import NO_FAULT

_SCHEMA = "abrun.result/1"
_UNSTAMPED = {"report.html", "report.md", "effects.svg", "completion.svg"}
_REDEFINED_COLUMNS = {"recovered", "retried", "instance", "tool_errors", "executions", "injected_errors"}


def unstamped_faults(file: Path, result: RunResult) -> Iterator[str] | None:
    """None unless format 1 wrote this file with no stamp."""
    return _report_faults(file, result) if result.recorded_as == _SCHEMA and file.name in _UNSTAMPED else None


def wrote_csv(columns: Collection[str], result: RunResult) -> bool:
    return result.recorded_as == _SCHEMA and "pair_outcome" not in columns


def csv_row(row: dict[str, str]) -> dict[str, str]:
    """In today's words, and without the columns that now mean something else."""
    injector = NO_FAULT if row["injector"] == "no-fault" else row["injector"]
    return {name: row[name] for name in row if name not in _REDEFINED_COLUMNS} | {"injector": injector}


def left_rows_out(result: RunResult) -> bool:
    """The CSV of a run that stopped once decided may lack some of the recorded trials."""
    return result.experiment.until_decided


def unplayable(cassettes: Collection[Path], result: RunResult) -> Iterator[str]:
    """Cassettes that vcrpy can't load. Newer formats go through abrun's reader, so replay covers them."""
    if result.recorded_as != _SCHEMA:
        return
    import vcr  # type: ignore[import-untyped]

    for cassette in cassettes:
        try:
            if not len(vcr.cassette.Cassette.load(path=cassette, serializer=serializer)):
                yield f"vcrpy finds nothing to play in {cassette}."
        except (UsageError, ValueError, LookupError, TypeError, AttributeError) as error:
            yield f"vcrpy can't load {cassette}: {error!r}."


def _report_faults(file: Path, result: RunResult) -> Iterator[str]:
    """The report must name the run's transcripts, and open with the stored figures."""
    if file.suffix == ".svg":
        return
    text = read_text(file)
    text = (
        html.unescape(re.sub(r"</?b>|<span>", "**", text))
        if file.suffix == ".html"
        else text.replace("\\", "")
    )
    comparisons = json.loads(read_text(file.with_name(RESULT)))["comparisons"]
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
