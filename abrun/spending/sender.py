"""Paying for one reply: admission, retries, the budget's reply limit and the forms of the history."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, raise_for_status, refused_form
from abrun.models.replies import read_reply
from abrun.models.retry import with_retries
from abrun.redaction import Redactor
from abrun.spending.reservations import SIGNED_COPIES, Ledger, PendingRequest, PlayAgain, Reservation

Send = Callable[[Reservation], Awaitable[Exchange]]
"""Sends the request with the reservation's `max_tokens` and `forms`."""

_ABOUT_THE_LIMIT = re.compile(r"max_?(completion_?|output_?|new_?)?tokens", re.IGNORECASE)
_TOO_LOW = re.compile(r"budget_tokens|at least|below minimum|>= ?\d", re.IGNORECASE)
_TOO_HIGH = re.compile(r"too large|at most|less than|exceed|maximum|range|<=|\d > \d", re.IGNORECASE)
_GATEWAY_TIMEOUTS = (504, 524)


@dataclass(frozen=True, slots=True)
class PaidReply:
    exchange: Exchange
    reply: Reply
    seconds: float
    reservation: Reservation


@dataclass(slots=True)
class Sender:
    trial: str
    pending: PendingRequest
    send: Send
    ledger: Ledger
    timeout: float
    redact: Redactor
    _first: Reservation | None = None

    async def make(self) -> PaidReply:
        """Raises Stopped, or the ProviderError for which this request alone is at fault."""
        try:
            while not (paid := await with_retries(self._attempt)):
                pass
        except ProviderError as error:
            if error.retryable and self._first:
                await self.ledger.gave_up(self._first, error)
            raise
        return paid

    async def _attempt(self) -> PaidReply | None:
        """None if the request must be sent again on other terms."""
        reservation = await self.ledger.admit(self.trial, self.pending)
        self._first = self._first or reservation
        exchange = None
        try:
            started = time.perf_counter()
            exchange = await self._in_time(reservation)
            seconds = round(time.perf_counter() - started, 4)
            raise_for_status(exchange)
            reply = read_reply(exchange)
        except ProviderError as error:
            error.message = self.redact(error.message)
            final = not await self._change_terms(reservation, error)
            await self.ledger.failed(reservation, error, billed=_perhaps_billed(error, exchange), final=final)
            if final:
                raise
            return None
        except BaseException:
            self.ledger.abandon(reservation)
            raise
        cut = _cut_short(reply, reservation.max_tokens)
        await self.ledger.answered(reservation, reply.usage, refused=exchange.status != 200, cut=cut)
        if cut:
            self.pending.too_short = reservation.max_tokens or 0
            return None
        return PaidReply(exchange, reply, seconds, reservation)

    async def _in_time(self, reservation: Reservation) -> Exchange:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.send(reservation)
        except TimeoutError:
            raise ProviderError("timeout", f"No reply within {self.timeout:g} s.") from None

    async def _change_terms(self, reservation: Reservation, error: ProviderError) -> bool:
        """Whether the refusal was of abrun's terms, which are then changed for the next attempt."""
        pending = self.pending
        if reservation.max_tokens and error.kind in ("rejected", "context"):
            about_limit = _ABOUT_THE_LIMIT.search(error.message)
            if error.kind == "context" or (about_limit and _TOO_HIGH.search(error.message)):
                await self.ledger.limit_refused(reservation)
                return True
            if about_limit and _TOO_LOW.search(error.message):
                pending.too_short = reservation.max_tokens
                return True
        if (
            pending.holds_signed_copy and error.kind == "rejected"
        ):  # Before the forms, which it would mislead.
            await self.ledger.settle(pending.model, {SIGNED_COPIES: "refused"})
            await self.ledger.failed(reservation, error, billed=False, final=False)
            raise PlayAgain
        if question := refused_form(error, (q for q in reservation.unsettled if len(pending.forms[q]) > 1)):
            pending.forms = {**pending.forms, question: pending.forms[question][1:]}
        return question is not None


def _perhaps_billed(error: ProviderError, exchange: Exchange | None) -> bool:
    """The model may have done its work though no reply came of it."""
    broke_off = error.kind == "transient" and (exchange is None or exchange.status in _GATEWAY_TIMEOUTS)
    return error.maybe_billed or broke_off


def _cut_short(reply: Reply, limit: int | None) -> bool:
    """Some servers don't say that they cut a reply, and some count a few tokens fewer than the limit."""
    if limit is None or reply.usage is None:
        return limit is not None and reply.finish == "cut_off"
    written = reply.usage.completion_tokens
    return written == limit or (reply.finish != "stop" and written >= 0.9 * limit)
