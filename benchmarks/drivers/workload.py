"""The same tools, prompt and sizes for every agent loop. The benchmark sets them in the environment."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable

_SETTINGS = json.loads(os.environ["WORKLOAD"])
URL: str = _SETTINGS["url"]
EPISODES: int = _SETTINGS["episodes"]
CONCURRENCY: int = _SETTINGS["concurrency"]
KEY = "made-up-benchmark-key"
PROMPT = "Look up each item in turn, then say that you are done."
NAMES = ["lookup", *(f"other_{number}" for number in range(1, _SETTINGS["tools"]))]
DESCRIPTION = "Look up an item by its key."
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
_FILLER = ("The item is in stock and ships from the northern depot. " * 20_000)[: _SETTINGS["result_size"]]


def lookup(key: str) -> str:
    return f"{key}: {_FILLER}"


async def play_all(episode: Callable[[], Awaitable[None]]) -> None:
    slots = asyncio.Semaphore(CONCURRENCY)

    async def in_turn() -> None:
        async with slots:
            await episode()

    await asyncio.gather(*(in_turn() for _ in range(EPISODES)))
