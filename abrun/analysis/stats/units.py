"""The independent units of a sample: task instances, or the pairs themselves where there is one instance."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

Clusters = Sequence[Hashable] | None
"""The task instance of each value, or None where each value is a unit."""


@dataclass(frozen=True)
class Units:
    """The sum and the number of the values in each unit, in order of first appearance."""

    sums: Sequence[float]
    sizes: Sequence[int]

    @staticmethod
    def of(values: Sequence[float], clusters: Clusters) -> "Units":
        if clusters is None:
            return Units(values, [1] * len(values))
        groups: dict[Hashable, list[float]] = {}
        for cluster, value in zip(clusters, values, strict=True):
            groups.setdefault(cluster, []).append(value)
        return Units(list(map(math.fsum, groups.values())), list(map(len, groups.values())))

    @property
    def mean(self) -> float:
        return math.fsum(self.sums) / sum(self.sizes)

    @property
    def means(self) -> list[float]:
        return [total / size for total, size in zip(self.sums, self.sizes, strict=True)]

    @property
    def effective(self) -> float:
        """Kish's count of units, which is lower than their number when their sizes differ."""
        return sum(self.sizes) ** 2 / sum(size * size for size in self.sizes)
