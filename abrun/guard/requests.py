"""One request to the gateway. Its reply streams to the client at once, but calls wait to be judged."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import aiohttp
from aiohttp import web

from abrun.core.messages import Reply
from abrun.guard.request_kernel import RequestKernel, decision_on
from abrun.guard.state import GatewayState
from abrun.proxy.memory import restore_history
from abrun.proxy.requests import Choices, GuardedRequest
from abrun.proxy.rounds import WireStep
from abrun.proxy.routes import asks_to_stream
from abrun.proxy.server import Refusal, forwarded, is_stream, read_reply, reply_chunks, whole
from abrun.proxy.streams import StreamedReply, Unfinished
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, Json, dump, read, rewrite, why_unreadable

Forward = Callable[[bytes], AbstractAsyncContextManager[aiohttp.ClientResponse]]
MAX_FOLLOW_UPS = 8
KEEP_ALIVE_SECONDS = 10.0


class GatewayRequest(GuardedRequest):
    max_follow_ups = MAX_FOLLOW_UPS

    def __init__(
        self, state: GatewayState, request: web.BaseRequest, wire: Wire, raw: bytes, forward: Forward
    ) -> None:
        super().__init__(wire, raw, state.memory)
        self._state, self._request, self._forward = state, request, forward
        self._kernel = kernel = RequestKernel(
            wire, self.history, state.threads, state.harmless, state.serve_inline
        )
        if any(wire.used_own_tools(hidden.body) for each in self.found for hidden in each.round.earlier):
            kernel.screening.meet_unknown()
        self.changed = (
            bool(self.found and restore_history(wire, self.body, self.found)) or kernel.screening.rewrote
        )
        self._live: tuple[web.StreamResponse, StreamedReply] | None = None
        """The first reply, if it is streamed. Replies to follow-ups are appended to the same stream."""
        self._keeping_alive: asyncio.Task[None] | None = None
        self._warn()
        for tool in kernel.screening.quarantined:
            state.count("quarantine", tool)

    async def answer(self) -> web.StreamResponse:
        try:
            return await self.converse()
        except Unfinished:
            failure = Refusal(502, "The upstream's stream ended early.")
        except UNREADABLE as error:
            failure = Refusal(502, f"The upstream's reply can't be judged: {why_unreadable(error)}.")
        except Refusal as refusal:
            failure = refusal
        finally:
            if self._keeping_alive:
                self._keeping_alive.cancel()
                self._keeping_alive = (
                    None  # A cancelled task refers back to this request, and its whole reply.
                )
        if self._live is None:
            raise failure
        response, stream = self._live
        # The body is left unterminated too, for clients that ignore an error event.
        if self._request.transport and self._is_connected():
            event = stream.errors() or self.wire.error_event(str(failure), failure.status)
            await response.write(stream.opening() + event)
            self._request.transport.close()
        return response

    async def ask(self) -> Json | web.Response:
        if self.hidden and (usage := self.wire.replies(self.hidden[-1].body)[0].usage):
            self._state.metrics.follow_up_tokens.inc(usage.prompt_tokens + usage.completion_tokens)
        async with self._forward(rewrite(self.raw, self.body) if self.changed else self.raw) as answer:
            streamed = answer.status < 300 and is_stream(
                answer, asks_to_stream(self._request.path, self.body)
            )
            if streamed and not self.hidden:
                return await self._pass_on(answer)
            raw = await read_reply(answer)
        if answer.status >= 300:
            if self._live:
                said = dump(raw[:1000].decode(errors="replace"))
                raise Refusal(answer.status, f"Asked again, the upstream answered {answer.status}: {said}")
            return whole(answer, raw)
        self._answer, self._raw_reply = answer, b"{}" if streamed else raw
        return StreamedReply.whole(self.wire, raw)[0] if streamed else read(raw)

    def judge(self, reply: Json, choices: list[Reply], may_follow_up: bool) -> Choices:
        judged = self._kernel.rule(reply, choices, may_serve=may_follow_up)
        self._calls = choices[0].calls if choices else ()
        self._warn()
        for each in (each for groups in judged for group in groups for each in group):
            self._state.count(decision_on(each.step), (each.step.ran or each.own).name)
        return judged

    def note(self, step: WireStep) -> str:
        assert step.opened.answer
        return self._kernel.note(step.step, step.opened.answer)

    async def respond(self, reply: Json, edited: bool) -> web.StreamResponse:
        self._kernel.remember(reply, self._calls)
        if self._live:
            await self._live[0].write(self._live[1].rest(reply if edited else None))
            return self._live[0]
        response = whole(self._answer, rewrite(self._raw_reply, reply) if edited else self._raw_reply)
        # Sent now, so that the client does not wait while a large request is freed.
        await response.prepare(self._request)
        await response.write_eof()
        return response

    async def _pass_on(self, answer: aiohttp.ClientResponse) -> Json:
        response = web.StreamResponse(status=answer.status, headers=forwarded(answer.headers))
        stream = StreamedReply(self.wire, self._kernel.release)
        self._live, self.has_begun_to_answer = (response, stream), True
        await response.prepare(self._request)
        try:
            async for chunk in reply_chunks(answer):
                if passing := stream.feed(chunk):
                    await response.write(passing)
                if stream.holding and not self._keeping_alive:
                    self._keeping_alive = asyncio.create_task(self._keep_alive(response))
            return stream.finish()
        except (Unfinished, aiohttp.ClientError) as error:
            what = "in the middle of a tool call, which was dropped" if stream.holding else "early"
            raise Refusal(502, f"The upstream's stream ended {what} ({type(error).__name__}).") from None

    async def _keep_alive(self, response: web.StreamResponse) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if not self._is_connected():
                return
            await response.write(self.wire.keep_alive)

    def _warn(self) -> None:
        while self._kernel.problems:
            self._state.warn(self._kernel.problems.pop())

    def _is_connected(self) -> bool:
        return bool(self._request.transport and not self._request.transport.is_closing())
