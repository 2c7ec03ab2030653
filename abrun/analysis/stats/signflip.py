"""The paired sign-flip test: if two conditions are alike, each unit's difference had either sign as likely."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

from abrun.analysis.stats.levels import MOST_UNITS
from abrun.analysis.stats.special import beta_cdf

# Counting takes time in proportion to units² × total weight. This much is a few milliseconds.
_MOST_WORK = 50_000_000
_MOST_ROUNDED = 200
_DIVISIBLE = 720_720  # By 1 to 16, so that scores in thirds or tenths keep their ties.


def p_value(sums: Sequence[float]) -> float:
    """The chance that random signs give a total this far from zero, either way."""
    weights = _whole(sums)
    count, total = len(weights), sum(map(abs, weights))
    if total * count**2 > _MOST_WORK and count <= _MOST_ROUNDED:
        # The rounding is blind to the signs, so the test keeps its exact error rate.
        scale = _MOST_WORK / (total * count**2)
        weights = [max(1, round(abs(weight) * scale)) * (1 if weight > 0 else -1) for weight in weights]
        total = sum(map(abs, weights))
    lead = abs(sum(weights))
    behind = (total - lead) // 2
    if not lead:
        return 1.0
    if total == count:
        tail = (
            beta_cdf(count - behind, behind + 1, 0.5) if count > _MOST_ROUNDED else _counted(weights, behind)
        )
    elif count <= _MOST_ROUNDED or behind * count**2 <= _MOST_WORK:
        tail = _counted(weights, behind)
    else:
        tail = _saddlepoint(Counter(map(abs, weights)), lead)
    return min(1.0, 2 * tail)


def fewest_units(alpha: float) -> int:
    """With fewer, the p-value stays above `alpha` even if they all agree."""
    return math.floor(math.log2(2 / alpha)) + 1


def units_needed(sums: Sequence[float], alpha: float) -> int | None:
    """About how many units like these, in all, give a p-value under `alpha`. None if it is past all reason."""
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
    dust = max(map(abs, sums), default=0) * 1e-12
    values = [value for value in sums if abs(value) > dust]
    weights = list(map(round, values))
    if weights != values:
        least = min(map(abs, values))
        weights = [round(value / least * _DIVISIBLE) for value in values]
    common = math.gcd(*weights)
    return [weight // common for weight in weights]


def _counted(weights: Sequence[int], behind: int) -> float:
    """The share of subsets that weigh `behind` or less.

    One long integer holds a count for each weight still to spare, so a shift and an addition place a unit.
    """
    bits = len(weights) + 1
    counts = 1 << (behind * bits)
    for weight in weights:
        counts += counts >> (abs(weight) * bits)
    return counts % ((1 << bits) - 1) / (1 << len(weights))


def _saddlepoint(weights: Counter[int], lead: int) -> float:
    """Barndorff-Nielsen's approximation to one tail, with a correction for continuity."""
    spread = math.sqrt(sum(count * weight**2 for weight, count in weights.items()))
    scaled = [(weight / spread, count) for weight, count in weights.items()]
    target = (lead - min(weights)) / spread
    if target < 0.5:  # The formula is 0/0 at the centre, where the normal curve is close.
        return NormalDist().cdf(-target)
    tilt = 0.0
    for _ in range(100):  # Newton's method, which on this concave curve never overshoots.
        mean = variance = 0.0
        for weight, count in scaled:
            lean = math.tanh(tilt * weight)
            mean += count * weight * lean
            variance += count * weight * weight * (1 - lean * lean)
        if target - mean < 1e-6 * math.sqrt(variance):
            break
        tilt += (target - mean) / variance
    log_cosh = sum(n * (tilt * w + math.log((1 + math.exp(-2 * tilt * w)) / 2)) for w, n in scaled)
    root = math.sqrt(2 * (tilt * target - log_cosh))
    return math.erfc((root + math.log(tilt * math.sqrt(variance) / root) / root) / math.sqrt(2)) / 2
