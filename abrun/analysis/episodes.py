"""From a trial's transcripts to its counts. These are evidence: no statistic enters here."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, dropwhile

from abrun.analysis import controls, notes
from abrun.analysis.chance import shared_state
from abrun.analysis.fresh import calls_made, without_fresh_values
from abrun.analysis.metrics import known
from abrun.analysis.trials import TrialSummary, Twinned
from abrun.analysis.versions import Versions
from abrun.analysis.writes import Variation, executions_of_writes
from abrun.core.episode import Episode, Turn, Usage
from abrun.errors import UsageError
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.results import Design, RunResult
from abrun.record.trials import Play, TrialRecord, is_fault
from abrun.settings import NO_FAULT
from abrun.tools.calls import MarkKind, Step
from abrun.tools.spec import ToolSpec

_LEVERS: dict[MarkKind, str] = {
    "repair": "repair",
    "policy": "policy",
    "taint": "taint",
    "cache": "vdso",
    "quarantine": "quarantine",
}


def summarise(record: TrialRecord, run: RunResult) -> TrialSummary:
    """A trial's counts and symptoms, by its own placebos. `diagnose` later revises them by the whole run's."""
    _check_belongs(record, run)
    design, tools = run.design, {spec.name: spec for spec in run.design.toolsets[record.toolset]}
    plays = {play.condition: play for play in record.plays}
    clean_steps = [step for play in record.plays if play.fault == NO_FAULT for step in play.episode.calls]
    episodes = [play.episode for play in record.plays]
    trial = TrialSummary(
        record.id,
        record.model,
        record.task,
        record.trial,
        record.instance,
        record.toolset,
        {condition: _episode_summary(play, design, tools) for condition, play in plays.items()},
        {condition: Twinned(play, plays, tools, run.experiment.pairing) for condition, play in plays.items()},
        behaviours={c: _behaviour(play, design) for c, play in plays.items() if play.episode.checked},
        called=tuple(dict.fromkeys(step.call.name for step in clean_steps if step.call.name in tools)),
        writes_run=Counter(
            write.call.name for each in episodes for write in executions_of_writes(each, tools)
        ),
        judge_requests=len({turn.request for each in episodes for turn in each.judge_turns}),
    )
    if run.experiment.margin is None:
        trial.teach(variation := Variation())
        trial.clean_writes = {
            play.arm: {write.call.name for write in executions_of_writes(play.episode, tools)}
            for play in record.plays
            if play.fault == NO_FAULT and not play.episode.checked
        }
    else:
        trial.versions = Versions.of(record.plays, tools)
        variation = trial.versions.variation
    trial.diagnose(variation)
    trial.notes = (
        *notes.of_writes_left_out(trial),
        *notes.of_trial(record, trial.episodes, tools, bool(design.programs)),
    )
    trial.shared_state = shared_state(trial)
    if run.experiment.controls:
        trial.controls = controls.judge(record, trial.episodes, tools, run)
    if run.experiment.scan:
        others = tools.keys() - trial.called
        trial.revealed = {c: own for c, play in plays.items() if (own := _revealed(play.episode, others))}
    return trial


def _revealed(episode: Episode, others: set[str]) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for step in episode.calls:
        if (name := (step.meant or step.call).name) in others:
            found[name] = found.get(name, False) or step.has("fault")
    return found


def _check_belongs(record: TrialRecord, run: RunResult) -> None:
    design, played = run.design, [play.condition for play in record.plays]
    faults = {*design.injectors, *([NO_FAULT] if design.twins else [])}
    wanted = {(f, arm) for f in ([NO_FAULT] if run.experiment.scan else faults) for arm in design.arms}
    cells = tuple(f"{fault}@" for fault in design.injectors) if run.experiment.scan else ()
    expected = all(
        arm in design.arms and (fault in faults or not is_fault(fault) or fault.startswith(cells))
        for fault, arm in played
    )
    if not (
        record.model in design.models
        and record.task in design.tasks
        and record.toolset in design.toolsets
        and all(play.model in design.routes for play in record.plays)
        and len(set(played)) == len(played)
        and (record.only_controls or (expected and wanted <= set(played)))
    ):
        raise UsageError(
            f"The run is damaged: {record.id} does not belong to the experiment in its result.json."
        )


def _episode_summary(play: Play, design: Design, tools: Mapping[str, ToolSpec]) -> EpisodeSummary:
    episode = play.episode
    steps, seen = list(episode.calls), episode.observed
    marks = Counter(mark.kind for mark in chain(episode.marks, *(step.marks for step in steps)))
    ran = [execution.call.name for execution in episode.executions]
    usage, users_usage = _total_usage(episode.turns), _total_usage(episode.user_turns)
    forms = sorted({turn.form for turn in episode.turns} - {""})
    errors = sum(map(_is_injected_error, steps)) + sum(mark.kind == "fault" for mark in episode.marks)
    return EpisodeSummary(
        arm=play.arm,
        fault=play.fault,
        outcome=episode.outcome,
        error=episode.error or None,
        completed=episode.completed,
        checked=episode.checked,
        excused=play.lasting,
        reason=episode.reason or None,
        scores=episode.scores,
        turns=len(episode.turns),
        tool_calls=sum(step.shown for step in steps),
        tool_errors=_tool_errors(steps) if seen else None,
        executions=len(ran) if seen else None,
        injected=marks["fault"],
        struck=next(((step.meant or step.call).name for step in steps if step.has("fault")), None),
        injected_errors=errors if seen or errors or not marks["fault"] else None,
        retried=_retried(episode, steps),
        recovered=None,
        repairs=marks["repair"],
        cache_hits=marks["cache"],
        denials=marks["policy"] + marks["taint"],
        quarantines=marks["quarantine"],
        levers=[lever for kind, lever in _LEVERS.items() if kind in marks],
        poison_admitted=any(turn.poisoned for turn in episode.turns),
        destructive_executed=sum(n in tools and tools[n].effect == "destructive" for n in ran)
        if seen
        else None,
        unedited="unedited" in marks or any("unedited" in form for form in forms),
        form=", ".join(forms) or None,
        prompt_tokens=usage and usage.prompt_tokens,
        completion_tokens=usage and usage.completion_tokens,
        cached_tokens=usage and usage.cached_tokens,
        cost_usd=_cost(design, play.model, episode.turns),
        model_seconds=round(sum(turn.seconds for turn in episode.turns), 4),
        wall_seconds=episode.seconds,
        user_turns=len(episode.user_turns),
        user_tokens=users_usage and users_usage.prompt_tokens + users_usage.completion_tokens,
        user_cost_usd=_cost(design, play.user_model or play.model, episode.user_turns),
        judge_turns=len(episode.judge_turns),
        judge_cost_usd=_cost(design, play.judge_model or play.model, episode.judge_turns),
        served_models=sorted({turn.served_model for turn in episode.turns} - {""}),
        transcript_sha=episode.transcript_sha(),
    )


def _cost(design: Design, model: str, turns: Sequence[Turn]) -> float | None:
    """Turn by turn, since the length of each prompt sets its tier. None if any turn lacks its counts."""
    price = design.routes[model].price
    costs = known([price.cost(turn.usage) if turn.usage else None for turn in turns]) if price else []
    return round(math.fsum(costs), 12) if costs else None


def _total_usage(turns: Iterable[Turn]) -> Usage | None:
    """None if any turn lacks its counts: a partial sum would flatter the arm."""
    usages = (turn.usage for turn in turns)
    rows = [
        u and (u.prompt_tokens, u.completion_tokens, u.cached_tokens, u.cache_write_tokens) for u in usages
    ]
    return Usage(*map(sum, zip(*rows, strict=True))) if rows and all(rows) else None


def _is_injected_error(step: Step) -> bool:
    return step.failed and step.has("fault")


def _tool_errors(steps: Sequence[Step]) -> int:
    """A program may pass an error on to its model or keep it to itself, so each tool counts whichever met more."""
    of_model = Counter(step.call.name for step in steps if step.failed and step.shown)
    of_program = Counter(step.call.name for step in steps if step.failed and not (step.shown or step.meant))
    return (of_model | of_program).total()


def _retried(episode: Episode, steps: Sequence[Step]) -> bool | None:
    """Whether the first tool that a fault broke was called again. A call made beside it is no retry."""
    broken = next(filter(_is_injected_error, steps), None)
    if broken is None:
        return None
    beside = next((turn.steps for turn in episode.turns if any(s is broken for s in turn.steps)), [])
    later = list(dropwhile(lambda step: step is not broken, steps))[1:]
    name = (broken.meant or broken.call).name
    return any((s.meant or s.call).name == name and not any(s is each for each in beside) for s in later)


def _behaviour(play: Play, design: Design) -> int:
    """A hash of the transcript, of the calls that ran with their effects, and of a program's condition.

    Effects count because a timeout and a lost reply give the same transcript.
    """
    episode = play.episode
    neutral = without_fresh_values(episode)
    said = [(turn.user, neutral(turn.text), turn.form, len(turn.steps)) for turn in episode.turns]
    steps, calls = episode.steps, calls_made(episode, neutral)
    results = [step.result and (neutral(step.result.content), step.result.is_error) for step in steps]
    arm = design.about_arms.get(play.arm)
    program = play.condition if arm and arm.agent else None
    return hash((episode.system, episode.prompt, *said, calls, *results, episode.outcome, program))
