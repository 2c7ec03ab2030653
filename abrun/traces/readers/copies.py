"""Finds turns that are in two logs, as in a copy, a resumed session or a second format, to count them once."""

from collections.abc import Iterable, Iterator

from abrun.core.episode import Turn
from abrun.traces.readers.logged import COPIED, LoggedEpisode, Recent, Skips, identity, is_random

_SESSIONS = ("atif", "claude-code", "codex", "gemini-cli")
_TRIALS = ("tau-bench", "tau2")
_TELLING_CHARACTERS = 200
"""Episodes in two formats count as one if they share this much of the model's text."""


class DuplicateTurns:
    """Recognises a turn by the id that the provider gave its first call. Only recent turns are remembered."""

    def __init__(self) -> None:
        self._sources: Recent[tuple[object, str]] = Recent()
        """Where each turn was first read, and in which format."""
        self._keys: Recent[tuple[int, bool]] = Recent()
        """For a call's id, the key of the first turn that had it, and whether that was a session's."""

    def marked(self, log: Iterable[LoggedEpisode], skips: Skips) -> Iterator[LoggedEpisode]:
        """The episodes that hold any new turn, each with its `shared_turns` set."""
        begun = False
        for logged in log:
            logged.shared_turns = self._shared_turns(logged)
            if logged.shared_turns:
                skips.add(COPIED, logged.path, logged.position)
            if begun or not 0 < logged.shared_turns == len(logged.episode.turns):
                begun = logged.unfinished
                yield logged

    def _shared_turns(self, logged: LoggedEpisode) -> int:
        """How many of the episode's first turns were already read elsewhere."""
        # Transcripts in one file are separate episodes, however alike, but any request may repeat another.
        source = object() if logged.is_request else logged.path, logged.format
        # Two transcripts that only begin alike may be two runs from one cached reply.
        may_branch = logged.is_request or logged.format in _SESSIONS
        shared, copying, key = 0, True, 0
        for number, key in self._turn_keys(logged):
            first = self._sources.first(key, source)
            # A benchmark's trials are separate episodes even in two files.
            copying = copying and (first[1] != source[1] if logged.format in _TRIALS else first != source)
            if copying and (may_branch or ~key in self._sources or number == len(logged.episode.turns)):
                shared = number
        if key:
            self._sources.first(~key, source)  # An episode ended here.
        elif key := _wording(logged):
            return len(logged.episode.turns) if self._sources.first(key, source)[1] != logged.format else 0
        return shared

    def _turn_keys(self, logged: LoggedEpisode) -> Iterator[tuple[int, int]]:
        """Each turn's number and a hash that identifies it in any format, from the first call on."""
        key = 0
        for number, turn in enumerate(logged.episode.turns, 1):
            if turn.steps:
                if not key and not is_random(turn.steps[0].call.id):
                    return
                key = self._key(turn, logged.format in _SESSIONS)
            elif key:
                key = hash((key, turn.text.strip()[:80]))
            else:
                continue
            yield number, key

    def _key(self, turn: Turn, is_session: bool) -> int:
        """A turn's hash. It covers its first call's arguments as well as the id, since some providers reuse ids.

        If either log is a session, the id alone decides, since a session's arguments get rewritten.
        """
        call = turn.steps[0].call
        own = hash(call.id if is_session else (call.id, identity("", call), (turn.user or "").strip()))
        first, of_session = self._keys.first(hash(call.id), (own, is_session))
        return first if is_session or of_session else own


def _wording(logged: LoggedEpisode) -> int:
    """A hash of what was said, for an episode with no random id. 0 if the model said too little to tell by."""
    turns = logged.episode.turns
    said = [turn.text.strip() for turn in turns]
    if logged.unfinished or sum(map(len, said)) < _TELLING_CHARACTERS:
        return 0
    return hash((logged.episode.prompt, *said, *[len(turn.steps) for turn in turns]))
