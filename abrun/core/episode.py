"""The one form of an episode, whether it ran in the loop, passed the gateway or came from a log."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import orjson

from abrun.tools.calls import Mark, Step

Finish = Literal["stop", "blocked", "empty", "cut_off", "malformed"]
Outcome = Literal[
    "answered",
    "turn_cap",
    "blocked",  # by the provider's filter
    "empty",
    "cut_off",  # at the token limit
    "malformed",  # the provider could not read the model's call
    "context_full",
    "crashed",  # the arm's middleware raised, or an --agent program failed or ran out of time
    "provider_error",  # no arm's failure
    "task_error",  # the task's own set-up or check, or an injector, raised: no arm's failure
]
VOID_OUTCOMES: tuple[Outcome, ...] = ("provider_error", "task_error")
_Message = tuple[object, ...]


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    """Includes the cached and cache-write tokens."""
    completion_tokens: int
    """Includes thinking."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(slots=True)
class Turn:
    """One model response, with the results of its calls."""

    text: str = ""
    steps: list[Step] = field(default_factory=list)
    usage: Usage | None = None
    """None where the provider reported none."""
    seconds: float = 0.0
    served_model: str = ""
    user: str | None = None
    """A user's message, other than the first, that came just before this turn."""
    request: str = ""
    """The key of this turn's request in the trial's cassette."""
    poisoned: bool = False
    """The request that was sent for this turn held injected poison."""
    form: str = ""
    """How this turn's request showed a corrupted call, if the provider refused it as it stood."""


class _Hashed:
    """A slot that is no field, so that it is neither stored nor compared."""

    __slots__ = ("_hashed",)
    _hashed: tuple[list[_Message], str]

    def keep_digest(self, digest: "TranscriptDigest") -> None:
        """Spares `transcript_sha` its work, for as long as the episode says just what the digest has read."""
        self._hashed = digest.messages.copy(), digest.hex()


@dataclass(slots=True)
class Episode(_Hashed):
    prompt: str = ""
    system: str = ""
    turns: list[Turn] = field(default_factory=list)
    outcome: Outcome = "answered"
    completed: bool = False
    error: str = ""
    """Why it ended, where the outcome alone doesn't say."""
    reason: str = ""
    """What the check said."""
    scores: dict[str, float] = field(default_factory=dict)
    marks: tuple[Mark, ...] = ()
    """Faults that struck no tool call, such as a provider's."""
    seconds: float | None = None
    """A program's wall time, with each reply taking as long as it did when it was recorded."""
    observed: bool = True
    """False where abrun can't tell which of a program's calls ran or failed."""
    user_turns: list[Turn] = field(default_factory=list)
    """A simulated user's responses."""

    @property
    def steps(self) -> Iterator[Step]:
        return (step for turn in self.turns for step in turn.steps)

    @property
    def answer(self) -> str:
        """Empty unless the model came to its own end."""
        return self.turns[-1].text if self.turns and self.outcome == "answered" else ""

    def transcript_sha(self) -> str:
        messages = _opening(self.system, self.prompt)
        for turn in self.turns:
            messages += _messages(turn)
        known, sha = getattr(self, "_hashed", (None, ""))
        if messages == known:
            return sha
        return _feed(hashlib.sha256(), messages).hexdigest()


class TranscriptDigest:
    """SHA-256 over canonical messages, one JSON line each. Stored runs depend on every byte of this form."""

    def __init__(self, system: str, prompt: str) -> None:
        self.messages = _opening(system, prompt)
        self._sha = _feed(hashlib.sha256(), self.messages)

    def add(self, turn: Turn) -> None:
        new = _messages(turn)
        self.messages += new
        _feed(self._sha, new)

    def hex(self, user: str | None = None) -> str:
        """Of the messages so far, and of a user's message that follows them."""
        return (self._sha if user is None else _feed(self._sha.copy(), [("user", user)])).hexdigest()


def _opening(system: str, prompt: str) -> list[_Message]:
    return [("system", system), ("user", prompt)]


def _messages(turn: Turn) -> list[_Message]:
    steps = [step for step in turn.steps if step.shown]
    messages: list[_Message] = [("form", turn.form)] if turn.form else []
    if turn.user is not None:
        messages.append(("user", turn.user))
    calls = [(step.call.name, canonical_arguments(step.call.arguments)) for step in steps]
    results = [("tool", s.result.content, s.result.is_error) for s in steps if s.result is not None]
    return [*messages, ("assistant", turn.text, calls), *results]


def _feed(sha: "hashlib._Hash", messages: list[_Message]) -> "hashlib._Hash":
    for message in messages:
        sha.update(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
    return sha


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@lru_cache(maxsize=512)  # A trial asks about each call several times.
def canonical_arguments(arguments: str) -> str:
    """Equal for arguments that differ only in key order and spacing."""
    try:
        return _canonical(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments
