"""A program's requests for anything but a reply, such as embeddings. They are counted and priced, not recorded."""

import asyncio
import re
import time
from contextlib import suppress

from aiohttp import web

from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, failure_in
from abrun.models.prices import MILLION
from abrun.models.retry import with_retries
from abrun.players.program.upstream import Upstream
from abrun.proxy import routes
from abrun.proxy.server import Proxy, UpstreamFailure, read_reply, whole
from abrun.record.tape import Tape
from abrun.spending.reservations import Stopped
from abrun.spending.sender import perhaps_billed
from abrun.wires.document import UNREADABLE, read

_HOLDS_MEDIA = re.compile(rb'"(inline|file)_?[dD]ata"|"image_url"')
_FRAME_TOKENS = 16
_PASSED_ON = ("rejected", "declined", "context", "model")
"""The failures that are about the request itself, and so the program's to handle."""


class OtherRequest:
    def __init__(
        self, proxy: Proxy, upstream: Upstream, tape: Tape, request: web.BaseRequest, raw: bytes
    ) -> None:
        self.seconds = 0.0
        """How long the provider took to answer."""
        self._proxy, self._tape, self._request, self._raw = proxy, tape, request, raw
        self._address = upstream.address(request)
        self._advice = upstream.advice(request)
        self._path = request.rel_url.raw_path
        self._is_billed = routes.is_billed(request.method, self._path)
        self._model = model_named(self._path, raw)
        self._rate = None if self._is_billed else 0.0
        """Dollars a token. None if unknown."""
        if routes.embeds(self._path) and self._model and not _HOLDS_MEDIA.search(raw):
            price = upstream.price(request, self._model)
            self._rate = price.input / MILLION if price else None

    async def answer(self, capped: bool) -> web.Response:
        """Raises Stopped, or UsageError for a request that could pass the cost cap unseen."""
        if capped and self._rate is None:
            raise UsageError(
                f"The agent asked {self._path}{f' of {self._model}' if self._model else ''}, which abrun has no price "
                "for, so --max-cost could not hold. Cap with --max-requests, or give that client its own base URL."
            )
        try:
            return await with_retries(self._attempt)
        except ProviderError as error:
            # The provider's own failure must not count against the agent.
            advice = self._advice if error.kind == "key" else ""
            reason = f"The provider is not taking the agent's requests to {self._path}. ({error}) {advice}"
            raise Stopped(self._tape.secrets(reason.strip())) from None

    async def _attempt(self) -> web.Response:
        ledger = self._tape.ledger
        # A token is at least one byte long.
        reservation = await ledger.admit_other(
            self._tape.trial, (self._rate or 0) * (len(self._raw) + _FRAME_TOKENS)
        )
        cost: float | None = 0.0
        exchange = None
        try:
            exchange, response = await self._send()
            if exchange.status == 200:
                cost = self._cost(exchange)
            elif self._is_billed and (error := failure_in(exchange)) and error.kind not in _PASSED_ON:
                raise error
        except ProviderError as error:
            if self._is_billed and perhaps_billed(error, exchange):
                cost = None
            await ledger.settle_other(reservation, cost)
            raise
        except BaseException:
            ledger.abandon(reservation)
            raise
        await ledger.settle_other(reservation, cost)
        return response

    async def _send(self) -> tuple[Exchange, web.Response]:
        started, limit = time.monotonic(), self._tape.timeout
        try:
            async with (
                asyncio.timeout(limit),
                self._proxy.forward(self._address, self._request, self._raw) as answer,
            ):
                body = await read_reply(answer)
        except TimeoutError:
            raise ProviderError("timeout", f"No reply within {limit:g} s.") from None
        except UpstreamFailure as failure:
            if not self._is_billed:  # A client may only be looking for what the server has.
                return Exchange("openai", self._path, "", failure.status, ""), web.Response(
                    status=failure.status
                )
            raise ProviderError("unreachable" if failure.unreachable else "transient", str(failure)) from None
        self.seconds = time.monotonic() - started
        headers = {"retry-after": answer.headers.get("retry-after", "")}
        return Exchange(
            "openai", self._path, "", answer.status, body.decode(errors="replace"), headers
        ), whole(answer, body)

    def _cost(self, exchange: Exchange) -> float | None:
        if not self._rate:
            return self._rate
        with suppress(*UNREADABLE):
            body = read(exchange.response_body.encode())
            counts = body.get("usage") or body["usageMetadata"]
            tokens = counts.get("total_tokens") or counts.get("prompt_tokens") or counts["promptTokenCount"]
            return self._rate * int(tokens) if tokens > 0 else None
        return None


def model_named(path: str, raw: bytes) -> str | None:
    """The model that a request asks, on any wire."""
    with suppress(*UNREADABLE):
        return routes.gemini_model_in(path) or str(read(raw)["model"])[:200]
    return None
