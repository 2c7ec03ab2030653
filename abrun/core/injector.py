"""The base of every injector: middleware that decides when a fault fires."""

from collections.abc import Callable, Sequence
from random import Random
from typing import ClassVar, TypeVar

from abrun.core.middleware import Middleware, wrong_type
from abrun.errors import InvalidCall
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

Faulty = TypeVar("Faulty")


class Injector(Middleware):
    """Override `corrupt`, `intercept` or `distort`. Returning None means the fault doesn't fit this call.

    Draw every choice from `self.random`: it is seeded alike in all arms of a trial.
    """

    lasting: ClassVar[bool] = False
    """Whether the fault strikes every later call to the same tool, even without `every_retry`."""

    def __init__(
        self,
        tools: Toolbox,
        *,
        name: str = "",
        target: str | None = None,
        seed: int | str = 0,
        probability: float = 1.0,
        every_retry: bool = False,
    ) -> None:
        super().__init__(tools)
        self.name = name or type(self).__name__
        self.target = target
        self.random = Random(seed)
        self.fired = 0
        self._probability = probability
        self._repeats = every_retry or self.lasting
        self._dice = Random(f"{seed}/dice")

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        """Whether `tool` is a natural target. A target that the user names is struck regardless."""
        return True

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> str | None:
        """The tool to strike when the user names none. None strikes the first call that the fault fits."""
        suited = [tool.name for tool in tools if cls.suits(tool)]
        if not suited or suggested in suited:
            return suggested
        # Among several, any one that was picked now might never be called.
        return suited[0] if len(suited) == 1 else None

    def is_valid(self, call: Call) -> bool:
        """Whether the call would reach its tool as it stands."""
        try:
            self.tools.check(call)
        except InvalidCall:
            return False
        return True

    def corrupt(self, call: Call) -> Call | Sequence[Call] | None:
        """A faulty version of the model's call."""
        return None

    def intercept(self, call: Call) -> Result | None:
        """A failure that stands in for the tool, which does not run."""
        return None

    def distort(self, call: Call, result: Result) -> Result | None:
        """A faulty version of the result of a tool that did run."""
        return None

    def propose(self, call: Call) -> Sequence[Call]:
        faulty = self._strike(call, call, lambda: self.corrupt(call))
        if faulty is None:
            return (call,)
        *earlier, last = [faulty] if isinstance(faulty, Call) else faulty
        if not isinstance(last, Call):
            raise wrong_type(faulty, "a Call from `corrupt`, such as call.with_args(...)")
        return (*earlier, last.marked("fault", self.name))

    def before(self, call: Call) -> Call | Result:
        faulty = self._strike(call, None, lambda: self.intercept(call))
        return call if faulty is None else faulty.marked("fault", self.name)

    def after(self, call: Call, result: Result) -> Result:
        faulty = None if result.is_error else self._strike(call, result, lambda: self.distort(call, result))
        return result if faulty is None else faulty.marked("fault", self.name)

    def _strike(self, call: Call, clean: object, make: Callable[[], Faulty | None]) -> Faulty | None:
        if (self.fired and not self._repeats) or not self._aims_at(call.name):
            return None
        faulty = make()
        if not faulty or faulty == clean or self._dice.random() >= self._probability:
            return None
        self.fired += 1
        self.target = call.name
        return faulty

    def _aims_at(self, name: str) -> bool:
        tool = self.tools.get(name)
        if tool is None or self.target is not None:
            return tool is not None and name == self.target
        return self.suits(tool) or not any(map(self.suits, self.tools))
