"""The kernel's cache of tool results. Its name, vDSO, is Linux's for calls that are answered in process."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

from abrun.schema.arguments import write
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec

Tier = Literal["pure", "static", "content"]
"""Why a result may be cached: its tool is pure or static, or is a stable read (`content`), valid until a write."""
CacheKey = tuple[Tier, str, bytes | str]
MAX_ENTRIES = 1024
MAX_CHARACTERS = 16_000_000


def cache_key(spec: ToolSpec, arguments: dict[str, Any]) -> CacheKey | None:
    """The key of a call's result. None for a tool whose results are never cached."""
    tier: Tier
    if spec.effect == "pure" or spec.effect == "static":
        tier = spec.effect
    elif spec.effect == "read" and spec.stable:
        tier = "content"
    else:
        return None
    try:
        return tier, spec.name, orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # A number with more digits than a machine word holds.
        return tier, spec.name, write(arguments, sort_keys=True)


class _Lru:
    """Drops the least recently used results once there are too many, or they are too large together."""

    def __init__(self) -> None:
        self._entries: dict[CacheKey, str] = {}
        self._characters = 0

    def get(self, key: CacheKey) -> str | None:
        content = self._entries.pop(key, None)
        if content is not None:
            self._entries[key] = content
        return content

    def put(self, key: CacheKey, content: str) -> None:
        self.drop(key)
        size = len(key[2]) + len(content)
        if size <= MAX_CHARACTERS:
            self._entries[key] = content
            self._characters += size
            while len(self._entries) > MAX_ENTRIES or self._characters > MAX_CHARACTERS:
                self.drop(next(iter(self._entries)))

    def drop(self, key: CacheKey) -> None:
        if key in self._entries:
            self._characters -= len(key[2]) + len(self._entries.pop(key))

    def clear(self) -> None:
        self._entries.clear()
        self._characters = 0


@dataclass(slots=True)
class _RunningReads:
    """Identical reads that are running. Their results can't be told apart, so they go stale together."""

    key: CacheKey
    count: int = 0
    stale: bool = False


class Vdso:
    """The cache. Calls may overlap, so a read is cached only if no write ran between its start and its finish."""

    def __init__(self) -> None:
        self._until_write = _Lru()
        self._permanent = _Lru()
        self._stores = {"content": self._until_write, "pure": self._permanent, "static": self._permanent}
        self._reads: dict[tuple[str, str], _RunningReads] = {}
        self._writes: dict[tuple[str, str], int] = {}

    def get(self, key: CacheKey) -> str | None:
        return self._stores[key[0]].get(key)

    def start_read(self, call: Call, key: CacheKey) -> None:
        self._stores[key[0]].drop(key)
        reads = self._reads.setdefault((call.name, call.arguments), _RunningReads(key))
        reads.count += 1
        if self._writes and key[0] == "content":
            reads.stale = True

    def finish_read(self, call: Call, content: str | None) -> None:
        """`content` is None for a result that must not be cached."""
        reads = self._reads.pop((call.name, call.arguments), None)
        if reads is None:
            return
        reads.count -= 1
        if reads.count:
            self._reads[call.name, call.arguments] = reads
        if content is not None and not reads.stale:
            self._stores[reads.key[0]].put(reads.key, content)

    def start_write(self, call: Call) -> None:
        self._writes[call.name, call.arguments] = self._writes.get((call.name, call.arguments), 0) + 1
        self._invalidate()

    def finish_write(self, call: Call) -> None:
        others = self._writes.pop((call.name, call.arguments), 1) - 1
        if others:
            self._writes[call.name, call.arguments] = others
        self._invalidate()

    def mark_stale(self, key: CacheKey) -> None:
        """Don't cache the result of any read with this key that is running now."""
        for reads in self._reads.values():
            reads.stale |= reads.key == key

    def forget(self) -> None:
        self._until_write.clear()
        self._permanent.clear()
        for reads in self._reads.values():
            reads.stale = True

    def _invalidate(self) -> None:
        self._until_write.clear()
        for reads in self._reads.values():
            reads.stale |= reads.key[0] == "content"
