"""A run must agree with its own recordings."""

from collections.abc import Iterator
from pathlib import Path

from abrun.models.scripted import ScriptedModel
from abrun.record.results import RunResult
from abrun.record.store import RESULT, TRIALS, RunFolder
from abrun.replaying import verify
from abrun.report import finding, origin
from abrun.report.numbers import plural


def check_run(path: Path, stored: RunResult) -> tuple[str, list[str], list[Path]]:
    """A note on what was checked, the faults, and the run's cassettes."""
    if path.name != RESULT or not path.with_name(TRIALS).is_file():
        why = f"Its figures can be recomputed only from a run's folder, as the {RESULT} beside {TRIALS}."
        return "", [why], []
    folder = RunFolder(path.parent)
    replayed = verify(folder)
    ids = {pair.id for c in replayed.comparisons for pair in c.trials} | {c.id for c in replayed.controls}
    cassettes = [file for file in map(folder.cassette_path, sorted(ids)) if file.is_file()]
    faults = [*replayed.differences, *_mislabelled(stored), *filter(None, map(_unplayable, cassettes))]
    return _note(replayed, len(cassettes)), faults, cassettes


def _mislabelled(stored: RunResult) -> Iterator[str]:
    by_script = any(route.endpoint == ScriptedModel.endpoint for route in stored.design.routes.values())
    answered = any(c.served_models for c in stored.comparisons)
    if stored.source != "scripted" and answered and (by_script or origin.is_scripted(stored)):
        yield f"A script answered in this run, but its source is '{stored.source}'."
    if stored.provenance.status != "MEASURED":
        yield f"A run's figures are MEASURED, not {stored.provenance.status}."


def _unplayable(cassette: Path) -> str | None:
    import vcr  # type: ignore[import-untyped]

    try:
        loaded = vcr.cassette.Cassette.load(path=cassette, serializer=vcr.serializers.jsonserializer)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return f"vcrpy can't load {cassette}: {error!r}."
    return None if len(loaded) else f"vcrpy finds nothing to play in {cassette}."


def _note(result: RunResult, cassettes: int) -> str:
    kind = "SCRIPTED run" if origin.is_scripted(result) else "run"
    checked = (
        f"{kind}; {plural(result.trials_done, 'trial')} recomputed, {plural(cassettes, 'cassette')} replayed."
    )
    # An honest record of a bad run passes, but not in silence.
    return " ".join(filter(None, (checked, finding.state_notice(result), *result.problems)))
