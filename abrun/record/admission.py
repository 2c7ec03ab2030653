"""What a trial's tape and the run's ledger say to each other. On a cluster they are on different machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from abrun.core.episode import Usage
from abrun.models.failures import ProviderError


class Stopped(Exception):
    """The run sends no more requests. The trial stays unfinished, and its replies stay on disk."""


class PlayAgain(Stopped):
    """The trial must start again, as after a resume."""


SIGNED_COPIES = "signed_copies"
"""Settled, as a form is, once a provider has refused a signed reply that was given to another episode's values."""


@dataclass(slots=True)
class Demand:
    """A request that has to be paid for, and what its attempts have shown so far."""

    model: str
    tokens: int
    """The most that its prompt can hold."""
    own_limit: int | None = None
    """The reply limit that it holds already."""
    forms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each question of how to write the history, the forms that were not refused, the most faithful first."""
    holds_signed_copy: bool = False
    too_short: int = 0
    """The highest of the budget's limits that its reply did not fit in."""


@dataclass(frozen=True, slots=True)
class Ticket:
    """Leave to send one request, and the terms on which to write it."""

    number: int
    trial: str
    model: str
    tokens: int
    reserved: float
    max_tokens: int | None
    """The reply limit to send, where the budget needs one."""
    forms: Mapping[str, str]
    unsettled: tuple[str, ...]
    """The questions in `forms` that a reply to this request settles."""


@dataclass(frozen=True, slots=True)
class Recorded:
    own: bytes
    """The trial's cassette so far."""
    strict_signers: frozenset[str] = frozenset()
    """The models for which SIGNED_COPIES is settled."""
    earlier: bytes = b""
    """Its cassette in the run that is reused."""
    earlier_models: frozenset[str] = frozenset()
    """The models that had the same settings in that run."""
    earlier_start: float = 0.0


class Ledger(Protocol):
    offline: bool
    """It admits nothing: this is a replay."""

    async def recorded(self, trial: str) -> Recorded: ...

    async def admit(self, trial: str, demand: Demand) -> Ticket:
        """Waits for room under the caps. Raises Stopped."""

    async def answered(self, ticket: Ticket, usage: Usage | None, *, refused: bool, cut: bool) -> None:
        """`refused`: the reply came with an error's status. `cut`: the ticket's limit cut it short."""

    async def failed(self, ticket: Ticket, error: ProviderError, *, billed: bool, final: bool) -> None:
        """Raises Stopped if no other request would fare better. It is not `final` if other terms may mend it."""

    async def limit_refused(self, ticket: Ticket) -> None:
        """The model can't write as much as the ticket allowed."""

    async def settle(self, model: str, forms: Mapping[str, str]) -> None: ...

    async def gave_up(self, first: Ticket, error: ProviderError) -> None:
        """A request's retries are used up. Raises Stopped, unless it alone is at fault."""

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        """Append a line to the trial's cassette."""

    def abandon(self, ticket: Ticket) -> None:
        """Nobody waits for its reply any longer."""
