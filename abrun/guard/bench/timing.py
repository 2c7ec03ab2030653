"""One request sent by several paths in turn, so that a busy moment falls on all of them alike."""

import time
from collections.abc import Callable, Mapping, Sequence

import aiohttp
from yarl import URL

from abrun.errors import UsageError

_WARM_UPS = 10


def client(headers: Mapping[str, str] | None = None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(headers={"content-type": "application/json", **(headers or {})})


async def post(session: aiohttp.ClientSession, url: URL, body: bytes) -> bytes:
    """An error comes back fast, so timing one would flatter its path."""
    try:
        async with session.post(url, data=body, allow_redirects=False) as response:
            reply = await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UsageError(
            f"{url} gave no answer ({type(error).__name__}). Check that it is running."
        ) from None
    if response.status != 200:
        raise UsageError(f"{url} answered with HTTP {response.status}, so it can't be measured.")
    return reply


async def interleaved(
    session: aiohttp.ClientSession, urls: Sequence[URL], body: Callable[[int], bytes], reps: int
) -> list[list[float]]:
    """For each URL, the milliseconds of each round. The one that goes first changes every round."""
    times: list[list[float]] = [[] for _ in urls]
    for number in range(-_WARM_UPS, reps):
        sent = body(number)
        for turn in range(len(urls)):
            path = (number + turn) % len(urls)
            start = time.perf_counter_ns()
            await post(session, urls[path], sent)
            times[path].append((time.perf_counter_ns() - start) / 1e6)
    return [series[_WARM_UPS:] for series in times]
