"""The paired difference of two completion rates: McNemar's exact test, and the interval that agrees with it.

The interval is the melded one of Fay and Lumbard. The difference is the share of pairs that disagree times
one arm's lead among those, and each factor has the beta distribution behind its Clopper-Pearson limit.
"""

import math
from functools import lru_cache

from abrun.analysis.stats.levels import ALPHA, edge
from abrun.analysis.stats.means import Clusters
from abrun.record.figures import Interval

_NODES = 200


def completion_interval(clusters: Clusters) -> Interval:
    """For differences of 1, 0 or −1. A cluster counts as one pair, which may be won in part."""
    pairs, units = sum(clusters.sizes), clusters.effective
    wins = math.fsum(total for total in clusters.sums if total > 0) * units / pairs
    losses = math.fsum(-total for total in clusters.sums if total < 0) * units / pairs
    ties = (pairs - math.fsum(map(abs, clusters.sums))) * units / pairs
    return Interval(
        mean=math.fsum(clusters.sums) / pairs,
        low=_lower_limit(wins, losses, ties),
        high=-_lower_limit(losses, wins, ties),
        p_value=min(1.0, 2 * _one_sided(wins, losses), 2 * _one_sided(losses, wins)),
    )


def _one_sided(wins: float, losses: float) -> float:
    """The chance of so many wins or more from a fair coin."""
    from scipy.special import betainc

    return float(betainc(wins, losses + 1, 0.5)) if wins else 1.0


@lru_cache(maxsize=4096)
def _lower_limit(wins: float, losses: float, ties: float) -> float:
    import numpy as np
    from scipy.special import betainc, betaincinv

    disagree = wins + losses
    if not wins:
        return -float(betaincinv(disagree + 1, ties, 1 - ALPHA / 2)) if ties else -1.0
    ahead = _one_sided(wins, losses) < ALPHA / 2
    # Few disagreements are the worst case for an arm that is ahead, and many for one that is behind.
    shape = (disagree, ties + 1) if ahead else (disagree + 1, ties)
    shares = betaincinv(*shape, (np.arange(_NODES) + 0.5) / _NODES) if shape[1] else np.ones(1)

    def rejects(difference: float) -> bool:
        won = np.clip((1 + difference / shares) / 2, 0, 1)
        return bool(betainc(wins, losses + 1, won).mean() < ALPHA / 2)

    return edge(rejects, 1.0, 0.0) if ahead else edge(rejects, 0.0, -1.0)
