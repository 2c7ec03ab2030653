"""What a task's check says about an episode."""

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

from abrun.errors import UsageError

_EMPTY_KINDS = (str, list, tuple, set, frozenset, dict)


@dataclass(frozen=True)
class Grade:
    passed: bool
    reason: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    """Named numbers, such as partial credit. They get the same statistics as completion."""

    def __post_init__(self) -> None:
        if (passed := _truth(self.passed)) is None:
            raise UsageError(f"A Grade's `passed` must be True or False, not {_shown(self.passed)}.")
        if not isinstance(self.reason, str):
            raise UsageError(f"A Grade's `reason` must be a string, not {_shown(self.reason)}.")
        if not isinstance(self.scores, Mapping):
            raise UsageError('A Grade\'s `scores` must be named, as in scores={"partial": 0.5}.')
        object.__setattr__(self, "passed", passed)
        object.__setattr__(self, "scores", {name: _score(name, value) for name, value in self.scores.items()})

    def __bool__(self) -> bool:
        """Without this, a check that returns `first and second` or `all(grades)` would pass on a failed Grade."""
        return self.passed


def as_grade(value: object) -> Grade:
    """Refuses values such as `0.01` and `(False, "why")`, which are truthy and would pass every episode."""
    if isinstance(value, Grade):
        return value
    if (passed := _truth(value)) is None:
        raise UsageError(
            f"The task's check returned {_shown(value)}. It must return True or False, or a Grade, as in "
            'Grade(reward >= 1, reason="why", scores={"reward": reward}).'
        )
    return Grade(passed, "The check returned None." if value is None else "")


def _truth(value: Any) -> bool | None:
    """None for a value that could mean either."""
    value = _plain(value)
    if isinstance(value, int):
        return bool(value) if value in (0, 1) else None
    if isinstance(value, re.Match):
        return True
    # What `orders and orders[0].paid` or `re.search` leaves, when the agent did nothing.
    if value is None or (isinstance(value, _EMPTY_KINDS) and not value):
        return False
    return None


def _score(name: object, value: Any) -> float:
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"A score's name must be a string, not {_shown(name)}.")
    value = _plain(value)
    if not isinstance(value, Real | Decimal) or not math.isfinite(value):
        raise UsageError(
            f"The score '{name}' is {_shown(value)}. Give a finite number, or leave the score out where it is unknown."
        )
    return float(value)


def _plain(value: Any) -> Any:
    """A numpy scalar as Python's own."""
    return value.item() if getattr(value, "shape", None) == () else value


def _shown(value: object) -> str:
    return f"{reprlib.repr(value)} ({type(value).__name__})"
