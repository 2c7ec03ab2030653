"""An anytime-valid test of a bounded mean, by betting (after Waudby-Smith and Ramdas).

A gambler bets on each difference before seeing it, with a stake that no possible outcome can overdraw. If the
true mean is zero the game is fair, so the chance that the wealth ever reaches 1/alpha is at most alpha.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from abrun.analysis.stats.levels import ALPHA, edge, unseen_p_value, unseen_share

_MOST_AT_RISK = 0.95
_MOST_STEPS = 11


def reach(bound: float | None, step: float) -> float:
    """The largest difference that a bet plans for, until it meets a larger one.

    The pairs needed grow in step with it, so a generous turn cap must not set it. Between equal arms the game
    is fair whatever it is, since each sign is as likely as the other.
    """
    return min(bound or math.inf, _MOST_STEPS * step)


@dataclass(slots=True)
class Wealth:
    """The bet against a mean of zero, one difference at a time."""

    bound: float
    """No difference is larger than this, either way."""
    share: float
    """The part of the error rate that this test may spend."""
    step: float = 1
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    log: float = 0.0

    @property
    def stake(self) -> float:
        """About Kelly's stake, from the sum and the sum of squares so far."""
        most = _MOST_AT_RISK / self.bound
        return max(-most, min(most, self.total / (self.squares + self.step**2)))

    def add(self, difference: float) -> None:
        self.bound = max(self.bound, abs(difference))
        self.log += math.log1p(self.stake * difference)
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


def anytime(
    differences: Sequence[float], bound: float, share: float, step: float
) -> tuple[float, float, float]:
    """The lowest and highest mean that the gambler, betting against each, has not refuted; and the p-value."""
    import numpy as np

    wealth, alpha = Wealth(bound, share, step), ALPHA * share
    for difference in differences:
        wealth.add(difference)
    values = np.array(differences, dtype=float)
    bounds = np.maximum.accumulate(np.maximum(np.abs(values), bound))

    def rejects(mean: float) -> bool:
        gains = values - mean
        below, above = np.maximum(bounds + mean, 1e-9), np.maximum(bounds - mean, 1e-9)
        kelly = (np.cumsum(gains) - gains) / (np.cumsum(gains**2) - gains**2 + step**2)
        stakes = np.clip(kelly, -_MOST_AT_RISK / above, _MOST_AT_RISK / below)
        return bool(np.log1p(stakes * gains).sum() > -math.log(alpha))

    mean = wealth.total / wealth.count
    least = wealth.bound * unseen_share(wealth.count, alpha)

    def limit(side: int) -> float:
        inside, outside = mean + side * least, side * wealth.bound
        if side * mean < 0 and wealth.p_value < ALPHA:
            outside = 0.0
        elif side * inside < 0:
            inside = 0.0
        return edge(rejects, inside, outside, 24) if side * inside < side * outside else outside

    return limit(-1), limit(1), wealth.p_value
