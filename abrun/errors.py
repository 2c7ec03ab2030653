"""Errors that a person or a model can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """Wrong usage or input. The message names the cause and the fix; the command exits 2."""


class InvalidCall(ValueError):
    """A tool call that can't run. The message tells the model what to fix."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A "Did you mean" sentence with the known name that is closest to `name`, or else a list of them all."""
    by_lower = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    return (
        f"Did you mean '{by_lower[close[0]]}'?" if close else f"Choose from: {', '.join(by_lower.values())}."
    )


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a `name` that is none of the `known` ones. `kind` says what it names, such as "arm"."""
    return UsageError(f"Unknown {kind} '{name}'. {nearest(name, known)}")


def describe(error: BaseException) -> str:
    """An error's message for the user, after its type's name unless it is a UsageError."""
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
