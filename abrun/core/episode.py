"""An episode: one list of events, whether it ran in abrun's loop, in a user's program, or came from a log."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Literal

import orjson
from pydantic import Field

from abrun.tools.calls import Call, Execution, Mark, Step

Finish = Literal["stop", "blocked", "empty", "cut_off", "malformed"]
Outcome = Literal[
    "answered",
    "turn_cap",
    "blocked",  # by the provider's filter
    "empty",
    "cut_off",  # at the token limit
    "malformed",  # the provider could not read the model's call
    "context_full",
    "crashed",  # the arm's middleware raised, the world broke down, or an --agent program failed or timed out
    "hung",  # a program was still waiting for a call that a fault never answered
    "provider_error",  # no arm's failure
    "task_error",  # the task's own set-up, or an injector, raised: no arm's failure
]
Belief = Literal["done", "failed", "unsure"]
VOID_OUTCOMES: tuple[Outcome, ...] = ("provider_error", "task_error")
_Line = tuple[object, ...]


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
    user: Annotated[str | None, Field(exclude=True)] = None
    """A user's message, other than the first, that came just before this turn. `Episode.add` sets it."""
    request: str = ""
    """The key of this turn's request in the trial's cassette."""
    poisoned: bool = False
    """The request that was sent for this turn held injected poison."""
    form: str = ""
    """How this turn's request showed a corrupted call, if the provider refused it as it stood."""
    streamed: bool = False
    """The reply came to a program as a stream."""


@dataclass(slots=True)
class UserMessage:
    text: str


@dataclass(slots=True)
class Answer:
    """What the user got: the model's final text, or all that a program printed."""

    text: str


@dataclass(slots=True)
class Ending:
    outcome: Outcome
    error: str = ""
    """Why it ended, where the outcome alone doesn't say."""


Event = UserMessage | Turn | Execution | Mark | Answer | Ending
"""A `Mark` that stands by itself is a fault that struck no tool call, such as a provider's."""


class EpisodeOver(Exception):
    """abrun ends a program's episode, with this outcome."""

    def __init__(self, outcome: Outcome, error: str = "") -> None:
        super().__init__(error)
        self.outcome, self.error = outcome, error


@dataclass(slots=True)
class Reading:
    """What the judge made of an answer: what it leads its user to believe about one call."""

    call: Call
    answer: str
    belief: Belief | None
    """None if the judge's reply could not be read."""


@dataclass(init=False)
class Episode:
    """Playing only adds events. What they mean is worked out afterwards, in `abrun.analysis`."""

    system: str
    events: list[Event]
    user_turns: list[Turn]
    """The replies of a simulated user's model."""
    judge_turns: list[Turn]
    """The replies of the judge's model."""
    readings: list[Reading]
    scores: dict[str, float]
    completed: bool = False
    reason: str = ""
    """`scores`, `completed` and `reason` are the check's verdict."""
    checked: bool = True
    """False where the task has no check. Only a comparison with its twin then says whether it completed."""
    seconds: float | None = None
    """A program's wall time, with each reply taking as long as it did when it was recorded."""
    observed: bool = True
    """False where abrun can't tell which of a program's calls ran or failed."""

    def __init__(self, prompt: str | None = None, system: str = "", events: Iterable[Event] = ()) -> None:
        self.system, self.events, self.user_turns, self.scores = system, [], [], {}
        self.judge_turns, self.readings = [], []
        self.turns: list[Turn] = []
        """The events that are the model's replies."""
        self._prompt: str | None = None
        self._unanswered: str | None = None
        self._digest: tuple[list[_Line], str] | None = None
        for event in (*([] if prompt is None else [UserMessage(prompt)]), *events):
            self.add(event)

    def add(self, event: Event) -> None:
        self.events.append(event)
        if type(event) is Turn:
            self.turns.append(event)
            if self._unanswered is not None:
                event.user, self._unanswered = self._unanswered, None
        elif type(event) is UserMessage:
            if self._prompt is None:
                self._prompt = event.text
            else:
                self._unanswered = event.text

    def end(self, outcome: Outcome, error: str = "") -> None:
        """A later failure, such as the check's, replaces an earlier ending."""
        if self.events and type(self.events[-1]) is Ending:
            self.events.pop()
        self.events.append(Ending(outcome, error))

    @property
    def prompt(self) -> str:
        return self._prompt or ""

    @property
    def outcome(self) -> Outcome:
        return last.outcome if self.events and type(last := self.events[-1]) is Ending else "answered"

    @property
    def error(self) -> str:
        return last.error if self.events and type(last := self.events[-1]) is Ending else ""

    @property
    def answer(self) -> str:
        """The last answer that the user got. Empty if the agent went on after it and gave no other."""
        last = next((e for e in reversed(self.events) if type(e) in (Answer, Turn, UserMessage)), None)
        return last.text if type(last) is Answer else ""

    @property
    def executions(self) -> list[Execution]:
        """Every time that a tool really ran."""
        return [event for event in self.events if type(event) is Execution and event.ran]

    @property
    def marks(self) -> list[Mark]:
        """The faults that struck no tool call."""
        return [event for event in self.events if type(event) is Mark]

    @property
    def steps(self) -> Iterator[Step]:
        """The model's calls."""
        return (step for turn in self.turns for step in turn.steps)

    @property
    def calls(self) -> Iterator[Step]:
        """The model's calls and, in their place among them, those that a program's own code made."""
        for event in self.events:
            if type(event) is Turn:
                yield from event.steps
            elif type(event) is Execution and event.returned is not None:
                touched, ran = event.returned != event.result, [event] if event.ran else []
                yield Step(
                    event.call, event.returned, event.marks, None, touched, shown=False, executions=ran
                )

    def keep_digest(self, digest: "TranscriptDigest") -> None:
        """Cache the digest. `transcript_sha` uses it as long as the episode's messages are unchanged."""
        self._digest = digest.messages.copy(), digest.hex()

    def transcript_sha(self) -> str:
        messages = _opening(self.system, self.prompt)
        for turn in self.turns:
            messages += _messages(turn)
        if self._digest and messages == self._digest[0]:
            return self._digest[1]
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
        """The SHA of the messages so far, and of a user's message that follows them."""
        return (self._sha if user is None else _feed(self._sha.copy(), [("user", user)])).hexdigest()


def _opening(system: str, prompt: str) -> list[_Line]:
    return [("system", system), ("user", prompt)]


def _messages(turn: Turn) -> list[_Line]:
    steps = [step for step in turn.steps if step.shown]
    messages: list[_Line] = [("form", turn.form)] if turn.form else []
    if turn.user is not None:
        messages.append(("user", turn.user))
    calls = [(step.call.name, canonical_arguments(step.call.arguments)) for step in steps]
    results = [("tool", s.result.content, s.result.is_error) for s in steps if s.result is not None]
    return [*messages, ("assistant", turn.text, calls), *results]


def _feed(sha: "hashlib._Hash", messages: list[_Line]) -> "hashlib._Hash":
    for message in messages:
        sha.update(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
    return sha


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@lru_cache(maxsize=512)  # A trial asks about each call several times.
def canonical_arguments(arguments: str) -> str:
    """The arguments in a form that doesn't depend on key order or spacing."""
    try:
        return _canonical(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments
