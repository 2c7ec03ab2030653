"""`abrun guard`: the kernel between any agent and its provider."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from abrun.errors import UsageError
from abrun.guard.judge import Judge, Ruling
from abrun.guard.metrics import Metrics, Outcome, Verdict
from abrun.guard.owed import Owed
from abrun.guard.proxy import Proxy, Refusal, forwarded, is_stream, read_reply, reply_chunks, whole
from abrun.guard.relay import Relay, Unfinished
from abrun.guard.routes import RESPONSES, Address, wire_of
from abrun.guard.toolboxes import Toolboxes
from abrun.tools.policy import Policy
from abrun.wires import sse
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, Json, read, rewrite, why_unreadable

MAX_FOLLOW_UPS = 3
KEEP_ALIVE_SECONDS = 10.0


@dataclass(slots=True)
class _Hop:
    """One request to the upstream, on behalf of the client's."""

    request: web.BaseRequest
    wire: Wire
    body: Json
    judge: Judge
    may_follow_up: bool
    follows_up: bool = False
    """The reply was answered inline and added to `body`, which must be sent again."""


class Gateway(Proxy):
    """`told` hears of each verdict but `allow`, with the tool's name."""

    def __init__(
        self,
        upstream: str,
        policy: Policy | None = None,
        *,
        serve_inline: bool = False,
        told: Callable[[Verdict, str], None] | None = None,
    ) -> None:
        self.metrics = Metrics()
        self.target = Address(upstream)
        self._toolboxes = Toolboxes(policy or Policy())
        self._serve_inline = serve_inline
        self._told = told
        self._owed = Owed()

    async def run(self, port: int, ready: Callable[[str], None]) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # Windows
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with self.serving(port) as url:
            if self.target.origin in (url, url.replace("127.0.0.1", "localhost")):
                raise UsageError("The upstream is the gateway's own address. Choose another --port.")
            ready(url)
            await stop.wait()

    def address(self, request: web.BaseRequest) -> Address:
        return self.target

    async def route(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and request.path == "/healthz":
            return web.json_response({"status": "ok"})
        if request.method == "GET" and request.path == "/metrics":
            return web.Response(body=self.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})
        outcome: Outcome = "upstream_error"
        try:
            response = await super().route(request)
            if response.status < 400 and request.transport and not request.transport.is_closing():
                outcome = "guarded" if wire_of(request.method, request.rel_url.raw_path) else "passed"
            return response
        except Refusal as refusal:
            outcome = "refused" if refusal.status < 500 else outcome
            raise
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            self.metrics.requests[outcome].inc()

    async def guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        try:
            body = read(raw)
            changed = wire is RESPONSES and self._owed.settle(body)
            judge = Judge(wire, body, self._toolboxes, self._serve_inline)
        except UNREADABLE as error:
            raise Refusal(400, f"This request can't be judged: {why_unreadable(error)}.") from None
        for tool in judge.quarantined:
            self._count("quarantine", tool)
        changed |= judge.rewrote
        follow_ups = MAX_FOLLOW_UPS if self._serve_inline and not judge.signs else 0
        while True:
            hop = _Hop(request, wire, body, judge, follow_ups > 0)
            async with self.upstream(request, rewrite(raw, body) if changed else raw) as answer:
                if answer.status >= 300:
                    return whole(answer, await read_reply(answer))
                streamed = is_stream(answer, body.get("stream"))
                response = await (self._stream(hop, answer) if streamed else self._whole(hop, answer))
            if not hop.follows_up:
                return response
            changed, follow_ups = True, follow_ups - 1
            judge = Judge(wire, body, self._toolboxes, self._serve_inline)

    async def _whole(self, hop: _Hop, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        raw = await read_reply(answer)
        try:
            reply = read(raw)
            return whole(answer, rewrite(raw, reply) if self._settle(hop, reply) else raw)
        except UNREADABLE as error:
            raise _unjudged(error) from None

    async def _stream(self, hop: _Hop, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        relay = Relay(hop.wire, hop.judge.release, wait_for_text=hop.may_follow_up)
        response = web.StreamResponse(status=answer.status, headers=forwarded(answer.headers))
        spoke = time.monotonic()

        async def send(data: bytes) -> None:
            nonlocal spoke
            await response.prepare(hop.request)
            await response.write(data)
            spoke = time.monotonic()

        try:
            if not hop.may_follow_up:
                await response.prepare(hop.request)
            async for chunk in reply_chunks(answer):
                if passing := relay.feed(chunk):
                    await send(passing)
                elif relay.holding and time.monotonic() - spoke > KEEP_ALIVE_SECONDS:
                    await send(relay.opening() + b": abrun guard is waiting for a tool call to end\n\n")
            reply = relay.finish()
            hop.may_follow_up &= not response.prepared
            edited = self._settle(hop, reply)
            if not hop.follows_up:
                await send(relay.rest(reply if edited else None))
            return response
        except (Unfinished, aiohttp.ClientError) as error:
            what = "in the middle of a tool call, which was dropped" if relay.holding else "early"
            failure = Refusal(502, f"The upstream's stream ended {what} ({type(error).__name__}).")
        except UNREADABLE as error:
            failure = _unjudged(error)
        except Refusal as refusal:
            failure = refusal
        if not response.prepared:
            raise failure
        await _break_off(hop.request, response, relay.opening() + (relay.errors() or _event(failure)))
        return response

    def _settle(self, hop: _Hop, reply: Json) -> bool:
        """Rule on a reply's calls, and say whether that changed it."""
        choices = hop.judge.rule(reply, may_serve_all=hop.may_follow_up)
        rulings = [ruling for choice in choices for ruling in choice]
        for ruling in rulings:
            self._count(ruling.verdict, (ruling.passed or ruling.call).name)
        if all(ruling.passed == ruling.call for ruling in rulings):
            return False
        if all(ruling.verdict == "served" for ruling in rulings):
            self._follow_up(hop, reply, rulings)
            return False
        if hop.wire is RESPONSES:
            self._owed.note(hop.body, reply, rulings)
        hop.wire.edit(reply, [hop.judge.edit(choice) for choice in choices])
        return True

    def _follow_up(self, hop: _Hop, reply: Json, rulings: list[Ruling]) -> None:
        wire = hop.wire
        results = [wire.result(ruling.call, reply, ruling.answer) for ruling in rulings if ruling.answer]
        wire.append(hop.body, wire.said(reply) + wire.returned(results))
        hop.follows_up = True
        if usage := wire.replies(reply)[0].usage:
            self.metrics.follow_up_tokens.inc(usage.prompt_tokens + usage.completion_tokens)

    def _count(self, verdict: Verdict, tool: str) -> None:
        self.metrics.verdicts[verdict].inc()
        if verdict == "served":
            self.metrics.served_inline.inc()
        if self._told and verdict != "allow":
            self._told(verdict, tool)


def _unjudged(error: Exception) -> Refusal:
    return Refusal(502, f"The upstream's reply can't be judged: {why_unreadable(error)}.")


def _event(failure: Refusal) -> bytes:
    return sse.encode(Wire.error(str(failure), failure.status))


async def _break_off(request: web.BaseRequest, response: web.StreamResponse, last: bytes) -> None:
    """The body is left unterminated too, for clients that ignore an error event."""
    if request.transport and not request.transport.is_closing():
        await response.write(last)
        request.transport.close()
