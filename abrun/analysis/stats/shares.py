"""Shares of things that come in clusters: the calls of one episode, or the episodes of one task instance."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from abrun.analysis.stats.levels import ALPHA, t_critical, unseen_share
from abrun.analysis.stats.units import Clusters, Units
from abrun.record.figures.contrasts import Interval

_MOST_K = 8


@dataclass(slots=True)
class ShareSums:
    """Running sums over clusters, which are all that the interval of a share needs."""

    clusters: int = 0
    hits: int = 0
    total: int = 0
    hits_squared: int = 0
    total_squared: int = 0
    products: int = 0

    def add(self, hits: int, total: int) -> None:
        """Count one cluster, in which `hits` of `total` were of the kind in question."""
        self.clusters += total > 0
        self.hits += hits
        self.total += total
        self.hits_squared += hits * hits
        self.total_squared += total * total
        self.products += hits * total

    def interval(self) -> Interval | None:
        """The 95% Clopper-Pearson interval at the effective sample size (Korn and Graubard)."""
        if not self.total:
            return None
        # A few clusters often hold most of the hits, and a sample may have none of that kind.
        share, unseen = self.hits / self.total, unseen_share(self._effective_clusters, ALPHA / 2)
        low, high = share * (1 - unseen), share + (1 - share) * unseen
        if 0 < share < 1:  # Otherwise that already is Clopper and Pearson's interval.
            from scipy.special import betaincinv

            size = self._effective_size()
            hits, misses = share * size, (1 - share) * size
            low = min(low, float(betaincinv(hits, misses + 1, ALPHA / 2)))
            high = max(high, float(betaincinv(hits + 1, misses, 1 - ALPHA / 2)))
        return Interval(mean=share, low=low, high=high)

    @property
    def _effective_clusters(self) -> float:
        """Kish's count: the sample size if each cluster were all hits or none."""
        return self.total**2 / self.total_squared

    def _effective_size(self) -> float:
        hits, total, clusters = self.hits, self.total, self._effective_clusters
        if self.clusters in (1, total):
            return clusters  # Nothing shows how alike a cluster's members are, so assume the worst.
        # In integers, so that nothing cancels: total² × Σ(a cluster's hits − share × its total)².
        scatter = (
            self.hits_squared * total**2 - 2 * hits * total * self.products + hits**2 * self.total_squared
        )
        variance = scatter / total**4 * self.clusters / (self.clusters - 1)
        size = min(total, hits * (total - hits) / total**2 / variance) if variance else total
        # That variance is itself an estimate, and few clusters make it a rough one.
        return max(size * (t_critical(math.inf) / t_critical(clusters)) ** 2, min(size, clusters))


def clustered_share(hits: Iterable[int], totals: Iterable[int]) -> Interval | None:
    """The share `sum(hits) / sum(totals)`, from one entry for each cluster. None if the totals are all 0."""
    sums = ShareSums()
    for hit, total in zip(hits, totals, strict=True):
        sums.add(hit, total)
    return sums.interval()


def rate_interval(successes: Sequence[float], clusters: Clusters) -> tuple[float, float]:
    """The 95% interval of the share of episodes that succeeded."""
    units = Units.of(successes, clusters)
    found = clustered_share(map(round, units.sums), units.sizes)
    return (found.low, found.high) if found else (0.0, 1.0)


def binomial_tail(hits: int, total: int, share: float) -> float:
    """The chance of at least so many hits."""
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, total, share))


def share_beyond(
    own: tuple[float, float, float], chance: tuple[float, float, float]
) -> tuple[float, float, float]:
    """Of the episodes that chance leaves whole, the share that break. Each is a share with its low and high ends.

    The interval is Donner and Zou's for a ratio, here of the two shares that hold.
    """
    (a, a_high, a_low), (b, b_high, b_low) = ((1 - each for each in side) for side in (own, chance))
    if not b_low:
        return 0.0, 0.0, 1.0

    def root(top: float, bottom: float) -> float:
        return a * b + math.sqrt(max((a * b) ** 2 - top * (2 * a - top) * bottom * (2 * b - bottom), 0))

    most = root(a_high, b_low) / (b_low * (2 * b - b_low))
    least = a_low * (2 * a - a_low) / root(a_low, b_high) if a else 0
    return max(1 - a / b, 0.0), max(1 - most, 0.0), max(1 - least, 0.0)


def pass_k(completed: Sequence[float], clusters: Clusters) -> dict[int, float]:
    """The chance that k tries at an instance all complete, for each k up to the fewest repeats.

    It is the share of k-subsets of an instance's tries that do, averaged over instances, and so is unbiased.
    """
    units = Units.of(completed, [0] * len(completed) if clusters is None else clusters)
    tries = list(zip(map(round, units.sums), units.sizes, strict=True))
    return {
        k: math.fsum(math.comb(passed, k) / math.comb(size, k) for passed, size in tries) / len(tries)
        for k in range(1, min(_MOST_K, min(units.sizes, default=0)) + 1)
    }
