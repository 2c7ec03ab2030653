"""Arms: the ways of running a task that an experiment compares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from abrun.core.middleware import Middleware, MiddlewareFailure
from abrun.errors import UsageError
from abrun.fixes.middleware import Advice, LoopBreaker, Once, Retry, RetryAll
from abrun.kernel import Kernel, Lever
from abrun.models.settings import ModelSettings
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Arm:
    """What one side of a comparison changes. With no arguments, the baseline."""

    name: str = ""
    """Defaults to the variable's name, for an arm in a file."""
    description: str = ""
    middleware: Sequence[Callable[[Toolbox], Middleware]] = ()
    """Classes or factories, called for each episode. The first is nearest the model."""
    errors: Callable[[Call, str], str] | None = None
    """Given a failed call and its error's message, the message that the model reads."""
    prompt: Callable[[str], str] | None = None
    system: Callable[[str], str] | None = None
    """`prompt` and `system` are given the task's text, and return this arm's."""
    model: str | ModelSettings | None = None
    agent: str | None = None
    """The command of a program that plays this arm's episodes, in place of abrun's loop."""
    server: str | None = None
    """The command of a long-lived agent, which `agent` talks to."""
    folder: Path | None = None
    """The folder that the commands run in a copy of, if not the experiment's."""
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Variables for that program."""

    def __post_init__(self) -> None:
        for name in ("errors", "prompt", "system"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise UsageError(f"An Arm's `{name}` must be a function that returns the new text.")
        if not isinstance(self.middleware, Sequence) or not all(map(callable, self.middleware)):
            raise UsageError("An Arm's `middleware` must be a list of classes, not of instances.")

    def layers(self, tools: Toolbox) -> list[Middleware]:
        layers: list[Middleware] = [_Rewording(tools, self.errors)] if self.errors else []
        for make in self.middleware:
            try:
                layers.append(make(tools))
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(make, "__init__", error) from error
        return layers


class _Rewording(Middleware):
    def __init__(self, tools: Toolbox, reword: Callable[[Call, str], str]) -> None:
        super().__init__(tools)
        self._reword = reword

    def after(self, call: Call, result: Result) -> Result:
        return Result.error(self._reword(call, result.message)) if result.is_error else result


def _only(*levers: Lever) -> list[Callable[[Toolbox], Middleware]]:
    return [lambda tools: Kernel(tools, levers)]


def _once(tools: Toolbox) -> Once:
    """`Once` with keys that count up. They are unique within an episode's own world, and the same in a replay."""
    numbers = count(1)
    return Once(tools, new_key=lambda: f"00000000-0000-4000-8000-{next(numbers):012}")


ARMS = {
    arm.name: arm
    for arm in (
        Arm(name="baseline", description="The agent as it is, with no fix."),
        Arm(
            name="fak",
            description="A kernel that repairs, checks and caches tool calls.",
            middleware=[Kernel],
        ),
        Arm(name="repair", description="Repairs malformed calls.", middleware=_only("repair")),
        Arm(name="vdso", description="Answers repeated reads from a cache.", middleware=_only("vdso")),
        Arm(
            name="policy",
            description="Denies calls by rule and by taint.",
            middleware=_only("policy", "taint"),
        ),
        Arm(name="quarantine", description="Withholds poisoned results.", middleware=_only("quarantine")),
        Arm(
            name="retry", description="Retries reads, and calls refused before they ran.", middleware=[Retry]
        ),
        Arm(name="retry-all", description="Retries every failed call, writes too.", middleware=[RetryAll]),
        Arm(name="once", description="Never blindly repeats a write of unknown outcome.", middleware=[_once]),
        Arm(name="advice", description="Adds the next step to each error.", middleware=[Advice]),
        Arm(name="loop-breaker", description="Stops a call that keeps failing.", middleware=[LoopBreaker]),
    )
}
