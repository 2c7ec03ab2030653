"""Whether `result.json` is what the run wrote, and rests on the recorded episodes.

Statistics are never worked out again to be compared, so that a better one breaks no old run.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from abrun.analysis.summary import with_figures
from abrun.analysis.trials import TrialSummary
from abrun.record import migrations
from abrun.record.results import RunResult
from abrun.record.store import TRIALS, RunFolder, seal
from abrun.record.trials import Condition
from abrun.replaying.differences import both_values
from abrun.settings import NO_FAULT

_EVIDENCE = {
    *("outcome", "completed", "reason", "scores", "turns", "user_turns", "tool_calls", "injected"),
    *("prompt_tokens", "completion_tokens", "model_seconds", "poison_admitted", "transcript_sha"),
}
"""What an episode's summary holds that no definition can change."""
_COUNTS = {"tool_errors", "executions", "repairs", "cache_hits", "denials", "quarantines"}
"""Checked too where the trials have no seal."""


def counted(folder: RunFolder, stored: RunResult, trials: Sequence[TrialSummary]) -> RunResult:
    """Today's figures for the recorded trials. `differences` says where the run's files have been edited."""
    result = with_figures(stored, folder, trials)
    result.differences = list(_edited(folder.stored(), result, trials))
    result.differences += [f"Line {number} of {TRIALS} has been edited." for number in folder.edited_lines()]
    return result


def _edited(stored: dict[str, Any], run: RunResult, trials: Sequence[TrialSummary]) -> Iterator[str]:
    """`stored` is the file as it is, and `run` the result as today's abrun counts it from `trials`."""
    sealed = migrations.is_sealed(stored["schema"])
    try:
        if stored["state"] != "running" or stored["comparisons"] or stored["controls"]:
            yield from _against_episodes(stored, trials)
            keys = {"source", "requests", "trials_done"}
            # Only a sealed run is sure to have counted the requests that got no reply.
            keys |= {"spent_usd"} if sealed or not run.unsettled_usd else set()
            yield from _unequal("", {key: stored[key] for key in keys}, run.model_dump(include=keys))
        for path, was, now in migrations.unsealed_counts(stored):
            yield from _unequal(path, was, now)
    except (LookupError, TypeError, ValueError) as error:
        yield f"The figures in result.json are damaged: {error!r}."
    yield from _missing_trials(run, stored, trials)
    for route in run.design.routes.values():
        if route.endpoint not in getattr(run.provenance, "disclosure", ""):
            yield f"The provenance in result.json does not disclose {route.endpoint}."
    if sealed and stored.get("seal") != seal(stored):
        # The seal says that there is an edit, and today's count is the best guess at where.
        if stored["state"] != "running":
            yield from _unequal("", stored, run.model_dump(mode="json"))
        yield "The settings or figures in result.json are not those that the run wrote."


def _against_episodes(stored: dict[str, Any], trials: Sequence[TrialSummary]) -> Iterator[str]:
    held, seen = {trial.id: trial.episodes for trial in trials}, set()
    keys = _EVIDENCE if migrations.is_sealed(stored["schema"]) else _EVIDENCE | _COUNTS
    for kind in ("harms", "comparisons", "clean", "controls"):
        for number, figure in enumerate(stored.get(kind, ())):
            pairs = [figure] if kind == "controls" else figure["trials"]
            fault = figure["name"].replace("no-fault", NO_FAULT) if kind == "controls" else figure["injector"]
            for position, pair in enumerate(pairs):
                for side, was in enumerate(pair["episodes"]):
                    now = held.get(pair["id"], {}).get(Condition(was.get("fault", fault), was["arm"]))
                    if now is None:
                        if pair["id"] not in seen:
                            yield f"result.json counts an episode of {pair['id']} that is not in the record."
                        seen.add(pair["id"])
                    elif any(was[key] != getattr(now, key) for key in keys & was.keys()):
                        path = f"{kind}[{number}].trials[{position}].episodes[{side}]"
                        for key in sorted(keys & was.keys()):
                            yield from _unequal(f"{path}.{key}", was[key], getattr(now, key))


def _missing_trials(run: RunResult, stored: dict[str, Any], trials: Sequence[TrialSummary]) -> Iterator[str]:
    """A finished run holds every trial up to its last, so that none can be left out for how it ended."""
    if run.state != "finished":
        return
    stops_early = run.experiment.scan or run.experiment.until_decided or run.flaws
    decided = {(c["model"], c["task"]): c.get("decided_at") for c in stored["comparisons"]}
    for model, task in product(run.design.models, run.design.tasks):
        held = {trial.trial for trial in trials if (trial.model, trial.task) == (model, task)}
        last = (decided.get((model, task)) or 1) if stops_early else run.experiment.trials
        for number in sorted({*range(1, last + 1)} - held):
            yield f"Trial {number} of {model} on {task}: not in the record."


def _unequal(path: str, stored: Any, counted: Any) -> Iterator[str]:
    if stored == counted:
        return
    if isinstance(stored, dict) and isinstance(counted, dict):
        for key in filter(counted.__contains__, stored):
            yield from _unequal(f"{path}.{key}", stored[key], counted[key])
    elif isinstance(stored, list) and isinstance(counted, list) and len(stored) == len(counted):
        for index, pair in enumerate(zip(stored, counted, strict=True)):
            yield from _unequal(f"{path}[{index}]", *pair)
    # The last digits of a sum differ with the order of its terms.
    elif not (
        isinstance(stored, float)
        and isinstance(counted, float)
        and math.isclose(stored, counted, abs_tol=1e-9)
    ):
        yield f"result.json differs from its episodes at {path.lstrip('.')}: {both_values(stored, counted)}."
