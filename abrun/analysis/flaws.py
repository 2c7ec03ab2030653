"""What in a run's episodes shows that its figures can't be trusted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from abrun.analysis.trials import TrialSummary
from abrun.errors import nearest
from abrun.record.figures.contrasts import Contrast
from abrun.record.results import RunResult
from abrun.settings import GATE_FAULTS, NO_FAULT, InjectorSettings


def flaws(run: RunResult, trials: Sequence[TrialSummary]) -> list[str]:
    """One sentence for each flaw. `run` must already have its contrasts."""
    cure = (
        "Give --reset a command that puts it back." if run.design.programs else "Set it up anew in `world`."
    )
    shared = next((f"{trial.shared_state} {cure}" for trial in trials if trial.shared_state), None)
    if shared:
        return [shared]
    found = list(_judged_differently(trials))
    if run.state == "finished":
        found += [*_nothing_completes(run, trials), *_nothing_measured(run)]
    return list(dict.fromkeys(found))


def _judged_differently(trials: Sequence[TrialSummary]) -> Iterator[str]:
    seen: dict[tuple[str, str, int], tuple[bool, str]] = {}
    reported = set()
    for trial in trials:
        for condition, behaviour in trial.behaviours.items():
            episode = trial.episodes[condition]
            here = f"{trial.id} ({condition.fault}, {condition.arm})"
            key = (trial.task, trial.instance, behaviour)
            completed, there = seen.setdefault(key, (episode.completed, here))
            if completed != episode.completed and trial.task not in reported:
                reported.add(trial.task)
                yield (
                    f"The check of {trial.task} judged equal transcripts differently, in {there} and {here}. "
                    "Episodes may share state, such as a global or a file: keep it in the world, or reset it "
                    "there and pass --concurrency 1."
                )


def _nothing_completes(run: RunResult, trials: Sequence[TrialSummary]) -> Iterator[str]:
    for task in run.design.tasks:
        clean = [
            episode
            for trial in trials
            for episode in trial.episodes.values()
            if trial.task == task and episode.fault == NO_FAULT and not episode.void
        ]
        if clean and not any(episode.completed for episode in clean):
            first = clean[0]
            why = "It reached the turn cap." if first.outcome == "turn_cap" else first.error or first.reason
            yield (
                f"No clean episode of {task} completed, so a fault has nothing to break. "
                + (f"The first: {why}" if why else "Look at one with `abrun show`.")
            )


def _nothing_measured(run: RunResult) -> Iterator[str]:
    """Faults with no pair that counts. A scan's cells count as one, as do a fault's rates: some may stay empty."""
    if run.scan and not any(harm.pairs or harm.void for harm in run.harms):
        return
    groups: defaultdict[tuple[str, str, str], list[Contrast]] = defaultdict(list)
    for c in (*run.harms, *run.comparisons) or run.clean:
        fault = c.fault if c.rate is None else c.injector
        groups[c.model, c.task, "" if run.scan else fault].append(c)
    some_fired = any(c.pairs for c in run.harms or run.comparisons)
    for (model, task, fault), contrasts in groups.items():
        if any(contrast.pairs for contrast in contrasts):
            continue
        if not any(contrast.not_fired for contrast in contrasts):
            yield f"Every {fault or 'faulted'} pair on {task} with {model} failed outside the arms."
        elif fault and not (need_not_fire(run, contrasts[0].injector) and some_fired):
            yield f"The {fault} fault never fired on {task} with {model}.{_why_it_missed(run, contrasts[0])}"


def need_not_fire(run: RunResult, injector: str) -> bool:
    """Whether the fault came from `all` or a gate's defaults, and not by name. It then need not fit the task."""
    given = run.experiment.injectors
    if run.experiment.gate and given == [InjectorSettings(name=name) for name in GATE_FAULTS]:
        return True
    named = {settings.label for settings in given}
    return "all" in named and injector not in named


def _why_it_missed(run: RunResult, contrast: Contrast) -> str:
    tools, target = [spec.name for specs in run.design.toolsets.values() for spec in specs], contrast.target
    if at := run.design.fault(contrast.fault).at:
        return f" No episode made {at} calls that it fits."
    if target is None:
        return ""
    if tools and target not in tools:  # A program's tools are not known until it has run.
        return f" There is no tool '{target}'. {nearest(target, tools)}"
    return f" It fit no call to {target}."
