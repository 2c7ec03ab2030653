"""The error rate, and what follows from it."""

from collections.abc import Callable, Sequence

ALPHA = 0.05
MOST_UNITS = 1_000_000
"""We never advise a sample larger than this."""

# SciPy's values as a polynomial in 1 / degrees, right to six digits from one degree up. Timings always vary,
# so every run and replay needs this number, and importing SciPy for it would double the time of a small one.
_STUDENTS_T = (1.959964, 2.372238, 2.823475, 2.546265, 1.629013, 0.676164, 0.604426, -0.087071, 0.181724)


def t_critical(units: float) -> float:
    """How many standard errors wide, each way, Student's 95% interval is on this many units."""
    degrees = max(units - 1, 1)
    return sum(factor / degrees**power for power, factor in enumerate(_STUDENTS_T))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def unseen_share(units: float, alpha: float) -> float:
    """The largest share that an outcome can have and still, with chance `alpha`, never show in `units`."""
    return 1 - float(alpha ** (1 / units))


def bisect(holds: Callable[[float], bool], false_end: float, true_end: float, halvings: int = 36) -> float:
    """The point between the two ends at which `holds` turns true."""
    for _ in range(halvings):
        middle = (false_end + true_end) / 2
        if holds(middle):
            true_end = middle
        else:
            false_end = middle
    return (false_end + true_end) / 2
