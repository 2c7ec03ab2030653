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
from abrun.record.admission import SIGNED_COPIES, Demand, Ledger, PlayAgain, Ticket
from abrun.record.secrets import Redactor

Send = Callable[[Ticket], Awaitable[Exchange]]
"""Sends the request with the ticket's `max_tokens` and `forms`."""

_ABOUT_THE_LIMIT = re.compile(r"max_?(completion_?|output_?|new_?)?tokens", re.IGNORECASE)
_TOO_LOW = re.compile(r"budget_tokens|at least|below minimum|>= ?\d", re.IGNORECASE)
_TOO_HIGH = re.compile(r"too large|at most|less than|exceed|maximum|range|<=|\d > \d", re.IGNORECASE)
_GATEWAY_TIMEOUTS = (504, 524)


@dataclass(frozen=True, slots=True)
class Bought:
    exchange: Exchange
    reply: Reply
    seconds: float
    ticket: Ticket


@dataclass(slots=True)
class Purchase:
    trial: str
    demand: Demand
    send: Send
    ledger: Ledger
    timeout: float
    redact: Redactor
    _first: Ticket | None = None

    async def make(self) -> Bought:
        """Raises Stopped, or the ProviderError for which this request alone is at fault."""
        try:
            while not (bought := await with_retries(self._attempt)):
                pass
        except ProviderError as error:
            if error.retryable and self._first:
                await self.ledger.gave_up(self._first, error)
            raise
        return bought

    async def _attempt(self) -> Bought | None:
        """None if the request must be sent again on other terms."""
        ticket = await self.ledger.admit(self.trial, self.demand)
        self._first = self._first or ticket
        exchange = None
        try:
            started = time.perf_counter()
            exchange = await self._in_time(ticket)
            seconds = round(time.perf_counter() - started, 4)
            raise_for_status(exchange)
            reply = read_reply(exchange)
        except ProviderError as error:
            error.message = self.redact(error.message)
            final = not await self._change_terms(ticket, error)
            await self.ledger.failed(ticket, error, billed=_perhaps_billed(error, exchange), final=final)
            if final:
                raise
            return None
        except BaseException:
            self.ledger.abandon(ticket)
            raise
        cut = _cut_short(reply, ticket.max_tokens)
        await self.ledger.answered(ticket, reply.usage, refused=exchange.status != 200, cut=cut)
        if cut:
            self.demand.too_short = ticket.max_tokens or 0
            return None
        return Bought(exchange, reply, seconds, ticket)

    async def _in_time(self, ticket: Ticket) -> Exchange:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.send(ticket)
        except TimeoutError:
            raise ProviderError("timeout", f"No reply within {self.timeout:g} s.") from None

    async def _change_terms(self, ticket: Ticket, error: ProviderError) -> bool:
        """Whether the refusal was of abrun's terms, which are then changed for the next attempt."""
        demand = self.demand
        if ticket.max_tokens and error.kind in ("rejected", "context"):
            about_limit = _ABOUT_THE_LIMIT.search(error.message)
            if error.kind == "context" or (about_limit and _TOO_HIGH.search(error.message)):
                await self.ledger.limit_refused(ticket)
                return True
            if about_limit and _TOO_LOW.search(error.message):
                demand.too_short = ticket.max_tokens
                return True
        if demand.holds_signed_copy and error.kind == "rejected":  # Before the forms, which it would mislead.
            await self.ledger.settle(demand.model, {SIGNED_COPIES: "refused"})
            await self.ledger.failed(ticket, error, billed=False, final=False)
            raise PlayAgain
        if question := refused_form(error, (q for q in ticket.unsettled if len(demand.forms[q]) > 1)):
            demand.forms = {**demand.forms, question: demand.forms[question][1:]}
        return question is not None


def _perhaps_billed(error: ProviderError, exchange: Exchange | None) -> bool:
    """The model may have done its work though no reply came of it."""
    if error.kind in ("timeout", "unreadable"):
        return True
    return error.kind == "transient" and (exchange is None or exchange.status in _GATEWAY_TIMEOUTS)


def _cut_short(reply: Reply, limit: int | None) -> bool:
    """Some servers don't say that they cut a reply, and some count a few tokens fewer than the limit."""
    if limit is None or reply.usage is None:
        return limit is not None and reply.finish == "cut_off"
    written = reply.usage.completion_tokens
    return written == limit or (reply.finish != "stop" and written >= 0.9 * limit)
