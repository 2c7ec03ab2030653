"""How long a reply the cost cap can pay for."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from abrun.core.episode import Usage
from abrun.models.prices import Price
from abrun.models.settings import ModelSettings
from abrun.record.admission import Demand, Ticket

_SHORTEST = 128
_USUAL = 1024
_AMPLE = 8192
"""Reply limits: the least worth paying a prompt for, the least to wait for, and the most to give unasked."""
_SHARES = 8
_FIRST_SHARES = 4
"""Before any reply has shown its length. A request that is lost keeps its share, so it must not take all."""


@dataclass(frozen=True, slots=True)
class Offer:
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

    def estimate(self, demand: Demand) -> Offer:
        """With no cap nothing is limited. This is what a request counts for if it never gets its reply."""
        written = demand.own_limit or self._settings.max_tokens or max(_USUAL, 2 * self._longest)
        return Offer(self._cost(demand, written), None)

    def offer(self, demand: Demand, free: float, in_flight: int) -> Offer | None:
        """None if `free` dollars are too few, or if it is better to wait for the requests in flight."""
        own = demand.own_limit or self._settings.longest_reply() or self._most
        if not self._price.output:
            return Offer(cost, None) if (cost := self._cost(demand, 0)) <= free else None
        least = max(_SHORTEST, self._settings.shortest_limit(), math.ceil(1.25 * demand.too_short))
        wanted = max(_USUAL, least, 2 * self._longest, 4 * demand.too_short)
        ample = max(_AMPLE, 2 * wanted)
        share = free / (_SHARES + in_flight if self._longest else _FIRST_SHARES)
        limit = max(wanted, self._affordable(demand, share, ample))
        if own and (limit >= own or 2 * limit > self._refused or self._cost(demand, own) <= share / _SHARES):
            limit = own
        if self._cost(demand, limit) > free:
            limit = self._affordable(demand, free, min(limit, self._refused // 2))
            if limit < least or (in_flight and limit < min(wanted, self._refused // 2)):
                return None
        return Offer(self._cost(demand, limit), None if limit == own else limit)

    def learn(self, ticket: Ticket, usage: Usage, cut: bool) -> None:
        self._longest = max(self._longest, usage.completion_tokens * (2 if cut else 1), 1)
        self._surprise = max(self._surprise, usage.prompt_tokens / ticket.tokens)

    def learn_refusal(self, ticket: Ticket) -> None:
        """Either the limit is past the model's own, or it and the prompt are past its context."""
        assert ticket.max_tokens
        self._refused = min(self._refused, ticket.max_tokens)
        most = ticket.max_tokens + ticket.tokens
        self._most = min(self._most or most, most)

    def _cost(self, demand: Demand, written: int) -> float:
        return self._price.most(math.ceil(demand.tokens * self._surprise), written)

    def _affordable(self, demand: Demand, dollars: float, most: int) -> int:
        if self._cost(demand, most) <= dollars:
            return most
        return bisect_right(range(most), dollars, key=lambda written: self._cost(demand, written)) - 1
