"""A run must agree with its own recordings."""

from collections.abc import Iterator
from pathlib import Path

from abrun.errors import UsageError
from abrun.record.results import RunResult
from abrun.record.store import RESULT, TRIALS, RunFolder, without_contrasts
from abrun.replaying.bare import compare
from abrun.replaying.differences import as_replay
from abrun.report.check import format1
from abrun.report.check.reports import report_faults
from abrun.report.numbers import plural
from abrun.report.run import origin
from abrun.report.run.recount import Recount


def check_run(path: Path) -> tuple[str, list[str], list[Path]]:
    """A note on what was checked, the faults, and the run's cassettes."""
    if path.name != RESULT or not path.with_name(TRIALS).is_file():
        raise UsageError(
            f"Its figures can be recomputed only from a run's folder, as the {RESULT} beside {TRIALS}."
        )
    folder = RunFolder(path.parent)
    stored = without_contrasts(folder.result())
    run = Recount(*compare(folder), answers={})
    replayed = as_replay(run.result, "record", run.result.differences)
    cassettes = [file for trial in run.trials if (file := folder.cassette_path(trial.id)).is_file()]
    reports, mismatches = report_faults(folder, run)
    unplayable = format1.unplayable(cassettes, stored)
    faults = [*replayed.differences, *_mislabelled(stored, replayed), *unplayable, *mismatches]
    return _note(replayed, len(cassettes), reports), faults, cassettes


def _mislabelled(stored: RunResult, replayed: RunResult) -> Iterator[str]:
    answered = any(c.served_models for c in origin.contrasts(replayed))
    if stored.source != "scripted" and answered and origin.is_scripted(replayed):
        yield f"A script answered in this run, but its source is '{stored.source}'."
    if stored.provenance.status != "MEASURED":
        yield f"A run's figures are MEASURED, not {stored.provenance.status}."


def _note(result: RunResult, cassettes: int, reports: int) -> str:
    kind = "SCRIPTED run" if origin.is_scripted(result) else "run"
    checked = (
        f"{kind}; {plural(result.trials_done, 'trial')} recomputed, {plural(cassettes, 'cassette')} replayed"
    )
    checked += f", {plural(reports, 'report file')} matched." if reports else "."
    # An honest record of a bad run passes, but not in silence.
    return " ".join(filter(None, (checked, origin.state_notice(result), *result.problems)))
