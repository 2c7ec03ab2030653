"""Arms: the ways of running a task that an experiment compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from abrun.core.middleware import Middleware
from abrun.errors import UsageError
from abrun.kernel import Kernel, Lever
from abrun.models.base import ModelSettings
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Arm:
    """What one side of a comparison changes. With no arguments, the baseline."""

    name: str = ""
    """In a file, the variable's name serves."""
    description: str = ""
    middleware: Sequence[Callable[[Toolbox], Middleware]] = ()
    """Made anew for each episode. The first is nearest the model."""
    errors: Callable[[Call, str], str] | None = None
    """Given a failed call and its error's message, the message that the model reads."""
    prompt: Callable[[str], str] | None = None
    system: Callable[[str], str] | None = None
    """These two are given the task's text and return this arm's."""
    model: str | ModelSettings | None = None

    def __post_init__(self) -> None:
        for field in ("errors", "prompt", "system"):
            if getattr(self, field) is not None and not callable(getattr(self, field)):
                raise UsageError(f"An Arm's `{field}` must be a function that returns the new text.")
        if not isinstance(self.middleware, Sequence) or not all(map(callable, self.middleware)):
            raise UsageError("An Arm's `middleware` must be a list of classes, not of instances.")

    def layers(self, tools: Toolbox) -> list[Middleware]:
        rewording = [_Rewording(tools, self.errors)] if self.errors else []
        return [*rewording, *(make(tools) for make in self.middleware)]


class _Rewording(Middleware):
    def __init__(self, tools: Toolbox, reword: Callable[[Call, str], str]) -> None:
        super().__init__(tools)
        self._reword = reword

    def after(self, call: Call, result: Result) -> Result:
        return Result.error(self._reword(call, result.message)) if result.is_error else result


def _only(*levers: Lever) -> list[Callable[[Toolbox], Middleware]]:
    return [lambda tools: Kernel(tools, levers)]


ARMS = {
    arm.name: arm
    for arm in (
        Arm(name="baseline", description="No kernel."),
        Arm(name="fak", description="The whole kernel.", middleware=[Kernel]),
        Arm(name="repair", description="Repairs malformed calls.", middleware=_only("repair")),
        Arm(name="vdso", description="Answers repeated reads from a cache.", middleware=_only("vdso")),
        Arm(
            name="policy",
            description="Denies calls by rule and by taint.",
            middleware=_only("policy", "taint"),
        ),
        Arm(name="quarantine", description="Withholds poisoned results.", middleware=_only("quarantine")),
    )
}
