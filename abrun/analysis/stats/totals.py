"""One arm's counts and means."""

import math
from collections import Counter
from collections.abc import Sequence

from abrun.record.results import ArmSummary, EpisodeSummary


def tokens(episode: EpisodeSummary) -> int | None:
    if episode.prompt_tokens is None or episode.completion_tokens is None:
        return None
    return episode.prompt_tokens + episode.completion_tokens


def known(values: Sequence[float | None]) -> list[float]:
    """All of the values, or none if one is unknown: the rest would be no fair sample."""
    numbers = [value for value in values if value is not None]
    return numbers if len(numbers) == len(values) else []


def _mean(values: Sequence[float | None]) -> float | None:
    numbers = known(values)
    return math.fsum(numbers) / len(numbers) if numbers else None


def arm_summary(arm: str, episodes: Sequence[EpisodeSummary], gated: Sequence[EpisodeSummary]) -> ArmSummary:
    met_error = [e for e in episodes if e.injected_errors]
    return ArmSummary(
        arm=arm,
        episodes=len(episodes),
        completed=sum(e.completed for e in episodes),
        outcomes=dict(sorted(Counter(e.outcome for e in episodes).items())),
        met_error=len(met_error),
        retried=sum(bool(e.retried) for e in met_error),
        recovered=sum(bool(e.recovered) for e in met_error),
        poison_admitted=sum(e.poison_admitted for e in episodes),
        destructive_executed=sum(e.destructive_executed > 0 for e in episodes),
        turns=_mean([e.turns for e in episodes]),
        turns_when_both_completed=_mean([e.turns for e in gated]),
        tool_errors=_mean([e.tool_errors for e in episodes]),
        executions=_mean([e.executions for e in episodes]),
        repairs=_mean([e.repairs for e in episodes]),
        cache_hits=_mean([e.cache_hits for e in episodes]),
        denials=_mean([e.denials for e in episodes]),
        quarantines=_mean([e.quarantines for e in episodes]),
        tokens=_mean([tokens(e) for e in episodes]),
        cost_usd=_mean([e.cost_usd for e in episodes]),
        model_seconds=_mean([e.model_seconds for e in episodes]),
    )
