"""Finds turns that are in two logs, as in a copied file or a resumed session, so that they are counted once."""

from collections.abc import Iterable, Iterator

from abrun.traces.readers.logged import COPIED, LoggedEpisode, Skips, is_unique

_REMEMBERED = 50_000
_SESSIONS = ("atif", "claude-code", "codex", "gemini-cli")
_TRIALS = ("tau-bench", "tau2")


class DuplicateTurns:
    """Recognises a turn by the id that the provider gave its first call. Only recent turns are remembered."""

    def __init__(self) -> None:
        self._recent: dict[int, object] = {}
        self._older: dict[int, object] = {}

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
        if logged.format in _TRIALS:
            return 0
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, {}
        # Transcripts in one file are separate episodes, however alike, but any request may repeat another.
        source = object() if logged.is_request else logged.path
        # Two transcripts that only begin alike may be two runs from one cached reply.
        may_branch = logged.is_request or logged.format in _SESSIONS
        shared, copying, key = 0, True, 0
        for number, key in _turn_keys(logged):
            first = self._recent.setdefault(key, self._older.get(key, source))
            copying = copying and first is not source
            ended_here = ~key in self._recent or ~key in self._older
            if copying and (may_branch or ended_here or number == len(logged.episode.turns)):
                shared = number
        if key:
            self._recent[~key] = source
        return shared


def _turn_keys(logged: LoggedEpisode) -> Iterator[tuple[int, int]]:
    """Each turn's number and a hash that identifies it, from the first call on."""
    key, is_session = 0, logged.format in _SESSIONS
    for number, turn in enumerate(logged.episode.turns, 1):
        if turn.steps:
            call = turn.steps[0].call
            if not key and not _is_random(call.id):
                return
            # Converters rewrite a session's arguments. Elsewhere they count, since some providers reuse ids.
            key = hash(call.id) if is_session else hash((call.id, call.arguments, turn.user))
        elif key:
            key = hash((key, turn.text[:80]))
        else:
            continue
        yield number, key


def _is_random(identifier: str) -> bool:
    """Whether an id looks random. A padded counter is long too, but has few different characters."""
    return is_unique(identifier) and len(set(identifier)) > 12
