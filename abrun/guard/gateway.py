"""`abrun guard`: the kernel between any agent and its provider."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from abrun.errors import UsageError
from abrun.guard.kernel import Unenforceable
from abrun.guard.metrics import Decision, Outcome
from abrun.guard.requests import GatewayRequest
from abrun.guard.state import GatewayState
from abrun.guard.threads import Threads
from abrun.proxy.requests import route
from abrun.proxy.routes import Address, wire_of
from abrun.proxy.server import Proxy, Refusal
from abrun.tools.policy import Policy
from abrun.wires.base import Wire
from abrun.wires.document import UNREADABLE, why_unreadable


class Gateway:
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
        self.target = Address(upstream)
        self.state = GatewayState(Threads(policy or Policy()), serve_inline, told, warned)

    @asynccontextmanager
    async def serving(self, port: int = 0) -> AsyncIterator[str]:
        """Yields the base URL."""
        self._proxy = Proxy()
        try:
            async with self._proxy.listening(self._answer, port) as url:
                yield url
        finally:
            await self._proxy.close()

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

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD") and request.path == "/healthz":
            return web.json_response({"status": "ok"})
        if request.method == "GET" and request.path == "/metrics":
            return web.Response(
                body=self.state.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )
        outcome: Outcome = "upstream_error"
        try:
            response = await route(self._proxy, request, lambda _: self.target, self._guard)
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
            self.state.metrics.requests[outcome].inc()

    async def _guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse:
        try:
            forward = partial(self._proxy.forward, self.target, request)
            guarded = GatewayRequest(self.state, request, wire, raw, forward)
        except UNREADABLE as error:
            raise Refusal(400, f"This request can't be judged: {why_unreadable(error)}.") from None
        except Unenforceable as refusal:
            self.state.warn(str(refusal))
            raise
        return await guarded.answer()
