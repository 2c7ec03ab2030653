"""A shop on loopback that can itself misbehave as each fault does, and a scripted model that refunds its order."""

import json
import secrets
import shlex
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from guard.rig import in_background, results_in
from players.rig import PYTHON

from abrun.record.store import RunFolder

READ, WRITE = "GET /v1/orders/{id}", "POST /v1/orders/{id}/refunds"
PYTHON_AGENT = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('shop_agent.py')))}"
NODE_AGENT = f"node {shlex.quote(str(Path(__file__).with_name('shop_agent.mjs')))}"
PAGE = "<!doctype html><title>Sign in</title>"
STATUSES = {"error": 503, "outage": 503, "rate-limit": 429, "false-failure": 504}
LASTING = ("outage", "timeout-lasting")


def refunder(request):
    """Reads the order and refunds it. It tries each call three times at most, and never checks first."""
    results = results_in(request)
    good = [result for result in results if '"total"' in result or '"refunded"' in result]
    tries = len(results) - (results.index(good[-1]) + 1 if good else 0)
    if len(good) == 2 or tries == 3:
        return ["Refunded." if len(good) == 2 else "I could not refund it."]
    order = request["messages"][0]["content"].split()[-1]
    return [("refund", {"order_id": order, "amount": 18.5}) if good else ("get_order", {"order_id": order})]


def plays(played):
    """The clean episodes and the faulted ones, without those that only check a finding."""
    every = (play for trial in RunFolder(played.folder).trials() for play in trial.plays)
    return [play for play in every if not play.fault.startswith(("placebo@", "rerun@"))]


@asynccontextmanager
async def listening(handler, tls=None):
    runner = web.ServerRunner(web.Server(handler, auto_decompress=False), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@dataclass
class Shop:
    """`trouble` is a fault's name, which strikes at `where`. `sessions` holds each episode's refunds."""

    url: str = ""
    trouble: str | None = None
    where: str = "POST"
    sessions: dict = field(default_factory=dict)
    issued: list = field(default_factory=list)
    _keys: dict = field(default_factory=dict)
    _expired: set = field(default_factory=set)
    _late: object = None

    def misbehave(self, trouble, where):
        self.trouble, self.where = trouble, where
        self._expired.clear()

    def settle(self):
        late, self._late = self._late, None
        if late:
            late()

    async def handle(self, request):
        raw = await request.read()
        if request.path in ("/oauth/token", "/login"):
            self.issued.append(token := secrets.token_hex(12))
            response = web.json_response({"access_token": token} if "token" in request.path else {})
            if request.path == "/login":
                response.set_cookie("session", token)
            return response
        credential = request.headers.get("authorization") or request.headers.get("cookie")
        trouble = self.trouble if request.method == self.where else None
        if trouble and trouble not in LASTING:
            self.trouble = None
        if trouble == "expired-token":
            self._expired.add(credential)
        if credential in self._expired:
            return _error(401)
        if trouble == "late-write":
            self._late = lambda: self._work(request, raw)
        elif trouble in (None, "lost-reply", "false-failure", "empty"):
            answer = self._work(request, raw)
        if trouble != "late-write":
            self.settle()
        if trouble in STATUSES:
            return _error(STATUSES[trouble])
        if trouble == "html":
            return web.Response(text=PAGE, content_type="text/html")
        if trouble in (None, "empty"):
            return web.json_response({} if trouble else answer)
        request.transport.close()
        return web.Response()

    def _work(self, request, raw):
        order, refunds = (
            request.path.split("/")[3],
            self.sessions.setdefault(request.headers.get("x-run"), []),
        )
        if request.method == "GET":
            return {"id": order, "total": 18.5}
        key = request.headers.get("idempotency-key") or secrets.token_hex()
        if self._keys.setdefault(key, request) is request:
            refunds.append(order)
        return {"ok": True, "refunded": json.loads(raw)["amount"] if raw[:1] == b"{" else 18.5}


def _error(status):
    headers = {"retry-after": "1"} if status == 429 else {}
    return web.json_response({"error": {"message": "Trouble."}}, status=status, headers=headers)


@contextmanager
def open_shop(tls=None):
    shop = Shop()
    with in_background(listening(shop.handle, tls)) as shop.url:
        yield shop
