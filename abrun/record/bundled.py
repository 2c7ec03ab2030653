"""The recording that ships with abrun."""

from importlib.util import find_spec
from pathlib import Path


def bundled_run() -> Path:
    # `experiments` and `cassettes` lie beside `tasks`, in a checkout and in the wheel alike.
    tasks = find_spec("abrun.tasks")
    assert tasks and tasks.origin
    return Path(tasks.origin).parents[1] / "experiments" / "agent-live" / "local-alias"
