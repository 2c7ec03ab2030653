"""One side of a conversation as it grows. Each turn is read once, however long the episode."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from typing import Any

from abrun.core.episode import TranscriptDigest, Turn
from abrun.core.messages import Reply, Request
from abrun.tools.toolbox import Toolbox

_FRAME_BYTES = 20


class Transcript(TranscriptDigest):
    def __init__(self, system: str, prompt: str) -> None:
        super().__init__(system, prompt)
        self.size = _size(system) + _size(prompt)
        """About how many bytes it holds."""
        self._opening = system, prompt
        self._turns: list[Turn] = []
        self._echoes: list[Any] = []
        self._encoded: list[Any] = []
        self._poisons: set[str] = set()

    def add(self, turn: Turn, echo: Any = None) -> None:
        super().add(turn)
        self._turns.append(turn)
        self._echoes.append(echo)
        self.size += _size(turn.text) + (_size(turn.user) if turn.user else 0)
        for step in turn.steps:
            self.size += _size(step.call.arguments) + _size(step.result.content if step.result else "")
            self._poisons.update(mark.detail for mark in step.marks if mark.kind == "poison")

    def holds_poison(self, request_body: Container[str]) -> bool:
        """Whether a request's body holds any poison that was injected so far."""
        return any(poison in request_body for poison in self._poisons)

    async def ask(self, ask: "Ask", tools: Toolbox, user: str | None, seed: int) -> tuple[Turn, Reply]:
        """The next turn, before any of its calls has run. `add` it when they have."""
        seed += len(self._turns)
        request = Request(
            *self._opening, tools, self._turns, self._echoes, self.hex(user), seed, self._encoded, user
        )
        answer = await ask(request, self.size + (_size(user) if user else 0))
        turn = answer.as_turn(self.holds_poison(answer.request_body))
        turn.user = user
        return turn, answer.reply


@dataclass(frozen=True, slots=True)
class RecordedReply:
    """A reply, with the facts about its request that the record keeps."""

    reply: Reply
    key: str
    request_body: Container[str]
    seconds: float
    form: str = ""

    def as_turn(self, poisoned: bool = False) -> Turn:
        reply = self.reply
        return Turn(
            reply.text,
            usage=reply.usage,
            seconds=self.seconds,
            served_model=reply.served_model,
            request=self.key,
            poisoned=poisoned,
            form=self.form,
        )


Ask = Callable[[Request, int], Awaitable[RecordedReply]]
"""Gets the model's reply to a request. It is also given about how many bytes the messages hold."""


def _size(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace")) + _FRAME_BYTES
