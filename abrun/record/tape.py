"""One trial's replies: shared between its episodes, taken from a cassette, or paid for and recorded."""

import asyncio
import json
import time
from dataclasses import dataclass, replace
from typing import NoReturn, Protocol

from abrun.core.messages import Reply
from abrun.core.transcript import RecordedReply
from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, message_in
from abrun.models.replies import read_reply
from abrun.record import cassette, volatile
from abrun.record.cassette import Cassette, Interaction
from abrun.record.queries import Query
from abrun.redaction import Redactor
from abrun.spending.reservations import Ledger, PendingRequest
from abrun.spending.sender import Send, Sender
from abrun.texts import replace_across_deltas

NOT_RECORDED = "The cassette has no such request."


@dataclass(frozen=True, slots=True)
class Recorded:
    """The replies that a trial has before it starts."""

    own: bytes
    """The trial's cassette so far."""
    strict_signers: frozenset[str] = frozenset()
    """The models whose signed replies must not be changed."""
    earlier: bytes = b""
    """Its cassette in the run that is reused."""
    earlier_models: frozenset[str] = frozenset()
    """The models that had the same settings in that run."""
    earlier_start: float = 0.0


class Recorder(Ledger, Protocol):
    """A ledger that also keeps the cassettes."""

    offline: bool
    """True in a replay, which may send nothing."""

    async def recorded(self, trial: str) -> Recorded: ...

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        """Append a line to the trial's cassette."""


@dataclass
class OfflineRecorder:
    """A recorder for a replay. It admits no request, so no model can be reached, and it writes nothing."""

    content: bytes
    offline: bool = True

    async def recorded(self, trial: str) -> Recorded:
        return Recorded(self.content)

    async def admit(self, trial: str, pending: PendingRequest) -> NoReturn:
        raise ProviderError("rejected", NOT_RECORDED)

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        pass

    async def warn(self, warning: str) -> None:
        pass

    def _never(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("No request was admitted.")

    answered = failed = limit_refused = settle = gave_up = abandon = admit_other = settle_other = _never


class Tape:
    def __init__(
        self, trial: str, recorded: Recorded, ledger: Recorder, timeout: float, redact: Redactor
    ) -> None:
        self.secrets = redact
        self.offline = ledger.offline
        self.trial = trial
        self._recorded = recorded
        self._own = cassette.parse(recorded.own, f"of {trial}")
        self._earlier = cassette.parse(recorded.earlier, f"of {trial} in the reused run")
        self.ledger = ledger
        self.timeout = timeout
        self._failures: dict[str, ProviderError] = {}
        self._pending: dict[str, asyncio.Event] = {}

    async def fetch(
        self, query: Query, asker: str, pending: PendingRequest, send: Send, last: Interaction | None
    ) -> tuple[Interaction, Reply]:
        """`last` is what the same conversation fetched before. Episodes may ask at the same time.

        A recorded refusal is raised as a ProviderError that has a `refusal`.
        """
        names = (query.key, query.like) if query.like else (query.key,)
        while busy := next(filter(None, map(self._pending.get, names)), None):
            await busy.wait()
        if query.key in self._failures:  # Another episode has already used up this request's retries.
            raise self._failures[query.key]
        done = asyncio.Event()
        self._pending |= dict.fromkeys(names, done)
        try:
            if shared := await self._share(query, asker, pending.model) or await self._reuse(
                query, asker, pending.model, last
            ):
                if shared.refused:
                    raise self._refusal(shared)
                return shared, read_reply(shared.exchange)
            return await self._buy(query, asker, pending, send, last)
        except ProviderError as error:
            self._failures[query.key] = error
            raise
        finally:
            done.set()
            for name in names:
                del self._pending[name]

    def look_up(self, origin: str, key: str | None) -> list[Interaction]:
        """What `fetch` gave the turn that names `origin`. Without the request's `key`, it may be any of its copies."""
        alike = self._own.by_origin.get(origin, {})
        return [each for each in alike.values() if key in (None, each.key)]

    def refusals(self) -> list[ProviderError]:
        return [self._refusal(each) for each in self._own.interactions if each.refused and each.intact]

    def _refusal(self, recorded: Interaction) -> ProviderError:
        assert recorded.refused
        exchange = recorded.exchange
        # Redacted before it is cut, since half a key would not be recognised.
        error = ProviderError(recorded.refused, message_in(self.secrets(exchange.response_body)))
        error.refusal = exchange
        return error

    @property
    def paid(self) -> int:
        """How many of its replies this run paid for."""
        return sum(not (each.copy_of or each.reused) for each in self._own.by_key.values())

    async def _share(self, query: Query, asker: str, model: str) -> Interaction | None:
        if not (found := self._find(self._own, query, asker, model)):
            return None
        original, exchange = found
        if original.key == query.key:
            return original
        # The copy lets a replay find each episode's reply by its exact key, whatever counts as alike by then.
        copy = replace(original, key=query.key, exchange=exchange, copy_of=original.origin, asker=asker)
        await self._keep(replace(copy, values=None, reused=False), None, "", original)
        return self._own.by_key[query.key]

    async def _reuse(
        self, query: Query, asker: str, model: str, last: Interaction | None
    ) -> Interaction | None:
        if model not in self._recorded.earlier_models or not (
            found := self._find(self._earlier, query, asker, model)
        ):
            return None
        old = self._earlier.by_key[found[0].origin]
        if old.key in self._own.by_key or not self._restore(old):
            return None
        new = replace(old, reused=True, received=old.received or self._recorded.earlier_start)
        await self._keep(new, str(old.request), str(old.values or ""), last)
        return await self._share(query, asker, model)

    async def _buy(
        self, query: Query, asker: str, pending: PendingRequest, send: Send, last: Interaction | None
    ) -> tuple[Interaction, Reply]:
        faithful = {risk: forms[0] for risk, forms in pending.forms.items()}
        try:
            paid = await Sender(self.trial, pending, send, self.ledger, self.timeout, self.secrets).make()
        except ProviderError as error:
            if not error.refusal:
                raise
            new = replace(_interaction(query, asker, error.refusal, 0.0), refused=error.kind)
            await self._keep(new, error.refusal.request_body, query.values, last)
            raise self._refusal(new) from None
        new = _interaction(query, asker, paid.exchange, paid.seconds)
        new.form = ", ".join(form for risk, form in paid.reservation.forms.items() if form != faithful[risk])
        await self._keep(new, paid.exchange.request_body, query.values, last)
        return new, paid.reply

    async def _keep(self, new: Interaction, body: str | None, values: str, base: Interaction | None) -> None:
        line = self._own.add(new, body, values, base, self.secrets)
        await self.ledger.keep(self.trial, line, new.received if new.reused else None)

    def _find(
        self, recorded: Cassette, query: Query, asker: str, model: str
    ) -> tuple[Interaction, Exchange] | None:
        """The recorded request that is this one, or is like it, and its reply with this one's values."""
        copies_signed = model not in self._recorded.strict_signers
        same = recorded.by_key.get(query.key)
        if same and (copies_signed or not (same.copy_of and same.is_signed)) and self._restore(same):
            return same, same.exchange
        alike = recorded.by_like.get(query.like, [])
        own = next((each.origin for each in reversed(alike) if each.asker == asker), None)
        for each in sorted(alike, key=lambda each: each.key != own):
            usable = each.values and (copies_signed or not each.is_signed) and self._restore(each)
            if usable and (exchange := self._renamed(each, query)):
                return each, exchange
        return None

    def _renamed(self, recorded: Interaction, query: Query) -> Exchange | None:
        renaming = volatile.compare(str(recorded.values).split("\n")[1:], query.values.split("\n")[1:])
        if renaming is None:
            return None
        # A replay sends nothing and publishes nothing, so a doubtful reply is better than none.
        exchange, strict = recorded.exchange, not self.offline
        said = "" if recorded.refused else _said(read_reply(exchange))
        if (changes := renaming.of(said, strict)) is None:
            return None
        if not changes:
            return exchange
        body = replace_across_deltas(volatile.substitute(exchange.response_body, changes), changes)
        translation = exchange.translation and json.loads(
            volatile.substitute(json.dumps(exchange.translation), changes)
        )
        renamed = replace(exchange, response_body=body, translation=translation)
        try:
            return renamed if _said(read_reply(renamed)) == volatile.substitute(said, changes) else None
        except ProviderError:
            return None

    def _restore(self, recorded: Interaction) -> bool:
        """Put back the secrets that its reply held. Without them, or if it was edited, it is asked for again."""
        if not (recorded.intact or self.offline):
            return False
        if not recorded.secrets:
            return True
        exchange, names = recorded.exchange, recorded.secrets
        try:
            body = self.secrets.restore(exchange.response_body, names)
            translation = json.loads(
                self.secrets.restore(json.dumps(exchange.translation), names, escape=True)
            )
        except UsageError:
            if self.offline:
                raise
            return False
        recorded.exchange, recorded.secrets = (
            replace(exchange, response_body=body, translation=translation),
            (),
        )
        return True


def _interaction(query: Query, asker: str, sent: Exchange, seconds: float) -> Interaction:
    headers = {"content-type": sent.headers.get("content-type", "application/json")}
    exchange = Exchange(sent.wire, sent.uri, "", sent.status, sent.response_body, headers, sent.translation)
    received = round(time.time(), 1)
    return Interaction(
        query.key, seconds, received, exchange, like=query.like, asker=asker if query.like else ""
    )


def as_reply(found: Interaction, reply: Reply) -> RecordedReply:
    return RecordedReply(reply, found.origin, found.request, found.seconds, found.form)


def _said(reply: Reply) -> str:
    return "\n".join((reply.text, *(call.arguments for call in reply.calls)))
