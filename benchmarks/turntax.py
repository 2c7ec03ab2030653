"""The stochastic sweep's cost for one call, and the kernel against a spawned hook."""

import time

from abrun.traces.kernel_bench import measure_kernel
from abrun.traces.turntax.sweeps import PROFILE_TRIALS, Sweeper
from benchmarks.rows import Row


def _sweep_us(trials: int) -> float:
    """CPU time, with the drawing of sessions, the tools and the consistency check included."""
    start = time.process_time()
    result = Sweeper(trials).stochastic()
    seconds = time.process_time() - start
    return seconds * 1e6 / sum(profile.calls for profile in result.profiles.values())


def measure() -> list[Row]:
    rows = []
    for trials in (PROFILE_TRIALS, 10 * PROFILE_TRIALS):
        us = _sweep_us(trials)
        rows.append(Row(f"Stochastic sweep, {trials:,} trials", "µs/call", us, target="≤ 30", met=us <= 30))
    bench = measure_kernel()
    clean = bench.clean_call_us
    return [
        *rows,
        Row("Kernel time for a clean airline call", "µs", clean, target="≤ 15", met=clean <= 15),
        Row("Kernel decision", "µs", bench.decide_us, "the same in a spawned process", bench.spawned_us),
    ]
