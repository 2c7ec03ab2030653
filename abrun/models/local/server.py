"""llama.cpp's server on loopback, for as long as a `with` block lasts."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from abrun.errors import UsageError
from abrun.models.local.weights import QUANTISATION, SMOLLM3, Checkpoint

ModelSource = Checkpoint | Path
CONTEXT_TOKENS = 8192


def served_name(source: ModelSource) -> str:
    return source.stem if isinstance(source, Path) else f"{source.name}-{QUANTISATION}"


@asynccontextmanager
async def serve(source: ModelSource = SMOLLM3, context_tokens: int = CONTEXT_TOKENS) -> AsyncIterator[str]:
    """Yields the OpenAI-compatible base URL, ending in `/v1`. The built-in model is fetched on first use."""
    job = {
        "gguf": str(source) if isinstance(source, Path) else None,
        "checkpoint": None if isinstance(source, Path) else asdict(source),
        "alias": served_name(source),
        "threads": _threads(),
        "context": context_tokens,
    }
    # Threads that spin while they wait run many times slower as soon as another process wants a core.
    environment = {"GOMP_SPINCOUNT": "1000", **os.environ}
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "abrun.models.local.worker"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
    )
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(json.dumps(job).encode() + b"\n")
        line = await worker.stdout.readline()
        if not line:
            raise UsageError(
                f"The local model's server ended with status {await worker.wait()} as it started. "
                "The built-in model needs about 5 GB of memory and, on x86, a CPU with AVX2."
            )
        answer = json.loads(line)
        if "error" in answer:
            raise UsageError(answer["error"])
        yield f"{answer['url']}/v1"
    finally:
        worker.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.wait(), 2)
        if worker.returncode is None:
            worker.kill()
            await worker.wait()


def _threads() -> int | None:
    text = os.environ.get("ABRUN_LOCAL_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 1 <= int(text) <= 512:
        raise UsageError(f"ABRUN_LOCAL_THREADS must be a whole number from 1 to 512, not '{text}'.")
    return int(text)
