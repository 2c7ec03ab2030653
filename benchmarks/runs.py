"""Whole runs from 10 to 10,000 pairs: what each command costs on them, and how fast the command starts."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import abrun
from benchmarks.endpoint import endpoint
from benchmarks.rows import Row
from benchmarks.workloads import (
    ABRUN,
    REPEATS,
    Cost,
    Workload,
    abrun_command,
    driver,
    inspect_folder,
    play,
    timed,
)

SIZES = (10, 1_000, 10_000)


class _Run(NamedTuple):
    costs: dict[str, Cost]
    """By command."""
    replay_ms: float
    """CPU for each request, through the Python API."""


def measure() -> list[Row]:
    with endpoint() as server, tempfile.TemporaryDirectory() as scratch:
        usual = Workload(server)
        inspect = _inspect_cached(usual, Path(scratch))
        runs = {pairs: _run_of(replace(usual, episodes=2 * pairs)) for pairs in SIZES}
        return [*_replaying(runs, inspect), *_scaling(runs), *_starting(Path(scratch))]


def _inspect_cached(usual: Workload, folder: Path) -> float:
    """CPU milliseconds for a request that Inspect answers from its cache, net of start-up."""
    loop = driver("inspect", inspect_folder())
    play(loop, usual, folder)
    cached, start_up = play(loop, usual, folder), play(loop, replace(usual, episodes=1), folder)
    assert cached.requests == 0
    return 1000 * (cached.cpu - start_up.cpu) / (usual.requests - usual.turns)


def _run_of(workload: Workload) -> _Run:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        costs = {"inject": play(abrun_command(), workload, folder)}
        for command in ("replay", "report", "check", "show", "resume"):
            tries = [play(partial(_on_the_run, command), workload, folder) for _ in range(REPEATS)]
            costs[command] = sorted(tries, key=lambda cost: cost.cpu)[REPEATS // 2]
        repeats = max(1, 2000 // workload.episodes)
        return _Run(
            costs, 1000 * median(_replay_cpu(folder / "run") for _ in range(repeats)) / workload.requests
        )


def _on_the_run(command: str, _: Workload) -> list[object]:
    return [ABRUN, command, "run"]


def _replaying(runs: dict[int, _Run], inspect: float) -> Iterator[Row]:
    for pairs, (_, ours) in runs.items():
        name = f"Replay per request, {pairs:,} pairs"
        yield Row(name, "ms", ours, "Inspect's cache", inspect, "≤ 1/5 (aim 1/20)", ours <= inspect / 5)


def _scaling(runs: dict[int, _Run]) -> Iterator[Row]:
    """The smallest run stands for start-up."""
    few, some, many = SIZES
    for command, largest in runs[many].costs.items():
        usual, ours = (
            1000 * (runs[pairs].costs[command].cpu - runs[few].costs[command].cpu) / (pairs - few)
            for pairs in (some, many)
        )
        name, peak = f"`abrun {command}`, {many:,} pairs", largest.peak_mb
        yield Row(
            f"{name}: CPU per pair", "ms", ours, f"{some:,} pairs", usual, "≤ 1.25", ours <= 1.25 * usual
        )
        yield Row(f"{name}: peak memory", "MB", peak, target="< 500", met=peak < 500)


def _replay_cpu(run: Path) -> float:
    started = time.process_time()
    assert abrun.replay(run).differences == []
    return time.process_time() - started


def _starting(folder: Path) -> list[Row]:
    commands = [[inspect_folder() / "inspect", "--help"], [ABRUN, "--help"], [ABRUN, "replay"]]
    rounds = [[timed(command, folder).wall for command in commands] for _ in range(9)]
    theirs, usage, replay = map(median, zip(*rounds, strict=True))
    return [
        Row(
            "`abrun --help`", "s", usage, "`inspect --help`", theirs, "≤ 1/8 (aim 1/15)", usage <= theirs / 8
        ),
        Row(
            "A bare `abrun replay`",
            "s",
            replay,
            "`inspect --help`",
            theirs,
            "≤ 1/2 (aim 1/4)",
            replay <= theirs / 2,
        ),
    ]
