"""What an `--agent` episode adds to the program's own time.

The program is the refund agent in examples/ship, with three requests and two injectable tools. The model is
scripted, on a loopback server. The program's own time is that of the program and its check, run directly against
the same server. Each episode has a case of its own, so no reply is shared.
"""

import asyncio
import json
import os
import shlex
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

import abrun
from abrun.guard.bench.rig import loopback
from benchmarks.rows import Row

EXAMPLE = Path(__file__).parents[1] / "examples" / "ship"
AGENT, CHECK = (shlex.join([sys.executable, str(EXAMPLE / name)]) for name in ("current.py", "check.py"))
TARGET_MS = 50


async def _scripted(request: web.BaseRequest) -> web.Response:
    messages = (await request.json())["messages"]
    order = {"order_id": messages[1]["content"].split()[-1].rstrip(".")}
    calls = [("get_order", order), ("refund", order | {"amount": 10.0})][len(messages) // 2 - 1 :]
    message: dict[str, object] = {"role": "assistant", "content": "Done."}
    for name, arguments in calls[:1]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        message |= {"content": None, "tool_calls": [{"id": name, "type": "function", "function": function}]}
    choice = {"message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return web.json_response({"model": "scripted", "choices": [choice], "usage": usage})


@contextmanager
def _serving() -> Iterator[str]:
    loop, server = asyncio.new_event_loop(), loopback(_scripted)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def _directly(url: str, cases: list[str]) -> None:
    for case in cases:
        variables = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "EMPTY", "ABRUN_CASE": case}
        with TemporaryDirectory() as folder:
            for command in map(shlex.split, (AGENT, CHECK)):
                subprocess.run(
                    command, cwd=folder, env=os.environ | variables, check=True, capture_output=True
                )


def _through_abrun(url: str, cases: list[str]) -> None:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "cases.jsonl")).write_text("\n".join(cases))
        settings = {
            "agent": AGENT,
            "check": CHECK,
            "cases": str(file),
            "trials": len(cases),
            "concurrency": 1,
        }
        settings |= {"models": {"name": "agent", "base_url": url}, "injectors": "none", "arms": "baseline"}
        experiment = abrun.Experiment.model_validate(settings | {"controls": False})
        result = abrun.run(experiment, out=Path(folder, "run"))
    if result.problems or result.requests != 3 * len(cases):
        raise RuntimeError(f"The episodes did not run as they should: {result.problems}")


def measure(episodes: int = 30, rounds: int = 3) -> list[Row]:
    cases = [json.dumps({"id": f"A{number}", "total": 10}) for number in range(episodes)]
    times: dict[object, list[float]] = {_directly: [], _through_abrun: []}
    with _serving() as url:
        _through_abrun(url, cases[:1])  # Its imports are no episode's cost.
        for _ in range(rounds):
            for play in (_directly, _through_abrun):
                started = time.perf_counter()
                play(url, cases)
                times[play].append((time.perf_counter() - started) / episodes * 1000)
    own, whole = map(statistics.median, times.values())
    return [
        Row("An --agent episode with its check", "ms", whole, "the program alone", own),
        Row("Added by abrun", "ms", whole - own, target=f"≤ {TARGET_MS}", met=whole - own <= TARGET_MS),
    ]


if __name__ == "__main__":
    for row in measure():
        print(f"{row.name}: {row.ours:.1f} {row.unit}")
