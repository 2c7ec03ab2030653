"""Long episodes: comparing 1,000 writes beside 100, and a program of 500 turns beside one of 50.

Both go through the Python API, and the CPU time is that of abrun's own process.
"""

import json
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import abrun
from abrun.analysis.symptoms import Comparison
from abrun.analysis.writes import Variation
from abrun.core.episode import Episode, Turn
from abrun.record.store import RunFolder
from abrun.tools.spec import ToolSpec
from benchmarks.endpoint import endpoint
from benchmarks.rows import Row
from benchmarks.workloads import DRIVERS, REPEATS

_WRITES_A_TIMING = 10_000
"""The same for both sizes, since a timing of a few milliseconds is mostly noise."""


class Ledger:
    @abrun.tool(effect="write")
    def post(self, account: int, note: str) -> str:
        return "Posted."


def _cpu(job: Callable[[], object]) -> float:
    def once() -> float:
        started = time.process_time()
        job()
        return time.process_time() - started

    return median(once() for _ in range(REPEATS))


def _episodes(folder: Path, **options: object) -> list[Episode]:
    """The first trial's clean episode, and then its others."""
    result = abrun.inject(arms=["baseline"], trials=1, controls=False, judge="none", out=folder, **options)
    assert not result.problems, result.problems
    plays = next(iter(RunFolder(folder).trials())).plays
    shutil.rmtree(folder)
    return [play.episode for play in sorted(plays, key=lambda play: play.fault != "none")]


def _per_write(writes: int, folder: Path) -> float:
    """After the fault the agent posts in the opposite order and in other words, so no write equals its twin's."""

    def script(turns: Sequence[Turn]) -> abrun.Call | str:
        if len(turns) == writes:
            return "Done."
        struck = bool(turns) and turns[0].steps[0].failed
        arguments = {
            "account": writes - len(turns) if struck else len(turns),
            "note": "late" if struck else "due",
        }
        return abrun.Call("post", json.dumps(arguments))

    task = abrun.Task(prompt="Post them all.", world=Ledger, completed=lambda *_: True)
    options = {"task": task, "injector": "lost-reply", "at": 1, "max_turns": writes + 1}
    twin, faulted, *_ = _episodes(folder, model=abrun.ScriptedModel(script), **options)
    tools = {"post": ToolSpec(name="post", description="", parameters={}, effect="write")}
    assert len(list(faulted.executions)) == writes
    rounds = range(_WRITES_A_TIMING // writes)
    seconds = _cpu(lambda: [Comparison(faulted, twin, tools).diagnose(Variation()) for _ in rounds])
    return 1e6 * seconds / _WRITES_A_TIMING


def _per_byte(turns: int, server: str, folder: Path) -> float:
    agent, sent = shlex.join([sys.executable, str(DRIVERS / "long_agent.py")]), []
    options = {"agent": agent, "base_url": f"{server}/{turns}/0/v1", "injector": "none", "max_turns": turns}
    seconds = _cpu(lambda: sent.append(int(_episodes(folder, **options)[0].answer)))
    return 1e9 * seconds / sent[0]


def measure() -> list[Row]:
    with endpoint() as server, TemporaryDirectory() as scratch, chdir(scratch):
        few, many = (_per_write(writes, Path("run")) for writes in (100, 1_000))
        short, long = (_per_byte(turns, server, Path("run")) for turns in (50, 500))
    return [
        Row(
            "Comparing 1,000 writes: CPU for each",
            "µs",
            many,
            "100 writes",
            few,
            "≤ 1.25",
            many <= 1.25 * few,
        ),
        Row("A program of 500 turns: CPU for each byte", "ns", long, "50 turns", short, "≤ 1", long <= short),
    ]
