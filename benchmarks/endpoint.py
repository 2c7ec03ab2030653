"""A scripted model on loopback, in a process of its own: it calls `lookup` until an episode has its turns."""

import asyncio
import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from aiohttp import web

_times: list[float] = []


async def _reply(request: web.Request) -> web.Response:
    _times.append(time.monotonic())
    body = orjson.loads(await request.read())
    gemini = "contents" in body
    turn = 1 + sum(m["role"] in ("assistant", "model") for m in body["contents" if gemini else "messages"])
    arguments = {"key": f"item-{turn}"} if turn < int(request.match_info["turns"]) else None
    await asyncio.sleep(float(request.match_info["latency"]))
    _times.append(time.monotonic())
    reply = _gemini(arguments) if gemini else _openai(arguments, turn)
    return web.Response(body=orjson.dumps(reply), content_type="application/json")


def _openai(arguments: dict[str, str] | None, turn: int) -> dict[str, Any]:
    function = {"name": "lookup", "arguments": json.dumps(arguments)}
    calls = {
        "content": None,
        "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}],
    }
    message = {"role": "assistant", **(calls if arguments else {"content": "Done."})}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if arguments else "stop"}],
        "usage": {"prompt_tokens": 100 * turn, "completion_tokens": 10, "total_tokens": 100 * turn + 10},
    }


def _gemini(arguments: dict[str, str] | None) -> dict[str, Any]:
    part = {"functionCall": {"name": "lookup", "args": arguments}} if arguments else {"text": "Done."}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10},
        "modelVersion": "scripted",
    }


async def _tally(request: web.Request) -> web.Response:
    tally = [len(_times) // 2, _times[-1] - _times[0] if _times else 0.0]
    _times.clear()
    return web.json_response(tally)


async def _serve() -> None:
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.get("/tally", _tally), web.post("/{turns}/{latency}/{rest:.*}", _reply)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # So that it ends with its parent.


@contextmanager
def endpoint() -> Iterator[str]:
    command = [sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"


def tally(url: str) -> tuple[int, float]:
    """Requests since the last tally, and the seconds from the first of them to the last reply."""
    with urllib.request.urlopen(f"{url}/tally") as response:
        requests, seconds = json.load(response)
    return requests, seconds


if __name__ == "__main__":
    asyncio.run(_serve())
