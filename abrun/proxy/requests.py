"""A client's request to its model: ask the provider, judge the reply's calls, and follow up if none is left to run."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from copy import deepcopy

from aiohttp import web

from abrun.core.messages import Reply
from abrun.proxy import routes
from abrun.proxy.memory import Memory, place_after
from abrun.proxy.rounds import Round, WireStep, client_calls
from abrun.proxy.routes import Address
from abrun.proxy.server import Proxy, Refusal, read_reply, read_request, whole
from abrun.wires.base import Edit, Wire
from abrun.wires.document import Json, read
from abrun.wires.history import ModelTurn

Choices = list[list[list[WireStep]]]
"""For each choice in a reply, and each call in that, the steps that the call becomes."""
_UNGUARDED = (
    "{} could return a tool call that the guard can't judge. It guards POST /v1/chat/completions,"
    " /v1/responses, /v1/messages and Gemini's generateContent,"
    " and passes model lists, token counts, embeddings, audio and images."
)


async def route(
    proxy: Proxy,
    request: web.BaseRequest,
    address: Callable[[web.BaseRequest], Address],
    guard: Callable[[web.BaseRequest, Wire, bytes], Awaitable[web.StreamResponse]],
) -> web.StreamResponse:
    """A request for the model's reply goes to `guard`. One whose answer can hold no call passes. Others are refused."""
    method, path = request.method, request.rel_url.raw_path
    if request.headers.get("upgrade", "").lower() == "websocket":
        # Codex falls back to HTTP at once on this status, and on no other.
        raise Refusal(426, _UNGUARDED.format("A websocket"))
    if wire := routes.wire_of(method, path):
        if path.endswith(":streamGenerateContent") and request.query.get("alt") != "sse":
            raise Refusal(400, "Add ?alt=sse to the URL, as Google's SDKs do.")
        return await guard(request, wire, await read_request(request))
    if not routes.is_harmless(method, path):
        advice = routes.unread_wire(path)
        raise Refusal(
            403, f"{path[:200]} is {advice}." if advice else _UNGUARDED.format(f"{method} {path[:200]}")
        )
    async with proxy.forward(address(request), request, await read_request(request)) as answer:
        return whole(answer, await read_reply(answer))


class GuardedRequest(ABC):
    """One request for a model's reply, with its follow-ups. A subclass says how to ask, judge and respond."""

    max_follow_ups: float = float("inf")
    has_begun_to_answer = False
    """The client has been streamed the start of the first reply."""

    def __init__(self, wire: Wire, raw: bytes, memory: Memory) -> None:
        self.wire, self.raw, self.memory = wire, raw, memory
        self.body = read(raw)
        """The request for the provider. It starts as the client's, and grows with each follow-up."""
        self.history = wire.history(self.body)
        self.found = memory.find(self.history)
        self.changed = False
        """`body` no longer says the same as `raw`."""
        self.hidden: list[Round] = []
        """The replies so far whose calls were all answered here, so that the client never sees them."""

    @abstractmethod
    async def ask(self) -> Json | web.Response:
        """The provider's reply to `body`, or a failure to pass on to the client."""

    @abstractmethod
    def judge(self, reply: Json, choices: list[Reply], may_follow_up: bool) -> Choices: ...

    @abstractmethod
    async def respond(self, reply: Json, edited: bool) -> web.StreamResponse:
        """Give the client the last reply. Unless it was `edited`, it passes byte for byte."""

    def note(self, step: WireStep) -> str:
        """What the client's copy of a reply says in place of a call that was withheld."""
        return ""

    async def converse(self) -> web.StreamResponse:
        while True:
            if isinstance(reply := await self.ask(), web.Response):
                return reply
            choices = self.wire.replies(reply)
            may_follow_up = len(self.hidden) < self.max_follow_ups and len(choices) == 1
            judged = self.judge(reply, choices, may_follow_up)
            steps = [each for groups in judged for group in groups for each in group]
            if not (may_follow_up and steps and choices[0].finish == "stop") or any(
                s.step.ran for s in steps
            ):
                break
            self.hidden.append(Round(self.wire, reply, choices[0], judged[0]))
            self.hidden[-1].follow_up(self.body)
            self.changed = True
        edited = bool(self.hidden) or any(
            client_calls(group) != [call]
            for choice, groups in zip(choices, judged, strict=True)
            for call, group in zip(choice.calls, groups, strict=True)
        )
        # A memory that serves many conversations keeps only the rounds that it will have to put back.
        if edited or not self.memory.shared:
            self._remember(reply, choices, judged, edited)
        elif self.memory and choices:
            turn = ModelTurn([], list(choices[0].calls), choices[0].text)
            self.memory.displace(place_after(self.history.entries), turn)
        return await self.respond(reply, edited)

    def _remember(self, reply: Json, choices: list[Reply], judged: Choices, edited: bool) -> None:
        """Keep the model's version of the reply, and turn `reply` into the client's."""
        wire = self.wire
        round_ = Round(wire, reply, choices[0], judged[0]) if len(choices) == 1 else None
        if edited and any(judged):
            wire.edit(reply, list(map(self._edit, judged)))
        for hidden in self.hidden:
            reply[wire.usage_key] = _sum(reply.get(wire.usage_key), hidden.body.get(wire.usage_key))
        if joined := bool(self.hidden and self.has_begun_to_answer):
            first = deepcopy(self.hidden[0].body)
            wire.edit(first, [Edit([[] for _ in self.hidden[0].steps])])
            wire.prepend(reply, first)
        if round_:
            round_.earlier, round_.text = self.hidden, wire.replies(reply)[0].text
            round_.response_id = reply.get("id")
            round_.edited |= joined
            self.memory.add(round_, self.history)

    def _edit(self, groups: list[list[WireStep]]) -> Edit:
        notes = (self.note(each) for group in groups for each in group if each.opened.answer)
        return Edit(list(map(client_calls, groups)), "\n\n".join(filter(None, notes)))


def _sum(usage: object, more: object) -> object:
    """Token counts in any wire's form, added key by key."""
    if isinstance(usage, dict) and isinstance(more, dict):
        return {key: _sum(usage.get(key), more.get(key)) for key in usage | more}
    if type(usage) in (int, float) and type(more) in (int, float):
        return usage + more  # type: ignore[operator]
    return more if usage is None else usage
