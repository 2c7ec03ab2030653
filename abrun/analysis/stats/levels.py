"""Error rates, and the search that turns a test into an interval."""

from collections.abc import Callable, Sequence

ALPHA = 0.05
MOST_UNITS = 1_000_000
"""A sample larger than this is past all reason."""


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def edge(rejects: Callable[[float], bool], inside: float, outside: float, halvings: int = 48) -> float:
    """Where `rejects` turns true between the two."""
    for _ in range(halvings):
        middle = (inside + outside) / 2
        if rejects(middle):
            outside = middle
        else:
            inside = middle
    return (inside + outside) / 2


def unseen_share(units: float, alpha: float) -> float:
    """The largest share that an outcome can have and still, with chance `alpha`, never show in `units`."""
    return 1 - float(alpha ** (1 / units))


def unseen_p_value(mean: float, reach: float, units: float) -> float:
    """The `alpha` at which an unseen outcome, `reach` away from the mean, could just cancel it."""
    return float(max(0.0, 1 - abs(mean) / reach) ** units)
