"""A provider that bills by length, honours a reply limit, and keeps its own bill."""

import asyncio
import json

from aiohttp import web

from support.provider import _openai

PRICE = {"input": 5, "output": 25}


class Meter:
    """An `intercept`. `length(message)` is the tokens that a reply takes, and `delay(number)` its latency."""

    def __init__(self, provider, length=lambda message: 20, delay=lambda number: 0, bytes_per_token=4):
        self.bill, self.cut = 0.0, 0
        self._provider, self._length, self._delay = provider, length, delay
        self._bytes_per_token = bytes_per_token
        provider.intercept = self

    async def __call__(self, number, request):
        body = self._provider.requests[number - 1]
        reply = _openai(self._provider, body, number)
        (choice,) = reply["choices"]
        wanted = self._length(choice["message"])
        written = min(wanted, body.get("max_tokens") or body.get("max_completion_tokens") or wanted)
        read = (
            len(json.dumps([body["messages"], body.get("tools")], separators=",:")) // self._bytes_per_token
        )
        if written < wanted:
            self.cut += 1
            choice["finish_reason"] = "length"
        reply["usage"] = {"prompt_tokens": read, "completion_tokens": written}
        self.bill += (PRICE["input"] * read + PRICE["output"] * written) / 1e6
        await asyncio.sleep(self._delay(number))
        return web.json_response(reply)
