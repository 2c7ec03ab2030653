"""Runs in `abrun.result/1`, read as today's. Their files are never changed."""

from typing import Any

from abrun.record.results import RESULT_SCHEMA, RunResult
from abrun.record.trials import CONTROL_FAULTS, CONTROLS_TRIAL, TrialRecord
from abrun.settings import NO_FAULT

SCHEMA = "abrun.result/1"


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
    }
    return old | {
        "schema": RESULT_SCHEMA,
        "recorded_as": SCHEMA,
        "design": design,
        "comparisons": [],
        "controls": [],
    }


def trial(record: TrialRecord, run: RunResult) -> TrialRecord:
    for play in record.plays:
        play.max_turns = run.experiment.max_turns or 0
        if record.trial == CONTROLS_TRIAL and play.injector not in CONTROL_FAULTS:
            play.injector = NO_FAULT
        elif record.trial == CONTROLS_TRIAL:
            play.target = next((step.call.name for step in play.episode.steps if step.has("fault")), None)
    return record
