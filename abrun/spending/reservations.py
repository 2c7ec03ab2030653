"""Asking the ledger for permission to send a request. On a cluster the ledger is on another machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from abrun.core.episode import Usage
from abrun.models.failures import ProviderError

SIGNED_COPIES = "signed_copies"
"""Noted for a model once its provider has rejected a signed reply in which we changed ids. We then stop doing that."""


class Stopped(Exception):
    """The run sends no more requests. The trial stays unfinished, and its replies stay on disk."""


class PlayAgain(Stopped):
    """The trial must start again, as after a resume."""


@dataclass(slots=True)
class PendingRequest:
    """A request that has to be paid for, and what its attempts have shown so far."""

    model: str
    tokens: int
    """The most that its prompt can hold."""
    own_limit: int | None = None
    """The reply limit that the request already has."""
    forms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each part of the history that a provider may refuse, the ways left to write it, the most faithful first."""
    holds_signed_copy: bool = False
    """Its history has a signed reply in which we changed ids."""
    too_short: int = 0
    """The highest reply limit that cut its reply short."""
    overflowed: int = 0
    """A reply limit that did not fit in the context. With no limit, the reply can only be shorter than that."""


@dataclass(frozen=True, slots=True)
class Reservation:
    """Permission from the ledger to send one request, with its token limit."""

    number: int
    trial: str
    model: str
    tokens: int
    reserved: float
    """The dollars set aside for it."""
    max_tokens: int | None
    """The reply limit to send, where the cost cap needs one."""
    forms: Mapping[str, str]
    """How to write each part of the history that a provider may refuse."""
    unsettled: tuple[str, ...]
    """The keys of `forms` that this provider has not yet accepted."""


class Ledger(Protocol):
    async def admit(self, trial: str, pending: PendingRequest) -> Reservation:
        """Waits for room under the caps. Raises Stopped."""

    async def answered(
        self, reservation: Reservation, usage: Usage | None, *, refused: bool, cut: bool
    ) -> None:
        """`refused`: the reply came with an error's status. `cut`: the reservation's limit cut it short."""

    async def failed(
        self, reservation: Reservation, error: ProviderError, *, billed: bool, final: bool
    ) -> None:
        """Raises Stopped if no other request would fare better. It is not `final` if we will reword the request."""

    async def admit_other(self, trial: str, most: float) -> Reservation:
        """As `admit`, for a request that is no turn, such as one for embeddings. It costs `most` dollars at most."""

    async def settle_other(self, reservation: Reservation, cost: float | None) -> None:
        """`cost` is None if it is unknown."""

    async def warn(self, warning: str) -> None:
        """Tell the user, once in a run."""

    async def limit_refused(self, reservation: Reservation, *, too_low: bool = False) -> None:
        """The model can't write as much as the reservation allowed, or needs more room than that to think."""

    async def settle(self, model: str, forms: Mapping[str, str]) -> None:
        """Use these forms for the rest of the run."""

    async def gave_up(self, first: Reservation, error: ProviderError) -> None:
        """A request's retries are used up. Raises Stopped, unless that request alone is at fault."""

    def abandon(self, reservation: Reservation) -> None:
        """Nobody waits for its reply any longer."""
