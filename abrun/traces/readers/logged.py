"""What a reader yields, and the account of what it passed over."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from abrun.core.episode import Episode, Usage
from abrun.tools.spec import ToolSpec

Format = Literal["openai-messages", "anthropic-messages", "claude-code", "tau-bench", "tau2", "abrun"]
MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)
"""What a reader raises on a record whose fields have the wrong shape."""
MAX_REASONS = 200
MAX_PLACES = 1000


@dataclass(frozen=True, slots=True)
class BilledUsage(Usage):
    cost_usd: float | None = None
    """The log's own figure."""
    hour_cache_tokens: int = 0
    """Cache writes that Anthropic keeps for an hour, at a higher price."""


def billed(usage: Usage, cost_usd: float | None) -> BilledUsage:
    return BilledUsage(
        usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens, usage.cache_write_tokens, cost_usd
    )


@dataclass(slots=True)
class Logged:
    """An episode, and what its log says about it."""

    episode: Episode
    format: Format
    path: Path
    position: str
    tools: list[dict[str, Any]] | None = None
    """The tools that the model was offered, as a request lists them."""
    specs: list[ToolSpec] | None = None
    """The same with their effects, which only abrun's own runs record."""
    domain: str = ""
    cluster: str = ""
    """Neighbours with the same cluster share turns, so they are not independent evidence."""
    unfinished: bool = False
    """These are the first turns of a long episode, and the next item goes on with it."""


@dataclass(slots=True)
class Skips:
    """Everything that was not audited, counted by reason, with the first places of each."""

    counts: dict[str, int] = field(default_factory=dict)
    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, path: Path, position: str = "") -> None:
        self._add(reason, 1, [f"{path}, {position}" if position else str(path)])

    def merge(self, later: "Skips") -> None:
        for reason, count in later.counts.items():
            self._add(reason, count, later.places[reason])

    def _add(self, reason: str, count: int, places: list[str]) -> None:
        if reason not in self.counts and len(self.counts) >= MAX_REASONS:
            reason = "other reasons"
        self.counts[reason] = self.counts.get(reason, 0) + count
        known = self.places.setdefault(reason, [])
        if places != known[-1:]:
            known += places[: MAX_PLACES - len(known)]


def malformed(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"malformed record: no {error} field"
    return "malformed record: a field has the wrong type"
