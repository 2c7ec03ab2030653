"""A task: a prompt, a world with tools, and a check of how the world ended up."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from abrun.errors import UsageError
from abrun.tools.calls import Result
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec

State = TypeVar("State")
Check = Callable[[State, str], object | Awaitable[object]]


class World(Protocol):
    """One episode's tools, ready to run."""

    @property
    def specs(self) -> Sequence[ToolSpec]: ...

    async def execute(self, name: str, arguments: dict[str, Any]) -> Result:
        """Run a call that fits its schema. It may raise, and is cancelled when it takes too long."""

    async def check(self, completed: Check[Any], answer: str) -> bool: ...


class WorldSource(ABC, Generic[State]):
    """Tools that live outside the process. `State` is what the task's check is given."""

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[World]: ...


@dataclass(frozen=True, kw_only=True)
class Task(Generic[State]):
    prompt: str
    world: Callable[[], State] | WorldSource[State]
    """A class with `@tool` methods, or a function that makes such an object. Called for every episode."""
    completed: Check[State]
    """Given the world's end state and the final answer, whether the task was done."""
    system: str = ""
    name: str = ""
    """Names this instance among a file's `tasks`."""
    target: str | None = None
    """The tool that injectors strike unless told otherwise."""
    policy: Policy | Path | str | None = None
    """A policy, or the path of a policy file, relative to the task's file."""
    max_turns: int | None = None
    """The turn cap of a clean episode."""

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise UsageError("A Task needs a prompt.")
        if not callable(self.world) and not isinstance(self.world, WorldSource):
            raise UsageError("Pass the world's class, not an instance: each episode needs a fresh one.")
        if not callable(self.completed):
            raise UsageError("A Task's `completed` must be a function of (world, answer).")
