"""One instance of a task, ready to play."""

from dataclasses import dataclass
from typing import Any

from abrun.core.task import Task
from abrun.tools.toolbox import Toolbox


@dataclass(frozen=True)
class TaskInstance:
    name: str
    task: Task[Any]
    tools: Toolbox
    toolset: str
    shown: str
    """A digest of what the model is told about the tools."""
    size: int
    """The bytes that the tools add to every request."""


@dataclass(frozen=True)
class Case:
    """An instance for a user's program, which brings its own prompt and tools."""

    name: str
    row: dict[str, Any] | None = None
    """Its row of the cases file."""


Instance = TaskInstance | Case
