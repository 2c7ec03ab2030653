"""Running one agent loop on one workload, as a process, and measuring it from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.endpoint import tally
from benchmarks.peers import environment

ABRUN = Path(sys.executable).with_name("abrun")
DRIVERS = Path(__file__).with_name("drivers")
REPEATS = 3
_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    **dict.fromkeys(("OPENAI_API_KEY", "GOOGLE_API_KEY"), "made-up-benchmark-key"),
}


@dataclass(frozen=True)
class Workload:
    server: str
    episodes: int = 200
    turns: int = 6
    tools: int = 8
    result_size: int = 200
    concurrency: int = 32
    latency: float = 0.0

    @property
    def url(self) -> str:
        return f"{self.server}/{self.turns}/{self.latency}"

    @property
    def requests(self) -> int:
        return self.episodes * self.turns


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mb: float
    requests: int = 0
    busy: float = 0.0
    """Seconds from the first request to the last reply, as the server saw them."""


Loop = Callable[[Workload], Sequence[object]]


def timed(command: Sequence[object], folder: Path | str, env: dict[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | _OFFLINE | (env or {}),
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - started, status
        output.seek(0)
        assert status == 0, f"{command} failed:\n{output.read()[-2000:]}"
    return Cost(
        usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
    )


def play(loop: Loop, workload: Workload, folder: Path | None = None) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        where = folder or Path(scratch)
        settings = json.dumps(asdict(workload) | {"url": workload.url})
        cost = timed(loop(workload), where, {"WORKLOAD": settings, "INSPECT_CACHE_DIR": str(where / "cache")})
    requests, busy = tally(workload.server)
    return replace(cost, requests=requests, busy=busy)


def per_request(loop: Loop, workload: Workload) -> tuple[float, float]:
    """CPU milliseconds a request, net of start-up; and the CPU seconds of start-up: one pair of one-turn episodes."""
    start_up = median(play(loop, replace(workload, episodes=2, turns=1)).cpu for _ in range(REPEATS))
    costs = [play(loop, workload) for _ in range(REPEATS)]
    assert all(cost.requests == workload.requests for cost in costs), costs
    return 1000 * (median(cost.cpu for cost in costs) - start_up) / workload.requests, start_up


def abrun_command(model: str = "openai/scripted") -> Loop:
    """Independent pairing, so that abrun sends every request that the peers do. Recording is always on."""
    return lambda workload: [
        *(
            ABRUN,
            "inject",
            "--model",
            model,
            "--base-url",
            workload.url + ("" if "gemini" in model else "/v1"),
        ),
        *(
            "--task",
            DRIVERS / "with_abrun.py",
            "--injector",
            "none",
            "--pairing",
            "independent",
            "--no-controls",
        ),
        *("--trials", workload.episodes // 2, "--concurrency", workload.concurrency),
        *("--max-turns", workload.turns, "--out", "run"),
    ]


def driver(name: str, folder: Path | None = None) -> Loop:
    return lambda workload: [folder / "python" if folder else sys.executable, DRIVERS / f"with_{name}.py"]


def pydantic_ai() -> Loop:
    return driver("pydantic_ai", environment("pydantic-ai", "pydantic-ai-slim[openai]", "pydantic-evals"))


def inspect_folder() -> Path:
    return environment("inspect", "inspect-ai", "openai")
