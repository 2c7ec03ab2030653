"""One trial's replies: shared between its arms, taken from its cassette, or paid for and recorded."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

from abrun.core.episode import Usage
from abrun.core.loop import Answer
from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, raise_for_status
from abrun.models.replies import read_reply
from abrun.models.retry import with_retries
from abrun.record.cassette import Interaction
from abrun.record.secrets import Redactor

Send = Callable[[], Awaitable[Exchange]]


class Stopped(Exception):
    """The run sends no more requests. The trial stays unfinished, and its replies stay on disk."""


@dataclass(frozen=True, slots=True)
class Ticket:
    """Leave to send one request."""

    number: int
    model: str
    tokens: int
    """The most that its prompt is expected to hold."""
    reserved: float


class Ledger(Protocol):
    """Admits a run's requests and keeps its replies. On a cluster, workers reach the one ledger remotely."""

    async def recorded(self, trial: str) -> list[Interaction]: ...

    async def admit(self, model: str, tokens: int) -> Ticket:
        """Waits for room under the caps. Raises Stopped."""

    async def answered(
        self, ticket: Ticket, trial: str, interaction: Interaction, usage: Usage | None
    ) -> None: ...

    async def failed(self, ticket: Ticket, error: ProviderError) -> None:
        """Raises Stopped if no other request would fare better."""


class Tape:
    def __init__(
        self, trial: str, recorded: list[Interaction], ledger: Ledger, timeout: float, redact: Redactor
    ) -> None:
        self._trial = trial
        self._recorded = {interaction.key: interaction for interaction in recorded}
        self._failures: dict[str, ProviderError] = {}
        self._ledger = ledger
        self._timeout = timeout
        self._redact = redact

    async def fetch(self, key: str, model: str, send: Send, tokens: int) -> tuple[Answer, Exchange]:
        if key in self._failures:  # The other arm has already used up this request's retries.
            raise self._failures[key]
        if interaction := self._recorded.get(key):
            reply = read_reply(interaction.exchange)
        else:
            try:
                interaction, reply = await with_retries(lambda: self._attempt(key, model, send, tokens))
            except ProviderError as error:
                self._failures[key] = error
                raise
            self._recorded[key] = interaction
        return answer_of(interaction, reply), interaction.exchange

    async def _attempt(self, key: str, model: str, send: Send, tokens: int) -> tuple[Interaction, Reply]:
        ticket = await self._ledger.admit(model, tokens)
        try:
            started = time.perf_counter()
            exchange = self._redacted(await self._in_time(send))
            seconds = round(time.perf_counter() - started, 4)
            raise_for_status(exchange)
            reply = read_reply(exchange)
        except ProviderError as error:
            error.message = self._redact(error.message)
            await self._ledger.failed(ticket, error)
            raise
        interaction = Interaction(key, seconds, exchange)
        await self._ledger.answered(ticket, self._trial, interaction, reply.usage)
        return interaction, reply

    async def _in_time(self, send: Send) -> Exchange:
        try:
            async with asyncio.timeout(self._timeout):
                return await send()
        except TimeoutError:
            raise ProviderError("timeout", f"No reply within {self._timeout:g} s.") from None

    def _redacted(self, exchange: Exchange) -> Exchange:
        sent, received = self._redact(exchange.request_body), self._redact(exchange.response_body)
        if sent is exchange.request_body and received is exchange.response_body:
            return exchange
        translation = self._redact.json(exchange.translation)
        return replace(exchange, request_body=sent, response_body=received, translation=translation)


def answer_of(interaction: Interaction, reply: Reply) -> Answer:
    return Answer(reply, interaction.key, interaction.exchange.request_body, interaction.seconds)
