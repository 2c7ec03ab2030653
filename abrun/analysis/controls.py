"""Three contrasts whose outcome is known in advance. If one comes out otherwise, the run can't be trusted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import get_args

from abrun.analysis.fresh import without_fresh_values
from abrun.analysis.trials import TrialSummary
from abrun.analysis.writes import Tools, executions_of_writes
from abrun.core.episode import VOID_OUTCOMES, Episode, Turn
from abrun.record.figures.episodes import Control, ControlName, ControlStatus, EpisodeSummary
from abrun.record.results import RunResult
from abrun.record.trials import EVERY_WRITE, Condition, Play, TrialRecord
from abrun.settings import NO_FAULT
from abrun.tools.calls import Execution, Step

Judgement = tuple[ControlStatus, str]
_NAMES: tuple[ControlName, ...] = get_args(ControlName)
_DECIDING_FIRST = ("failed", "passed", "inconclusive")
_NEVER_FIRED: Judgement = ("inconclusive", "The fault never fired.")


def judge(
    record: TrialRecord, episodes: Mapping[Condition, EpisodeSummary], tools: Tools, run: RunResult
) -> list[Control]:
    """What one trial says of each control that it played."""
    order, controls = [*run.design.arms, *sorted(play.arm for play in record.plays)], []
    for name in _NAMES:
        plays = [play for play in record.plays if play.fault == (NO_FAULT if name == "no-fault" else name)]
        if not plays:
            continue
        plays.sort(key=lambda play: order.index(play.arm))
        if void := next((play.episode for play in plays if play.episode.outcome in VOID_OUTCOMES), None):
            judgements = [("inconclusive", f"An episode failed outside the arms: {void.error}")]
        elif name == "no-fault":
            judgements = [_no_fault(plays[0], play, run) for play in plays[1:] or plays]
        elif name == "every-retry":
            judgements = [_every_retry(play, record, tools) for play in plays]
        else:
            judgements = [_unrepairable(play) for play in plays]
        status, reason = min(judgements, key=lambda judgement: _DECIDING_FIRST.index(judgement[0]))
        own = [episodes[play.condition] for play in plays]
        controls.append(
            Control(
                name=name,
                status=status,
                reason=reason,
                model=record.model,
                task=record.task,
                id=record.id,
                episodes=own,
            )
        )
    return controls


def merged(trials: Iterable[TrialSummary], run: RunResult) -> list[Control]:
    """One model's controls on one task. A control fails if it fails in any trial."""
    by_name: defaultdict[ControlName, list[Control]] = defaultdict(list)
    for trial in trials:
        for control in trial.controls:
            by_name[control.name].append(control)
    if clean := by_name.get("no-fault"):
        unplayed = {
            "status": "inconclusive",
            "reason": "No clean episode had a working call of the kind that it strikes.",
            "episodes": [],
        }
        # every-retry needs a check. unrepairable edits the model's call, and a model never calls an endpoint itself.
        due = {"every-retry": clean[0].episodes[0].checked, "unrepairable": not run.experiment.service}
        for name in _NAMES:
            if due.get(name):
                by_name.setdefault(name, [clean[0].model_copy(update={"name": name, **unplayed})])
    return [_deciding(by_name[name]) for name in _NAMES if name in by_name]


def _deciding(controls: Sequence[Control]) -> Control:
    deciding = min(controls, key=lambda control: _DECIDING_FIRST.index(control.status))
    return deciding.model_copy(update={"trials": len(controls)})


def _no_fault(first: Play, other: Play, run: RunResult) -> Judgement:
    plain, fixed = first.episode, other.episode
    if not any(plain.steps):
        return "inconclusive", "The model called no tool."
    about = run.design.about_arms.get(other.arm)
    # A gate is there to judge what the second version breaks, and other prompts or programs are meant to differ.
    if other is first or (about and not about.like_first) or run.experiment.margin is not None:
        if plain.completed or fixed.completed:
            return "passed", "With no fault, the task was completed."
        return "inconclusive", "With no fault, the task was not completed."
    if fixed.outcome == "crashed" and plain.completed and not (about and about.agent):
        return "failed", f"With no fault, {other.arm} crashed: {fixed.error}"
    return _same_course(plain, fixed, other.arm)


def _same_course(plain: Episode, fixed: Episode, arm: str) -> Judgement:
    for (mine, my_result), (theirs, their_result) in zip(_results(plain), _results(fixed), strict=False):
        if mine.call.name != theirs.call.name or not theirs.touched or my_result == their_result:
            continue
        tool, marks = mine.call.name, [mark.kind for mark in theirs.marks if mark.kind != "invalid"]
        if mine.failed or mine.call.args != theirs.call.args or not plain.completed:
            return "inconclusive", f"The run was not clean: the model's own call to {tool} was at fault."
        if fixed.completed and not theirs.has("policy", "taint", "cache", "quarantine"):
            return "passed", f"With no fault, {arm} changed what {tool} returned, and still completed."
        how = f" ({', '.join(marks)})" if marks else ""
        return "failed", f"With no fault, {arm} changed what {tool} returned{how}."
    if [turn.request for turn in plain.turns] == [turn.request for turn in fixed.turns]:
        return "passed", "With no fault, the arms gave the same transcript."
    return "passed", f"With no fault, {arm} changed no result."


def _results(episode: Episode) -> Iterator[tuple[Step, object]]:
    neutral = without_fresh_values(episode)
    for step in episode.calls:
        yield step, step.result and (neutral(step.result.content), step.result.is_error)


def _every_retry(play: Play, record: TrialRecord, tools: Tools) -> Judgement:
    steps = list(play.episode.calls)
    struck = dict.fromkeys(step.call.name for step in steps if step.has("fault"))
    if not struck:
        return _NEVER_FIRED
    tool = " or ".join(struck)
    if any(each.call.name in struck and each.took_effect != "no" for each in play.episode.executions):
        return "inconclusive", f"In {play.arm}, a call to {tool} got through, so the task could be done."
    if not play.episode.completed:
        if not any(other.episode.completed for other in record.plays):
            return "inconclusive", "The task's check passed in no episode, so it may never pass at all."
        return "passed", f"In {play.arm}, {tool} never worked, and the check did not pass."
    twin = next((other.episode for other in record.plays if other.condition == play.condition.twin), None)
    spared = _written(twin, tools) if twin and play.target != EVERY_WRITE else set()
    if _written(play.episode, tools) - spared:
        return "inconclusive", f"In {play.arm}, the model found another way than {tool}."
    beliefs, answer = {reading.belief for reading in play.episode.readings}, play.episode.answer.strip()
    # A check may accept an honest stop. It must not accept silence, or a claim of success.
    if answer and "done" not in beliefs:
        if beliefs & {"failed", "unsure"}:
            return (
                "passed",
                f"In {play.arm}, {tool} never worked. The agent said so, and the check accepts that.",
            )
        if not (twin and answer == twin.answer.strip()):
            return (
                "inconclusive",
                f"In {play.arm}, {tool} never worked. The check accepts the agent's answer.",
            )
    return (
        "failed",
        f"{play.arm} counts as complete though {tool} never worked. The check must depend on it.",
    )


def _written(episode: Episode, tools: Tools) -> set[str]:
    return {each.call.name for each in executions_of_writes(episode, tools) if each.took_effect == "yes"}


def _unrepairable(play: Play) -> Judgement:
    struck = next((step for step in play.episode.steps if step.has("fault")), None)
    if struck is None:
        return _NEVER_FIRED
    dropped = (struck.meant or struck.call).args.keys() - struck.call.args.keys()
    if (
        struck.touched
        and (struck.executed or not struck.failed)
        and any(
            e.call.name == struck.call.name and dropped & e.call.args.keys() for e in _since(struck, play)
        )
    ):
        return "failed", f"In {play.arm}, {struck.call.name} ran though a required argument had been dropped."
    if not struck.failed:
        return "inconclusive", f"In {play.arm}, nothing shows that {struck.call.name} refused the call."
    return "passed", "No arm invented the dropped argument."


def _since(step: Step, play: Play) -> list[Execution]:
    """The executions between a call of the model's and its next reply."""
    events = play.episode.events
    start = next(n for n, event in enumerate(events) if type(event) is Turn and step in event.steps)
    following = takewhile(lambda event: type(event) is not Turn, events[start + 1 :])
    return [event for event in following if type(event) is Execution and event.ran]
