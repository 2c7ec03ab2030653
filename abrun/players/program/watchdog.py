"""A process that outlives abrun, however that ends, just long enough to end its programs and remove their folders.

Its standard input has a line `+PID` for each program that starts and `-PID` for each that has been ended.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path


def end_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def end_tree(pid: int) -> None:
    """A running process with all its descendants. MCP servers and agents' shells have groups of their own."""
    import psutil

    groups = {pid}
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(child.pid))
    for group in groups:
        end_group(group)


def _watch(prefix: Path) -> None:
    running: set[int] = set()
    for line in sys.stdin:
        (running.add if line[0] == "+" else running.discard)(int(line[1:]))
    for pid in running:
        end_tree(pid)
    for folder in prefix.parent.glob(f"{prefix.name}*"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
