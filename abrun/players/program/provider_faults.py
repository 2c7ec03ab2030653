"""Faults that strike a program's request to its model. A struck request is no turn, and uses up no reply."""

import re
from dataclasses import replace

from aiohttp import web
from pydantic_core import to_json

from abrun.core.episode import EpisodeOver, Usage
from abrun.core.injector import Injector
from abrun.core.messages import Reply
from abrun.players.base import EpisodeContext
from abrun.proxy.server import EVENTS, JSON
from abrun.proxy.streams import StreamedReply
from abrun.tools.calls import Mark
from abrun.tools.toolbox import Toolbox
from abrun.wires import CHAT, GEMINI
from abrun.wires.base import Edit, Wire
from abrun.wires.document import Json, dump, read, rewrite

_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|[^\s,:\[\]{}"]+')
# The keys by which a request goes on from a reply that the provider has stored.
_LINKS = ("previous_response_id", "thread")


class ProviderFaults:
    def __init__(self, context: EpisodeContext) -> None:
        self._context = context
        # Copies of their own, since the first request comes before the tools are known.
        made = (make(Toolbox()) for make in context.injectors)
        self._injectors = [injector for injector in made if injector.provider_status]
        self._struck = 0
        self._blanked: dict[str, bytes] = {}
        """Each request that got a blank reply, by that reply's id."""

    def strike(self, *, cutting: bool, fits: bool) -> Injector | None:
        """The fault that strikes this request. Ask once before it is sent, and once for `cutting` its reply."""
        asked = (each for each in self._injectors if (each.provider_reply == "cut") == cutting)
        return next((each for each in asked if each.fails_request(fits)), None)

    def answer(self, injector: Injector, wire: Wire, raw: bytes, model: str, streamed: bool) -> web.Response:
        """An error or a blank reply, in the provider's place."""
        if injector.provider_reply != "blank":
            status = injector.provider_status or 500
            self._record(injector, f"was answered with {status}, and did not reach the model")
            text = "Rate limit reached. Please try again." if status == 429 else "The server had an error."
            return web.Response(status=status, text=dump(wire.error(text, status)), content_type=JSON)
        self._record(injector, "got an empty reply, and did not reach the model")
        body = wire.write_reply(Reply("", [], "empty", Usage(0, 0), model), f"abrunblank{self._struck}")
        if wire is CHAT:  # OpenAI sends null only beside a call or a refusal.
            body["choices"][0]["message"] = {"role": "assistant", "content": ""}
        if "id" in body:
            self._blanked[body["id"]] = raw
        if streamed:
            return web.Response(body=b"".join(wire.events(body)), content_type=EVENTS)
        return web.Response(text=dump(body), content_type=JSON)

    def cut(self, injector: Injector, wire: Wire, stream: StreamedReply, reply: Json) -> bytes:
        """The stream as far as the middle of its last call's last value."""
        *earlier, last = wire.replies(reply)[0].calls
        self._record(injector, f"got a stream that broke off inside the call to {last.name}")
        if wire is GEMINI:  # It never splits a call between events, so the break is inside one.
            events, arguments = stream.rest(reply), dump(last.args)
            return events[: events.rfind(arguments.encode())] + _into_last_value(arguments).encode()
        partial = _into_last_value(last.arguments)
        wire.edit(reply, [Edit([[call] for call in (*earlier, replace(last, arguments=partial))])])
        opening, events = stream.opening(), stream.rest(reply)
        # A call that has no JSON arguments, such as a custom tool's, is lost whole.
        found = events.find(to_json(partial))
        return opening + (events[: events.index(b"\n\n", found) + 2] if found >= 0 else b"")

    def without_blank(self, wire: Wire, raw: bytes) -> bytes:
        """The provider never stored a blank reply, so a request that goes on from one is joined to the struck one."""
        if not self._blanked:
            return raw
        body = read(raw)
        if not (earlier := self._blanked.get(wire.history(body).continues)):
            return raw
        struck = read(earlier)
        body = {key: value for key, value in body.items() if key not in _LINKS}
        body |= {key: struck[key] for key in _LINKS if key in struck}
        body[wire.history_key] = wire.items(struck) + wire.items(body)
        return rewrite(raw, body)

    def _record(self, injector: Injector, what: str) -> None:
        self._struck += 1
        if self._struck > self._context.max_turns:
            raise EpisodeOver("turn_cap")
        episode = self._context.episode
        episode.add(Mark("fault", injector.name, f"request {len(episode.turns) + self._struck} {what}"))


def _into_last_value(arguments: str) -> str:
    """`{"amount": 18` of `{"amount": 18.5}`. A lenient parser makes a whole call of it, with the wrong value."""
    tokens = list(_JSON_TOKEN.finditer(arguments))
    return arguments[: (tokens[-1].start() + tokens[-1].end() + 1) // 2] if tokens else "{"
