"""The local model's server process. It prepares the model, serves it, and ends when its parent's pipe closes.

It reads its job as one line of JSON, and answers with one that holds `url` or `error`.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from abrun.errors import UsageError
from abrun.models.local.weights import Checkpoint, notify, prepare

# Keeps the prompts of conversations that take turns, such as an agent's and its simulated user's.
_PROMPT_CACHE_MIB = 2048
_SAMPLE_SECONDS = 1.0


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C stops.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        if line := sys.stdin.readline():
            _work(json.loads(line))
    os._exit(0)


def _work(job: dict[str, Any]) -> None:
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    answer = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints must not pass for the answer.
    try:
        path = Path(job["gguf"]) if job["gguf"] else prepare(Checkpoint(**job["checkpoint"]))
        notify(f"Starting {job['alias']} on this machine.")
        server = _serve(path, job["alias"], job["threads"] or _thread_count(), job["context"])
        if not job["threads"]:
            threading.Thread(target=_follow_load, daemon=True).start()
        message = {"url": server.listening_address}
    except UsageError as error:
        message = {"error": str(error)}
    os.write(answer, json.dumps(message).encode() + b"\n")
    try:
        watcher.join()
    finally:
        os._exit(0)  # The server's own shutdown would wait for the request in flight.


def _exit_with_parent() -> None:
    # The system closes the pipe however the parent ends, `kill -9` included.
    os.read(0, 1)
    # Allow a moment in which a download or conversion can delete its unfinished file.
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1.5)
    os._exit(0)


def _serve(path: Path, alias: str, threads: int, context: int) -> Any:
    try:
        import xllamacpp
    except ImportError as error:
        raise UsageError(
            f"llama.cpp can't be loaded: {error}. On Linux it needs OpenMP (Debian's package is libgomp1)."
        ) from None
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.model_alias = {alias}  # Otherwise responses carry the file's path.
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.n_ctx, params.n_parallel, params.cache_ram_mib = context, 1, _PROMPT_CACHE_MIB
    params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
    params.slot_prompt_similarity = 0  # Otherwise a prompt with a similar start would bypass the cache.
    params.verbosity = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        raise UsageError(
            f"llama.cpp can't load {path}. It may be damaged or cut short, or too large for the memory. "
            "If it is in abrun's cache, delete it and it will be made again."
        ) from None


def _usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def _thread_count() -> int:
    """One thread for each physical core or, off Linux, for each core that is free now."""
    count = min(len(_usable_cores()), psutil.cpu_count(logical=False) or len(_usable_cores()))
    if sys.platform == "linux":
        return count
    return min(count, free_cores(_usable_cores(), psutil.cpu_percent(0.3, percpu=True), 0))


def free_cores(cores: Sequence[int], percents: Sequence[float], own: float) -> int:
    """How many of `cores` other programs leave free, given each core's load and this process's `own`, in percent."""
    others = (sum(percents[core] for core in cores) - own) / 100
    return max(1, min(len(cores), int(len(cores) - others + 0.6)))


def _follow_load() -> None:
    """Keep the model's threads on the cores that other programs leave free. Linux only, where it never returns.

    The threads wait for each other hundreds of times a token, so one that has to queue for a core holds up them all.
    """
    if sys.platform != "linux":
        return
    cores, process = _usable_cores(), psutil.Process()
    chosen = cores
    while True:
        before, started = time.process_time(), time.monotonic()
        percents = psutil.cpu_percent(_SAMPLE_SECONDS, percpu=True)
        own = 100 * (time.process_time() - before) / (time.monotonic() - started)
        with suppress(IndexError):  # A container may number its cores otherwise than its host.
            others = {core: percents[core] - (own / len(chosen) if core in chosen else 0) for core in cores}
            chosen = sorted(cores, key=others.__getitem__)[: free_cores(cores, percents, own)]
        for thread in process.threads():
            with suppress(OSError):
                os.sched_setaffinity(thread.id, chosen)


if __name__ == "__main__":
    main()
