"""What is measured of an episode. Every contrast is one of these, on one side minus the other."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from abrun.record.figures.episodes import EpisodeSummary


@dataclass(frozen=True)
class Metric:
    of: Callable[[EpisodeSummary], float | None]
    needs_completion: bool = False
    """It is compared only where both episodes completed, since giving up early is cheap."""
    binary: bool = False

    def bound(self, max_turns: int) -> int | None:
        """The largest difference that a pair can have, if there is one."""
        if self is TURNS:
            return max(max_turns - 1, 1)
        return 1 if self.binary else None


def tokens(episode: EpisodeSummary) -> int | None:
    if episode.prompt_tokens is None or episode.completion_tokens is None:
        return None
    return episode.prompt_tokens + episode.completion_tokens


def _net_repeat(episode: EpisodeSummary) -> int | None:
    """1 for a repeated write, minus 1 for a repeat by chance, so that fresh replies alone don't look worse."""
    return None if episode.repeated_writes is None else bool(episode.repeated_writes) - episode.spared_a_write


def score(name: str) -> Metric:
    return Metric(lambda episode: episode.scores.get(name))


TURNS = Metric(attrgetter("turns"), needs_completion=True)
COMPLETION = Metric(attrgetter("fair_completed"), binary=True)
REPEATED_WRITE = Metric(_net_repeat, binary=True)
METRICS = {
    "turn_delta": TURNS,
    "token_delta": Metric(tokens, needs_completion=True),
    "cost_delta": Metric(attrgetter("cost_usd"), needs_completion=True),
    "seconds_delta": Metric(attrgetter("model_seconds"), needs_completion=True),
    "wall_delta": Metric(attrgetter("wall_seconds"), needs_completion=True),
    "completion_delta": COMPLETION,
    "repeated_writes_delta": REPEATED_WRITE,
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
