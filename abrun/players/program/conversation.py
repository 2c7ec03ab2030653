"""A program's requests as turns of an episode: what the model is sent, and what the program gets back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from aiohttp import web

from abrun.core.episode import Episode, Turn
from abrun.core.messages import Reply
from abrun.core.transcript import Transcript
from abrun.errors import UsageError
from abrun.guard.kernel import Unenforceable
from abrun.guard.toolboxes import Toolboxes
from abrun.models.base import Exchange
from abrun.players.base import EpisodeContext
from abrun.players.program.calls import Calls
from abrun.players.program.folders import Folder
from abrun.players.program.reach import Reach
from abrun.players.program.sharing import what_it_says
from abrun.players.program.upstream import Upstream
from abrun.proxy.memory import Memory, restore_history
from abrun.proxy.rounds import Round, open_steps
from abrun.proxy.streams import StreamedReply, Unfinished
from abrun.spending.reservations import Reservation
from abrun.tools.calls import CallIds, Mark
from abrun.tools.policy import Policy
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Edit, Wire
from abrun.wires.chat.request import FORMS
from abrun.wires.document import UNREADABLE, Json, dump, read, rewrite, why_unreadable
from abrun.wires.history import History, Message

EVENTS = "text/event-stream"
JSON = "application/json"


class TurnCap(Exception):
    pass


@dataclass(frozen=True)
class ProgramRequest:
    wire: Wire
    path: str
    raw: bytes
    send: Callable[[bytes], Awaitable[Exchange]]
    """Puts a body to the provider, once."""


@dataclass(frozen=True)
class _Draft:
    """The request for the model, made from the program's `raw` one and the rounds that it has not seen."""

    raw: bytes
    hidden: Sequence[Round]
    body: Json
    is_changed: bool

    def written(self) -> bytes:
        return rewrite(self.raw, self.body) if self.is_changed else self.raw


class WholeReply:
    """A reply, read from its exchange, so that a shared one and a new one can't be read differently."""

    def __init__(self, wire: Wire, text: str, content_type: str) -> None:
        self._wire = wire
        self._raw = text.encode()
        self._relay = StreamedReply(wire) if content_type == EVENTS else None
        if self._relay:
            self._opening = self._relay.feed(self._raw)
            self.body = self._relay.finish()
            if not self._relay.ended:
                raise Unfinished
        else:
            self.body = read(self._raw)
        (self.reply,) = wire.replies(self.body)

    def text(self, edit: Edit | None) -> str:
        if edit is None:
            return self._raw.decode()
        self._wire.edit(self.body, [edit])
        raw = self._opening + self._relay.rest(self.body) if self._relay else rewrite(self._raw, self.body)
        return raw.decode()


class Conversation:
    """A turn is one response of the model, whichever of the program's conversations it belongs to."""

    def __init__(
        self,
        context: EpisodeContext,
        episode: Episode,
        calls: Calls,
        upstream: Upstream,
        folder: Folder,
        reach: Reach,
    ) -> None:
        self.requests = 0
        self.last_reply = Reply()
        self.gateway_url = ""
        self._context = context
        self._episode = episode
        self._calls = calls
        self._upstream = upstream
        self._folder = folder
        self._reach = reach
        self._toolboxes = Toolboxes(context.policy or Policy())
        self._memory = Memory()
        self._ids = CallIds()
        self.turns = 0
        self._failed_on_purpose = 0
        # Its own copy of the fault, since the first request comes before the tools are known.
        self._injector = context.injector(Toolbox()) if context.injector else None

    async def answer(self, request: ProgramRequest) -> web.Response:
        wire, self.requests = request.wire, self.requests + 1
        raw = self._folder.shown(request.raw.decode(errors="replace")).encode()
        history = self._read(wire, raw)
        found = self._memory.find(history)
        self._calls.read_results(found)
        if self.requests == 1:
            self._hear_opening(history)
        await self._reach.check_start(self._calls)
        if failure := self._providers_fault(wire):
            return failure
        user = self._hear_user(history) if self.turns else None
        rounds_before = [earlier for each in found for earlier in each.round.earlier]
        hidden: list[Round] = []
        while True:
            rounds = (*(each.round for each in found), *hidden)
            draft = self._draft(wire, raw, hidden, {})
            turn, exchange = await self._ask(
                request, draft, {one for each in rounds for one in each.questions}
            )
            turn.user, user = user, None
            if exchange.status != 200:  # The provider could not read the model's call.
                return web.Response(status=exchange.status, text=exchange.response_body, content_type=JSON)
            content_type = exchange.headers["content-type"]
            whole = WholeReply(wire, exchange.response_body, content_type)
            round_ = self._begin(wire, turn, whole, history, [*rounds_before, *hidden])
            if not round_.answered:
                round_.earlier = hidden
                self._memory.add(round_, history)
                return web.Response(text=self._for_program(whole, round_), content_type=content_type)
            hidden.append(round_)

    def _read(self, wire: Wire, raw: bytes) -> History:
        try:
            body = read(raw)
            history = wire.history(body)
            self._calls.tools.offer(self._toolboxes.of(wire, history))
            choices = body.get("n") or (body.get("generationConfig") or {}).get("candidateCount") or 1
        except UNREADABLE as error:
            raise UsageError(
                f"The agent sent a request that can't be read: {why_unreadable(error)}."
            ) from None
        if body.get("functions") or choices != 1:
            raise UsageError(
                "--agent needs one choice a request, and `tools` in place of the older `functions`."
            )
        return history

    def _providers_fault(self, wire: Wire) -> web.Response | None:
        injector = self._injector
        if not (injector and injector.provider_status and injector.fails_request()):
            return None
        self._failed_on_purpose += 1
        if self._failed_on_purpose > self._context.max_turns:
            raise TurnCap
        status = injector.provider_status
        truth = f"request {self.requests} was answered with {status}, and did not reach the model"
        self._episode.marks += (Mark("fault", injector.name, truth),)
        message = "Rate limit reached. Please try again." if status == 429 else "The server had an error."
        return web.Response(status=status, text=dump(wire.error(message, status)), content_type=JSON)

    def _hear_opening(self, history: History) -> None:
        messages = [entry for entry in history.entries if isinstance(entry, Message)]
        self._episode.system = self._portless("\n".join(m.text for m in messages if m.system and m.text))
        self._episode.prompt = self._portless("\n".join(m.text for m in messages if not m.system))

    def _hear_user(self, history: History) -> str | None:
        last = history.entries[-1] if history.entries else None
        if not isinstance(last, Message):
            return None
        if self._calls.has_begun:
            self._calls.on_wire.user_message(last.text)
        return self._portless(last.text)

    async def _ask(
        self, request: ProgramRequest, draft: _Draft, questions: set[str]
    ) -> tuple[Turn, Exchange]:
        """`questions` are what the provider may refuse in this history. The run settles each one's form."""
        if self.turns >= self._context.max_turns:
            raise TurnCap
        self.turns += 1
        wire, body, raw = request.wire, draft.body, draft.written()

        async def send(reservation: Reservation) -> Exchange:
            if not (reservation.forms or reservation.max_tokens):
                return await request.send(raw)
            again = self._draft(wire, draft.raw, draft.hidden, reservation.forms)
            if reservation.max_tokens:
                self._upstream.limit_reply(wire, again.body, reservation.max_tokens)
            return await request.send(rewrite(draft.raw, again.body))

        said = self._portless(what_it_says(wire, request.path, body))
        forms = {question: FORMS[question] for question in sorted(questions)}
        limit = self._upstream.reply_limit(wire, body)
        answer, exchange = await self._context.fetch(said, send, len(raw), limit, forms)
        turn = answer.as_turn(Transcript("", ""))
        turn.poisoned = self._calls.holds_poison(answer.request_body)
        self._episode.turns.append(turn)
        self.last_reply = answer.reply
        return turn, exchange

    def _draft(self, wire: Wire, raw: bytes, hidden: Sequence[Round], forms: Mapping[str, str]) -> _Draft:
        body = read(raw)
        history = wire.history(body)
        found = self._memory.find(history)
        screened = self._calls.has_begun and any(one.screen(wire, history) for one in self._calls.kernels)
        changed = restore_history(wire, body, found, forms) or screened
        for round_ in hidden:
            round_.follow_up(body, forms)
        return _Draft(raw, hidden, body, self._upstream.override(wire, body) or changed or bool(hidden))

    def _begin(
        self, wire: Wire, turn: Turn, whole: WholeReply, history: History, hidden: list[Round]
    ) -> Round:
        for call in whole.reply.calls:
            self._calls.tools.admit(call.name)
        has_begun = self._calls.has_begun or whole.reply.calls or wire.used_own_tools(whole.body)
        for kernel in self._calls.kernels if has_begun else ():
            try:
                kernel.follow(
                    wire, history, whole.body, [each.body for each in hidden], self._calls.tools.announced
                )
            except Unenforceable as refusal:
                raise UsageError(refusal.reason) from None
        groups = open_steps(wire, whole.reply, self._calls.on_wire, self._ids) if whole.reply.calls else []
        round_ = Round(wire, whole.body, whole.reply, groups)
        self._calls.add_turn(turn, round_.steps)
        return round_

    def _for_program(self, whole: WholeReply, round_: Round) -> str:
        edit, calls = round_.edit, whole.reply.calls
        # A stream may split the folder's name. An edited call is sent in one piece.
        if edit is None and any(self._folder.real(call.arguments) != call.arguments for call in calls):
            edit = Edit([[call] for call in calls])
        return self._folder.real(whole.text(edit))

    def _portless(self, text: str) -> str:
        """The port differs by episode, and would make equal requests and transcripts unequal."""
        return text.replace(self.gateway_url, "<gateway>")
