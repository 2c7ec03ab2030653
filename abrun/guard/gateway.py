"""`abrun guard`: the kernel between any agent and its provider."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from abrun.errors import UsageError
from abrun.guard.exchange import GuardedRequest
from abrun.guard.kernel import Unenforceable
from abrun.guard.metrics import Decision, Metrics, Outcome
from abrun.guard.threads import Threads
from abrun.proxy.memory import Memory
from abrun.proxy.routes import Address, wire_of
from abrun.proxy.server import Proxy, Refusal
from abrun.tools.policy import Policy
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, why_unreadable

_MAX_WARNINGS = 1000


class Gateway(Proxy):
    """`told` hears of each decision but `allow`, with the tool's name. `warned` hears each problem once."""

    def __init__(
        self,
        upstream: str,
        policy: Policy | None = None,
        *,
        serve_inline: bool = False,
        told: Callable[[Decision, str], None] | None = None,
        warned: Callable[[str], None] | None = None,
    ) -> None:
        self.metrics = Metrics()
        self.target = Address(upstream)
        self.threads = Threads(policy or Policy())
        self.serve_inline = serve_inline
        self.memory = Memory(shared=True)
        self.harmless: set[int] = set()
        self._told = told
        self._warned = warned
        self._warnings: set[str] = set()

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
            exchange = GuardedRequest(self, request, wire, raw)
        except UNREADABLE as error:
            raise Refusal(400, f"This request can't be judged: {why_unreadable(error)}.") from None
        except Unenforceable as refusal:
            self.warn(str(refusal))
            raise
        return await exchange.answer()

    def count(self, decision: Decision, tool: str) -> None:
        self.metrics.decisions[decision].inc()
        if decision == "served":
            self.metrics.served_inline.inc()
        if self._told and decision != "allow":
            self._told(decision, tool)

    def warn(self, problem: str) -> None:
        if self._warned and problem not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(problem)
            self._warned(problem)
