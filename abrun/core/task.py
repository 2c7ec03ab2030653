"""A task: a prompt, a world with tools, and a check of how the world ended up."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from abrun.core.threads import WorldThread
from abrun.core.user import SimulatedUser, UserFunction
from abrun.errors import UsageError
from abrun.tools.declare import by_name
from abrun.tools.described import accepts
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec

State = TypeVar("State")
_OPEN_ENDED_TURNS = 40
_OPEN_ENDED_MESSAGES = 4


class World(ABC):
    """One episode's tools, ready to run."""

    specs: Sequence[ToolSpec]
    state: Any = None
    """What the task's check is given."""
    instructions: str = ""
    """How to use the tools. It follows the task's system prompt."""

    @abstractmethod
    async def execute(self, name: str, arguments: dict[str, Any]) -> object:
        """Run a call that fits its schema. It returns or raises as a tool does, and is cancelled if it is late."""

    async def run(self, function: Callable[[], Any]) -> Any:
        """Run the task's own code, such as its check, where blocking does no harm."""
        with WorldThread() as thread:
            return await thread.run(function)


class WorldSource(ABC, Generic[State]):
    """Tools that need opening and closing, such as a server's. `State` is what the task's check is given."""

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[World]: ...


class WorldLost(Exception):
    """The world broke down during an episode, which can't go on."""


@dataclass(frozen=True, kw_only=True)
class Task(Generic[State]):
    prompt: str
    completed: Callable[..., object] | None = None
    """Given the world's end state, the final answer and, if it takes one, the episode: a bool or a Grade.

    Without it, an episode is judged by its clean twin.
    """
    world: Callable[[], State] | WorldSource[State] | None = None
    """Called for every episode. It makes an object with tools or, with `tools`, resets their state."""
    tools: Sequence[Any] = ()
    """Functions, `Tool`s or LangChain tools, in place of the world's own."""
    user: Sequence[str] | UserFunction | SimulatedUser = ()
    """What the user says after the agent's answers."""
    system: str = ""
    name: str = ""
    """Names this instance among a file's `tasks`."""
    target: str | None = None
    """The tool that injectors strike unless told otherwise."""
    policy: Policy | Path | str | None = None
    """A policy, or the path of a policy file, relative to the task's file."""
    max_turns: int | None = None
    """The turn cap of a clean episode."""
    credit: str = ""
    """Whose work the task is. Reports print it."""

    def __post_init__(self) -> None:
        if not _is_message(self.prompt):
            raise UsageError("A Task needs a prompt.")
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            raise UsageError(f"A Task's `max_turns` must be a whole number from 1, not {self.max_turns!r}.")
        if not (
            self.completed is None or self.check_takes_episode or accepts(self.completed, "world", "answer")
        ):
            raise UsageError(
                "A Task's `completed` must be a function of (world, answer) or (world, answer, episode)."
            )
        self._check_world()
        self._check_user()

    @property
    def serial(self) -> bool:
        """Whether its tools keep their state outside abrun, so that episodes must run one at a time."""
        return bool(self.tools)

    @property
    def messages(self) -> int:
        """How many messages the user is expected to send, the prompt included."""
        return 1 + len(self.user) if isinstance(self.user, Sequence) else _OPEN_ENDED_MESSAGES

    @property
    def fingerprint(self) -> tuple[str, ...]:
        """The texts that must stay as they are for a run to go on."""
        if isinstance(self.user, SimulatedUser):
            return self.system, self.prompt, self.user.instructions
        return self.system, self.prompt, *(self.user if isinstance(self.user, Sequence) else ())

    def turn_cap(self, usual: int) -> int:
        """The turn cap of a clean episode. `usual` is the cap of a task with one message."""
        if self.max_turns:
            return self.max_turns
        return usual * self.messages if isinstance(self.user, Sequence) else max(usual, _OPEN_ENDED_TURNS)

    @cached_property
    def check_takes_episode(self) -> bool:
        """Whether the check wants the episode. A third argument with a default, such as `order=order`, doesn't."""
        if self.completed is None or not accepts(self.completed, "world", "answer", "episode"):
            return False
        return not accepts(self.completed, "world", "answer") or _names(self.completed)[2:3] == ["episode"]

    def _check_world(self) -> None:
        if self.world is None and not self.tools:
            raise UsageError("A Task needs `tools`, or a `world` with @tool methods.")
        if isinstance(self.world, WorldSource):
            if self.tools:
                raise UsageError("This `world` brings its own tools, so the Task can't have `tools` too.")
        elif self.world is not None and not callable(self.world):
            raise UsageError("Pass the world's class, not an instance: each episode needs a fresh one.")
        if self.tools:
            object.__setattr__(self, "tools", tuple(by_name(self.tools).values()))

    def _check_user(self) -> None:
        user = () if self.user is None else self.user
        if isinstance(user, list | tuple) and all(map(_is_message, user)):
            object.__setattr__(self, "user", tuple(user))
        elif not isinstance(user, SimulatedUser) and (isinstance(user, type) or not accepts(user, "episode")):
            raise UsageError(
                "A Task's `user` must be a list of messages, none of them empty, "
                "a function of the episode, or a SimulatedUser(instructions)."
            )


def _is_message(text: object) -> bool:
    return isinstance(text, str) and bool(text.strip())


def _names(function: Callable[..., object]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []
