"""Shares of things that bunch: the calls of one episode, or the episodes of one task instance."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from abrun.analysis.stats.levels import ALPHA, unseen_share
from abrun.analysis.stats.special import beta_quantile, t_critical
from abrun.analysis.stats.units import Clusters, Units
from abrun.record.figures import Interval

_MOST_K = 8


@dataclass(slots=True)
class ShareSums:
    """All that the interval needs of any number of episodes."""

    clusters: int = 0
    hits: int = 0
    total: int = 0
    hits_squared: int = 0
    total_squared: int = 0
    products: int = 0

    def add(self, hits: int, total: int) -> None:
        """Count one episode, in which `hits` of `total` were of the kind in question."""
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
        share, size = self.hits / self.total, self._effective_size()
        hits, misses = share * size, (1 - share) * size
        low = beta_quantile(hits, misses + 1, ALPHA / 2) if hits else 0.0
        high = beta_quantile(hits + 1, misses, 1 - ALPHA / 2) if misses else 1.0
        # A few episodes often hold most of the hits, and a sample may have none of that kind.
        unseen = unseen_share(self._equal_episodes, ALPHA / 2)
        return Interval(
            mean=share, low=min(low, share * (1 - unseen)), high=max(high, share + (1 - share) * unseen)
        )

    @property
    def _equal_episodes(self) -> float:
        """Kish's count: the sample size if each episode were all hits or none."""
        return self.total**2 / self.total_squared

    def _effective_size(self) -> float:
        hits, total = self.hits, self.total
        if self.clusters in (1, total) or hits in (0, total):
            return self._equal_episodes  # Nothing shows how hits bunch, so assume the worst.
        # In integers, so that nothing cancels: total² × Σ(an episode's hits − share × its total)².
        scatter = (
            self.hits_squared * total**2 - 2 * hits * total * self.products + hits**2 * self.total_squared
        )
        variance = scatter / total**4 * self.clusters / (self.clusters - 1)
        size = min(total, hits * (total - hits) / total**2 / variance) if variance else total
        doubt = (NormalDist().inv_cdf(ALPHA / 2) / t_critical(max(self._equal_episodes - 1, 1), ALPHA)) ** 2
        return max(size * doubt, min(size, self._equal_episodes))


def clustered_share(hits: Iterable[int], totals: Iterable[int]) -> Interval | None:
    """The share `sum(hits) / sum(totals)`, from one entry for each episode. None if the totals are all 0."""
    sums = ShareSums()
    for hit, total in zip(hits, totals, strict=True):
        sums.add(hit, total)
    return sums.interval()


def rate_interval(successes: Sequence[float], clusters: Clusters) -> tuple[float, float]:
    """The 95% interval of the share of episodes that succeeded."""
    units = Units.of(successes, clusters)
    found = clustered_share(map(round, units.sums), units.sizes)
    return (found.low, found.high) if found else (0.0, 1.0)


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
