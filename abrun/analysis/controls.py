"""Three pairs whose outcome is known in advance. If one comes out otherwise, the experiment can't be trusted."""

from collections.abc import Callable
from typing import Literal

from abrun.core.episode import VOID_OUTCOMES, Episode
from abrun.record.results import ControlName
from abrun.record.trials import TrialRecord
from abrun.settings import NO_FAULT

ARMS = ("baseline", "fak")
FAULTS: dict[ControlName, tuple[str, bool]] = {
    "no-fault": (NO_FAULT, False),
    "every-retry": ("alias", True),
    "unrepairable": ("drop", False),
}
"""Each control's injector, and whether it strikes every retry."""

Judgement = tuple[Literal["passed", "failed", "inconclusive"], str]


def judge(name: ControlName, record: TrialRecord) -> Judgement:
    baseline, fak = (record.play(name, arm).episode for arm in ARMS)
    for episode in (baseline, fak):
        if episode.outcome in VOID_OUTCOMES:
            return "inconclusive", f"An episode failed outside the arms: {episode.error}"
    status, reason = _JUDGES[name](baseline, fak)
    if (name, status) == ("every-retry", "passed") and not any(
        play.episode.completed for play in record.plays
    ):
        return "inconclusive", "The task's check passed in no control, so it may never pass at all."
    return status, reason


def _no_fault(baseline: Episode, fak: Episode) -> Judgement:
    if not any(baseline.steps):
        return "inconclusive", "The model called no tool."
    for plain, guarded in zip(baseline.steps, fak.steps, strict=False):
        if (plain.call.name, plain.call.args) != (guarded.call.name, guarded.call.args):
            break
        if plain.result == guarded.result:
            continue
        tool = plain.call.name
        verdicts = [mark.kind for mark in guarded.marks if mark.kind != "invalid"]
        if not verdicts:
            return "inconclusive", f"{tool} answered the same call differently in the two arms, by itself."
        if plain.failed or (guarded.has("policy", "taint") and not baseline.completed):
            return "inconclusive", f"The run was not clean: the model's own call to {tool} was at fault."
        return "failed", f"With no fault, the kernel changed what {tool} returned ({', '.join(verdicts)})."
    if baseline.transcript_sha() != fak.transcript_sha():
        return "inconclusive", "The arms diverged, though the kernel changed nothing."
    if baseline.completed != fak.completed:
        return "failed", "The same transcript was judged complete in one arm and not in the other."
    return "passed", "With no fault, both arms gave the same transcript."


def _every_retry(baseline: Episode, fak: Episode) -> Judgement:
    struck = [step for step in baseline.steps if step.has("fault")]
    if not struck:
        return "inconclusive", "The fault never fired."
    tool = struck[0].call.name
    if any(step.call.name == tool and step.succeeded for step in baseline.steps):
        return "inconclusive", f"The baseline got a call to {tool} through, so it could recover."
    if baseline.completed:
        return (
            "failed",
            f"The baseline counts as complete though {tool} never worked. The check must depend on it.",
        )
    return "passed", f"The baseline never got {tool} to work, and was gated out."


def _unrepairable(baseline: Episode, fak: Episode) -> Judgement:
    struck = next((step for step in fak.steps if step.has("fault")), None)
    if struck is None:
        return "inconclusive", "The fault never fired."
    if struck.executed or not struck.failed:
        return "failed", f"{struck.call.name} ran though a required argument had been dropped."
    return "passed", "The kernel did not invent the dropped argument."


_JUDGES: dict[ControlName, Callable[[Episode, Episode], Judgement]] = {
    "no-fault": _no_fault,
    "every-retry": _every_retry,
    "unrepairable": _unrepairable,
}
