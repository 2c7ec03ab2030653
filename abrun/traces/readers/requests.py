"""Logs of requests, in which each request holds the history of those before it."""

from collections.abc import Iterator
from pathlib import Path

from abrun.core.episode import Episode, canonical_arguments
from abrun.tools.calls import Result
from abrun.traces.readers.logged import LoggedEpisode, Skips, is_unique
from abrun.wires.document import Json

REPEATED = "request whose history another one holds"
_MAX_HELD = 128


class RequestMerger:
    """Keeps the longest request of each conversation, though conversations interleave or span files."""

    def __init__(self, skips: Skips) -> None:
        self._skips = skips
        self._held: dict[int, tuple[LoggedEpisode, list[int]]] = {}
        """Each waiting request by the hash of its whole episode, with the hash of each of its prefixes."""
        self._stored: dict[str, list[Json]] = {}
        self._growing: dict[tuple[str, str], tuple[list[Json], LoggedEpisode]] = {}
        """Transcripts that a later record may extend, by their prompt and the id of their first call."""
        self._path: Path | None = None
        self._since_growth = 0

    def add(self, logged: LoggedEpisode) -> Iterator[LoggedEpisode]:
        """Take a request, and yield the episodes that no later request is expected to extend."""
        keys, logged.is_request = _prefix_keys(logged.episode), True
        if any(is_unique(step.call.id) for step in logged.episode.steps):
            for longer, theirs in self._held.values():
                if theirs[len(keys) - 1 : len(keys)] == keys[-1:]:
                    return self._merge_into(longer, logged)
        for key in keys[:-1]:
            if key in self._held:
                self._merge_into(logged, self._held.pop(key)[0])
        if keys[-1] in self._held:
            yield self._held.pop(keys[-1])[0]
        self._held[keys[-1]] = logged, keys
        if len(self._held) > _MAX_HELD:
            yield self._held.pop(next(iter(self._held)))[0]

    def add_transcript(self, logged: LoggedEpisode, items: list[Json]) -> Iterator[LoggedEpisode]:
        """As `add`, for a record that is not a request. Some agents log all their messages after each step."""
        prompt, first = logged.episode.prompt, next(iter(logged.episode.steps), None)
        if first and not is_unique(first.call.id):
            yield logged
            return
        start = prompt, first.call.id if first else ""
        if found := self._growing.pop(start, None) or self._growing.pop((prompt, ""), None):
            earlier, held = found
            if first and len(items) > len(earlier) and items[: len(earlier)] == earlier:
                self._merge_into(logged, held)
                self._since_growth = 0
            else:
                yield held
        self._growing[start] = items, logged
        # Holding many is slow, so stop if none of a file's last transcripts has grown.
        self._since_growth = self._since_growth + 1 if logged.path is self._path else 0
        self._path = logged.path
        while len(self._growing) > (_MAX_HELD if self._since_growth <= _MAX_HELD else 1):
            yield self._growing.pop(next(iter(self._growing)))[1]

    def rest(self) -> Iterator[LoggedEpisode]:
        """The episodes that are still held when the logs end."""
        yield from (logged for _, logged in self._growing.values())
        yield from (logged for logged, _ in self._held.values())

    def continued(self, previous: object, items: list[Json], response_id: object) -> list[Json]:
        """`items` after those of the `previous` response, which the provider stored and the request leaves out."""
        items = self._stored.pop(str(previous), []) + items
        if response_id:
            self._stored[str(response_id)] = items
        if len(self._stored) > _MAX_HELD:
            del self._stored[next(iter(self._stored))]
        return items

    def _merge_into(self, longer: LoggedEpisode, shorter: LoggedEpisode) -> None:
        """Skip `shorter`, but keep the token counts and results that only it has."""
        self._skips.add(REPEATED, shorter.path, shorter.position)
        for ours, theirs in zip(longer.episode.turns, shorter.episode.turns, strict=False):
            if ours.usage is None:
                ours.usage, ours.served_model = theirs.usage, theirs.served_model
            for step, same in zip(ours.steps, theirs.steps, strict=False):
                step.result = step.result or same.result


def _prefix_keys(episode: Episode) -> list[int]:
    """A hash of each prefix of the episode. Clients rewrite old results, so a unique call id is used alone."""
    keys = [hash(episode.prompt)]
    results: list[Result | None] = []
    for turn in episode.turns:
        calls = [step.call for step in turn.steps]
        made = [(c.name, c.id if is_unique(c.id) else canonical_arguments(c.arguments)) for c in calls]
        said = None if calls and is_unique(calls[0].id) else turn.user
        keys.append(hash((keys[-1], said, *results, *made, "" if made else turn.text.strip())))
        results = [step.result for step in turn.steps if not is_unique(step.call.id)]
    return keys
