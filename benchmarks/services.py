"""What `--service` adds to a request, beside a bare aiohttp hop. Both run in a process of their own, on loopback.

abrun's hop is inside a real episode, which records every request. Its program only reports the address and waits.
"""

import asyncio
import os
import shlex
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median

import orjson
import psutil
from aiohttp import web
from yarl import URL

from abrun.guard.bench import rig, timing
from benchmarks.gateway import BARE_HOP, _peer
from benchmarks.rows import Row

PATH = "/v1/orders/A7/refunds"
LIMIT, PEER = 1.5, "A bare aiohttp hop"
# The bytes of the request and of the reply, and the rounds.
CASES = {
    "1 KB each way": (1000, 1000, 2000),
    "a reply of 50 KB": (200, 50_000, 1000),
    "a reply of 2 MB": (200, 2_000_000, 200),
    "a request of 2 MB": (2_000_000, 200, 200),
}


def measure() -> list[Row]:
    return asyncio.run(latency())


def document(size: int) -> bytes:
    lines = [{"sku": f"item-{n}", "count": n, "note": rig.prose(50, n)} for n in range(size // 90)]
    return orjson.dumps({"ok": True, "amount": 18.5, "lines": lines})


async def latency() -> list[Row]:
    reply, rows = b"", []

    async def shop(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(body=reply, content_type="application/json")

    async with (
        rig.loopback(shop) as direct,
        _episode(direct) as ours,
        _peer(Path(sys.executable), BARE_HOP, direct) as bare,
        timing.client({"authorization": "Bearer made-up-0123456789abcdef"}) as session,
    ):
        urls = [URL(direct + PATH), URL(ours + PATH), bare.with_path(PATH)]
        for case, (asked, answered, reps) in CASES.items():
            body, reply = document(asked), document(answered)
            before = [_cpu_seconds(url) for url in urls[1:]]
            times = await timing.interleaved(session, urls, lambda _, body=body: body, reps)
            cpu = [(_cpu_seconds(url) - was) * 1000 / reps for url, was in zip(urls[1:], before, strict=True)]
            plain, through_ours, through_bare = map(median, times)
            added, theirs = through_ours - plain, through_bare - plain
            name, target = f"Service hop, added p50 at {case}", f"at most {LIMIT} times the peer's"
            rows.append(Row(name, "ms", added, PEER, theirs, target, added <= LIMIT * theirs))
            rows.append(Row(f"Service hop, CPU at {case}", "ms", cpu[0], PEER, cpu[1]))
    return rows


def _cpu_seconds(url: URL) -> float:
    """Of the process that listens there. It counts what abrun does after it has answered, too."""
    listens = (
        p for p in psutil.Process().children() if any(c.laddr.port == url.port for c in p.net_connections())
    )
    return sum(next(listens).cpu_times()[:2])


@asynccontextmanager
async def _episode(shop: str) -> AsyncIterator[str]:
    """Yields the address that an episode's program got for the shop."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as outside:
        told = Path(outside, "address")
        agent = f'echo "$SHOP_URL" > {shlex.quote(str(told))}; sleep 590'
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "abrun", "inject", "--agent", agent, "--service", "SHOP_URL"),
            *("--injector", "error", "--arms", "baseline", "--check", "true", "--trials", "1"),
            *("--model", "openai/scripted", "--base-url", shop),
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": folder, "SHOP_URL": shop},
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            deadline = time.monotonic() + 60
            while not (told.exists() and told.read_text().endswith("\n")):
                if process.returncode is not None or time.monotonic() > deadline:
                    raise RuntimeError("The episode did not start.")
                await asyncio.sleep(0.05)
            yield told.read_text().strip()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
