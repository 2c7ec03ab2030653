"""The gate's test: no loss against a loss of the margin. It is a generalised sequential probability ratio test."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from abrun.analysis.stats.levels import ALPHA, bisect
from abrun.analysis.stats.sequential import best_stake, log_wealth, p_value

# Evidence is a log-likelihood ratio. One of log(1 / p) comes about by chance in a share p of runs, or a little less.
TO_PASS = math.log(1 / 0.045)
_TO_PASS_A_SMALL_LOSS = math.log(1 / 0.004)
"""A real loss of about half the margin fits neither side of the test, and would keep it undecided for ever."""


class Changes(NamedTuple):
    """Pairs, by the later arm's yes or no minus the first arm's."""

    down: int = 0
    level: int = 0
    up: int = 0

    @staticmethod
    def of(counts: Iterable[tuple[int | None, int]]) -> "Changes":
        """From changes of −1, 0 and 1, each with its count. None is left out."""
        totals = [0, 0, 0]
        for change, count in counts:
            if change is not None:
                totals[change + 1] += count
        return Changes(*totals)

    @property
    def mean(self) -> float:
        return (self.up - self.down) / max(sum(self), 1)

    def lean(self, margin: float) -> float:
        """The evidence for no loss or, if negative, for a loss of the margin or more."""
        return (self.against(-margin) if self.mean > -margin else 0.0) - self.against(0.0)

    def rules_out(self, margin: float) -> bool:
        small_loss = self.mean > -margin and self.against(-margin) >= _TO_PASS_A_SMALL_LOSS
        return small_loss or self.lean(margin) >= TO_PASS

    def against(self, mean: float) -> float:
        """The evidence that the true mean is not this one."""
        return _evidence_against(self, mean)

    def limit(self, side: int) -> float:
        """The mean's lower (side 1) or upper (−1) bound, which holds wherever a run stops."""

        def refuted(mean: float) -> bool:
            return p_value(self._gains(mean, side), 1 + side * mean) < ALPHA

        return round(bisect(refuted, self.mean, -side, 20), 5)

    def _gains(self, mean: float, side: int) -> list[tuple[float, float]]:
        return [(side * (change - mean), count) for change, count in enumerate(self, -1) if count]


@lru_cache(maxsize=1024)  # A verdict asks the same thing several times.
def _evidence_against(changes: Changes, mean: float) -> float:
    side = 1 if changes.mean > mean else -1
    gains = changes._gains(mean, side)
    return max(log_wealth(gains, best_stake(gains, 1 + side * mean)), 0.0)


def alike_pairs_worth(evidence: float, margin: float) -> int:
    """How many pairs with no change give this much evidence against a loss of the margin."""
    return math.ceil(evidence / -math.log1p(-margin))
