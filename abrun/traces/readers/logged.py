"""What a log reader yields: episodes, and a count of what it skipped."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import orjson

from abrun.core.episode import Episode, Usage, canonical_arguments
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, Json

ValueT = TypeVar("ValueT")
MALFORMED = (*UNREADABLE, RecursionError)
MAX_REASONS, MAX_PLACES = 200, 1000
COPIED = "turn that is counted where it first stands"
NO_CALL_FOUND = "file with no call that audit can see, though it may hold some as text or in an unknown form"
_REMEMBERED = 50_000
Note = Callable[[str], None]
"""Called with the reason for each part of a log that is skipped."""


@dataclass(frozen=True, slots=True)
class BilledUsage(Usage):
    cost_usd: float | None = None
    """The cost as the log gives it."""
    hour_cache_tokens: int = 0
    """Cache writes that Anthropic keeps for an hour, at a higher price."""


def billed(usage: Usage, cost_usd: float | None, hour_cache_tokens: int = 0) -> BilledUsage:
    tokens = usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens, usage.cache_write_tokens
    return BilledUsage(*tokens, cost_usd, hour_cache_tokens)


@dataclass(slots=True)
class LoggedEpisode:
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
    """Consecutive episodes with the same cluster are not statistically independent."""
    shared_turns: int = 0
    """How many of the first turns also belong to an earlier episode, and are counted there."""
    is_request: bool = False
    """True if the episode was read from a logged request, whose history other requests may repeat."""
    unfinished: bool = False
    """True if this is only the start of a long episode, which the next `LoggedEpisode` continues."""


@dataclass(slots=True)
class Skips:
    """Everything that was not audited, counted by reason, with the first places of each."""

    counts: dict[str, int] = field(default_factory=dict)
    places: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The files that may be logs but gave no episode, each with the reason."""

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


class Recent(Generic[ValueT]):
    """A mapping that forgets its oldest entries."""

    def __init__(self) -> None:
        self._recent: dict[int, ValueT] = {}
        self._older: dict[int, ValueT] = {}

    def __contains__(self, key: int) -> bool:
        return key in self._recent or key in self._older

    def first(self, key: int, value: ValueT) -> ValueT:
        """The first value that was given for `key`."""
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, {}
        return self._recent.setdefault(key, self._older.get(key, value))


class SeenTurns(Recent[None]):
    """The turns that were read recently. Resuming, forking and compacting a session write old turns again."""

    def before(self, *identity: object) -> bool:
        """Whether `identity` was seen before. It is remembered from now on."""
        met = (key := hash(identity)) in self
        self.first(key, None)
        return met


def is_unique(identifier: object) -> bool:
    """Whether an id is long enough to be a provider's random one. Short ids are counters, which repeat."""
    return type(identifier) is str and len(identifier) >= 20


def is_random(identifier: str) -> bool:
    """Whether an id looks random. A padded counter is long too, as is a tool's name with a count after it."""
    return is_unique(identifier) and len(set(identifier)) > 12 and ":" not in identifier[-5:]


def identity(name: str, call: Call) -> int:
    """Equal for calls that differ only in key order and spacing."""
    try:
        canonical = orjson.dumps(orjson.loads(call.arguments), option=orjson.OPT_SORT_KEYS)
        if b"e+" not in canonical:  # orjson reads a very long integer as a float, and so loses digits.
            return hash((name, canonical))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return hash((name, canonical_arguments(call.arguments.strip() or "{}").encode(errors="replace")))


def malformed(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"malformed record: no {error} field"
    return "malformed record: a field has the wrong type"
