"""Numbers as every report writes them. None is "unknown", never 0, and nothing but 0 rounds to 0."""

import math
from collections.abc import Sequence

UNKNOWN = "unknown"


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value):,}"


def fixed(value: float | None, places: int = 2) -> str:
    if value is None:
        return UNKNOWN
    if value and not round(value, places):
        places = min(-math.floor(math.log10(abs(value))), 9)
    return f"{value:z,.{places}f}"


def signed(value: float | None, places: int = 2) -> str:
    return f"+{fixed(value, places)}" if value is not None and value > 0 else fixed(value, places)


def percent(share: float | None, places: int = 0) -> str:
    if share is None:
        return UNKNOWN
    while share < 1 and round(share * 100, places) == 100:  # Nearly all is not all.
        places += 1
    return f"{fixed(share * 100, places)}%"


def points(share: float | None) -> str:
    """A difference of two shares, in percentage points."""
    return UNKNOWN if share is None else fixed(100 * share, 0)


def usd(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    size = abs(value)
    places = 2 if size == 0 or size >= 1 else 4
    return f"{'-' if value < 0 else ''}${fixed(size, places)}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, size in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if abs(seconds) >= size:
            return f"{seconds / size:,.{0 if abs(seconds) >= 100 * size else 1}f} {unit}"
    return "0 s"


def p_value(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def plural(number: int, noun: str, many: str = "") -> str:
    """`1 pair`, `3 pairs`."""
    return f"{number:,} {noun if number == 1 else many or noun + 's'}"


def out_of(part: int | None, whole: int) -> str:
    return UNKNOWN if part is None else f"{part:,} of {whole:,}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 4 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
