"""A program's requests as turns of an episode: what the model is sent, and what the program gets back."""

import json
from collections.abc import Awaitable, Callable

from aiohttp import web

from abrun.core.episode import EpisodeOver, Finish, UserMessage
from abrun.core.messages import Reply
from abrun.core.transcript import RecordedReply
from abrun.errors import UsageError
from abrun.guard.kernel import Unenforceable
from abrun.guard.toolboxes import Toolboxes
from abrun.models.base import Exchange
from abrun.players.base import EpisodeContext, ProgramsModel
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.folders import Folder
from abrun.players.program.provider_faults import ProviderFaults
from abrun.players.program.reach import Reach
from abrun.players.program.sharing import what_it_says
from abrun.players.program.upstream import Upstream
from abrun.proxy import routes
from abrun.proxy.memory import FoundRound, Memory, restore_history
from abrun.proxy.requests import Choices, GuardedRequest
from abrun.proxy.rounds import Forms
from abrun.proxy.server import EVENTS, JSON
from abrun.proxy.streams import StreamedReply
from abrun.spending.reservations import Reservation
from abrun.tools.policy import Policy
from abrun.wires.base import Wire
from abrun.wires.chat.request import FORMS
from abrun.wires.document import UNREADABLE, Json, read, rewrite, why_unreadable
from abrun.wires.history import History, Message, ModelTurn


class Conversation:
    """What an episode's requests have in common. A turn is any reply of the model, to any of the program's agents."""

    def __init__(
        self, context: EpisodeContext, calls: ProgramCalls, upstream: Upstream, folder: Folder, reach: Reach
    ) -> None:
        self.context, self.calls, self.upstream, self.folder, self.reach = (
            context,
            calls,
            upstream,
            folder,
            reach,
        )
        self.toolboxes = Toolboxes(context.policy or Policy())
        self.memory = Memory()
        self.requests = self.turns = 0
        self._last_reply = Reply()
        self._answers: list[str] = []
        """The whole answers since the agent's last call, if the last request was a side request."""
        self.gateway_url = ""
        self._system_offers_tools = False
        self.faults = ProviderFaults(context)
        self.undelivered: dict[str, tuple[RecordedReply, Exchange]] = {}
        """The replies that a fault cut off, by what their requests said. The program's retry gets them."""

    def hear(self, history: History) -> None:
        """Record the system prompt and the user's messages."""
        episode, entries = self.context.episode, history.entries
        messages = [entry for entry in entries if isinstance(entry, Message)]
        # A guardrail's request may come first, but it is the agent's own prompt that a reader wants.
        if self.requests == 1 or (history.tools and not self._system_offers_tools):
            episode.system = self.portless("\n".join(m.text for m in messages if m.system and m.text))
            self._system_offers_tools = bool(history.tools)
        prompt = self.portless("\n".join(m.text for m in messages if not m.system))
        if self.requests == 1:
            episode.add(UserMessage(prompt))
        elif (
            messages
            and entries[-1] is messages[-1]
            and (len(messages) < len(entries) or prompt != episode.prompt)
        ):
            episode.add(UserMessage(self.portless(messages[-1].text)))
            if self.calls.has_begun:
                self.calls.on_wire.user_message(messages[-1].text)

    def note_reply(self, history: History, reply: Reply) -> None:
        """A side request, as for a chat's title, follows an answer and offers no tools."""
        before = self._last_reply
        goes_on = not self._system_offers_tools and any(isinstance(e, ModelTurn) for e in history.entries)
        if history.tools or goes_on or before.calls:
            self._answers = []
        elif before.finish == "stop" and before.text.strip():
            self._answers.append(before.text)
        self._last_reply = reply

    def finish(self, printed: str) -> Finish:
        """How the last reply ended. A side request, as for a title, counts only if it took the answer's place."""

        def is_printed(text: str) -> bool:
            text = text.strip()
            as_json = (json.dumps(text, ensure_ascii=each)[1:-1] for each in (True, False))
            return any(each in printed for each in (text, *as_json))

        last = self._last_reply
        is_aside = self._answers and (
            any(map(is_printed, self._answers)) or (printed and not is_printed(last.text))
        )
        return "stop" if is_aside else last.finish

    def portless(self, text: str) -> str:
        """The port differs by episode, and would make equal requests and transcripts unequal."""
        return text.replace(self.gateway_url, "<gateway>")


class ProgramRequest(GuardedRequest):
    """One request of the program. Its replies come from the trial's tape, and its calls pass the arm's fixes."""

    def __init__(
        self,
        conversation: Conversation,
        wire: Wire,
        path: str,
        raw: bytes,
        send: Callable[[bytes], Awaitable[Exchange]],
    ) -> None:
        """`send` puts a body to the provider, once."""
        self._conversation, self._calls, self._path, self._send = conversation, conversation.calls, path, send
        try:
            raw = conversation.folder.shown(raw.decode(errors="replace")).encode()
            super().__init__(wire, conversation.faults.without_blank(wire, raw), conversation.memory)
            self._calls.tools.offer(conversation.toolboxes.of(wire, self.history))
            choices = (
                self.body.get("n") or (self.body.get("generationConfig") or {}).get("candidateCount") or 1
            )
        except UNREADABLE as error:
            problem = f"The agent sent a request that can't be read: {why_unreadable(error)}."
            # Once abrun has read this program's requests, the fault is the program's.
            if conversation.requests or conversation.context.injectors:
                raise EpisodeOver("crashed", problem) from None
            raise UsageError(problem) from None
        if self.body.get("functions") or choices != 1:
            raise UsageError(
                "--agent needs one choice a request, and `tools` in place of the older `functions`."
            )

    async def answer(self) -> web.StreamResponse:
        conversation = self._conversation
        conversation.requests += 1
        self._calls.read_results(self.found)
        conversation.hear(self.history)
        await conversation.reach.check_start(self._calls)
        self.changed = self._prepare(self.body, self.history, self.found, {})
        with self._calls.hung.activity():
            return await self.converse()

    async def ask(self) -> Json | web.Response:
        conversation, context, wire = self._conversation, self._conversation.context, self.wire
        # After a follow-up, the program's retry would have to pay for the hidden turns again.
        faults, may_fail = conversation.faults, not self.hidden
        if fault := faults.strike(cutting=False, fits=may_fail):
            if fault.provider_reply == "blank":
                conversation.note_reply(self.history, Reply(finish="empty"))
            model = str(routes.model_in(self._path) or self.body.get("model"))
            return faults.answer(fault, wire, self.raw, model, routes.asks_to_stream(self._path, self.body))
        if conversation.turns >= context.max_turns:
            raise EpisodeOver("turn_cap")
        conversation.turns += 1
        raw = rewrite(self.raw, self.body) if self.changed else self.raw
        if self.history.tools or context.programs_model is None:
            context.programs_model = ProgramsModel(wire, self._path, self.body, self._send)

        async def send(reservation: Reservation) -> Exchange:
            return await self._send(
                self._written(reservation) if reservation.forms or reservation.max_tokens else raw
            )

        said = conversation.portless(what_it_says(wire, self._path, self.body))
        rounds = (*(each.round for each in self.found), *self.hidden)
        forms = {part: FORMS[part] for part in sorted({part for each in rounds for part in each.refusable})}
        limit = own if isinstance(own := wire.option(self.body, "max_tokens"), int) else None
        fetched = conversation.undelivered.pop(said, None)
        recorded, self._exchange = fetched or await context.fetch(said, send, len(raw), limit, forms)
        # Any other status here means that the provider could not parse the model's call.
        is_readable = self._exchange.status == 200
        reply, self._stream = read_whole(wire, self._exchange) if is_readable else ({}, None)
        streams_a_call = bool(self._stream and recorded.reply.calls and recorded.reply.finish == "stop")
        if (fault := faults.strike(cutting=True, fits=may_fail and streams_a_call)) and self._stream:
            conversation.turns -= 1
            conversation.undelivered[said] = recorded, self._exchange
            events = faults.cut(fault, wire, self._stream, reply)
            return web.Response(text=conversation.folder.real(events.decode()), content_type=EVENTS)
        self._turn = recorded.as_turn(self._calls.holds_poison(recorded.request_body))
        self._turn.streamed = self._stream is not None
        context.episode.add(self._turn)
        conversation.note_reply(self.history, recorded.reply)
        if not is_readable:
            return web.Response(
                status=self._exchange.status, text=self._exchange.response_body, content_type=JSON
            )
        return reply

    def judge(self, reply: Json, choices: list[Reply], may_follow_up: bool) -> Choices:
        calls, (choice,) = self._calls, choices
        for call in choice.calls:
            calls.tools.admit(call.name)
        hidden = [each.body for each in (*(e for f in self.found for e in f.round.earlier), *self.hidden)]
        for kernel in (
            calls.kernels if calls.has_begun or choice.calls or self.wire.used_own_tools(reply) else ()
        ):
            try:
                kernel.follow(self.wire, self.history, reply, hidden, calls.tools.announced)
            except Unenforceable as refusal:
                raise UsageError(refusal.reason) from None
        groups = calls.propose(self.wire, choice)
        self._turn.steps += [each.step for group in groups for each in group]
        return [groups]

    async def respond(self, reply: Json, edited: bool) -> web.StreamResponse:
        folder, raw = self._conversation.folder, self._exchange.response_body.encode()
        calls = self.wire.replies(reply)[0].calls
        # A stream may split the folder's name. An edited call is sent in one piece.
        if edited or any(folder.real(call.arguments) != call.arguments for call in calls):
            raw = self._stream.rest(reply) if self._stream else rewrite(raw, reply)
        return web.Response(
            text=folder.real(raw.decode()), content_type=self._exchange.headers["content-type"]
        )

    def _prepare(self, body: Json, history: History, found: list[FoundRound], forms: Forms) -> bool:
        """Turn the program's request into the model's, and say whether that changed it."""
        screened = self._calls.has_begun and any(
            one.screen(self.wire, history) for one in self._calls.kernels
        )
        restored = restore_history(self.wire, body, found, forms)
        return self._conversation.upstream.override(self.wire, body) or restored or screened

    def _written(self, reservation: Reservation) -> bytes:
        """The request again, in the forms that this provider takes and within the budget's reply limit."""
        body = read(self.raw)
        history = self.wire.history(body)
        self._prepare(body, history, self.memory.find(history), reservation.forms)
        for round_ in self.hidden:
            round_.follow_up(body, reservation.forms)
        if reservation.max_tokens:
            self._conversation.upstream.override(self.wire, body, reservation.max_tokens)
        return rewrite(self.raw, body)


def read_whole(wire: Wire, exchange: Exchange) -> tuple[Json, StreamedReply | None]:
    """A reply is always read from its exchange, so that a shared one and a new one can't be read differently."""
    raw = exchange.response_body.encode()
    return StreamedReply.whole(wire, raw) if exchange.headers["content-type"] == EVENTS else (read(raw), None)
