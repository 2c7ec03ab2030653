"""Chooses each request's reply limit, so that the run stays under `--max-cost`."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from abrun.core.episode import Usage
from abrun.models.prices import Price
from abrun.models.settings import ModelSettings
from abrun.spending.reservations import PendingRequest, Reservation

_MIN_LIMIT = 128
"""In tokens. With a lower reply limit, a request is not worth the price of its prompt."""
_GOOD_LIMIT = 1024
"""If the money left buys less than this, a request waits for those in flight to return what they didn't use."""
_AMPLE_LIMIT = 8192
"""The highest limit to set while no reply has needed more."""
_SHARES = 8
"""A request reserves about one such share of the money left, or more if it needs to."""
_FIRST_SHARES = 4
"""As `_SHARES`, before any reply has come. A lost request keeps its share, so the first must not take all."""


@dataclass(frozen=True, slots=True)
class Allowance:
    reserved: float
    """The most that the request can cost, in dollars."""
    max_tokens: int | None
    """The reply limit to send. None leaves the request's own."""


class Budget:
    """One model's reply limits. A reply that a limit cuts short is paid for twice, so they are as high as possible."""

    def __init__(self, price: Price, settings: ModelSettings) -> None:
        self._price = price
        self._settings = settings
        self._prompt_ratio = 1.0
        """The highest ratio so far of a prompt's real tokens to our estimate."""
        self._longest_reply = 0
        self._refused_limit = 2**62
        """The lowest limit that the provider refused as too high."""
        self._too_low = 0
        """The highest limit that the provider refused as too low."""
        self._model_limit: int | None = None
        """An upper bound on the model's longest reply, learnt from such refusals."""

    def estimate(self, pending: PendingRequest) -> Allowance:
        """For a run with no cost cap: no limit, and the cost to count if the request's reply is lost."""
        reply_tokens = (
            pending.own_limit or self._settings.max_tokens or max(_GOOD_LIMIT, 2 * self._longest_reply)
        )
        return Allowance(self._cost(pending, reply_tokens), None)

    def allowance(self, pending: PendingRequest, free: float, in_flight: int) -> Allowance | None:
        """A limit that `free` dollars can pay for. None if they are too few, or it is better to wait for more."""
        own = pending.own_limit or self._settings.longest_reply() or self._model_limit
        if pending.overflowed or not self._price.output:
            cost = self._cost(pending, pending.overflowed)
            return Allowance(cost, None) if cost <= free else None
        too_short = max(pending.too_short, self._too_low)
        least = max(_MIN_LIMIT, self._settings.shortest_limit(), math.ceil(1.25 * too_short))
        wanted = max(_GOOD_LIMIT, least, 2 * self._longest_reply, 4 * too_short)
        ample = max(_AMPLE_LIMIT, 2 * wanted)
        share = free / (_SHARES + in_flight if self._longest_reply else _FIRST_SHARES)
        limit = max(wanted, self._affordable(pending, share, ample))
        if own and (
            limit >= own or 2 * limit > self._refused_limit or self._cost(pending, own) <= share / _SHARES
        ):
            limit = own
        if self._cost(pending, limit) > free:
            limit = self._affordable(pending, free, min(limit, self._refused_limit // 2))
            if limit < least or (in_flight and limit < min(wanted, self._refused_limit // 2)):
                return None
        return Allowance(self._cost(pending, limit), None if limit == own else limit)

    def learn(self, reservation: Reservation, usage: Usage, cut: bool) -> None:
        self._longest_reply = max(self._longest_reply, usage.completion_tokens * (2 if cut else 1), 1)
        self._prompt_ratio = max(self._prompt_ratio, usage.prompt_tokens / reservation.tokens)

    def learn_refusal(self, reservation: Reservation, too_low: bool) -> None:
        """Note that the provider refused a limit. If not `too_low`, it is above the model's own or its context."""
        assert reservation.max_tokens
        if too_low:
            self._too_low = max(self._too_low, reservation.max_tokens)
            return
        self._refused_limit = min(self._refused_limit, reservation.max_tokens)
        most = reservation.max_tokens + reservation.tokens
        self._model_limit = min(self._model_limit or most, most)

    def _cost(self, pending: PendingRequest, reply_tokens: int) -> float:
        return self._price.max_cost(math.ceil(pending.tokens * self._prompt_ratio), reply_tokens)

    def _affordable(self, pending: PendingRequest, dollars: float, most: int) -> int:
        """The highest reply limit, up to `most`, that `dollars` can pay for."""
        if self._cost(pending, most) <= dollars:
            return most
        return (
            bisect_right(range(most), dollars, key=lambda reply_tokens: self._cost(pending, reply_tokens)) - 1
        )
