"""From `abrun.result/1`, which had no clean episodes and no seals, to format 2."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

import orjson

from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.settings import is_local
from abrun.record.migrations import format2
from abrun.record.results import RunResult
from abrun.record.trials import CONTROL_FAULTS, CONTROLS_TRIAL
from abrun.settings import NO_FAULT
from abrun.tools.calls import Call
from abrun.wires.chat import reply as chat_reply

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
        "twins": False,
        "caveats": _NO_TWINS | (_STRICT_SCHEMA if any(map(is_local, design["routes"])) else {}),
    }
    return old | {
        "schema": format2.SCHEMA,
        "recorded_as": SCHEMA,
        "design": design,
        "experiment": experiment | ({"fault_at": "wire"} if experiment["agent"] else {}),
        "comparisons": [],
        "controls": [],
    }


def trial(line: dict[str, Any], run: RunResult) -> dict[str, Any]:
    for play in line["plays"]:
        play["max_turns"] = run.experiment.max_turns or 0
        if line["trial"] == CONTROLS_TRIAL and play["injector"] not in CONTROL_FAULTS:
            play["injector"] = NO_FAULT
        elif line["trial"] == CONTROLS_TRIAL:
            play["target"] = next((step["call"]["name"] for step in _struck(play)), None)
        for step in _struck(play):
            for mark in step["marks"]:
                mark["truth"] = _truth(step) if mark["kind"] == "fault" else ""
    # An arm that met the same fault and no error stands in for the clean twin.
    spared = [play for play in line["plays"] if _struck(play) and not _met_error(play)]
    for play in filter(_met_error, line["plays"]):
        if twin := next((other for other in spared if other["injector"] == play["injector"]), None):
            play["twin"] = twin["injector"], twin["arm"]
    return line


def _struck(play: Mapping[str, Any]) -> list[dict[str, Any]]:
    steps = (step for turn in play["episode"].get("turns", ()) for step in turn.get("steps", ()))
    return [step for step in steps if any(mark["kind"] == "fault" for mark in step.get("marks", ()))]


def _met_error(play: Mapping[str, Any]) -> bool:
    return any((step.get("result") or {}).get("is_error") for step in _struck(play))


def _truth(step: Mapping[str, Any]) -> str:
    if (meant := step.get("meant")) and meant != step["call"]:
        return f"the model sent {meant['name']} {meant['arguments']}"
    return f"the tool ran, and really returned {step['raw']['content']}" if step.get("raw") else ""


def cassette_entry(entry: Mapping[str, Any]) -> tuple[str, float, Exchange, str, bool] | None:
    """Its key, its seconds, its exchange, its request's body, and whether its seal holds. None for a later format."""
    if "abrun" not in entry:
        return None
    request, response, note = entry["request"], entry["response"], entry["abrun"]
    body, reply, translation = request["body"], response["body"]["string"], note.get("translation")
    headers = {name.lower(): values[0] for name, values in response["headers"].items()}
    sent = _parsed(body)
    said = [sent.get(key) for key in _CONVERSATION_KEYS] if isinstance(sent, dict) else sent
    sealed = orjson.dumps([said, _parsed(reply) if translation else None], option=orjson.OPT_SORT_KEYS)
    wire = note["wire"]
    if wire == "local":
        wire, translation = "translated", chat_reply.completion(_local_reply(_parsed(reply)))
    heard = Exchange(wire, request["uri"], "", response["status"]["code"], reply, headers, translation)
    return (
        note["key"],
        float(note["seconds"]),
        heard,
        body,
        note["seal"] == hashlib.sha256(sealed).hexdigest()[:16],
    )


def _local_reply(body: dict[str, Any]) -> Reply:
    """The local model of that time wrote `{"step", "name", "arguments"}` or `{"name": "answer", "text"}`."""
    reply = chat_reply.parse(body)
    reply.echo = None
    if reply.finish != "stop":
        return reply
    match _parsed(reply.text):
        case {"step": str(step), "name": str(name), "arguments": dict(arguments)}:
            reply.text, reply.calls = step, [Call(name, json.dumps(arguments, ensure_ascii=False))]
        case {"name": "answer", "text": str(answer)}:
            reply.text, reply.finish = answer, "stop" if answer.strip() else "empty"
        case _:
            reply.finish = "malformed"
    return reply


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
