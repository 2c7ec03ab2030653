"""What the gateway adds to a request, beside the LiteLLM proxy, and a soak of concurrent streams.

Everything runs on loopback, against a scripted upstream.
"""

import asyncio
import json
import os
import socket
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

LITELLM = "1.108.22"
KEY = "sk-made-up-0123456789"
PATH = "/v1/chat/completions"
# Each size's tool results, their length, the rounds, and the share of the peer's time to stay under.
SIZES = {"2 KB": (1, 1300, 300, 8), "400 KB": (40, 10_000, 100, 4)}
STREAMS, SOAK_SECONDS = 200, 60.0


def measure() -> list[Row]:
    return [*asyncio.run(latency()), *asyncio.run(soak())]


async def latency() -> list[Row]:
    rows = []
    async with (
        rig.loopback(rig.one_call) as direct,
        rig.spawned_gateway(direct) as gateway,
        _litellm(direct) as peer,
        timing.client({"authorization": f"Bearer {KEY}"}) as session,
    ):
        urls = [URL(base + PATH) for base in (direct, gateway.url, peer)]
        for size, (results, length, reps, share) in SIZES.items():

            def body(number: int, results: int = results, length: int = length) -> bytes:
                """No result repeats between rounds, so nothing could be remembered."""
                return dump(
                    rig.chat_request([rig.prose(length, (number, n)) for n in range(results)])
                ).encode()

            plain, ours, theirs = map(median, await timing.interleaved(session, urls, body, reps))
            ours, theirs = ours - plain, theirs - plain
            name, target = f"Gateway, added p50 at {size}", f"at most 1/{share} of the peer's"
            rows.append(
                Row(name, "ms", ours, f"LiteLLM proxy {LITELLM}", theirs, target, ours <= theirs / share)
            )
    return rows


@asynccontextmanager
async def _litellm(upstream: str) -> AsyncIterator[str]:
    program = environment("litellm-proxy", f"litellm[proxy]=={LITELLM}") / "litellm"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    route = {"model": "openai/scripted", "api_base": f"{upstream}/v1", "api_key": KEY}
    settings = {
        "model_list": [{"model_name": "scripted", "litellm_params": route}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    offline = {
        "LITELLM_OFFLINE_MODE": "true",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        **{
            f"LITELLM_LOCAL_{what}": "True"
            for what in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS")
        },
    }
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "config.yaml").write_text(json.dumps(settings))
        process = await asyncio.create_subprocess_exec(
            *(program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)),
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": folder, **offline},
            stdout=log,
            stderr=log,
        )
        try:
            async with asyncio.timeout(180):
                while not await _accepts(port):
                    if process.returncode is not None:
                        raise RuntimeError(f"LiteLLM did not start: {Path(log.name).read_text()[-2000:]}")
                    await asyncio.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def _accepts(port: int) -> bool:
    try:
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
    except OSError:
        return False
    return True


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
