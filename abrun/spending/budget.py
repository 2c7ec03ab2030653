"""How long a reply the cost cap can pay for."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from abrun.core.episode import Usage
from abrun.models.prices import Price
from abrun.models.settings import ModelSettings
from abrun.spending.reservations import PendingRequest, Reservation

_SHORTEST = 128
_USUAL = 1024
_AMPLE = 8192
"""Reply limits: the least worth paying a prompt for, the least to wait for, and the most to give unasked."""
_SHARES = 8
_FIRST_SHARES = 4
"""Before any reply has shown its length. A request that is lost keeps its share, so it must not take all."""


@dataclass(frozen=True, slots=True)
class Allowance:
    reserved: float
    """The most that the request can cost."""
    max_tokens: int | None


class Budget:
    """Of one model. A reply that a limit cuts short is paid for twice, so limits are as high as the money allows."""

    def __init__(self, price: Price, settings: ModelSettings) -> None:
        self._price = price
        self._settings = settings
        self._surprise = 1.0
        """The most by which a prompt has exceeded its expected tokens, as a ratio."""
        self._longest = 0
        self._refused = 2**62
        """The lowest limit that the provider refused as too high."""
        self._most: int | None = None
        """What that refusal showed of the longest reply that the model can write."""

    def estimate(self, pending: PendingRequest) -> Allowance:
        """With no cap nothing is limited. This is what a request counts for if it never gets its reply."""
        written = pending.own_limit or self._settings.max_tokens or max(_USUAL, 2 * self._longest)
        return Allowance(self._cost(pending, written), None)

    def offer(self, pending: PendingRequest, free: float, in_flight: int) -> Allowance | None:
        """None if `free` dollars are too few, or if it is better to wait for the requests in flight."""
        own = pending.own_limit or self._settings.longest_reply() or self._most
        if not self._price.output:
            return Allowance(cost, None) if (cost := self._cost(pending, 0)) <= free else None
        least = max(_SHORTEST, self._settings.shortest_limit(), math.ceil(1.25 * pending.too_short))
        wanted = max(_USUAL, least, 2 * self._longest, 4 * pending.too_short)
        ample = max(_AMPLE, 2 * wanted)
        share = free / (_SHARES + in_flight if self._longest else _FIRST_SHARES)
        limit = max(wanted, self._affordable(pending, share, ample))
        if own and (limit >= own or 2 * limit > self._refused or self._cost(pending, own) <= share / _SHARES):
            limit = own
        if self._cost(pending, limit) > free:
            limit = self._affordable(pending, free, min(limit, self._refused // 2))
            if limit < least or (in_flight and limit < min(wanted, self._refused // 2)):
                return None
        return Allowance(self._cost(pending, limit), None if limit == own else limit)

    def learn(self, reservation: Reservation, usage: Usage, cut: bool) -> None:
        self._longest = max(self._longest, usage.completion_tokens * (2 if cut else 1), 1)
        self._surprise = max(self._surprise, usage.prompt_tokens / reservation.tokens)

    def learn_refusal(self, reservation: Reservation) -> None:
        """Either the limit is past the model's own, or it and the prompt are past its context."""
        assert reservation.max_tokens
        self._refused = min(self._refused, reservation.max_tokens)
        most = reservation.max_tokens + reservation.tokens
        self._most = min(self._most or most, most)

    def _cost(self, pending: PendingRequest, written: int) -> float:
        return self._price.most(math.ceil(pending.tokens * self._surprise), written)

    def _affordable(self, pending: PendingRequest, dollars: float, most: int) -> int:
        if self._cost(pending, most) <= dollars:
            return most
        return bisect_right(range(most), dollars, key=lambda written: self._cost(pending, written)) - 1
