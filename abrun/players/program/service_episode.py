"""One episode's requests to its services. Each passes the fixes and the fault as a call, and is answered in HTTP."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from abrun.core.call_site import CallSite
from abrun.core.injector import Injector
from abrun.core.middleware import INTERRUPTED, Paused
from abrun.players.instance import Case
from abrun.players.program import mcp_results, remote_mcp
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.credentials import Credentials, unmasked
from abrun.players.program.endpoints import Endpoints
from abrun.players.program.folders import Folder
from abrun.players.program.service import Service
from abrun.players.program.service_calls import KEPT_BYTES, CallReader, ServiceCall, as_text
from abrun.players.program.toolbox import IDEMPOTENCY_KEY
from abrun.proxy.hop import Caller, Headers, NoReply, ServiceReply, ServiceRequest, decompressed
from abrun.proxy.server import MAX_REPLY_BYTES
from abrun.tools.calls import Call, Execution, Result, Step, TookEffect
from abrun.tools.spec import WRITES, Effect, ToolSpec
from abrun.tools.toolbox import Toolbox

_STREAM_SECONDS = 1.0
_BROKE = "The connection was closed before the whole reply had come."
_DROPPED = "The connection was dropped."
_OF_THE_BODY = (b"content-length", b"content-encoding", b"content-range", b"content-md5", b"etag", b"digest")
_JSON = (b"Content-Type", b"application/json")
_KINDS = {"{": _JSON, "[": _JSON, "<": (b"Content-Type", b"text/html; charset=utf-8")}
_STATUS_HEADERS = {
    401: [(b"WWW-Authenticate", b'Bearer error="invalid_token"')],
    429: [(b"Retry-After", b"1")],
}


@dataclass(eq=False, slots=True)
class _Delivery:
    """One time that a request went to its service."""

    call: ServiceCall
    site: CallSite
    result: Result
    """The result that the fixes and the fault saw. `_record` finds the `Execution` by this object's identity."""
    effect: TookEffect = "unknown"
    reply: ServiceReply | None = None
    response: dict[str, Any] | None = None
    """An MCP server's."""
    masked: list[bytes] = field(default_factory=list)
    kept: list[bytes] = field(default_factory=list)
    size: int = 0

    def keep(self, piece: bytes) -> None:
        if self.size <= KEPT_BYTES:
            self.kept.append(piece[: KEPT_BYTES + 1])
        self.size += len(piece)


@dataclass
class KnownEndpoints:
    """What a run has learnt of its endpoints."""

    owners: dict[str, str] = field(default_factory=dict)
    """The service that first had each name."""
    by_trial: defaultdict[str, dict[str, Effect | None]] = field(default_factory=lambda: defaultdict(dict))
    """By trial, the endpoints that its episodes without a fault called."""


class ServiceEpisode:
    """`targets` are the names that faults aim at."""

    def __init__(
        self,
        calls: ProgramCalls,
        folder: Folder,
        fail: Callable[[Exception], None],
        targets: Iterable[str],
        known: KnownEndpoints,
    ) -> None:
        self.context, self.fail = calls._context, fail
        self.is_over = False
        self.calls, self._owners = calls, known.owners
        policy = calls.tools.policy
        ruled = (name for rule in policy.rules for name in rule.tool)
        named = (*policy.tools, *policy.deny, *(policy.allow or ()), *ruled, *targets)
        self.credentials = Credentials(self.context.secrets.add, folder.stand_ins)
        self.reader = CallReader(Endpoints(named, self._supplied), self.credentials)
        self._announced: dict[str, dict[str, Any]] = {}
        self._jobs: set[asyncio.Task[Step]] = set()
        self._writing: set[asyncio.Task[Any] | None] = set()
        self._open: set[_Delivery] = set()
        calls.has_services = True
        # A fault with no target picks one as it is made, which is before this episode has called anything.
        called = known.by_trial[self.context.tape.trial]
        twins, self._called = (called, {}) if self.context.injectors else ({}, called)
        calls.announce({"name": name, "effect": effect, "service": {}} for name, effect in twins.items())
        for name in twins:
            calls.tools.models_name(name)

    def announce(self, tools: Iterable[dict[str, Any]]) -> None:
        """An MCP server's tools, so that the model's calls to them are known for what they are."""
        self.calls.announce([tool | {"service": {}} for tool in tools if tool["name"] not in self._announced])

    async def answer(self, service: Service, call: ServiceCall, caller: Caller) -> None:
        name, tools = self._announce(service, call), self.calls.tools
        spec = tools.get(tools.models_name(name))
        if writes := bool(spec and spec.effect in WRITES):
            service.allow_write(name)
        deliveries: list[_Delivery] = []
        site, has_left = CallSite(), asyncio.Event()

        async def execute(made: Call, changed: Call) -> Result:
            request = call.request
            if changed.arguments != made.arguments:
                hidden = {key: value for key, value in call.arguments.items() if key not in made.args}
                request = call.changed(hidden | changed.args, self.reader.keys)
            deliveries.append(delivery := _Delivery(call, site, Result("")))
            self._open.add(delivery)
            await self._send(service, request, delivery, caller, writes)
            return delivery.result

        async def left() -> None:
            await has_left.wait()

        # A service carries on when its client hangs up, so the call is not cancelled with the connection.
        job = asyncio.create_task(self.calls.arrive(name, call.arguments, execute, site, left))
        self._jobs.add(job)
        job.add_done_callback(self._retire)
        try:
            await asyncio.wait([job])
        finally:
            has_left.set()
        sent = deliveries.copy()
        try:
            if not job.cancelled() and isinstance(job.exception(), Paused) and sent[-1].reply:
                await caller.pass_on(sent[-1].reply)
            elif job.cancelled() or job.exception():
                await asyncio.Future()  # The program could act on an error before it is ended.
            else:
                await self._respond(job.result(), call, site, sent[-1] if sent else None, caller)
        finally:
            for delivery in sent:
                self._record(delivery)
                if delivery.reply:
                    delivery.reply.close()

    def check_stray(self, service: Service, call: ServiceCall) -> None:
        """Refuse a write to a remote service that a server sends after its episode, as we would during one."""
        effect = call.effect or "write"
        if self.calls.tools.policy.declare(ToolSpec(call.name, effect=effect)).effect in WRITES:
            service.allow_write(call.name)

    async def close(self, patience: float) -> None:
        """A write that is under way is waited for, since it would otherwise land in the next episode."""
        self.is_over = True
        if writing := self._jobs & self._writing:
            await asyncio.wait(writing, timeout=patience)
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        for delivery in list(self._open):
            if delivery.reply and not delivery.reply.is_being_passed:
                delivery.reply.read_ready()
                delivery.reply.close()
            self._record(delivery)
        # One arm may send a key where another sends none, and the trial has one description of each endpoint.
        self.calls.announce(
            tool | {"service": tool["service"] | {"idempotency_key": IDEMPOTENCY_KEY}}
            for tool in self._announced.values()
            if not tool.get("relayed") and tool["effect"] != "read"
        )

    def _retire(self, job: asyncio.Task[Step]) -> None:
        self._jobs.discard(job)
        if (
            not job.cancelled()
            and isinstance(error := job.exception(), Exception)
            and not isinstance(error, Paused)
        ):
            self.fail(error)

    def _announce(self, service: Service, call: ServiceCall) -> str:
        name = call.name
        if self._owners.setdefault(name, service.name) != service.name:
            name += f" at {service.name}"
        known = self._announced.get(name, {})
        # A fix may add a key only where the service is known to take one.
        keyed = IDEMPOTENCY_KEY in call.arguments or known.get("service", {}).get("idempotency_key")
        credential = self.credentials.of_request(call.request)
        fields = {
            "idempotent": call.is_idempotent,
            "idempotency_key": IDEMPOTENCY_KEY if keyed else None,
            "credential": "" if call.signs_in else credential,
        }
        tool = {**(call.mcp_tool or {}), "effect": call.effect, "name": name, "service": fields}
        if tool != known:
            self._announced[name] = tool
            self._called |= {} if call.mcp_tool else {name: call.effect}
            self.calls.announce([tool])
        return name

    def _supplied(self) -> Iterator[object]:
        instance, turns = self.context.instance, self.context.episode.turns
        yield instance.row if isinstance(instance, Case) else None
        yield from (step.call.args for turn in turns[-1:] for step in turn.steps)

    async def _send(
        self, service: Service, request: ServiceRequest, delivery: _Delivery, caller: Caller, writes: bool
    ) -> None:
        job = asyncio.current_task()
        self._writing.update([job] * writes)
        try:
            delivery.reply = reply = await service.send(request)
            self.credentials.note_cookies(reply.headers, delivery.call.signs_in)
            if delivery.call.mcp_tool and reply.status < 300:
                self._read_mcp(delivery, await remote_mcp.read_result(reply, caller))
            elif self._may_be_changed(delivery.call):
                await reply.hold(_STREAM_SECONDS)
                delivery.result, delivery.effect = self._outcome(
                    delivery, b"".join(reply.held), MAX_REPLY_BYTES
                )
        except NoReply as failure:
            delivery.result = Result.error(f"Could not connect: {failure}" if failure.unsent else _BROKE)
            delivery.effect = "no" if failure.unsent else "unknown"
        finally:
            self._writing.discard(job)

    def _may_be_changed(self, call: ServiceCall) -> bool:
        """If neither a fix nor the fault can touch the reply, it is passed on as it comes, and read afterwards."""
        faults, target = len(self.context.injectors), self.calls.target
        aims_here = faults > 1 or (faults == 1 and (target or call.name).startswith(call.name))
        return aims_here or bool(self.calls.on_wire.layers)

    def _read_mcp(self, delivery: _Delivery, response: dict[str, Any] | None) -> None:
        delivery.response, delivery.result = response, Result.error(_BROKE)
        if response:
            report = mcp_results.report(response, (delivery.call.mcp_tool or {}).get("output"))
            if report.get("paused"):
                raise Paused
            body, delivery.masked = self.credentials.in_reply(report["text"].encode(errors="replace"))
            delivery.result = Result.read(body.decode(), report.get("failed"))
            delivery.site.shape = report.get("shape")

    def _outcome(self, delivery: _Delivery, body: bytes, limit: int) -> tuple[Result, TookEffect]:
        reply, call = delivery.reply, delivery.call
        assert reply
        if reply.broke:
            return Result.error(_BROKE), "no" if 400 <= reply.status < 500 else "unknown"
        plain = decompressed(body, reply.headers.get("content-encoding", ""), limit)
        text = None
        if plain is not None:
            plain, delivery.masked = self.credentials.in_reply(plain, call.signs_in)
            text = as_text(plain)
            text = f"<{reply.headers.get('content-type', 'bytes')}>" if text is None else text
            if call.effect != "read":
                self.reader.endpoints.note_ids(text)
        return call.outcome(reply.status, reply.reason, text)

    def _record(self, delivery: _Delivery) -> None:
        """Put the outcome in the delivery's `Execution`, now that all of the reply is known that will be."""
        if delivery not in self._open:
            return
        self._open.remove(delivery)
        result, effect = delivery.result, delivery.effect
        if delivery.response:
            return
        if (reply := delivery.reply) and not (delivery.call.mcp_tool and reply.status < 300):
            for piece in reply.held:
                delivery.keep(piece)
            result, effect = self._outcome(delivery, b"".join(delivery.kept), KEPT_BYTES)
        for event in reversed(self.context.episode.events):
            if type(event) is Execution and event.result is delivery.result:
                event.returned = result if event.returned == event.result else event.returned
                event.result, event.took_effect = result, effect
                break

    async def _respond(
        self, step: Step, call: ServiceCall, site: CallSite, own: _Delivery | None, caller: Caller
    ) -> None:
        result, reply = step.result or INTERRUPTED, own.reply if own else None
        text = unmasked(result.content, own.masked if own else [])
        is_reworded = own is not None and own.result.is_error == result.is_error
        struck = next((mark.detail for mark in reversed(step.marks) if mark.kind == "fault"), "")
        fault = None if is_reworded else self._faults.get(struck)
        # A soft error is inside the tool's result. A web page, like an error's status, takes the whole reply's place.
        is_soft = bool(fault and fault.status == 200 and fault.needs != "service")
        if own and reply and result == own.result:
            await caller.pass_on(reply, own.keep)
        elif is_reworded and (not reply or reply.broke):
            caller.drop()
        elif fault and not is_soft and (fault.status or result.is_error):
            if fault.status and not caller.has_begun:
                await _answer(caller, fault.status, result)
            else:
                caller.drop()
                self._note_dropped(result)
        elif call.mcp_tool and (not reply or reply.status < 300):
            real, shape = (
                ((own and own.response) or {}).get("result") or {},
                self.calls.shape_for(step, site),
            )
            # A client that expects a structured copy takes a result without one only as an error.
            failed = not shape and ((result.is_error and not is_soft) or bool(call.mcp_tool.get("output")))
            await remote_mcp.answer(caller, call, mcp_results.changed(real, text, failed, shape))
        elif reply and is_reworded:
            status = 200 if reply.status in (204, 304) else reply.status
            await caller.answer(status, _without_body(reply), text.encode(errors="replace"))
        else:  # In the service's place, as a cache answers or a policy refuses.
            await _answer(
                caller, 403 if result.is_error and not is_soft else 200, Result(text, result.is_error)
            )

    def _note_dropped(self, result: Result) -> None:
        """The fault's own words, such as a timeout's, never reached the program."""
        for event in reversed(self.context.episode.events):
            if type(event) is Execution and event.returned is result:
                event.returned = Result.error(_DROPPED)
                break

    @cached_property
    def _faults(self) -> dict[str, Injector]:
        """By the name that a fault's mark holds."""
        return {fault.name: fault for fault in (make(Toolbox()) for make in self.context.injectors)}


def _without_body(reply: ServiceReply) -> Headers:
    return [(name, value) for name, value in reply.raw_headers if name.lower() not in _OF_THE_BODY]


async def _answer(caller: Caller, status: int, result: Result) -> None:
    text = result.content
    if result.is_error and status >= 400:
        text = json.dumps({"error": {"message": result.message, "code": status}})
    kind = _KINDS.get(text.lstrip()[:1], (b"Content-Type", b"text/plain; charset=utf-8"))
    await caller.answer(status, [kind, *_STATUS_HEADERS.get(status, ())], text.encode(errors="replace"))
