"""The child process: it prepares the model, serves it, and ends when its parent's pipe closes.

It reads its job as one line of JSON, and answers with one: `url` or `error`.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from abrun.errors import UsageError
from abrun.models.local.weights import Checkpoint, prepare, say

CONTEXT_TOKENS = 4096


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C stops.
    job = json.loads(sys.stdin.readline() or sys.exit())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            path = Path(job["gguf"]) if job["gguf"] else prepare(Checkpoint(**job["checkpoint"]))
            say(f"Starting {job['alias']} on this machine.")
            server, url = _serve(path, job["alias"], job["threads"])
        except UsageError as error:
            print(json.dumps({"error": str(error)}), file=answer)
            return
        print(json.dumps({"url": url}), file=answer)
    watcher.join()
    del server  # It stops when it is collected, so it is held until here.


def _exit_with_parent() -> None:
    # The system closes the pipe however the parent ends, `kill -9` included.
    os.read(0, 1)
    os._exit(0)


def _serve(path: Path, alias: str, threads: int | None) -> tuple[object, str]:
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
    params.n_ctx, params.n_parallel, params.cache_ram_mib = CONTEXT_TOKENS, 1, 0
    params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
    params.verbosity = 0
    if threads:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        raise UsageError(
            f"llama.cpp can't load {path}. The file may be damaged or cut short, or too large for the memory. "
            "Delete it and fetch it again; abrun remakes its own model."
        ) from None
    return server, server.listening_address


if __name__ == "__main__":
    main()
