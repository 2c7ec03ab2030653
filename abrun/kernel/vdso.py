"""Results that need no second execution."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

from abrun.schema.arguments import write
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec

Tier = Literal["pure", "static", "content"]
Key = tuple[Tier, str, bytes | str]
MAX_ENTRIES = 1024
MAX_CHARACTERS = 16_000_000


def key_of(spec: ToolSpec, arguments: dict[str, Any]) -> Key | None:
    """Where this call's result is kept. None for a tool whose results are never kept."""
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
    def __init__(self) -> None:
        self._entries: dict[Key, str] = {}
        self._characters = 0

    def get(self, key: Key) -> str | None:
        content = self._entries.pop(key, None)
        if content is not None:
            self._entries[key] = content
        return content

    def put(self, key: Key, content: str) -> None:
        self.drop(key)
        size = len(key[2]) + len(content)
        if size <= MAX_CHARACTERS:
            self._entries[key] = content
            self._characters += size
            while len(self._entries) > MAX_ENTRIES or self._characters > MAX_CHARACTERS:
                self.drop(next(iter(self._entries)))

    def drop(self, key: Key) -> None:
        if key in self._entries:
            self._characters -= len(key[2]) + len(self._entries.pop(key))

    def clear(self) -> None:
        self._entries.clear()
        self._characters = 0


@dataclass(slots=True)
class _OpenReads:
    """Identical reads that are running. Their results can't be told apart, so they are overtaken together."""

    key: Key
    count: int = 0
    overtaken: bool = False


class Vdso:
    """Calls may overlap: a read is kept only if no write ran at any time between its two ends."""

    def __init__(self) -> None:
        self._content = _Lru()
        self._lasting = _Lru()
        self._stores = {"content": self._content, "pure": self._lasting, "static": self._lasting}
        self._reads: dict[tuple[str, str], _OpenReads] = {}
        self._writes: dict[tuple[str, str], int] = {}

    def get(self, key: Key) -> str | None:
        return self._stores[key[0]].get(key)

    def open_read(self, call: Call, key: Key) -> None:
        self._stores[key[0]].drop(key)
        reads = self._reads.setdefault((call.name, call.arguments), _OpenReads(key))
        reads.count += 1
        if self._writes and key[0] == "content":
            reads.overtaken = True

    def close_read(self, call: Call, content: str | None) -> None:
        """`content` is None for a result that must not be kept."""
        reads = self._reads.pop((call.name, call.arguments), None)
        if reads is None:
            return
        reads.count -= 1
        if reads.count:
            self._reads[call.name, call.arguments] = reads
        if content is not None and not reads.overtaken:
            self._stores[reads.key[0]].put(reads.key, content)

    def open_write(self, call: Call) -> None:
        self._writes[call.name, call.arguments] = self._writes.get((call.name, call.arguments), 0) + 1
        self._invalidate()

    def close_write(self, call: Call) -> None:
        others = self._writes.pop((call.name, call.arguments), 1) - 1
        if others:
            self._writes[call.name, call.arguments] = others
        self._invalidate()

    def distrust(self, key: Key) -> None:
        """Keep no answer to this read that was asked for before now."""
        for reads in self._reads.values():
            reads.overtaken |= reads.key == key

    def forget(self) -> None:
        self._content.clear()
        self._lasting.clear()
        for reads in self._reads.values():
            reads.overtaken = True

    def _invalidate(self) -> None:
        self._content.clear()
        for reads in self._reads.values():
            reads.overtaken |= reads.key[0] == "content"
