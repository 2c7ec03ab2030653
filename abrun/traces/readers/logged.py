"""What a reader yields, and the account of what it passed over."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from abrun.core.episode import Episode, Usage
from abrun.tools.calls import Result
from abrun.tools.spec import ToolSpec
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, Json

MALFORMED = (*UNREADABLE, RecursionError)
MAX_REASONS, MAX_PLACES = 200, 1000
COPIED = "turn that is counted where it first stands"
NO_CALL_FOUND = "file with no call that audit can see, though it may hold some as text or in an unknown form"
_REMEMBERED = 50_000
Note = Callable[[str], None]
"""Told of each thing in a log that has no place in its episode."""


class UnclearResult(Result):
    """The log has no error flag, and the text doesn't settle whether the call failed."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class BilledUsage(Usage):
    cost_usd: float | None = None
    """The log's own figure."""
    hour_cache_tokens: int = 0
    """Cache writes that Anthropic keeps for an hour, at a higher price."""


def billed(usage: Usage, cost_usd: float | None, hour_cache_tokens: int = 0) -> BilledUsage:
    tokens = usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens, usage.cache_write_tokens
    return BilledUsage(*tokens, cost_usd, hour_cache_tokens)


@dataclass(slots=True)
class Logged:
    """An episode, and what its log says about it."""

    episode: Episode
    format: str
    path: Path
    position: str
    tools: list[Json] | None = None
    """The tools that the model was offered, as `wire` lists them."""
    wire: Wire | None = None
    more_tools: bool = False
    """The model may have had tools that the log doesn't list."""
    specs: list[ToolSpec] | None = None
    """The tools with their effects, which only abrun's own runs record."""
    domain: str = ""
    cluster: str = ""
    """Neighbours with the same cluster are not independent evidence."""
    shared_turns: int = 0
    """So many of its first turns are an earlier episode's, and are counted there."""
    is_request: bool = False
    unfinished: bool = False
    """These are the first turns of a long episode, and the next item goes on with it."""


@dataclass(slots=True)
class Skips:
    """Everything that was not audited, counted by reason, with the first places of each."""

    counts: dict[str, int] = field(default_factory=dict)
    places: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Those that may be logs and gave no episode, each with the reason."""

    def add(self, reason: str, path: Path, position: str = "") -> None:
        self._add(reason, 1, [f"{path}, {position}" if position else str(path)])

    def add_file(self, reason: str, path: Path) -> None:
        self.add(reason, path)
        self.files[str(path)] = reason

    def merge(self, later: "Skips") -> None:
        self.files |= later.files
        for reason, count in later.counts.items():
            self._add(reason, count, later.places[reason])

    def _add(self, reason: str, count: int, places: list[str]) -> None:
        if reason not in self.counts and len(self.counts) >= MAX_REASONS:
            reason = "other reasons"
        self.counts[reason] = self.counts.get(reason, 0) + count
        known = self.places.setdefault(reason, [])
        if places != known[-1:]:
            known += places[: MAX_PLACES - len(known)]


class Seen:
    """The turns met lately. Resuming, forking and compacting a session write old ones again."""

    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._older: set[int] = set()

    def before(self, *identity: object) -> bool:
        key = hash(identity)
        met = key in self._recent or key in self._older
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, set()
        self._recent.add(key)
        return met


def is_unique(identifier: object) -> bool:
    """Providers' ids are long and random. Short ones are counters, which other episodes use too."""
    return type(identifier) is str and len(identifier) >= 20


def malformed(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"malformed record: no {error} field"
    return "malformed record: a field has the wrong type"
