"""Keeps the model's threads to the cores that other programs leave free.

They wait for each other hundreds of times a token, so one that has to queue for a core holds up them all.
Together on fewer cores they only take turns.
"""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

_SECONDS = 1.0


def usable() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def threads() -> int:
    """One for each physical core. Where `follow_load` can't work, one for each that is free now."""
    count = min(len(usable()), psutil.cpu_count(logical=False) or len(usable()))
    if sys.platform == "linux":
        return count
    return min(count, free(usable(), psutil.cpu_percent(0.3, percpu=True), 0))


def free(cores: Sequence[int], percents: Sequence[float], own: float) -> int:
    """How many of `cores` other programs leave alone, from each one's use and this process's own, in percent."""
    others = (sum(percents[core] for core in cores) - own) / 100
    return max(1, min(len(cores), int(len(cores) - others + 0.6)))


def follow_load() -> None:
    """Never returns, on Linux."""
    if sys.platform != "linux":
        return
    cores, process = usable(), psutil.Process()
    chosen = cores
    while True:
        before, started = time.process_time(), time.monotonic()
        percents = psutil.cpu_percent(_SECONDS, percpu=True)
        own = 100 * (time.process_time() - before) / (time.monotonic() - started)
        with suppress(IndexError):  # A container may number its cores otherwise than its host.
            others = {core: percents[core] - (own / len(chosen) if core in chosen else 0) for core in cores}
            chosen = sorted(cores, key=others.__getitem__)[: free(cores, percents, own)]
        for thread in process.threads():
            with suppress(OSError):
                os.sched_setaffinity(thread.id, chosen)
