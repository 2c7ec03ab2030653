"""The mean of paired differences, with its intervals and its test."""

import math
from collections import Counter
from collections.abc import Sequence

from abrun.analysis.stats import sequential, signflip
from abrun.analysis.stats.levels import ALPHA, bisect, t_critical, unseen_share
from abrun.analysis.stats.units import Clusters, Units
from abrun.record.figures.contrasts import Interval


def paired(
    differences: Sequence[float],
    clusters: Clusters,
    *,
    bound: float | None,
    step: float = 1,
    share: float | None = None,
) -> Interval:
    """Estimate the mean of one or more differences, given in trial order.

    `bound` is the largest difference that the metric allows. `step` is one natural unit of it, such as the tokens
    of one turn. With `share`, the result holds wherever the run was stopped, and spends that share of ALPHA.
    """
    units = Units.of(differences, clusters)
    least, most = min(differences), max(differences)
    if bound is not None:
        bound = float(max(bound, -least, most))
    if share is None:
        p_value = signflip.p_value(units.sums)
        low, high = _t_interval(units, bound, step)
        if p_value >= ALPHA:  # On a few units t may exclude 0 where the test doesn't.
            low, high = min(low, 0.0), max(high, 0.0)
    else:
        low, high, p_value = _sequential_interval(units, bound, step, share)
    found = Interval(mean=units.mean, low=min(low, units.mean), high=max(high, units.mean), p_value=p_value)
    if bound is not None:
        found.low, found.high = max(found.low, -bound), min(found.high, bound)
        found.worst_low = min(_worst_case(units, bound, side=1), found.low)
        found.worst_high = max(_worst_case(units, bound, side=-1), found.high)
    if math.isclose(least, most):
        found.unlike = unseen_share(units.effective, ALPHA)
    return found


def _t_interval(units: Units, bound: float | None, step: float) -> tuple[float, float]:
    """Student's t, with the jackknife's variance over units, which is t's own when their sizes are equal."""
    mean, means = units.mean, units.means
    unseen = unseen_share(units.effective, ALPHA / 2)
    if math.isclose(min(means), max(means), abs_tol=step * 1e-12):
        # The sign test's width: the units not yet seen could differ as much the other way.
        width = unseen * (2 * abs(mean) or step)
        return mean - width, mean + width
    count, pairs = len(means), sum(units.sizes)
    influences = [
        (total - size * mean) / (pairs - size) for total, size in zip(units.sums, units.sizes, strict=True)
    ]
    squares, critical = math.fsum(each**2 for each in influences), t_critical(units.effective) ** 2
    # A share's variance moves with its mean, so its interval is skewed, as Wilson's is.
    skew = critical * math.fsum(each**3 for each in influences) / squares / 2 if bound == 1 else 0.0
    # A count that seldom varies must not look surer than one that never does.
    floor = 0.0 if bound is None else unseen * step

    def distance(shift: float) -> float:
        return max(floor, shift + math.sqrt(shift * shift + critical * squares * (count - 1) / count))

    return mean - distance(max(-skew, 0.0)), mean + distance(max(skew, 0.0))


def _sequential_interval(
    units: Units, bound: float | None, step: float, share: float
) -> tuple[float, float, float]:
    """The lowest and the highest mean that the sequential test doesn't reject, and its p-value for zero."""
    values, centre = [mean / step for mean in units.means], units.mean / step

    def test_of(mean: float) -> sequential.TwoSidedTest:
        test = sequential.TwoSidedTest(bound and bound / step, mean)
        test.add(*values)
        return test

    zero = test_of(0.0)

    def limit(side: int) -> float:
        kept, rejected = centre, side * zero.bound
        if side * centre < 0:  # Start from zero, so that the interval and the p-value can't disagree.
            kept, rejected = (kept, 0.0) if zero.p_value < ALPHA * share else (0.0, rejected)
        return step * bisect(lambda mean: test_of(mean).p_value < ALPHA * share, kept, rejected, 16)

    return limit(-1), limit(1), min(1.0, zero.p_value / share)


def _worst_case(units: Units, bound: float, side: int) -> float:
    """The lower (side 1) or upper (−1) end of an interval that assumes nothing but the bound."""
    tally, largest = Counter(zip(units.sums, units.sizes, strict=True)), max(units.sizes)

    def rejects(mean: float) -> bool:
        gains = [(side * (total - size * mean) / largest, count) for (total, size), count in tally.items()]
        return sequential.p_value(gains, bound + side * mean) < ALPHA / 2

    return bisect(rejects, units.mean, -side * bound, 22)
