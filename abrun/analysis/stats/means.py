"""The mean of paired differences in a sample of fixed size: Student's t, widened where t is known to fail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from abrun.analysis.stats.levels import ALPHA, edge, unseen_p_value, unseen_share
from abrun.record.figures import Interval

# A reach this many times the mean makes six agreeing pairs the fewest for a finding, as in the sign test.
_REACH_PER_MEAN = 2.25
_MOST_UNITS = 1e6


@dataclass(frozen=True)
class Clusters:
    """The sum and the number of the differences in each independent unit: a task instance, or a lone pair."""

    sums: Sequence[float]
    sizes: Sequence[int]

    @property
    def effective(self) -> float:
        """Kish's count of units, which is lower than their number when their sizes differ."""
        return sum(self.sizes) ** 2 / sum(size * size for size in self.sizes)


@dataclass(frozen=True)
class MeanTest:
    mean: float
    units: float
    variance: float
    """Of one unit."""
    lean: float
    """How fast the variance grows as the true mean rises: the third moment over the second."""
    reach: float
    """How far from the mean an outcome not yet seen may lie."""

    @staticmethod
    def of(clusters: Clusters, reach: float) -> "MeanTest":
        count, pairs, units = len(clusters.sizes), sum(clusters.sizes), clusters.effective
        mean = math.fsum(clusters.sums) / pairs
        reach = max(reach, _REACH_PER_MEAN * abs(mean))
        if count == 1:
            return MeanTest(mean, 1, 0.0, 0.0, reach)
        # The jackknife: how far each unit pulls the mean. With equal sizes it gives t's own variance.
        pulls = [
            (total - size * mean) / (pairs - size)
            for total, size in zip(clusters.sums, clusters.sizes, strict=True)
        ]
        squares = math.fsum(pull * pull for pull in pulls)
        lean = (units - 1) * math.fsum(pull**3 for pull in pulls) / squares if squares else 0.0
        return MeanTest(mean, units, squares * (count - 1) / count * units, lean, reach)

    def interval(self) -> Interval:
        from scipy.special import stdtrit

        ratio = float(stdtrit(self._degrees, 1 - ALPHA / 2)) ** 2 / self.units
        least = self.reach * unseen_share(self.units, ALPHA)

        def distance(lean: float) -> float:
            # Solves d² = t² (variance + lean × d) / units, as Wilson's interval does for a share.
            shift = ratio * max(lean, 0.0) / 2
            return max(least, shift + math.sqrt(shift * shift + ratio * self.variance))

        low, high = self.mean - distance(-self.lean), self.mean + distance(self.lean)
        return Interval(mean=self.mean, low=low, high=high, p_value=self.p_value())

    def p_value(self) -> float:
        """The level at which the interval just reaches zero."""
        from scipy.special import stdtr

        p_value = unseen_p_value(self.mean, self.reach, self.units)
        variance = self.variance + max(-self.mean * self.lean, 0.0)
        if variance:
            t = abs(self.mean) / math.sqrt(variance / self.units)
            p_value = max(p_value, 2 * float(stdtr(self._degrees, -t)))
        return p_value

    def units_needed(self, alpha: float) -> int | None:
        """How many units like these, in all, give a p-value under `alpha`. None if it is past all reason."""

        def settled(units: float) -> bool:
            return replace(self, units=units).p_value() < alpha

        return math.ceil(edge(settled, self.units, _MOST_UNITS)) if settled(_MOST_UNITS) else None

    @property
    def _degrees(self) -> float:
        return max(self.units - 1, 1.0)
