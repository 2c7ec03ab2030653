"""The beta and t distributions. SciPy has them, but importing it would add 0.3 s to every run."""

import math
from functools import lru_cache

from abrun.analysis.stats.levels import edge


def beta_cdf(a: float, b: float, x: float) -> float:
    """The regularised incomplete beta function, by its continued fraction (DLMF 8.17.22)."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly only below this point.
        return 1 - _beta_tail(b, a, 1 - x)
    return _beta_tail(a, b, x)


def _beta_tail(a: float, b: float, x: float) -> float:
    fraction, upper, lower = 1.0, 1.0, 0.0
    for term in range(1, 100_000):
        m = term // 2
        top = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        part = top * x / ((a + term - 1) * (a + term))
        upper, lower = (1 + part / upper) or 1e-300, 1 / ((1 + part * lower) or 1e-300)
        fraction *= upper * lower
        if term % 2 and abs(upper * lower - 1) < 1e-14:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


@lru_cache(maxsize=4096)
def beta_quantile(a: float, b: float, chance: float) -> float:
    return edge(lambda x: beta_cdf(a, b, x) > chance, 0.0, 1.0)


def t_critical(degrees: float, alpha: float) -> float:
    """The value that Student's t exceeds, either way, with chance `alpha`."""
    x = beta_quantile(degrees / 2, 0.5, alpha)
    return math.sqrt(degrees * (1 - x) / x)
