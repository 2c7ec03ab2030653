"""One episode's gateway: it drives the context's pipeline on the wire, and writes down the episode."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial

from aiohttp import web

from abrun.core.episode import Episode, Turn
from abrun.core.messages import Reply
from abrun.core.middleware import Pipeline
from abrun.errors import UsageError
from abrun.guard.proxy import Proxy, Refusal, UpstreamFailure, is_stream, read_reply
from abrun.guard.relay import Relay, Unfinished
from abrun.guard.routes import Address
from abrun.guard.toolboxes import Toolboxes
from abrun.kernel import Kernel
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError
from abrun.players.base import EpisodeContext
from abrun.players.program.misfits import Misfits
from abrun.players.program.rounds import Round, Rounds
from abrun.players.program.upstream import Upstream, learn_keys, what_it_says
from abrun.record.secrets import Redactor
from abrun.tools.calls import Result
from abrun.tools.policy import Policy
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Heard, History, Returned, Wire
from abrun.wires.chat import reply as chat_reply
from abrun.wires.document import UNREADABLE, Json, read, rewrite, why_unreadable
from abrun.wires.results import result_of

_Job = asyncio.Task[web.Response | None]
_EVENTS = "text/event-stream"


class TurnCap(Exception):
    pass


class _GrowingToolbox(Toolbox):
    """A program's tools change as it goes, when one of its agents hands over to another."""

    def offer(self, tools: Toolbox) -> None:
        for spec in tools:
            if self._specs.get(spec.name) != spec:
                self._specs[spec.name] = spec
                self._entries.pop(spec.name, None)


class _Recorded:
    """A reply, read from its exchange, so that a shared one and a new one can't be read differently."""

    def __init__(self, wire: Wire, text: str, content_type: str) -> None:
        self.content_type = content_type
        self._raw = text.encode()
        self._relay = Relay(wire, wait_for_text=True) if content_type == _EVENTS else None
        if self._relay:
            self._opening = self._relay.feed(self._raw)
            self.body = self._relay.finish()
            if not self._relay.ended:
                raise Unfinished
        else:
            self.body = read(self._raw)
        (self.reply,) = wire.replies(self.body)

    def for_program(self, round_: Round) -> bytes:
        if round_.for_program is None:
            return self._raw
        round_.wire.edit(self.body, [round_.for_program])
        return self._opening + self._relay.rest(self.body) if self._relay else rewrite(self._raw, self.body)


class EpisodeGateway(Proxy):
    def __init__(
        self, context: EpisodeContext, episode: Episode, upstream: Upstream, secrets: Redactor
    ) -> None:
        self.over = asyncio.Event()
        self.failure: Exception | None = None
        """What ended the episode, if the program did not."""
        self.asked = 0
        self.refusal = ""
        self.last_reply = Reply()
        self.misfits = Misfits()
        self._context = context
        self._episode = episode
        self._upstream = upstream
        self._secrets = secrets
        self._toolboxes = Toolboxes(context.policy or Policy())
        self._tools = _GrowingToolbox((), context.policy)
        self._pipeline = Pipeline()
        self._rounds = Rounds()
        self._jobs: set[_Job] = set()
        self._unclaimed: dict[bytes, _Job] = {}
        self._own_seconds = 0.0
        self._idle_since = time.monotonic()

    @property
    def own_seconds(self) -> float:
        """The program's time, without its waits for the provider: a shared reply comes at once."""
        return self._own_seconds + (0 if self._jobs else time.monotonic() - self._idle_since)

    def address(self, request: web.BaseRequest) -> Address:
        return self._upstream.address(request)

    async def route(self, request: web.BaseRequest) -> web.StreamResponse:
        learn_keys(self._secrets, request)
        try:
            return await super().route(request)
        except Refusal as refusal:
            self.refusal = str(refusal)
            raise

    async def guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        job = self._unclaimed.pop(raw, None) or self._start(self._answer_or_end(request, wire, raw))
        try:
            response = await asyncio.shield(job)
        except asyncio.CancelledError:
            # The program hung up. Its reply is still recorded, and its retry is no second turn.
            self._unclaimed[raw] = job
            raise
        if response is None:
            raise Refusal(400, "The episode is over.")
        return response

    async def settle(self) -> None:
        """Take no more requests, and wait for the replies in flight."""
        self.over.set()
        await asyncio.gather(*self._jobs)

    def abandon(self) -> None:
        for job in self._jobs:
            job.cancel()

    def _start(self, work: Coroutine[None, None, web.Response | None]) -> _Job:
        self._own_seconds = self.own_seconds
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._retire)
        return job

    def _retire(self, job: _Job) -> None:
        self._jobs.discard(job)
        self._idle_since = time.monotonic()

    async def _answer_or_end(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.Response | None:
        try:
            return await self._converse(request, wire, raw)
        except Exception as error:
            self.failure = self.failure or error
            self.over.set()
            return None

    async def _converse(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.Response | None:
        try:
            body = read(raw)
            history = wire.history(body)
            tools = self._toolboxes.of(wire, history)
        except UNREADABLE as error:
            raise UsageError(
                f"The agent sent a request that can't be judged: {why_unreadable(error)}."
            ) from None
        if body.get("functions") or (body.get("n") or 1) != 1:
            raise UsageError(
                "--agent needs one choice a request, and `tools` in place of the older `functions`."
            )
        user = self._hear(history)
        self._rounds.finish(history, self._pipeline, self._result)
        changed = self._rounds.retell(wire, body, history) | self._upstream.override(wire, body)
        hidden: list[Round] = []
        while not self.over.is_set():
            turn, recorded = await self._ask(request, wire, body, rewrite(raw, body) if changed else raw)
            turn.user, user = user, None
            round_ = self._begin(wire, recorded, tools)
            turn.steps += [errand.step for errand in round_.errands]
            for step in turn.steps:
                self.misfits.note(len(self._episode.turns) - 1, step, self._tools)
            if not round_.answered:
                round_.earlier = hidden
                return web.Response(body=recorded.for_program(round_), content_type=recorded.content_type)
            hidden.append(round_)
            wire.append(body, round_.items())
            changed = True
        return None

    def _hear(self, history: History) -> str | None:
        """The user's new message, if it isn't the first."""
        heard = [entry for entry in history.entries if isinstance(entry, Heard)]
        if not self.asked:
            self._episode.system = self._for_record("\n".join(h.text for h in heard if h.system and h.text))
            self._episode.prompt = self._for_record("\n".join(h.text for h in heard if not h.system))
            return None
        if not heard or history.entries[-1] is not heard[-1]:
            return None
        for kernel in self._kernels():
            kernel.forget()
        return self._for_record(heard[-1].text)

    def _result(self, returned: Returned) -> Result:
        result = result_of(returned)
        return Result(self._for_record(result.content), result.is_error)

    def _begin(self, wire: Wire, recorded: _Recorded, tools: Toolbox) -> Round:
        self._tools.offer(tools)
        if self._context.tools is None and (any(self._tools) or recorded.reply.calls):
            self._pipeline = self._context.pipeline(self._tools)
        for kernel in self._kernels() if wire.used_own_tools(recorded.body) else ():
            kernel.taint()
            kernel.forget()
        self.last_reply = recorded.reply
        return self._rounds.begin(wire, recorded.body, recorded.reply, self._pipeline)

    def _for_record(self, text: str) -> str:
        """The port differs by episode, and would give equal transcripts unequal SHAs."""
        return self._secrets(text).replace(self.url, "<gateway>")

    def _kernels(self) -> list[Kernel]:
        return [layer for layer in self._pipeline.layers if isinstance(layer, Kernel)]

    async def _ask(
        self, request: web.BaseRequest, wire: Wire, body: Json, raw: bytes
    ) -> tuple[Turn, _Recorded]:
        if self.asked >= self._context.max_turns:
            raise TurnCap
        self.asked += 1
        said = what_it_says(wire, body).replace(self.url, "<gateway>")
        send = partial(self._send, request, wire, raw, body.get("stream"))
        answer, exchange = await self._context.fetch(said, send, len(raw))
        turn = answer.as_turn(self._episode)
        self._episode.turns.append(turn)
        return turn, _Recorded(wire, exchange.response_body, exchange.headers["content-type"])

    async def _send(self, request: web.BaseRequest, wire: Wire, raw: bytes, streamed: object) -> Exchange:
        try:
            async with self.upstream(request, raw) as answer:
                text = self._secrets((await read_reply(answer)).decode(errors="replace"))
        except UpstreamFailure as failure:
            raise ProviderError("unreachable" if failure.unreachable else "transient", str(failure)) from None
        except Refusal as refusal:
            raise ProviderError("model", str(refusal)) from None
        content_type = _EVENTS if is_stream(answer, streamed) else "application/json"
        headers = {"content-type": content_type, "retry-after": answer.headers.get("retry-after", "")}
        translation = None
        if answer.status == 200:
            try:
                translation = chat_reply.completion(_Recorded(wire, text, content_type).reply)
            except (Unfinished, *UNREADABLE):
                ending = " ".join(text.split())[-200:]
                raise ProviderError(
                    "transient", f"The server's answer is not a whole reply: {ending}"
                ) from None
        uri = str(self.address(request).of(request.rel_url.raw_path, ""))
        sent = self._secrets(raw.decode())
        return Exchange("translated", uri, sent, answer.status, text, headers, translation)
