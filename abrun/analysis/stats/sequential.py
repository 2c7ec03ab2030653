"""The sequential test: a test of a bounded mean that stays valid however often its result is looked at.

It works by betting (after Waudby-Smith and Ramdas). A unit's gain is how far it lies above the mean under test,
and a stake on it multiplies our wealth by 1 + stake × gain. If the true mean is no higher, the game doesn't favour
us, so the chance that the wealth ever grows k-fold is at most 1/k. One over the wealth is thus a p-value.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from abrun.analysis.stats.levels import bisect

Gains = Collection[tuple[float, float]]
"""A tally: each gain, with the number of units that had it."""

# The wealth starts divided between these stakes, since the best one isn't known. Large stakes win when units
# mostly agree, and small ones when the effect is small. A stake is lowered until no single loss can take all of it.
_STAKES = {math.inf: 0.35, 0.7: 0.35, 0.25: 0.15, 0.07: 0.1, 0.02: 0.05}
_MOST_AT_RISK = 0.999
_USUAL_BOUND = 11


def log_wealth(gains: Gains, stake: float) -> float:
    """At `best_stake`, this is the log-likelihood ratio of the likeliest mean against the mean under test."""
    return sum(count * math.log1p(stake * gain) for gain, count in gains)


def best_stake(gains: Gains, worst_loss: float) -> float:
    """The stake that would have won the most. It is about 0 if the gains add up to a loss."""

    def too_high(stake: float) -> bool:
        return sum(count * gain / (1 + stake * gain) for gain, count in gains) < 0

    return bisect(too_high, 0.0, 1 / worst_loss)


def p_value(gains: Gains, worst_loss: float, stakes: Mapping[float, float] = _STAKES) -> float:
    """Small if the mean gain is above zero. No unit may be able to lose more than `worst_loss`."""
    highest = _MOST_AT_RISK / max(worst_loss, 1e-9)
    logs = [math.log(part) + log_wealth(gains, min(stake, highest)) for stake, part in stakes.items()]
    richest = max(logs)  # Taken out of the sum, so that no wealth overflows.
    log_total = richest + math.log(sum(math.exp(log - richest) for log in logs))
    return math.exp(-max(log_total, 0))


class TwoSidedTest:
    """Bets on each difference falling on the same side of `mean` as the sum of those before it.

    A larger bound takes more pairs, so a generous turn cap, or a metric with no bound, must not set it. The test
    assumes `_USUAL_BOUND` at most, until it meets a larger difference.
    """

    def __init__(self, bound: float | None, mean: float = 0.0) -> None:
        self.bound = min(bound or math.inf, _USUAL_BOUND)
        self._mean, self._total, self._scale = mean, 0.0, 1.0
        self._worst_loss = self.bound + abs(mean)
        self._gains: defaultdict[float, int] = defaultdict(int)

    def add(self, *differences: float) -> None:
        for difference in differences:
            if abs(difference) > self.bound:
                # It lowers its own stake and all later ones. That is blind to its sign, so the bet stays fair.
                self.bound = abs(difference)
                self._scale = self._worst_loss / (self.bound + abs(self._mean))
            gain = difference - self._mean
            if self._total:
                self._gains[self._scale * (gain if self._total > 0 else -gain)] += 1
            self._total += gain

    @property
    def p_value(self) -> float:
        # Early wins at a high stake are no finding if a large difference has since cancelled their sum.
        least = math.exp(-abs(self._total) / (self.bound + abs(self._mean)))
        return max(least, p_value(self._gains.items(), self._worst_loss))
