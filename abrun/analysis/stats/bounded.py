"""What holds for the mean of any values within a bound, at any number of looks.

Gamblers bet that the mean is above some figure, each with a fixed part of what they could afford to lose. If it
is not, the chance that their pooled wealth ever grows by 1/alpha is at most alpha (Ville's inequality).
"""

import math
from collections import Counter
from collections.abc import Mapping

from abrun.analysis.stats.levels import edge
from abrun.analysis.stats.units import Units

Tally = Mapping[tuple[float, int], float]
"""How many units have each sum and size."""

# Each gambler's part at risk, and share of the pool. Pairs mostly agree, which suits the boldest.
_GAMBLERS = ((0.999, 0.4), (0.6, 0.25), (0.3, 0.15), (0.15, 0.1), (0.06, 0.06), (0.02, 0.04))


def evidence(tally: Tally, mean: float, bound: float, side: int) -> float:
    """The logarithm of the wealth from betting that the true mean is above `mean` (side 1) or below (−1)."""
    worst_loss = (bound + side * mean) * max(size for _, size in tally)
    gains = [(side * (total - size * mean) / worst_loss, count) for (total, size), count in tally.items()]
    logs = [
        math.log(share) + sum(count * math.log1p(risk * gain) for gain, count in gains)
        for risk, share in _GAMBLERS
    ]
    richest = max(logs)
    return richest + math.log(sum(math.exp(log - richest) for log in logs))


def worst_case(units: Units, bound: float, alpha: float) -> tuple[float, float]:
    """The means that no bet has refuted."""
    tally, enough = Counter(zip(units.sums, units.sizes, strict=True)), math.log(2 / alpha)

    def limit(side: int) -> float:
        if side * units.mean <= -bound * (1 - 1e-6):
            return -side * bound
        return edge(lambda mean: evidence(tally, mean, bound, side) > enough, units.mean, -side * bound, 22)

    return limit(1), limit(-1)
