"""Whether a mean difference in completion lies above or below a given figure, such as minus a margin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

from abrun.analysis.stats.bounded import evidence
from abrun.analysis.stats.levels import ALPHA, MOST_UNITS, edge, unseen_p_value

Counts = Mapping[float, float]
"""How many units have each mean difference, from −1 to 1."""

# In units. Without it, a true loss of just the margin would clear it more than 6% of the time at some sizes.
_CONTINUITY = 0.25


@dataclass(frozen=True)
class MarginTest:
    """One-sided: for a true mean above the figure (side 1), or below it (−1)."""

    side: int
    alpha: float
    anytime: bool = False
    """It may be asked after every unit."""

    def clears(self, counts: Counts, figure: float) -> bool:
        if not counts:
            return False
        if self.anytime:
            tally = {(value, 1): count for value, count in counts.items()}
            return evidence(tally, figure, 1, self.side) > -math.log(self.alpha)
        if _score(counts, figure, self.side) <= NormalDist().inv_cdf(1 - self.alpha):
            return False
        # On a few units the normal curve is too bold: the worst outcome may just not have come up yet.
        units, total = sum(counts.values()), sum(value * count for value, count in counts.items())
        return unseen_p_value(total / units - figure, 1 + self.side * total / units, units) < ALPHA

    def limit(self, counts: Counts) -> float:
        """The best figure that these units clear."""
        return round(edge(lambda figure: self.clears(counts, figure), self.side, -self.side, 32), 8)

    def units_needed(self, counts: Counts, figure: float) -> int | None:
        """How many units like these, in all, would clear the figure."""
        total = sum(counts.values())

        def enough(units: float) -> bool:
            return self.clears({value: count * units / total for value, count in counts.items()}, figure)

        return math.ceil(edge(enough, 0, MOST_UNITS, 36)) if enough(MOST_UNITS) else None


def _score(counts: Counts, mean: float, side: int) -> float:
    """Tango's score statistic, extended from wins and losses to each instance's mean.

    Its variance is that of the likeliest distribution with this mean, which may put weight on a loss never seen.
    """
    gains = [(side * (value - mean), count) for value, count in counts.items()]
    lead = sum(gain * count for gain, count in gains)
    if lead <= _CONTINUITY:
        return 0.0

    def past_likeliest(tilt: float) -> bool:
        return sum(count * gain / (1 + tilt * gain) for gain, count in gains) < 0

    # That distribution weights a unit by 1 / (1 + tilt × gain), and its total's variance comes to lead / tilt.
    tilt = edge(past_likeliest, 0.0, 1 / (1 + side * mean), 30)
    return (lead - _CONTINUITY) * math.sqrt(tilt / lead)
