"""Runs in `abrun.result/1`, read as today's. Their files are never changed."""

import hashlib
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

import orjson

from abrun.models.base import Exchange
from abrun.models.settings import is_local
from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.record.trials import CONTROL_FAULTS, CONTROLS_TRIAL, TrialRecord
from abrun.settings import NO_FAULT

SCHEMA = "abrun.result/1"
_NO_TWINS = {
    "No clean episodes": "This run was recorded before abrun played each task without the fault too, so it can "
    "compare arms but can't say what the fault cost."
}
_STRICT_SCHEMA = {
    "Strict schema": "The local model of that time decoded under a schema that supplied tool and argument names, "
    "and each error was followed by an invitation to try again. Both made recovery easier than it would be."
}
_CONVERSATION_KEYS = ("system", "systemInstruction", "instructions", "messages", "contents", "input")


def header(old: dict[str, Any]) -> dict[str, Any]:
    """Without its figures, which are counted again from the episodes."""
    experiment, design = old["experiment"], old["design"]
    faults = {
        label: {"injector": label.partition("@")[0].partition("#")[0], "target": settings["target"]}
        for label, settings in zip(design["injectors"], experiment["injectors"], strict=True)
    }
    task = {"max_turns": experiment["max_turns"], "check": experiment["check"] or ""}
    design = design | {
        "about_faults": faults,
        "about_arms": {arm: {"agent": experiment["agent"]} for arm in design["arms"]},
        "about_tasks": dict.fromkeys(design["tasks"], task),
        "caveats": _NO_TWINS | (_STRICT_SCHEMA if any(map(is_local, design["routes"])) else {}),
    }
    return old | {
        "schema": RESULT_SCHEMA,
        "recorded_as": SCHEMA,
        "design": design,
        "experiment": experiment | ({"fault_at": "wire"} if experiment["agent"] else {}),
        "comparisons": [],
        "controls": [],
    }


def trial(record: TrialRecord, run: RunResult) -> TrialRecord:
    for play in record.plays:
        play.max_turns = run.experiment.max_turns or 0
        if record.trial == CONTROLS_TRIAL and play.fault not in CONTROL_FAULTS:
            play.fault = NO_FAULT
        elif record.trial == CONTROLS_TRIAL:
            play.target = next((step.call.name for step in play.episode.steps if step.has("fault")), None)
    return record


def exchange(entry: Mapping[str, Any]) -> tuple[Exchange, str, bool]:
    """Of a cassette's entry: its exchange, its request's body, and whether its seal holds."""
    request, response, note = entry["request"], entry["response"], entry["abrun"]
    body, reply, translation = request["body"], response["body"]["string"], note.get("translation")
    headers = {name.lower(): values[0] for name, values in response["headers"].items()}
    sent = _parsed(body)
    said = [sent.get(key) for key in _CONVERSATION_KEYS] if isinstance(sent, dict) else sent
    sealed = orjson.dumps([said, _parsed(reply) if translation else None], option=orjson.OPT_SORT_KEYS)
    heard = Exchange(
        note["wire"], request["uri"], "", response["status"]["code"], reply, headers, translation
    )
    return heard, body, note["seal"] == hashlib.sha256(sealed).hexdigest()[:16]


def sums(comparison: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """It had no seal over its figures. So each count and mean as stored, and as the stored pairs give it."""
    fired = [pair["episodes"] for pair in comparison["trials"] if pair["fault_fired"] and not pair["void"]]
    both = [pair for pair in fired if all(episode["completed"] for episode in pair)]
    yield "pairs", comparison["pairs"], len(fired)
    yield "both_completed", comparison["both_completed"], len(both)
    cells = {"both": (1, 1), "first_only": (1, 0), "second_only": (0, 1), "neither": (0, 0)}
    for cell, completed in cells.items():
        counted = sum((first["completed"], second["completed"]) == completed for first, second in fired)
        yield f"cells.{cell}", comparison["cells"][cell], counted
    deltas = {"turn": ("turns", both), "seconds": ("model_seconds", both), "completion": ("completed", fired)}
    for name, (key, pairs) in deltas.items():
        if delta := comparison[f"{name}_delta"]:
            yield f"{name}_delta.mean", delta["mean"], _mean([a[key] - b[key] for a, b in pairs])
    errors = sum(first["injected_errors"] for first, _ in both)
    if comparison["retry_turns_per_error"] is not None:
        extra = sum(first["turns"] - second["turns"] for first, second in both)
        yield "retry_turns_per_error", comparison["retry_turns_per_error"], extra / errors if errors else None
    for side, totals in enumerate(comparison["totals"]):
        yield f"totals[{side}].completed", totals["completed"], sum(pair[side]["completed"] for pair in fired)
        yield f"totals[{side}].turns", totals["turns"], _mean([pair[side]["turns"] for pair in fired])


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None


def _parsed(body: str) -> Any:
    try:
        return orjson.loads(body)
    except ValueError:  # A stream of events.
        return body
