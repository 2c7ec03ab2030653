"""One request of a client, and the requests to the provider that it takes to answer it."""

import asyncio
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import web

from abrun.core.messages import Reply
from abrun.guard.judge import Judge, decision_on
from abrun.proxy.memory import place_after, restore_history
from abrun.proxy.rounds import Round, WireStep, client_calls
from abrun.proxy.routes import asks_to_stream
from abrun.proxy.server import Refusal, forwarded, is_stream, read_reply, reply_chunks, whole
from abrun.proxy.streams import StreamedReply, Unfinished
from abrun.wires.base import Edit, Wire
from abrun.wires.document import UNREADABLE, Json, dump, read, rewrite, why_unreadable
from abrun.wires.history import ModelTurn

if TYPE_CHECKING:
    from abrun.guard.gateway import Gateway

MAX_FOLLOW_UPS = 8
KEEP_ALIVE_SECONDS = 10.0


@dataclass(slots=True)
class _Stream:
    """The first reply, whose start the client already has. Later replies are told as the rest of it."""

    response: web.StreamResponse
    relay: StreamedReply
    keep_alive: asyncio.Task[None] | None = None


class GuardedRequest:
    def __init__(self, gateway: "Gateway", request: web.BaseRequest, wire: Wire, raw: bytes) -> None:
        self._gateway, self._request, self._wire, self._raw = gateway, request, wire, raw
        self._body = read(raw)
        self._history = wire.history(self._body)
        found = gateway.memory.find(self._history)
        self._judge = Judge(wire, self._history, gateway.threads, gateway.harmless, gateway.serve_inline)
        if any(wire.used_own_tools(hidden.body) for each in found for hidden in each.round.earlier):
            self._judge.screening.meet_unknown()
        self._changed = (
            bool(found and restore_history(wire, self._body, found)) or self._judge.screening.rewrote
        )
        self._hidden: list[Round] = []
        self._stream: _Stream | None = None
        self._report([])
        for tool in self._judge.screening.quarantined:
            gateway.count("quarantine", tool)

    async def answer(self) -> web.StreamResponse:
        try:
            return await self._converse()
        except Unfinished:
            failure = Refusal(502, "The upstream's stream ended early.")
        except UNREADABLE as error:
            failure = Refusal(502, f"The upstream's reply can't be judged: {why_unreadable(error)}.")
        except Refusal as refusal:
            failure = refusal
        finally:
            if self._stream and self._stream.keep_alive:
                self._stream.keep_alive.cancel()
        if self._stream is None:
            raise failure
        await self._break_off(self._stream, failure)
        return self._stream.response

    async def _converse(self) -> web.StreamResponse:
        wire, asked = self._wire, asks_to_stream(self._request.path, self._body)
        while True:
            sent = rewrite(self._raw, self._body) if self._changed else self._raw
            async with self._gateway.upstream(self._request, sent) as answer:
                if answer.status >= 300:
                    return await self._upstream_error(answer)
                if is_stream(answer, asked):
                    raw, body = b"{}", await self._streamed(answer)
                else:
                    body = read(raw := await read_reply(answer))
            replies = wire.replies(body)
            may_follow_up = len(self._hidden) < MAX_FOLLOW_UPS and len(replies) == 1
            choices = self._judge.rule(body, replies, may_serve=may_follow_up)
            steps = [each for groups in choices for group in groups for each in group]
            self._report(steps)
            if not (may_follow_up and steps and replies[0].finish == "stop") or any(
                s.step.ran for s in steps
            ):
                break
            self._follow_up(Round(wire, body, replies[0], choices[0]), replies[0])
        changed = bool(self._hidden) or any(each.step.ran != each.own for each in steps)
        if changed:
            self._edit(body, replies, choices)
        elif self._gateway.memory and replies:
            turn = ModelTurn([], list(replies[0].calls), replies[0].text)
            self._gateway.memory.displace(place_after(self._history.entries), turn)
        self._judge.remember(body, replies[0].calls if replies else ())
        if self._stream is None:
            return await self._send(whole(answer, rewrite(raw, body) if changed else raw))
        await self._stream.response.write(self._stream.relay.rest(body if changed else None))
        return self._stream.response

    async def _send(self, response: web.Response) -> web.Response:
        """Now, so that the client does not wait while a large request is freed."""
        await response.prepare(self._request)
        await response.write_eof()
        return response

    def _report(self, steps: list[WireStep]) -> None:
        while self._judge.problems:
            self._gateway.warn(self._judge.problems.pop())
        for each in steps:
            self._gateway.count(decision_on(each.step), (each.step.ran or each.own).name)

    def _follow_up(self, round_: Round, reply: Reply) -> None:
        self._hidden.append(round_)
        round_.follow_up(self._body)
        self._changed = True
        if reply.usage:
            self._gateway.metrics.follow_up_tokens.inc(
                reply.usage.prompt_tokens + reply.usage.completion_tokens
            )

    def _edit(self, body: Json, replies: list[Reply], choices: list[list[list[WireStep]]]) -> None:
        """Make `body` the client's copy, and remember the model's."""
        wire = self._wire
        round_ = Round(wire, body, replies[0], choices[0]) if len(replies) == 1 else None
        if any(choices):
            wire.edit(body, [self._edit_of(groups) for groups in choices])
        for hidden in self._hidden:
            body[wire.usage_key] = _sum(body.get(wire.usage_key), hidden.body.get(wire.usage_key))
        if self._hidden and self._stream:
            first = deepcopy(self._hidden[0].body)
            wire.edit(first, [Edit([[] for _ in self._hidden[0].steps])])
            wire.prepend(body, first)
        if round_:
            round_.earlier, round_.text = self._hidden, wire.replies(body)[0].text
            round_.response_id = body.get("id")
            round_.edited |= bool(self._hidden and self._stream)
            self._gateway.memory.add(round_, self._history)

    def _edit_of(self, groups: list[list[WireStep]]) -> Edit:
        answered = [(each.step, each.opened.answer) for group in groups for each in group]
        notes = [self._judge.note(step, answer) for step, answer in answered if answer]
        return Edit([client_calls(group) for group in groups], "\n\n".join(notes))

    async def _streamed(self, answer: aiohttp.ClientResponse) -> Json:
        if self._hidden:
            relay = StreamedReply(self._wire)
            relay.feed(await read_reply(answer))
            body = relay.finish()
            if not relay.ended:
                raise Unfinished
            return body
        response = web.StreamResponse(status=answer.status, headers=forwarded(answer.headers))
        stream = self._stream = _Stream(response, StreamedReply(self._wire, self._judge.release))
        await response.prepare(self._request)
        try:
            async for chunk in reply_chunks(answer):
                if passing := stream.relay.feed(chunk):
                    await response.write(passing)
                if stream.relay.holding and not stream.keep_alive:
                    stream.keep_alive = asyncio.create_task(self._keep_alive(response))
            return stream.relay.finish()
        except (Unfinished, aiohttp.ClientError) as error:
            what = "in the middle of a tool call, which was dropped" if stream.relay.holding else "early"
            raise Refusal(502, f"The upstream's stream ended {what} ({type(error).__name__}).") from None

    async def _keep_alive(self, response: web.StreamResponse) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if not self._is_connected():
                return
            await response.write(self._wire.keep_alive)

    async def _upstream_error(self, answer: aiohttp.ClientResponse) -> web.Response:
        raw = await read_reply(answer)
        if self._stream:
            said = dump(raw[:1000].decode(errors="replace"))
            raise Refusal(answer.status, f"Asked again, the upstream answered {answer.status}: {said}")
        return whole(answer, raw)

    async def _break_off(self, stream: _Stream, failure: Refusal) -> None:
        """The body is left unterminated too, for clients that ignore an error event."""
        if self._request.transport and self._is_connected():
            error = stream.relay.errors() or self._wire.error_event(str(failure), failure.status)
            await stream.response.write(stream.relay.opening() + error)
            self._request.transport.close()

    def _is_connected(self) -> bool:
        return bool(self._request.transport and not self._request.transport.is_closing())


def _sum(usage: object, more: object) -> object:
    """Token counts in any wire's form, added key by key."""
    if isinstance(usage, dict) and isinstance(more, dict):
        return {key: _sum(usage.get(key), more.get(key)) for key in usage | more}
    if type(usage) in (int, float) and type(more) in (int, float):
        return usage + more  # type: ignore[operator]
    return more if usage is None else usage
