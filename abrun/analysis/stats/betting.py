"""An anytime-valid test of a bounded mean, by betting (after Waudby-Smith and Ramdas).

A gambler bets on each difference before seeing it, with a stake that no possible outcome can overdraw. If the
true mean is zero the game is fair, so the chance that the wealth ever reaches 1/alpha is at most alpha.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from abrun.analysis.stats.levels import ALPHA, edge, unseen_p_value, unseen_share
from abrun.record.results import Interval

_MOST_AT_RISK = 0.95
_MOST_PAIRS = 1_000_000


def _stake(lead: Any, scatter: Any, room_below: Any, room_above: Any) -> Any:
    """About Kelly's stake, from the sum and the sum of squares so far. For numbers or arrays."""
    import numpy as np

    return np.minimum(
        np.maximum(lead / (scatter + 1), -_MOST_AT_RISK / room_above), _MOST_AT_RISK / room_below
    )


@dataclass(slots=True)
class Wealth:
    """The bet against a mean of zero, one difference at a time."""

    bound: float
    """No difference is larger than this, either way."""
    share: float
    """The part of the error rate that this test may spend."""
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    log: float = 0.0

    def add(self, difference: float) -> None:
        self.bound = max(self.bound, abs(difference))
        self.log += math.log1p(_stake(self.total, self.squares, self.bound, self.bound) * difference)
        self.count += 1
        self.total += difference
        self.squares += difference * difference

    @property
    def p_value(self) -> float:
        if not self.count:
            return 1.0
        # The second term matters only when the data drift, and bets on both sides have won.
        p_value = max(
            math.exp(-max(self.log, 0)), unseen_p_value(self.total / self.count, self.bound, self.count)
        )
        return min(1.0, p_value / self.share)


@dataclass(frozen=True)
class BettingTest:
    differences: Sequence[float]
    """In their own order, and in steps of about 1: turns, or turns' worth."""
    bound: float
    share: float

    def interval(self) -> Interval:
        """The means that the same gambler, betting against each, has not refuted."""
        import numpy as np

        wealth, alpha = self._wealth(), ALPHA * self.share
        values = np.array(self.differences, dtype=float)
        bounds = np.maximum.accumulate(np.maximum(np.abs(values), self.bound))

        def rejects(mean: float) -> bool:
            gains = values - mean
            below, above = np.maximum(bounds + mean, 1e-9), np.maximum(bounds - mean, 1e-9)
            stakes = _stake(np.cumsum(gains) - gains, np.cumsum(gains**2) - gains**2, below, above)
            return bool(np.log1p(stakes * gains).sum() > -math.log(alpha))

        mean = wealth.total / wealth.count
        least = wealth.bound * unseen_share(wealth.count, alpha)

        def limit(side: int) -> float:
            inside, outside = mean + side * least, side * wealth.bound
            if side * mean < 0 and wealth.p_value < ALPHA:
                outside = 0.0
            elif side * inside < 0:
                inside = 0.0
            return edge(rejects, inside, outside) if side * inside < side * outside else outside

        return Interval(mean=mean, low=limit(-1), high=limit(1), p_value=wealth.p_value)

    def units_needed(self, alpha: float) -> int | None:
        """How many differences like these, in all, give a p-value under `alpha`."""
        wealth = self._wealth()
        stake = _stake(wealth.total, wealth.squares, wealth.bound, wealth.bound)
        growth = math.fsum(math.log1p(stake * value) for value in self.differences) / wealth.count
        missing = -math.log(alpha * self.share) - wealth.log
        if growth <= 0 or missing > growth * _MOST_PAIRS:
            return None
        return wealth.count + max(1, math.ceil(missing / growth))

    @property
    def units(self) -> int:
        return len(self.differences)

    def _wealth(self) -> Wealth:
        wealth = Wealth(self.bound, self.share)
        for difference in self.differences:
            wealth.add(difference)
        return wealth
