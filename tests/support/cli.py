import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "abrun"]


def abrun(*arguments, cwd=None, env=None, status=0):
    """Run the real command, and check its exit status and that it showed no traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "120", **(env or {})},
        capture_output=True,
        encoding="utf-8",
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def abrun_json(*arguments, **options):
    return json.loads(abrun(*arguments, "--json", **options).stdout)
