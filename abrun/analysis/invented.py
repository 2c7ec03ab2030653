"""Values that an agent states though nothing gave them to it."""

from abrun.core.episode import Episode


def invented_values(episode: Episode, twin: Episode) -> list[str]:
    """The figures, dates and ids in the answers of an episode that lost a read's result, which nothing gave it."""
    return []
