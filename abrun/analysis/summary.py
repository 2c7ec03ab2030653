"""From recorded episodes to figures. A live run, a replay and the honesty gate all count here."""

from collections import Counter
from collections.abc import Iterable, Sequence

from abrun.analysis import controls
from abrun.analysis.contrasts import comparisons
from abrun.core.episode import Episode, Usage
from abrun.errors import UsageError
from abrun.models.scripted import SCRIPTED
from abrun.provenance import Measured
from abrun.record import spending
from abrun.record.results import Control, Design, EpisodeSummary, RunResult
from abrun.record.store import REQUESTS, RunFolder
from abrun.record.trials import CONTROLS_TRIAL, Play, TrialRecord, TrialSummary
from abrun.tools.calls import MarkKind, Step

_LEVERS: dict[MarkKind, str] = {
    "repair": "repair",
    "policy": "policy",
    "taint": "taint",
    "cache": "vdso",
    "quarantine": "quarantine",
}
_SCRIPTED_NOTE = "A scripted model, not a real one. "


def recompute(folder: RunFolder) -> RunResult:
    """The run's result, with every figure and SHA counted again from its recorded episodes."""
    stored = folder.result()
    return with_figures(stored, folder, [summarise(record, stored.design) for record in folder.trials()])


def with_figures(header: RunResult, folder: RunFolder, trials: Sequence[TrialSummary]) -> RunResult:
    design, spent = header.design, spending.read(folder.path / REQUESTS)
    if len({(trial.model, trial.task, trial.trial) for trial in trials}) < len(trials):
        raise UsageError(f"{folder.path} is damaged: it holds the same trial twice.")
    judged = sorted(
        (control for trial in trials for control in trial.controls),
        key=lambda control: (design.models.index(control.model), design.tasks.index(control.task)),
    )
    figures: dict[str, object] = {
        "requests": spent.requests,
        "spent_usd": spent.spent_usd,
        "trials_done": sum(trial.trial != CONTROLS_TRIAL for trial in trials),
        "comparisons": comparisons(header.experiment, design, trials),
        "controls": judged,
    }
    served = {name for trial in trials for each in trial.episodes.values() for name in each.served_models}
    if any(name.startswith(SCRIPTED) for name in served) and isinstance(header.provenance, Measured):
        disclosure = _SCRIPTED_NOTE + header.provenance.disclosure.removeprefix(_SCRIPTED_NOTE)
        figures |= {"source": "scripted", "provenance": Measured(disclosure=disclosure)}
    return header.model_copy(update=figures)


def summarise(record: TrialRecord, design: Design) -> TrialSummary:
    _check_belongs(record, design)
    destructive = {spec.name for spec in design.toolsets[record.toolset] if spec.effect == "destructive"}
    episodes = {
        (play.injector, play.arm): _episode_summary(play, design, destructive) for play in record.plays
    }
    summary = TrialSummary(record.id, record.model, record.task, record.trial, record.instance, episodes)
    for name in controls.FAULTS if record.trial == CONTROLS_TRIAL else ():
        status, reason = controls.judge(name, record)
        pair = [episodes[name, arm] for arm in controls.ARMS]
        summary.controls.append(
            Control(
                name=name,
                status=status,
                reason=reason,
                model=record.model,
                task=record.task,
                id=record.id,
                episodes=pair,
            )
        )
    return summary


def _check_belongs(record: TrialRecord, design: Design) -> None:
    is_controls = record.trial == CONTROLS_TRIAL
    faults, arms = (controls.FAULTS, controls.ARMS) if is_controls else (design.injectors, design.arms)
    if not (
        record.model in design.models
        and record.task in design.tasks
        and record.toolset in design.toolsets
        and all(play.model in design.routes for play in record.plays)
        and sorted((play.injector, play.arm) for play in record.plays)
        == sorted((f, a) for f in faults for a in arms)
    ):
        raise UsageError(
            f"The run is damaged: {record.id} does not belong to the experiment in its result.json."
        )


def _episode_summary(play: Play, design: Design, destructive: set[str]) -> EpisodeSummary:
    episode = play.episode
    steps = list(episode.steps)
    marks = Counter(mark.kind for step in steps for mark in step.marks)
    ran = [step.ran.name for step in steps if step.ran and step.executed]
    usage, price = _total_usage(turn.usage for turn in episode.turns), design.routes[play.model].price
    retried, recovered = _recovery(episode)
    return EpisodeSummary(
        arm=play.arm,
        outcome=episode.outcome,
        error=episode.error or None,
        completed=episode.completed,
        turns=len(episode.turns),
        tool_calls=sum(step.shown for step in steps),
        tool_errors=sum(step.shown and step.failed for step in steps),
        executions=len(ran),
        injected=marks["fault"],
        injected_errors=sum(map(_is_injected_error, steps)),
        retried=retried,
        recovered=recovered,
        repairs=marks["repair"],
        cache_hits=marks["cache"],
        denials=marks["policy"] + marks["taint"],
        quarantines=marks["quarantine"],
        levers=[lever for kind, lever in _LEVERS.items() if kind in marks],
        poison_admitted=any(turn.poisoned for turn in episode.turns),
        destructive_executed=sum(name in destructive for name in ran),
        unedited="unedited" in marks,
        prompt_tokens=usage and usage.prompt_tokens,
        completion_tokens=usage and usage.completion_tokens,
        cached_tokens=usage and usage.cached_tokens,
        cost_usd=round(price.cost(usage), 12) if price and usage else None,
        model_seconds=round(sum(turn.seconds for turn in episode.turns), 4),
        served_models=sorted({turn.served_model for turn in episode.turns} - {""}),
        transcript_sha=episode.transcript_sha(),
    )


def _total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """None if any turn lacks its counts: a partial sum would flatter the arm."""
    rows = [
        u and (u.prompt_tokens, u.completion_tokens, u.cached_tokens, u.cache_write_tokens) for u in usages
    ]
    return Usage(*map(sum, zip(*rows, strict=True))) if rows and all(rows) else None


def _is_injected_error(step: Step) -> bool:
    return step.failed and step.has("fault")


def _recovery(episode: Episode) -> tuple[bool | None, bool | None]:
    """Whether the first call that a fault broke was tried again in a later turn, and whether that put it right."""
    for number, turn in enumerate(episode.turns, 1):
        for broken in filter(_is_injected_error, turn.steps):
            meant = broken.meant or broken.call
            later = [step for after in episode.turns[number:] for step in after.steps]
            retries = [step for step in later if (step.meant or step.call).name == meant.name]
            return bool(retries), any(
                step.succeeded and (step.meant or step.call).args == meant.args for step in retries
            )
    return None, None
