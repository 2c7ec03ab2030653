"""One episode's gateway: the HTTP between a program and its provider."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from aiohttp import web

from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, failure_in
from abrun.models.keys import Key
from abrun.players.program.conversation import Conversation, ProgramRequest, read_whole
from abrun.players.program.upstream import learn_keys
from abrun.proxy import routes
from abrun.proxy.requests import route
from abrun.proxy.server import EVENTS, JSON, Proxy, Refusal, UpstreamFailure, is_stream, read_reply
from abrun.proxy.streams import Unfinished
from abrun.tools.calls import Mark
from abrun.wires.base import Wire
from abrun.wires.chat import reply as chat_reply
from abrun.wires.document import UNREADABLE, Json, read

if TYPE_CHECKING:
    from abrun.models.local.model import LocalModel

_Job = asyncio.Task[web.StreamResponse | None]
_UNPRICED = (
    "The agent asked for embeddings, audio or an image. abrun can't price those, so --max-cost could not hold. "
    "Give that client the provider's own base URL, or cap the model's turns with --max-requests."
)


class EpisodeGateway:
    def __init__(
        self, proxy: Proxy, conversation: Conversation, local: "LocalModel | None", capped: bool
    ) -> None:
        self.over = asyncio.Event()
        self.failure: Exception | None = None
        """What ended the episode, if the program did not."""
        self.refusal = ""
        self._conversation = conversation
        self._proxy = proxy
        self._upstream = conversation.upstream
        self._secrets = conversation.context.secrets
        self._local = local
        self._capped = capped
        self._jobs: set[_Job] = set()
        self._unclaimed: dict[bytes, _Job] = {}
        self._own_seconds = 0.0
        self._idle_since = time.monotonic()

    @property
    def own_seconds(self) -> float:
        """The program's time, without its waits for the provider: a shared reply comes at once."""
        return self._own_seconds + (0 if self._jobs else time.monotonic() - self._idle_since)

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.over.set()

    def _address(self, request: web.BaseRequest) -> routes.Address:
        if not self._upstream.is_reachable:
            raise Refusal(404, "This run has no provider, and answers only requests for the model's reply.")
        return self._upstream.address(request)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        request = self._upstream.addressed(request)
        learn_keys(request, self._secrets.add)
        try:
            if self._capped and routes.is_billed(request.method, request.rel_url.raw_path):
                self.fail(UsageError(_UNPRICED))
                raise Refusal(403, _UNPRICED)
            return await route(self._proxy, request, self._address, self._guard)
        except Refusal as refusal:
            self.refusal = str(refusal)
            raise

    async def _guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        job = self._unclaimed.pop(raw, None) or self._start(self._answer_or_end(request, wire, raw))
        try:
            response = await asyncio.shield(job)
        except asyncio.CancelledError:
            # The program hung up. Its reply is still recorded, and its retry is no second turn.
            self._unclaimed[raw] = job
            raise
        # The episode is over. The program gets no answer, since it could act on an error before it is ended.
        return await asyncio.Future[web.Response]() if response is None else response

    async def settle(self) -> None:
        """Take no more requests, and wait for the replies in flight."""
        self.over.set()
        await asyncio.gather(*self._jobs)

    def abandon(self) -> None:
        for job in self._jobs:
            job.cancel()

    def _start(self, work: Coroutine[None, None, web.StreamResponse | None]) -> _Job:
        self._own_seconds = self.own_seconds
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._retire)
        return job

    def _retire(self, job: _Job) -> None:
        self._jobs.discard(job)
        self._idle_since = time.monotonic()

    async def _answer_or_end(
        self, request: web.BaseRequest, wire: Wire, raw: bytes
    ) -> web.StreamResponse | None:
        if self.over.is_set():
            return None

        async def send(body: bytes) -> Exchange:
            exchange = await self._send(request, wire, body)
            if error := failure_in(exchange):
                # A follow-up is abrun's own request, and the provider has accepted the program's part of it.
                is_programs = error.kind == "rejected" and not (asked.hidden or _names_an_edit(exchange, raw))
                if is_programs or error.kind == "context":
                    error.refusal = exchange
                    raise error
            return exchange

        try:
            asked = ProgramRequest(self._conversation, wire, request.rel_url.raw_path, raw, send)
            return await asked.answer()
        except Exception as error:
            if isinstance(error, ProviderError) and error.refusal:
                return self._pass_on(error, error.refusal)
            self.fail(error)
            return None

    def _pass_on(self, error: ProviderError, refusal: Exchange) -> web.Response:
        """The program gets the provider's refusal as it would without abrun, and may well handle it."""
        if error.kind == "rejected":
            self._conversation.context.episode.add(Mark("refused", error.message))
        kind = refusal.headers["content-type"]
        return web.Response(status=refusal.status, text=refusal.response_body, content_type=kind)

    async def _send(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> Exchange:
        streamed = routes.asks_to_stream(request.rel_url.raw_path, read(raw))
        if self._local:
            from abrun.models.local.other_apis import answer

            seed = self._conversation.context.seed + self._conversation.turns
            exchange = await answer(self._local, wire, raw, seed, stream=streamed)
        else:
            exchange = await self._forward(request, raw, streamed)
        if exchange.status != 200:
            return exchange
        try:
            (reply,) = wire.replies(read_whole(wire, exchange)[0])
        except (Unfinished, *UNREADABLE):
            ending = " ".join(self._secrets(exchange.response_body).split())[-200:]
            raise ProviderError("unreadable", f"The server's answer is not a whole reply: {ending}") from None
        return replace(exchange, wire="translated", translation=chat_reply.completion(reply))

    async def _forward(self, request: web.BaseRequest, raw: bytes, streamed: bool) -> Exchange:
        try:
            async with self._proxy.forward(self._address(request), request, raw) as answer:
                text = (await read_reply(answer)).decode(errors="replace")
        except UpstreamFailure as failure:
            raise ProviderError("unreachable" if failure.unreachable else "transient", str(failure)) from None
        except Refusal as refusal:
            raise ProviderError("model", str(refusal)) from None
        content_type = EVENTS if is_stream(answer, streamed and answer.status == 200) else JSON
        headers = {"content-type": content_type, "retry-after": answer.headers.get("retry-after", "")}
        uri = str(self._address(request).of(request.rel_url.raw_path, ""))
        exchange = Exchange("translated", uri, raw.decode(), answer.status, text, headers)
        return Key(None, self._upstream.advice(request)).check(exchange)


def _names_an_edit(refusal: Exchange, own: bytes) -> bool:
    """Whether the provider's error names an option that abrun set in the program's `own` request."""
    said = _plain(refusal.response_body)
    edits = _edited_options(read(own), read(refusal.request_body.encode()))
    return any(_plain(name) in said for name in edits)


def _edited_options(own: Json, sent: Json) -> Iterator[str]:
    """The keys that were added, and those of numbers that were changed."""
    for name, value in sent.items():
        before = own.get(name)
        if isinstance(value, dict):
            yield from _edited_options(before if isinstance(before, dict) else {}, value)
        if value != before and (before is None or isinstance(value, int | float)):
            yield name


def _plain(text: str) -> str:
    """Gemini's errors have in snake_case what its requests have in camelCase."""
    return text.lower().replace("_", "")
