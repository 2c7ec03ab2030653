"""The keys of an episode's requests: one exact, and one that ignores clocks and ids."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from abrun.core.episode import Episode, Turn, Usage
from abrun.core.messages import Request
from abrun.record import volatile
from abrun.redaction import Redactor
from abrun.tools.calls import Step

_BETWEEN_MESSAGES = re.compile(r'\}, ?\{(?=")')
_OPENING_TOKENS = 1024
_FRAME_TOKENS = 256
"""What a provider may add to a first request, such as its own words about tools, and to each later one."""


@dataclass(frozen=True, slots=True)
class Query:
    key: str
    like: str
    """Empty if the request holds nothing that could be a clock or an id."""
    values: str
    tokens: int
    """The most that its prompt can hold."""


def request_key(model: str, scope: str, content: str) -> str:
    """Names a request by what it says. Stored cassettes depend on every byte of this form."""
    return hashlib.sha256(f"{model}\n{scope}\n{content}".encode(errors="replace")).hexdigest()[:32]


class Queries:
    """Makes the keys for the requests to one model in one episode."""

    def __init__(
        self, model: str, scope_at: Callable[[int], str], episode: Episode, redact: Redactor, started: float
    ) -> None:
        self.fixer = ""
        """The arm, if its middleware may change a result without saying so."""
        self._model, self._scope_at = model, scope_at
        self._episode = episode
        self._redact = redact
        self._started = started
        self._asked: Counter[str] = Counter()
        self._billed_size = self._billed_tokens = 0
        self._skeleton = hashlib.sha256()
        self._values = self._before_values = ""
        self._turns: int | None = None
        self._blanked: dict[str, tuple[bytes, str]] = {}
        self._last: Counter[str] = Counter()
        self._has_values = cache(lambda text: bool(volatile.blank(text)[1]))

    def of_loop(self, request: Request, shown: str, size: int) -> Query:
        """The keys of a request by abrun's loop. Each turn is read only once."""
        texts = [text for turn in request.turns[self._turns :] for text in _texts(turn)]
        if self._turns is None:
            self._extend([request.system], pinned=True)
            # A simulated user's prompt is the agent's first answer, which may quote a fresh id.
            self._extend([request.prompt], pinned=not self._episode.turns)
        self._extend(texts, pinned=False)
        self._turns = len(request.turns)
        skeleton, pending = self._digest(request.user, pinned=False) if request.user else (b"", "")
        content, values = shown + request.transcript, self._values + pending
        if not self._values:
            self._before_values = content
        like = f"{shown}{self._skeleton.hexdigest()}{skeleton.hex()}"
        return self._query(content, like, values, size, size - self._billed_size)

    def of_program(self, content: str, size: int) -> Query:
        """The keys of a program's request. It may rewrite its history, so each message is looked up."""
        pieces = _BETWEEN_MESSAGES.split(content)
        # Until a tool has been called, an id can only have come with the task.
        pinned = not any(self._episode.calls)
        for piece in pieces:
            if piece not in self._blanked:
                self._blanked[piece] = self._digest(piece, pinned)
        skeletons, lines = zip(*map(self._blanked.__getitem__, pieces), strict=True)
        now = Counter(pieces)
        new = sum(len(piece.encode(errors="replace")) * times for piece, times in (now - self._last).items())
        self._last = now
        like = hashlib.sha256(b"".join(skeletons)).hexdigest()
        return self._query(content, like, "".join(lines), size, max(new, size - self._billed_size))

    def billed(self, size: int, usage: Usage | None) -> None:
        self._billed_size = size
        self._billed_tokens = usage.prompt_tokens + usage.completion_tokens if usage else 0

    def _query(self, content: str, like: str, values: str, size: int, unbilled: int) -> Query:
        key = self._sample(content)
        # Text that no bill has covered may cost a token a byte, as digits do.
        tokens = self._billed_tokens + max(0, unbilled) + _FRAME_TOKENS
        if values:
            like = self._sample(
                "like " + like + "".join(self._tag(s) for s in self._episode.calls if s.touched)
            )
        return Query(
            key, like if values else "", values, tokens if self._billed_tokens else size + _OPENING_TOKENS
        )

    def _sample(self, content: str) -> str:
        """An agent that asks the same thing twice wants a second sample."""
        scope = self._scope_at(len(self._episode.turns))
        key = request_key(self._model, scope, content)
        self._asked[key] += 1
        times = self._asked[key]
        return key if times == 1 else request_key(self._model, scope, f"{key}/{times}")

    def _extend(self, texts: Iterable[str], pinned: bool) -> None:
        blanked = [self._blank(text) for text in texts]
        if self._values or self._turns is None or any(values for _, values in blanked):
            if not self._values:
                self._skeleton.update(self._before_values.encode())
            for skeleton, values in blanked:
                self._skeleton.update(b"%d " % len(skeleton))
                self._skeleton.update(skeleton.encode(errors="replace"))
                self._values += volatile.line(values, self._started, pinned) if values else ""

    def _blank(self, text: str) -> tuple[str, list[str]]:
        """The values are written to the cassette, and part of a secret may look like an id."""
        blanked = volatile.blank(text)
        return (
            volatile.blank(redacted)
            if blanked[1] and (redacted := self._redact(text)) is not text
            else blanked
        )

    def _digest(self, text: str, pinned: bool) -> tuple[bytes, str]:
        skeleton, values = self._blank(text)
        digest = hashlib.sha256(skeleton.encode(errors="replace")).digest()
        return digest, volatile.line(values, self._started, pinned) if values else ""

    def _tag(self, step: Step) -> str:
        """Part of the `like` key, so that results match only if a fault or a fix changed them alike."""
        if step.result is None or not self._has_values(step.result.content):
            return ""
        marks = [mark.detail if mark.kind == "fault" else mark.kind for mark in step.marks]
        return f"\n{step.call.name} {marks} {self.fixer}"


def _texts(turn: Turn) -> Iterator[str]:
    """All that the transcript's SHA covers of a turn."""
    steps = [step for step in turn.steps if step.shown]
    yield f"{turn.form!r} {turn.user!r} {len(steps)} {turn.text}"
    for step in steps:
        yield f"{step.call.name} {step.failed} {step.call.arguments}"
        yield step.result.content if step.result else ""
