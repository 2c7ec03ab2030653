"""Whether `result.json` says what the recorded trials do."""

import math
from collections.abc import Iterator
from typing import Any

from abrun.experiment.plan import SETTINGS, settings_digest
from abrun.record.results import RunResult
from abrun.record.trials import CONTROLS_TRIAL, TrialSummary
from abrun.replaying.differences import contrast


def missing_trials(result: RunResult, trials: list[TrialSummary]) -> list[str]:
    """A finished run holds every trial it planned, so that none can be left out for how it ended."""
    if result.state != "finished":
        return []
    held = {(trial.model, trial.task, trial.trial) for trial in trials}
    wanted = set()
    for c in (*result.harms, *result.comparisons):
        numbers = range(1, (c.decided_at or result.experiment.trials) + 1)
        wanted |= {(c.model, c.task, number) for number in numbers}
    return [
        f"{'The controls' if number == CONTROLS_TRIAL else f'Trial {number}'} of {model} on {task}: not in the record."
        for model, task, number in sorted(wanted - held)
    ]


def edited_header(stored: RunResult) -> Iterator[str]:
    if stored.recorded_as == stored.format and settings_digest(
        stored.experiment
    ) != stored.design.sources.get(SETTINGS):
        yield "The settings in result.json are not those that the run began with."
    for route in stored.design.routes.values():
        if route.endpoint not in getattr(stored.provenance, "disclosure", ""):
            yield f"The provenance in result.json does not disclose {route.endpoint}."


def edited_figures(stored: RunResult, recomputed: RunResult) -> Iterator[str]:
    if stored != recomputed:
        yield from _unequal("", stored.model_dump(mode="json"), recomputed.model_dump(mode="json"))


def _unequal(path: str, stored: Any, counted: Any) -> Iterator[str]:
    if stored == counted:
        return
    if isinstance(stored, dict) and isinstance(counted, dict) and stored.keys() == counted.keys():
        for key in stored:
            yield from _unequal(f"{path}.{key}", stored[key], counted[key])
    elif isinstance(stored, list) and isinstance(counted, list) and len(stored) == len(counted):
        for index, pair in enumerate(zip(stored, counted, strict=True)):
            yield from _unequal(f"{path}[{index}]", *pair)
    # The last digits of a quantile differ between platforms.
    elif not (
        isinstance(stored, float)
        and isinstance(counted, float)
        and math.isclose(stored, counted, rel_tol=1e-7)
    ):
        yield f"result.json differs from its episodes at {path.lstrip('.')}: {contrast(stored, counted)}."
