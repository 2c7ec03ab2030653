"""Figures that follow from others in the same file.

Each kind of result works those out as it is built. So loading a file works them out again, with the code
that wrote it, and what was loaded must equal what the file states.
"""

import math
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel


def differences(
    in_file: object, loaded: BaseModel, name: str = "", *, within: float = 1e-9, other_keys: bool = False
) -> Iterator[str]:
    """With `other_keys`, the file may hold keys that the model doesn't know."""

    def unequal(stated: Any, derived: Any, where: str) -> Iterator[str]:
        if isinstance(stated, list) and isinstance(derived, list):
            stated, derived = dict(enumerate(stated)), dict(enumerate(derived))
        if isinstance(stated, dict) and isinstance(derived, dict):
            for key in derived if other_keys else stated | derived:
                place = f"{where}.{key}" if where else str(key)
                if key in stated:
                    yield from unequal(stated[key], derived.get(key), place)
                else:
                    yield f"{place} is missing."
        elif isinstance(stated, int | float) and isinstance(derived, float):
            if not math.isclose(stated, derived, rel_tol=1e-9, abs_tol=within):
                yield f"{where} is {stated:.10g}, but the rest of the file gives {derived:.10g}."
        # Loading trims the spaces around a disclosure.
        elif stated != derived and not (isinstance(stated, str) and stated.strip() == derived):
            yield f"{where} is {stated}, but the rest of the file gives {derived}."

    return unequal(in_file, loaded.model_dump(mode="json", by_alias=True, exclude_unset=True), name)
