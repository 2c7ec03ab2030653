"""The paired sign-flip test: if two conditions are alike, each unit's difference had either sign as likely."""

import math
from collections.abc import Sequence
from itertools import product
from statistics import NormalDist, fmean

from abrun.analysis.stats.levels import MOST_UNITS

_MOST_COUNTED = 200
_MOST_WORK = 50_000_000  # Counting takes time in proportion to units² × total weight. This is a few ms.
_DIVISIBLE = 720_720  # By 1 to 16, so that scores in thirds or tenths keep their ties.


def p_value(sums: Sequence[float]) -> float:
    """The chance that random signs give a total this far from zero, either way."""
    weights = _whole(sums)
    if not sum(weights):
        return 1.0
    if len(weights) <= _MOST_COUNTED or min(weights) * max(weights) > 0:
        tail = _counted_tail(weights)
    elif set(weights) == {1, -1}:
        from scipy.special import bdtr

        tail = float(bdtr(min(weights.count(1), weights.count(-1)), len(weights), 0.5))
    else:
        tail = _approximate_tail(weights)
    return min(1.0, 2 * tail)


def fewest_units(alpha: float) -> int:
    """With fewer, the p-value stays above `alpha` even if they all agree."""
    return math.floor(math.log2(2 / alpha)) + 1


def units_needed(sums: Sequence[float], alpha: float) -> int | None:
    """About how many units like these, in all, give a p-value under `alpha`. None if no real run would."""
    weights = _whole(sums)
    lead = abs(sum(weights))
    if not lead:
        return None
    spread = NormalDist().inv_cdf(1 - alpha / 2) * math.hypot(*weights)
    # With k times the data: k × lead − the smallest weight = √k × spread.
    times = ((spread + math.sqrt(spread**2 + 4 * lead * min(map(abs, weights)))) / (2 * lead)) ** 2
    fewest = fewest_units(alpha)
    times = fewest / len(weights) if lead == sum(map(abs, weights)) else max(times, fewest / len(weights))
    needed = math.ceil(round(times * len(sums), 6))
    if needed <= len(sums) and p_value(sums) >= alpha:
        needed = len(sums) + 1
    return needed if needed <= MOST_UNITS else None


def _whole(sums: Sequence[float]) -> list[int]:
    """The smallest whole numbers in the same proportions, without the zeros."""
    rounding_error = max(map(abs, sums), default=0) * 1e-12
    values = [value for value in sums if abs(value) > rounding_error]
    weights = list(map(round, values))
    if weights != values:
        least = min(map(abs, values))
        weights = [round(value / least * _DIVISIBLE) for value in values]
    common = math.gcd(*weights)
    return [weight // common for weight in weights]


def _counted_tail(weights: Sequence[int]) -> float:
    """The share of subsets that weigh no more than the units whose sign lost."""
    if (scale := _MOST_WORK / (sum(map(abs, weights)) * len(weights) ** 2)) < 1:
        # The rounding is blind to the signs, so the test keeps its exact error rate.
        weights = [max(1, round(abs(weight) * scale)) * (1 if weight > 0 else -1) for weight in weights]
    losing = (sum(map(abs, weights)) - abs(sum(weights))) // 2
    # One long integer holds a count for each weight still to spare, so a shift and an addition place a unit.
    bits = len(weights) + 1
    counts = 1 << (losing * bits)
    for weight in weights:
        counts += counts >> (abs(weight) * bits)
    return counts % ((1 << bits) - 1) / (1 << len(weights))


def _approximate_tail(weights: Sequence[int]) -> float:
    """By the normal curve. A few large differences would not follow it, so the ten largest are flipped exactly."""
    sizes = sorted(map(abs, weights))
    lead, spread = abs(sum(weights)) - sizes[0], math.hypot(*sizes[:-10])
    scores = ((lead - sum(flips)) / spread for flips in product(*((size, -size) for size in sizes[-10:])))
    # Cornish and Fisher's correction: a sum of random signs has thinner tails than the curve.
    thinning = sum((size / spread) ** 4 for size in sizes[:-10]) / 12
    return fmean(math.erfc((z + thinning * (z**3 - 3 * z)) / math.sqrt(2)) / 2 for z in scores)
