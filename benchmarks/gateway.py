"""What the gateway adds to a request, beside a bare aiohttp hop and TensorZero, and a soak of concurrent streams.

Everything runs on loopback, against a scripted upstream.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from random import Random
from statistics import median

import aiohttp
import psutil
from aiohttp import web
from yarl import URL

from abrun.guard.bench import rig, timing
from abrun.wires.document import Json, dump
from abrun.wires.sse import encode
from benchmarks.peers import environment
from benchmarks.rows import Row

TENSORZERO = "2026.6.0"
MODEL = "tensorzero::model_name::scripted"
PATH = "/v1/chat/completions"
# Each case's tool results, their length, how many are new in each request, the rounds, and the most that the
# gateway may add as a multiple of each peer's time.
CASES = {
    "2 KB": (1, 1300, 1, 1000, {"bare": 1.5}),
    "400 KB, 200 calls": (200, 1750, 1, 300, {"bare": 2.5, "tensorzero": 0.5}),
    "400 KB, 200 calls, none seen before": (200, 1750, 200, 100, {}),
}
PEERS = {"bare": "A bare aiohttp hop", "tensorzero": f"TensorZero {TENSORZERO}"}
STREAMS, SOAK_SECONDS = 200, 40.0

BARE_HOP = """
import socket, sys, aiohttp
from aiohttp import web

async def hop(request):
    headers = {"content-type": "application/json"}
    async with session.post(sys.argv[1] + request.path, data=await request.read(), headers=headers) as answer:
        return web.Response(status=answer.status, body=await answer.read(), headers=headers)

async def app():
    global session
    session, made = aiohttp.ClientSession(), web.Application(client_max_size=2**26)
    made.router.add_post("/{path:.*}", hop)
    return made

listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
web.run_app(app(), sock=listener, access_log=None, print=None)
"""
TENSORZERO_HOP = """
import signal, sys
from tensorzero.tensorzero import _start_http_gateway

open("tensorzero.toml", "w").write(f'''
[gateway]
observability.enabled = false
disable_pseudonymous_usage_analytics = true
[models.scripted]
routing = ["loopback"]
[models.scripted.providers.loopback]
type = "openai"
model_name = "scripted"
api_base = "{sys.argv[1]}/v1"
api_key_location = "none"
''')
gateway = _start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
print(gateway.base_url, flush=True)
signal.pause()
"""


def measure() -> list[Row]:
    return [*asyncio.run(latency()), *asyncio.run(soak())]


async def latency() -> list[Row]:
    rows = []
    tensorzero = environment("tensorzero", f"tensorzero=={TENSORZERO}") / "python"
    async with (
        rig.loopback(rig.one_call) as direct,
        rig.spawned_gateway(direct) as gateway,
        _peer(Path(sys.executable), BARE_HOP, direct) as bare,
        _peer(tensorzero, TENSORZERO_HOP, direct) as peer,
        timing.client() as session,
    ):
        urls = [URL(direct + PATH), URL(gateway.url + PATH), bare, peer]
        for case, (results, length, new, reps, limits) in CASES.items():
            old = [rig.prose(length, n) for n in range(results)]

            def body(number: int, old: list[str] = old, seen: int = results - new) -> bytes:
                return dump(
                    rig.chat_request(old[:seen] + [f"{number} {t}" for t in old[seen:]], MODEL)
                ).encode()

            plain, *through = map(median, await timing.interleaved(session, urls, body, reps))
            ours, *theirs = (time - plain for time in through)
            for (key, name), added in zip(PEERS.items(), theirs, strict=True):
                limit = limits.get(key)
                target, met = (
                    (f"at most {limit} times the peer's", ours <= limit * added) if limit else ("", None)
                )
                rows.append(Row(f"Gateway, added p50 at {case}", "ms", ours, name, added, target, met))
    return rows


@asynccontextmanager
async def _peer(python: Path, program: str, upstream: str) -> AsyncIterator[URL]:
    """`program` prints its base URL once it listens."""
    quiet = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "RUST_LOG": "off"}
    with tempfile.TemporaryDirectory() as folder:
        process = await asyncio.create_subprocess_exec(
            *(python, "-c", program, upstream),
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": folder, **quiet},
            stdout=asyncio.subprocess.PIPE,
        )
        assert process.stdout
        try:
            base = (await asyncio.wait_for(process.stdout.readline(), 60)).decode().strip()
            if not base.startswith("http://127.0.0.1:"):
                raise RuntimeError(f"A peer did not start on loopback: {base}")
            yield URL(f"{base.rstrip('/')}/chat/completions")
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def soak(streams: int = STREAMS, seconds: float = SOAK_SECONDS) -> list[Row]:
    """One stream in twenty is reset by the upstream, and one client in ten reads a long reply slowly."""
    tally: Counter[str] = Counter()
    async with (
        rig.loopback(_stream) as upstream,
        rig.spawned_gateway(upstream) as gateway,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), read_bufsize=4096) as session,
    ):
        deadline, process, megabytes = time.monotonic() + seconds, psutil.Process(gateway.pid), []
        clients = asyncio.gather(*(_client(session, gateway.url, n, deadline, tally) for n in range(streams)))
        while time.monotonic() < deadline:
            await asyncio.sleep(seconds / 60)
            megabytes.append(process.memory_info().rss / 2**20)
        await clients
    quarter = max(1, len(megabytes) // 4)
    settled, last = median(megabytes[quarter : 2 * quarter]), median(megabytes[-quarter:])
    name = f"Gateway soak, {streams} streams for {seconds:g} s"
    return [
        Row(f"{name}: delivered byte for byte", "streams", tally["whole"]),
        Row(f"{name}: upstream resets reported as errors", "streams", tally["reset"]),
        Row(f"{name}: lost or wrong", "streams", tally["wrong"], target="0", met=not tally["wrong"]),
        Row(f"{name}: memory", "MB", last),
        Row(
            f"{name}: growth, second to last quarter",
            "MB",
            last - settled,
            target="under 5",
            met=last - settled < 5,
        ),
    ]


def _events(tag: str, slow: bool) -> tuple[list[bytes], list[bytes]]:
    """A stream's text, and then its call. Each names its request, so that a mix-up would show."""

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return encode(
            {"model": "scripted", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        )

    text = [chunk({"content": f"{tag}/{n} " * (4000 if slow else 1)}) for n in range(20)]
    pieces = [{"name": "refund", "arguments": '{"order_id": '}, {"arguments": f'"{tag}"}}'}]
    call = [chunk({"tool_calls": [{"index": 0, "id": tag, "function": piece}]}) for piece in pieces]
    return text, [*call, chunk({}, "tool_calls"), b"data: [DONE]\n\n"]


async def _stream(request: web.Request) -> web.StreamResponse:
    plan = (await request.json())["metadata"]
    text, call = _events(plan["tag"], plan["slow"])
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in (text + call)[: plan["reset_after"]]:
        await response.write(event)
        await asyncio.sleep(0.05)
    if plan["reset_after"] and request.transport:
        request.transport.abort()
    return response


async def _client(
    session: aiohttp.ClientSession, url: str, number: int, deadline: float, tally: Counter[str]
) -> None:
    random, slow = Random(number), number % 10 == 0
    while time.monotonic() < deadline:
        tag = f"{number}-{random.getrandbits(32):x}"
        # After 21 or 22 events, the stream is in the middle of its call.
        reset_after = random.choice((5, 21, 22)) if not slow and random.random() < 0.05 else None
        plan = {"tag": tag, "slow": slow, "reset_after": reset_after}
        request = rig.chat_request([rig.prose(1300, tag)]) | {"stream": True, "metadata": plan}
        received, broke = bytearray(), False
        try:
            async with session.post(url + PATH, json=request) as response:
                async for piece in response.content.iter_chunked(8192):
                    received += piece
                    await asyncio.sleep(0.03 if slow else 0)
        except aiohttp.ClientError:
            broke = True
        text, call = _events(tag, slow)
        if reset_after:
            told = received.startswith(b"".join(text[:reset_after])) and b"tool_calls" not in received
            tally["reset" if broke and told else "wrong"] += 1
        else:
            tally["whole" if not broke and received == b"".join(text + call) else "wrong"] += 1
