"""Whole runs from 10 to 10,000 pairs: recording, replay and the report; and how fast the command starts."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import abrun
from benchmarks.endpoint import endpoint
from benchmarks.rows import Row
from benchmarks.workloads import ABRUN, Workload, abrun_command, driver, inspect_folder, play, timed

SIZES = (10, 1_000, 10_000)


def measure() -> list[Row]:
    with endpoint() as server, tempfile.TemporaryDirectory() as scratch:
        usual = Workload(server)
        inspect = _inspect_cached(usual, Path(scratch))
        start_up = play(abrun_command(), replace(usual, episodes=2, turns=1)).cpu
        sized = [
            row for pairs in SIZES for row in _run_of(replace(usual, episodes=2 * pairs), start_up, inspect)
        ]
        return [*sized, *_starting(Path(scratch))]


def _inspect_cached(usual: Workload, folder: Path) -> float:
    """CPU milliseconds for a request that Inspect answers from its cache, net of start-up."""
    loop = driver("inspect", inspect_folder())
    play(loop, usual, folder)
    cached, start_up = play(loop, usual, folder), play(loop, replace(usual, episodes=1), folder)
    assert cached.requests == 0
    return 1000 * (cached.cpu - start_up.cpu) / (usual.requests - usual.turns)


def _run_of(workload: Workload, start_up: float, inspect: float) -> list[Row]:
    pairs = f"{workload.episodes // 2:,} pairs"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recording = play(abrun_command(), workload, folder)
        repeats = max(1, 2000 // workload.episodes)
        replay = 1000 * median(_replay_cpu(folder / "run") for _ in range(repeats)) / workload.requests
        target = "≤ 1/5 (aim 1/20)"
        rows = [
            Row(
                f"Replay per request, {pairs}",
                "ms",
                replay,
                "Inspect's cache",
                inspect,
                target,
                replay <= inspect / 5,
            )
        ]
        if workload.episodes > 2 * SIZES[0]:  # Fewer are lost in start-up.
            rows.append(
                Row(f"CPU per pair, {pairs}", "ms", 2000 * (recording.cpu - start_up) / workload.episodes)
            )
        if workload.episodes == 2 * SIZES[-1]:
            peak = recording.peak_mb
            rows.append(Row(f"Peak memory, {pairs}", "MB", peak, target="< 500", met=peak < 500))
            for command in ("report", "check", "show"):
                rows.append(
                    Row(f"`abrun {command}`, {pairs}", "s", timed([ABRUN, command, "run"], folder).wall)
                )
    return rows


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
