"""What is measured of an episode. Every contrast is one of these, on one side minus the other."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from abrun.record.figures import EpisodeSummary


@dataclass(frozen=True)
class Metric:
    of: Callable[[EpisodeSummary], float | None]
    gated: bool = False
    """It is compared only where both episodes completed, since giving up early is cheap."""
    binary: bool = False


def tokens(episode: EpisodeSummary) -> int | None:
    if episode.prompt_tokens is None or episode.completion_tokens is None:
        return None
    return episode.prompt_tokens + episode.completion_tokens


def repeated_a_write(episode: EpisodeSummary) -> bool | None:
    return None if episode.repeated_writes is None else bool(episode.repeated_writes)


def score(name: str) -> Metric:
    return Metric(lambda episode: episode.scores.get(name))


TURNS = Metric(attrgetter("turns"), gated=True)
COMPLETION = Metric(attrgetter("completed"), binary=True)
METRICS = {
    "turn_delta": TURNS,
    "token_delta": Metric(tokens, gated=True),
    "cost_delta": Metric(attrgetter("cost_usd"), gated=True),
    "seconds_delta": Metric(attrgetter("model_seconds"), gated=True),
    "wall_delta": Metric(attrgetter("wall_seconds"), gated=True),
    "completion_delta": COMPLETION,
    "repeated_writes_delta": Metric(repeated_a_write, binary=True),
}
"""By their keys in a contrast."""


def known(values: Sequence[float | None]) -> list[float]:
    """All of the values, or none if one is unknown: the rest would be no fair sample."""
    numbers = [value for value in values if value is not None]
    return numbers if len(numbers) == len(values) else []


def mean(values: Sequence[float | None]) -> float | None:
    numbers = known(values)
    return math.fsum(numbers) / len(numbers) if numbers else None


def count(values: Iterable[float | None]) -> int | None:
    """How many are not zero, if all are known."""
    listed = list(values)
    return None if None in listed else sum(map(bool, listed))
