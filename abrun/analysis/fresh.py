"""Clocks and fresh ids, which make two episodes differ though they did the same."""

import re
from collections.abc import Callable
from functools import partial

from abrun.core.episode import Episode, canonical_arguments
from abrun.record import volatile

# An id with a letter in it, or a time to the second. A date or an amount may decide the task.
_FRESH = re.compile(r"(?=.*[A-Za-z]).{8}|.*:\d\d:|1\d{9}")


def calls_made(episode: Episode, neutral: Callable[[str], str]) -> tuple[object, ...]:
    """The model's calls, those that ran, and whether each of those took effect."""
    ran = episode.executions
    made = (*(step.call for step in episode.steps), *(each.call for each in ran))
    calls = ((call.name, neutral(canonical_arguments(call.arguments))) for call in made)
    return *calls, *(each.took_effect for each in ran)


def without_fresh_values(episode: Episode) -> Callable[[str], str]:
    """A function that numbers the clocks and ids in a text, in the order that unfaulted results gave them."""
    results = (step.result for step in episode.steps if step.result and not step.has("fault"))
    values = (
        value for result in results for value in volatile.blank(result.content)[1] if _FRESH.match(value)
    )
    numbers = {value: f"\0{number}" for number, value in enumerate(dict.fromkeys(values))}
    return partial(volatile.substitute, replacements=numbers)
