"""One episode's gateway: the HTTP between a program and its provider."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web

from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.dialect import streams_without_usage
from abrun.models.failures import ProviderError, failure_in, failure_in_stream
from abrun.models.keys import Key
from abrun.models.prices import retirement_warning
from abrun.players.program.conversation import Conversation, ProgramRequest, read_whole
from abrun.players.program.other_requests import OtherRequest, model_named
from abrun.players.program.upstream import learn_keys
from abrun.proxy import routes
from abrun.proxy.requests import route
from abrun.proxy.server import (
    EVENTS,
    JSON,
    Proxy,
    Refusal,
    UpstreamFailure,
    is_stream,
    read_reply,
    read_request,
)
from abrun.proxy.streams import Unfinished
from abrun.tools.calls import Mark
from abrun.wires import CHAT, sse
from abrun.wires.base import Wire
from abrun.wires.chat import reply as chat_reply
from abrun.wires.chat.stream import without_usage
from abrun.wires.document import UNREADABLE, Json, dump, read, rewrite

if TYPE_CHECKING:
    from abrun.models.local.model import LocalModel

_Job = asyncio.Task[web.StreamResponse | None]
_Work = Callable[[], Awaitable[web.StreamResponse]]
_UNSERVED = (403, 404, 426)
_UNREAD = (
    "which abrun can't read. Use OpenAI's chat completions or Responses, Anthropic's Messages or Gemini's "
    "generateContent, or give that client its own base URL"
)


class EpisodeGateway:
    def __init__(
        self, proxy: Proxy, conversation: Conversation, local: "LocalModel | None", capped: bool
    ) -> None:
        self.over = asyncio.Event()
        self.failure: Exception | None = None
        """What ended the episode, if the program did not."""
        self.refusal = ""
        self.unserved: Refusal | None = None
        """Our refusal of an endpoint that abrun doesn't serve, if the program has not asked its model since."""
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
        method, path = request.method, request.rel_url.raw_path
        try:
            if doubt := self._upstream.doubt(request):
                self.fail(UsageError(doubt))
                raise Refusal(403, doubt)
            if self._upstream.is_reachable and routes.is_harmless(method, path):
                return await self._once_done(
                    self._start(partial(self._pass, request, await read_request(request)))
                )
            if method == "POST" and not (routes.wire_of(method, path) or routes.is_harmless(method, path)):
                await self._refuse_unread_wire(request)
            return await route(self._proxy, request, self._address, self._guard)
        except Refusal as refusal:
            self.refusal = str(refusal)
            if refusal.status in _UNSERVED:
                self.unserved = refusal
            raise

    async def _refuse_unread_wire(self, request: web.BaseRequest) -> None:
        """Stop the run if this asks a model through an API that abrun can't read, or the agent gets the blame."""
        path = request.rel_url.raw_path
        advice = routes.unread_wire(path)
        if advice or model_named(path, await read_request(request)):
            what = f"which is {advice}" if advice else _UNREAD
            message = f"The agent asked its model through POST {path[:200]}, {what}."
            self.fail(UsageError(message))
            raise Refusal(403, message)

    async def _guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        self.unserved = None
        job = self._unclaimed.pop(raw, None) or self._start(partial(self._turn, request, wire, raw))
        try:
            return await self._once_done(job)
        except asyncio.CancelledError:
            # The program hung up. Its reply is still recorded, and its retry is no second turn.
            self._unclaimed[raw] = job
            raise

    async def _once_done(self, job: _Job) -> web.StreamResponse:
        response = await asyncio.shield(job)
        # The episode is over. The program gets no answer, since it could act on an error before it is ended.
        return await asyncio.Future[web.Response]() if response is None else response

    async def settle(self) -> None:
        """Take no more requests, and wait for the replies in flight."""
        self.over.set()
        await asyncio.gather(*self._jobs)

    def abandon(self) -> None:
        for job in self._jobs:
            job.cancel()

    def _start(self, work: _Work) -> _Job:
        self._own_seconds = self.own_seconds
        job = asyncio.create_task(self._answer_or_end(work))
        self._jobs.add(job)
        job.add_done_callback(self._retire)
        return job

    def _retire(self, job: _Job) -> None:
        self._jobs.discard(job)
        self._idle_since = time.monotonic()

    async def _answer_or_end(self, work: _Work) -> web.StreamResponse | None:
        try:
            return None if self.over.is_set() else await work()
        except Exception as error:
            self.fail(error)
            return None

    async def _pass(self, request: web.BaseRequest, raw: bytes) -> web.Response:
        other = OtherRequest(self._proxy, self._upstream, self._conversation.context.tape, request, raw)
        response = await other.answer(self._capped)
        # This wait counts as the program's own time, divided among the requests that are in flight together.
        self._own_seconds += other.seconds / len(self._jobs)
        return response

    async def _turn(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        async def send(body: bytes) -> Exchange:
            return await self._send(request, wire, read(asked.raw), body, follows_up=bool(asked.hidden))

        asked = ProgramRequest(self._conversation, wire, request.rel_url.raw_path, raw, send)
        hides_usage = wire is CHAT and streams_without_usage(asked.body)
        try:
            response = await asked.answer()
        except ProviderError as error:
            if not (refusal := error.refusal):
                raise
            # The program gets the provider's refusal as it would without abrun, and may well handle it.
            if error.kind == "rejected":
                self._conversation.context.episode.add(Mark("refused", error.message))
            kind = refusal.headers["content-type"]
            response = web.Response(status=refusal.status, text=refusal.response_body, content_type=kind)
        if hides_usage and isinstance(response, web.Response) and response.content_type == EVENTS:
            response.text = without_usage(response.text or "")
        return response

    async def _send(
        self, request: web.BaseRequest, wire: Wire, own: Json, raw: bytes, follows_up: bool
    ) -> Exchange:
        """One attempt at the reply to `raw`, which abrun made of the program's `own` request."""
        exchange = await self._ask(request, wire, own, raw)
        if error := failure_in(exchange) or _failure_in_stream(exchange):
            # A follow-up is abrun's own request, and the provider has accepted the program's part of it.
            is_programs = error.kind == "rejected" and not (follows_up or _names_an_edit(exchange, own))
            if is_programs or error.kind in ("context", "malformed"):
                error.refusal = exchange
            if error.refusal or exchange.status == 200:
                raise error
        if exchange.status != 200:
            return exchange
        try:
            (reply,) = wire.replies(read_whole(wire, exchange)[0])
        except (Unfinished, *UNREADABLE):
            ending = " ".join(self._secrets(exchange.response_body).split())[-200:]
            raise ProviderError("unreadable", f"The server's answer is not a whole reply: {ending}") from None
        return replace(exchange, wire="translated", translation=chat_reply.completion(reply))

    async def _ask(self, request: web.BaseRequest, wire: Wire, own: Json, raw: bytes) -> Exchange:
        path, body, context = request.rel_url.raw_path, read(raw), self._conversation.context
        streamed = routes.asks_to_stream(path, body)
        if self._local:
            from abrun.models.local.other_apis import answer

            return await answer(
                self._local, wire, raw, context.seed + self._conversation.turns, stream=streamed
            )
        model = routes.model_in(path) or str(body.get("model"))
        if warning := retirement_warning(model):
            await context.tape.ledger.warn(warning)
        if wire is not CHAT:
            return await self._forward(request, raw, streamed)
        dialect = self._upstream.dialect(request, model)
        exchange = await self._forward(
            request, rewrite(raw, body) if dialect.word(body, own) else raw, streamed
        )
        if exchange.status != 200:
            dialect.learn(exchange, [name for name in _edited_options(own, body) if name not in own])
        return exchange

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


def _failure_in_stream(exchange: Exchange) -> ProviderError | None:
    if exchange.status != 200 or exchange.headers["content-type"] != EVENTS:
        return None
    error = sse.last_error(exchange.response_body.encode())
    return failure_in_stream(exchange, dump({"error": error})) if error else None


def _names_an_edit(refusal: Exchange, own: Json) -> bool:
    """Whether the provider's error names an option that abrun set in the program's `own` request."""
    said = _plain(refusal.response_body)
    edits = _edited_options(own, read(refusal.request_body.encode()))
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
