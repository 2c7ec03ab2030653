"""The interface of a player, and what the experiment gives it for one episode."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.core.messages import Request
from abrun.core.middleware import Middleware
from abrun.core.transcript import RecordedReply
from abrun.fixes.arms import Arm
from abrun.kernel import Kernel
from abrun.models.base import Exchange, Model
from abrun.models.settings import ModelSettings
from abrun.players.instance import Instance
from abrun.record.cassette import Interaction
from abrun.record.queries import Queries, Query
from abrun.record.tape import Tape, as_reply
from abrun.redaction import Redactor
from abrun.spending.reservations import PendingRequest, Reservation
from abrun.spending.sender import Send
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Wire
from abrun.wires.document import Json


@dataclass(slots=True)
class _Speaker:
    """The state of the requests to one model in an episode: the agent's, or a simulated user's."""

    model: str
    queries: Queries
    last: Interaction | None = None
    holds_signed_copy: bool = False


@dataclass(frozen=True, slots=True)
class ProgramsModel:
    """How a program last asked its model. `send` puts another body to the same model, with the same key."""

    wire: Wire
    path: str
    request: Json
    send: Callable[[bytes], Awaitable[Exchange]]


@dataclass(slots=True, kw_only=True)
class EpisodeContext:
    """What the experiment gives a player for one episode.

    `ask` and `fetch` give another episode's reply, a cassette's, or a new one, recorded. They raise ProviderError
    when a request alone is at fault and Stopped when the run must stop: let both out of `play`.
    """

    tape: Tape
    episode: Episode
    condition: str
    instance: Instance
    arm: Arm
    model: str
    """The label of the model that answers."""
    settings: ModelSettings
    """The settings of the model that answers."""
    user_model: str | None = None
    """The label of a simulated user's model."""
    scope_at: Callable[[int], str]
    """Given the turns so far, the scope of the next request. Episodes of a trial share replies within a scope."""
    injectors: Sequence[Callable[[Toolbox], Injector]]
    """Two where the second fault strikes a call that only the first brings about."""
    policy: Policy | None
    """The experiment's policy, for a player that learns its tools on the wire."""
    max_turns: int
    tool_timeout: float
    seed: int
    tools: Toolbox | None = None
    """The tools that the episode was played with, once `layers` has been called."""
    programs_model: ProgramsModel | None = None
    _started: float = 0.0
    _speakers: dict[bool, _Speaker] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._started = time.time()

    @property
    def secrets(self) -> Redactor:
        """What redacts the record when it is written. A player only adds the secrets that it comes upon."""
        return self.tape.secrets

    @property
    def offline(self) -> bool:
        """True in a replay, which sends nothing and needs no key."""
        return self.tape.offline

    def layers(self, tools: Toolbox) -> list[Middleware]:
        """The arm's middleware, then the fault. They hold the episode's state, so call this once."""
        self.tools, layers = tools, list(self.arm.layers(tools))
        if any(type(layer) is not Kernel for layer in layers):  # The kernel marks all that it does.
            self._speaker(user=False).queries.fixer = self.arm.name
        return [*layers, *(make(tools) for make in self.injectors)]

    async def ask(
        self, models: Mapping[str, Model], request: Request, shown: str, size: int, user: bool = False
    ) -> RecordedReply:
        """Get a reply for abrun's loop. `shown` is a digest of the request's tools, and `size` its length in bytes."""
        speaker = self._speaker(user)
        model = models.get(speaker.model)  # A replay has none.

        async def send(reservation: Reservation) -> Exchange:
            assert model
            if reservation.max_tokens or reservation.forms:
                return await model.send(
                    replace(request, max_tokens=reservation.max_tokens, forms=reservation.forms)
                )
            return await model.send(request)

        query = speaker.queries.of_loop(request, shown, size)
        pending = PendingRequest(speaker.model, query.tokens, forms=model.forms(request) if model else {})
        return (await self._fetch(speaker, query, pending, send, size))[0]

    async def fetch(
        self,
        content: str,
        send: Send,
        size: int,
        max_tokens: int | None = None,
        forms: Mapping[str, Sequence[str]] | None = None,
    ) -> tuple[RecordedReply, Exchange]:
        """Get a reply for a program. `content` identifies its request, and `max_tokens` is the limit in it."""
        speaker = self._speaker(user=False)
        query = speaker.queries.of_program(content, size)
        return await self._fetch(
            speaker, query, PendingRequest(self.model, query.tokens, max_tokens, forms or {}), send, size
        )

    async def _fetch(
        self, speaker: _Speaker, query: Query, pending: PendingRequest, send: Send, size: int
    ) -> tuple[RecordedReply, Exchange]:
        pending.holds_signed_copy = speaker.holds_signed_copy
        found, reply = await self.tape.fetch(query, self.condition, pending, send, speaker.last)
        speaker.last = found
        speaker.holds_signed_copy |= bool(found.copy_of) and found.is_signed
        speaker.queries.billed(size, reply.usage)
        return as_reply(found, reply), found.exchange

    def _speaker(self, user: bool) -> _Speaker:
        if user not in self._speakers:
            model = (user and self.user_model) or self.model
            queries = Queries(model, self.scope_at, self.episode, self.secrets, self._started)
            self._speakers[user] = _Speaker(model, queries)
        return self._speakers[user]


class Player(ABC):
    async def open(self) -> None:  # noqa: B027
        """Get ready for the run's first episode."""

    async def close(self) -> None:  # noqa: B027
        """Release whatever `open` took, even if it failed half-way."""

    @abstractmethod
    async def play(self, context: EpisodeContext) -> None:
        """Fill in `context.episode`: its events and the check's verdict. A UsageError ends the whole run."""


def shown_digest(specs: Iterable[ToolSpec]) -> str:
    """A digest of what the model is told about its tools."""
    return digest([(spec.name, spec.description, spec.parameters) for spec in specs])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
