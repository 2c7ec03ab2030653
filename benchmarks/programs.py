"""What an `--agent` episode adds to the program's own time, and what a scan of a LangChain agent takes.

The first program is the refund agent in examples/ship, with three requests and two injectable tools. It lies in a
project of 500 files and 5 MB, beside a HOME with 2,000 files of settings. The model is scripted, on a loopback
server. The program's own time is that of the program and its check, run directly against the same server. Each
episode has a case of its own, so no reply is shared. A scan's CPU time is that of abrun and all that it starts.
"""

import asyncio
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from aiohttp import web

import abrun
from abrun.guard.bench.rig import loopback
from benchmarks.rows import Row

EXAMPLE = Path(__file__).parents[1] / "examples" / "ship"
LANGCHAIN = Path(__file__).parent / "drivers" / "langchain_agent.py"
PYTHON = shlex.quote(sys.executable)
AGENT, CHECK = f"{PYTHON} current.py", f"{PYTHON} check.py"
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


def _fill(folder: Path, name: str, folders: int, size: int) -> None:
    for number in range(folders * 10):
        file = folder / name.format(number // 10) / f"{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"#" * size)


@contextmanager
def _in_a_project() -> Iterator[None]:
    with TemporaryDirectory() as project, TemporaryDirectory() as home, chdir(project):
        shutil.copytree(EXAMPLE, project, dirs_exist_ok=True)
        shutil.copy(LANGCHAIN, project)
        _fill(Path(project), "src/{}", 50, 10_000)
        _fill(Path(project), "node_modules/{}", 500, 100)
        _fill(Path(home), ".app{}", 40, 2_000)
        _fill(Path(home), ".config/app{}/state", 160, 2_000)
        with patch.dict(os.environ, HOME=home, OPENAI_API_KEY="EMPTY", LANGSMITH_TRACING="false"):
            yield


def _directly(url: str, cases: list[str]) -> None:
    for case in cases:
        variables = {"OPENAI_BASE_URL": f"{url}/v1", "ABRUN_CASE": case}
        for command in map(shlex.split, (AGENT, CHECK)):
            subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        Path("refunds.jsonl").unlink()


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


def _episode_rows(url: str, episodes: int, rounds: int) -> list[Row]:
    cases = [json.dumps({"id": f"A{number}", "total": 10}) for number in range(episodes)]
    times: dict[object, list[float]] = {_directly: [], _through_abrun: []}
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


def _scan(url: str, *options: str) -> tuple[float, float, list[str]]:
    """Its seconds of CPU and of wall time, and its weak spots."""
    command = [sys.executable, "-m", "abrun", "scan", "--base-url", url, "--json", *options]
    command += ["--check", 'test "$(wc -l < refunds.txt)" -eq 1', "--injectors", "error,lost-reply,empty"]
    before, started = os.times(), time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True)
    after, wall = os.times(), time.perf_counter() - started
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    cpu += sum(float(file.read_text()) for file in Path().glob("*.cpu"))
    return cpu, wall, sorted(spot["fault"] for spot in json.loads(done.stdout)["scan"]["weak_spots"])


def _scan_rows(url: str) -> list[Row]:
    program = f"{PYTHON} {LANGCHAIN.name}"
    cpu, wall, found = _scan(url, "--agent", program)
    client = "curl -sSf --noproxy '*' http://127.0.0.1:$PORT/"
    served, _, also = _scan(
        url, "--server", f"{program} $PORT", "--agent", client, "--reset", "rm -f refunds.txt"
    )
    if not found or found != also:
        raise RuntimeError(f"The two scans should find the same weak spots, and found {found} and {also}.")
    return [
        Row(
            "Cores that a LangChain scan keeps busy",
            "cores",
            cpu / wall,
            target="≥ 1.7",
            met=cpu / wall >= 1.7,
        ),
        Row(
            "Its CPU behind --server", "s", served, "a process an episode", cpu, "≤ 0.25×", served <= cpu / 4
        ),
    ]


def measure(episodes: int = 30, rounds: int = 3) -> list[Row]:
    with _serving() as url, _in_a_project():
        return [*_episode_rows(url, episodes, rounds), *_scan_rows(url)]


if __name__ == "__main__":
    for row in measure():
        print(
            f"{row.name}: {row.ours:.1f} {row.unit}", f"({row.peer}: {row.theirs:.1f})" if row.theirs else ""
        )
