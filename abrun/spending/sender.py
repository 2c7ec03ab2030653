"""Gets one reply from a model: admission by the ledger, retries, and rewriting a request that was rejected."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, named_forms, raise_for_status, refused_form
from abrun.models.replies import read_reply
from abrun.models.retry import with_retries
from abrun.redaction import Redactor
from abrun.spending.reservations import SIGNED_COPIES, Ledger, PendingRequest, PlayAgain, Reservation

Send = Callable[[Reservation], Awaitable[Exchange]]
"""Sends the request with the reservation's `max_tokens` and `forms`."""

_ABOUT_THE_LIMIT = re.compile(r"max_?(completion_?|output_?|new_?)?tokens", re.IGNORECASE)
_TOO_LOW = re.compile(r"budget_tokens|at least|below minimum|>= ?\d", re.IGNORECASE)
_TOO_HIGH = re.compile(r"too large|at most|less than|exceed|maximum|range|<=|\d > \d", re.IGNORECASE)
_PER_MINUTE = re.compile(r"Limit (\d+), Requested (\d+)")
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
    _overflowed: Reservation | None = None

    async def make(self) -> PaidReply:
        """Get the reply. Raises Stopped, or ProviderError if only this request is at fault."""
        try:
            while not (paid := await with_retries(self._attempt)):
                pass
        except ProviderError as error:
            if error.retryable and self._first:
                await self.ledger.gave_up(self._first, error)
            raise
        if self._overflowed:  # The prompt alone did fit, so the limit was at fault.
            await self.ledger.limit_refused(self._overflowed)
        return paid

    async def _attempt(self) -> PaidReply | None:
        """None if the request must be sent again with another reply limit, or another form of its history."""
        reservation = await self.ledger.admit(self.trial, self.pending)
        self._first = self._first or reservation
        exchange = None
        try:
            started = time.perf_counter()
            exchange = await self._send_in_time(reservation)
            seconds = round(time.perf_counter() - started, 4)
            raise_for_status(exchange)
            reply = read_reply(exchange)
        except ProviderError as error:
            error.message = self.redact(error.message)
            final = not await self._adjust_for_retry(reservation, error)
            await self.ledger.failed(reservation, error, billed=perhaps_billed(error, exchange), final=final)
            if error.kind == "rejected" and named_forms(error, reservation.forms):
                error.refusal = None  # It is about a call that abrun corrupted.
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

    async def _send_in_time(self, reservation: Reservation) -> Exchange:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.send(reservation)
        except TimeoutError:
            raise ProviderError("timeout", f"No reply within {self.timeout:g} s.") from None

    async def _adjust_for_retry(self, reservation: Reservation, error: ProviderError) -> bool:
        """If the provider rejected abrun's reply limit or form of the history, choose another and return True."""
        pending = self.pending
        if error.kind == "reworded":
            return True
        if reservation.max_tokens and error.kind == "context":
            self._overflowed, pending.overflowed = reservation, reservation.max_tokens
            return True
        if reservation.max_tokens and (flaw := _flaw_of_limit(reservation.max_tokens, error)):
            await self.ledger.limit_refused(reservation, too_low=flaw == "too low")
            return True
        # Checked first, or a rejected signature would be blamed on the form of the history.
        if pending.holds_signed_copy and error.kind == "rejected":
            await self.ledger.settle(pending.model, {SIGNED_COPIES: "refused"})
            await self.ledger.failed(reservation, error, billed=False, final=False)
            raise PlayAgain
        if risk := refused_form(error, (q for q in reservation.unsettled if len(pending.forms[q]) > 1)):
            pending.forms = {**pending.forms, risk: pending.forms[risk][1:]}
        return risk is not None


def _flaw_of_limit(limit: int, error: ProviderError) -> Literal["too high", "too low"] | None:
    """None if the reply limit is not what the provider refused."""
    if error.kind == "declined" and (tokens := _PER_MINUTE.search(error.message)):
        # OpenAI and Groq count the limit towards an account's tokens a minute.
        return "too high" if int(tokens[2]) - limit < int(tokens[1]) else None
    if error.kind != "rejected" or not _ABOUT_THE_LIMIT.search(error.message):
        return None
    if _TOO_HIGH.search(error.message):
        return "too high"
    return "too low" if _TOO_LOW.search(error.message) else None


def perhaps_billed(error: ProviderError, exchange: Exchange | None) -> bool:
    """Whether the model may have done its work, though no reply came."""
    broke_off = error.kind == "transient" and (exchange is None or exchange.status in _GATEWAY_TIMEOUTS)
    return error.maybe_billed or broke_off or error.kind == "malformed"


def _cut_short(reply: Reply, limit: int | None) -> bool:
    """Whether `limit` cut the reply off. Some servers don't say so, and some count a few tokens fewer."""
    if limit is None or reply.usage is None:
        return limit is not None and reply.finish == "cut_off"
    written = reply.usage.completion_tokens
    return written == limit or (reply.finish != "stop" and written >= 0.9 * limit)
