"""The mean of paired differences, with its intervals and its test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from abrun.analysis.stats import signflip
from abrun.analysis.stats.betting import anytime, reach
from abrun.analysis.stats.bounded import worst_case
from abrun.analysis.stats.levels import ALPHA, unseen_share
from abrun.analysis.stats.special import t_critical
from abrun.analysis.stats.units import Clusters, Units


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    p_value: float
    worst_low: float | None
    worst_high: float | None
    """An interval that assumes nothing but the metric's bound. None where it has none."""
    unlike: float | None
    """When all pairs agree, the share of pairs that could be unlike them."""


def paired(
    differences: Sequence[float],
    clusters: Clusters,
    *,
    bound: float | None,
    step: float | None = None,
    share: float | None = None,
) -> Estimate:
    """Estimate the mean of one or more differences, given in trial order.

    `clusters` names each pair's instance, or is None where each pair is a unit. No difference can be larger
    than `bound`. `step` is one natural unit of the metric, which gives a width when every difference is 0.
    With `share`, the result holds at whatever trial the run was stopped, and spends that share of ALPHA.
    """
    units = Units.of(differences, clusters)
    least, most = min(differences), max(differences)
    largest, alpha = max(-least, most), ALPHA * (share or 1)
    if bound is not None:
        bound = float(max(bound, largest) or 1)
    step = step or (largest if bound is None else 1)
    if share is None:
        p_value = signflip.p_value(units.sums)
        low, high = _interval(units, bound, step)
        if p_value >= ALPHA:  # On a few units t is bolder than the test, which has the last word.
            low, high = min(low, 0.0), max(high, 0.0)
    else:
        low, high, p_value = anytime(units.means, reach(bound, step or 1), share, step or 1)
    low, high = min(low, units.mean), max(high, units.mean)
    worst_low = worst_high = None
    if bound is not None:
        low, high = max(low, -bound), min(high, bound)
        worst_low, worst_high = worst_case(units, bound, alpha)
        worst_low, worst_high = min(worst_low, low), max(worst_high, high)
    unlike = unseen_share(units.effective, ALPHA) if math.isclose(least, most) else None
    return Estimate(units.mean, low, high, p_value, worst_low, worst_high, unlike)


def units_needed(differences: Sequence[float], clusters: Clusters, alpha: float) -> int | None:
    """About how many units in all would settle it in a run of fixed size, if they look like these."""
    return signflip.units_needed(Units.of(differences, clusters).sums, alpha)


def _interval(units: Units, bound: float | None, step: float) -> tuple[float, float]:
    """Student's t, with the jackknife's variance over units, which is t's own when their sizes are equal."""
    mean, means, effective = units.mean, units.means, units.effective
    unseen = unseen_share(effective, ALPHA / 2)
    if math.isclose(min(means), max(means), abs_tol=step * 1e-12):
        # The sign test's width: the units not yet seen could differ as much the other way.
        width = unseen * (2 * abs(mean) or step)
        return mean - width, mean + width
    count, pairs = len(means), sum(units.sizes)
    pulls = [
        (total - size * mean) / (pairs - size) for total, size in zip(units.sums, units.sizes, strict=True)
    ]
    squares = math.fsum(pull * pull for pull in pulls)
    critical = t_critical(max(effective - 1, 1), ALPHA) ** 2
    # A share's variance moves with its mean, so its interval leans as Wilson's does.
    lean = critical * math.fsum(pull**3 for pull in pulls) / squares / 2 if bound == 1 else 0.0
    # A count that seldom varies must not look surer than one that never does.
    floor = 0.0 if bound is None else unseen * step

    def distance(shift: float) -> float:
        return max(floor, shift + math.sqrt(shift * shift + critical * squares * (count - 1) / count))

    return mean - distance(max(-lean, 0.0)), mean + distance(max(lean, 0.0))
