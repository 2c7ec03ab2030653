"""Whether a mean difference in completion lies above or below a threshold, such as minus a margin."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import NormalDist

from abrun.analysis.stats.levels import ALPHA, MOST_UNITS, bisect, unseen_share
from abrun.analysis.stats.sequential import best_stake, p_value

# In units. Without it, a true loss of just the margin would pass more than 6% of the time at some sizes.
_CONTINUITY = 0.25


@dataclass
class MarginTest:
    side: int
    """1 to show that the true mean is above the threshold, or −1 below it."""
    alpha: float
    sequential: bool = False
    """Whether it may be asked after every unit. If not, it is Tango's score test, which needs fewer."""
    counts: dict[float, float] = field(default_factory=dict)
    """How many units have each mean difference, from −1 to 1."""

    @property
    def units(self) -> float:
        return sum(self.counts.values())

    def add(self, means: Iterable[float]) -> None:
        for mean in means:
            self.counts[mean] = self.counts.get(mean, 0) + 1

    def clears(self, threshold: float) -> bool:
        gains = [(self.side * (value - threshold), count) for value, count in self.counts.items()]
        worst_loss = 1 + self.side * threshold
        if self.sequential:
            return p_value(gains, worst_loss) < self.alpha
        lead, units = sum(gain * count for gain, count in gains), self.units
        # On a few units the normal curve is too bold: the worst outcome may just not have come up yet.
        if lead <= _CONTINUITY or lead / (lead + units * worst_loss) <= unseen_share(units, ALPHA):
            return False
        # The total's variance, in the likeliest distribution whose mean is the threshold.
        variance = lead / best_stake(gains, worst_loss)
        return (lead - _CONTINUITY) / math.sqrt(variance) > NormalDist().inv_cdf(1 - self.alpha)

    def limit(self) -> float:
        """The strictest threshold that these units clear."""
        return round(bisect(self.clears, self.side, -self.side), 8)

    def units_needed(self, threshold: float) -> int | None:
        """How many units like these, in all, would clear the threshold."""

        def enough(units: float) -> bool:
            scaled = {value: count * units / self.units for value, count in self.counts.items()}
            return replace(self, counts=scaled).clears(threshold)

        return math.ceil(bisect(enough, 0, MOST_UNITS)) if enough(MOST_UNITS) else None
