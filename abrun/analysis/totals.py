"""One side of a contrast: its counts and means."""

from collections import Counter
from collections.abc import Iterator, Sequence

from abrun.analysis.metrics import count, mean, repeated_a_write, tokens
from abrun.analysis.stats import pass_k
from abrun.core.episode import VOID_OUTCOMES
from abrun.record.figures import CleanEpisodes, Pair, Totals
from abrun.record.trials import Condition, TrialSummary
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


def totals(condition: Condition, pairs: Sequence[Pair], side: int) -> Totals:
    episodes = [pair.episodes[side] for pair in pairs]
    met_error = count(e.injected_errors for e in episodes)
    reliability = pass_k([e.completed for e in episodes], [pair.instance for pair in pairs]) if pairs else {}
    return Totals(
        arm=condition.arm,
        fault=condition.fault,
        episodes=len(episodes),
        completed=sum(e.completed for e in episodes),
        pass_k=reliability if len(reliability) > 1 else {},
        outcomes=dict(sorted(Counter(e.outcome for e in episodes).items())),
        met_error=met_error,
        retried=None if met_error is None else count(e.retried for e in episodes if e.injected_errors),
        recoverable=sum(e.recovered is not None for e in episodes),
        recovered=sum(bool(e.recovered) for e in episodes),
        repeated_writes=count(map(repeated_a_write, episodes)),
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


def clean_episodes(
    model: str, task: str, arms: Sequence[str], trials: Sequence[TrialSummary]
) -> Iterator[CleanEpisodes]:
    for arm in arms:
        played = (trial.episodes.get(Condition(NO_FAULT, arm)) for trial in trials)
        if episodes := [e for e in played if e and e.outcome not in VOID_OUTCOMES]:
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


def score_names(pairs: Sequence[Pair]) -> list[str]:
    return sorted({name for pair in pairs for episode in pair.episodes for name in episode.scores})
