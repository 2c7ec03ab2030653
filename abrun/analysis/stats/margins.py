"""Whether a mean difference in completion lies above or below a given figure, such as minus a margin."""

import math
from collections import Counter
from statistics import NormalDist

from abrun.analysis.stats.levels import edge

# In units. Without it, 25 pairs that agree would clear a margin of 0.1, as 7% of true losses of 0.1 do too.
_CONTINUITY = 0.25


def score_p_value(differences: Counter[float], mean: float, side: int) -> float:
    """One-sided, against a true mean of `mean`: for one above it (side 1) or below (−1).

    This is Tango's score test, extended from wins and losses to each instance's mean. The variance is that of
    the likeliest distribution on −1 to 1 with that mean, which may put weight on a loss that was never seen.
    """
    gains = [(side * (value - mean), count) for value, count in differences.items()]
    lead = sum(gain * count for gain, count in gains)
    if lead <= _CONTINUITY:
        return 1.0

    def past_likeliest(tilt: float) -> bool:
        return sum(count * gain / (1 + tilt * gain) for gain, count in gains) < 0

    # That distribution weights a unit by 1 / (1 + tilt × gain), and its total's variance comes to lead / tilt.
    tilt = edge(past_likeliest, 0.0, 1 / (1 + side * mean), 30)
    return NormalDist().cdf(-(lead - _CONTINUITY) * math.sqrt(tilt / lead))
