"""Counts and means of one condition at a time: a side of a contrast, clean episodes, and a curve's points."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import get_args

from abrun.analysis.metrics import count, mean, tokens
from abrun.analysis.stats import pass_k, rate_interval
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.contrasts import CleanEpisodes, Curve, CurvePoint, SideTotals
from abrun.record.figures.episodes import EpisodeSummary, Pair
from abrun.record.figures.symptoms import Symptom
from abrun.record.results import Design
from abrun.record.trials import Condition
from abrun.settings import NO_FAULT

_MEANS = (
    "turns",
    "tool_errors",
    "executions",
    "repairs",
    "cache_hits",
    "denials",
    "quarantines",
    "cost_usd",
    "model_seconds",
    "wall_seconds",
    "user_turns",
)


def totals(condition: Condition, pairs: Sequence[Pair], side: int) -> SideTotals:
    episodes = [pair.episodes[side] for pair in pairs]
    struck = [e for e in episodes if e.injected]
    recoverable = sum(
        e.recovered is not None if e.placebo_completed is None else e.placebo_completed for e in struck
    )
    met_error = count(e.injected_errors for e in episodes)
    reliability = pass_k([e.completed for e in episodes], [pair.instance for pair in pairs]) if pairs else {}
    return SideTotals(
        arm=condition.arm,
        fault=condition.fault,
        episodes=len(episodes),
        completed=sum(e.completed for e in episodes),
        pass_k=reliability if len(reliability) > 1 else {},
        outcomes=dict(sorted(Counter(e.outcome for e in episodes).items())),
        symptoms=by_symptom(e.symptom for e in episodes),
        placebos=sum(e.placebo is not None for e in episodes),
        placebo_symptoms=by_symptom(e.placebo_symptom for e in episodes),
        met_error=met_error,
        retried=None if met_error is None else count(e.retried for e in episodes if e.injected_errors),
        recoverable=recoverable,
        # Not pair by pair: an arm that takes over its twin's replies would then be spared all bad luck.
        recovered=min(recoverable, sum(e.fair_completed for e in struck)),
        repeated_writes=count(
            None if e.repeated_writes is None else len(e.repeated_writes) for e in episodes
        ),
        poison_admitted=sum(e.poison_admitted for e in episodes),
        destructive_executed=count(e.destructive_executed for e in episodes),
        turns_when_both_completed=mean([pair.episodes[side].turns for pair in pairs if pair.comparable]),
        tokens=mean([tokens(e) for e in episodes]),
        user_cost_usd=mean([e.user_cost_usd if e.user_turns else 0 for e in episodes])
        if any(e.user_turns for e in episodes)
        else None,
        scores={name: mean([e.scores.get(name) for e in episodes]) for name in score_names(pairs)},
        **{name: mean([getattr(e, name) for e in episodes]) for name in _MEANS},
    )


def by_symptom(symptoms: Iterable[Symptom | None]) -> dict[Symptom, int]:
    """The worst first."""
    counts = Counter(symptoms)
    return {name: counts[name] for name in get_args(Symptom) if counts[name]}


def clean_episodes(
    model: str, task: str, arms: Sequence[str], trials: Sequence[TrialSummary]
) -> Iterator[CleanEpisodes]:
    for arm in arms:
        if episodes := _played(Condition(NO_FAULT, arm), trials)[0]:
            capped = [e for e in episodes if e.outcome == "turn_cap"]
            yield CleanEpisodes(
                model=model,
                task=task,
                arm=arm,
                episodes=len(episodes),
                completed=sum(e.completed for e in episodes),
                capped=len(capped),
                capped_error=next((e.error for e in capped if e.error), None),
            )


def curves(design: Design, model: str, task: str, trials: Sequence[TrialSummary]) -> Iterator[Curve]:
    """Completion against the rate of a fault, for each fault that was played at a rate."""
    rates: defaultdict[tuple[str, str | None], dict[float, str]] = defaultdict(lambda: {0.0: NO_FAULT})
    for label, fault in design.about_faults.items():
        if fault.rate:
            rates[fault.injector, fault.target][fault.rate] = label
    for ((injector, target), labels), arm in product(rates.items(), design.arms):
        points = []
        for rate, label in sorted(labels.items()):
            episodes, instances = _played(Condition(label, arm), trials)
            if done := [episode.completed for episode in episodes]:
                low, high = rate_interval(done, instances if design.instances[task] > 1 else None)
                points.append(
                    CurvePoint(rate=rate, episodes=len(done), completed=sum(done), low=low, high=high)
                )
        if len(points) > 1:
            yield Curve(model=model, task=task, injector=injector, target=target, arm=arm, points=points)


def score_names(pairs: Sequence[Pair]) -> list[str]:
    return sorted({name for pair in pairs for episode in pair.episodes for name in episode.scores})


def _played(condition: Condition, trials: Sequence[TrialSummary]) -> tuple[list[EpisodeSummary], list[str]]:
    """The condition's episodes that are not void, and the instance of each."""
    own = [t for t in trials if condition in t.episodes and not t.episodes[condition].void]
    return [trial.episodes[condition] for trial in own], [trial.instance for trial in own]
