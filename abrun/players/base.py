"""Who plays an episode: abrun's own loop, or a user's program behind the gateway."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.core.loop import Answer
from abrun.core.middleware import Pipeline
from abrun.fixes.arms import Arm
from abrun.models.base import Exchange, ModelSettings
from abrun.players.instance import Instance
from abrun.record.tape import Send, Tape
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox


@dataclass(slots=True, kw_only=True)
class EpisodeContext:
    """What the experiment gives a player for one episode."""

    tape: Tape
    instance: Instance
    arm: Arm
    model: str
    """The label of the model that answers."""
    settings: ModelSettings
    """That model's."""
    user_model: str | None = None
    """The label of a simulated user's model."""
    scope: str
    """Episodes of a trial with the same scope share replies."""
    injector: Callable[[Toolbox], Injector] | None
    policy: Policy | None
    """The experiment's policy, for a player that learns its tools on the wire."""
    max_turns: int
    seed: int
    tools: Toolbox | None = None
    """The tools that the episode was played with, once `pipeline` has been called."""
    _asked: Counter[str] = field(default_factory=Counter)
    _billed_size: int = 0
    _billed_tokens: int = 0

    def pipeline(self, tools: Toolbox) -> Pipeline:
        """The arm's middleware, then the fault. They hold the episode's state, so call this once."""
        self.tools = tools
        return Pipeline(*self.arm.layers(tools), *([self.injector(tools)] if self.injector else []))

    async def fetch(self, content: str, send: Send, size: int) -> tuple[Answer, Exchange]:
        """The reply to a request: another arm's, the cassette's, or a new one from `send`, recorded.

        `content` is what the request says, or a digest of it; `size` is its length in bytes, for the cost cap.
        Raises ProviderError when retries are used up and Stopped when the run must stop: let both out of `play`.
        """
        key = request_key(self.model, self.scope, content)
        self._asked[key] += 1
        if self._asked[key] > 1:  # An agent that asks the same thing twice wants a second sample.
            key = request_key(self.model, self.scope, f"{key}/{self._asked[key]}")
        # Text that no bill has covered yet may cost a token a byte, as digits do. An opening is prose.
        tokens = self._billed_tokens + max(0, size - self._billed_size) if self._billed_tokens else size // 2
        answer, exchange = await self.tape.fetch(key, self.model, send, tokens)
        if used := answer.reply.usage:
            self._billed_size, self._billed_tokens = size, used.prompt_tokens + used.completion_tokens
        return answer, exchange


class Player(Protocol):
    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def play(self, context: EpisodeContext, episode: Episode) -> None:
        """Fill in `episode`: its turns, outcome and `completed`. A UsageError ends the whole run."""


def request_key(model: str, scope: str, content: str) -> str:
    """Names a request by what it says. Stored cassettes depend on every byte of this form."""
    return hashlib.sha256(f"{model}\n{scope}\n{content}".encode(errors="replace")).hexdigest()[:32]


def shown_digest(specs: Iterable[ToolSpec]) -> str:
    """Of what the model is told about its tools."""
    return digest([(spec.name, spec.description, spec.parameters) for spec in specs])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
