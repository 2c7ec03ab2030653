"""The base of every injector: middleware that decides when a fault fires."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from random import Random
from typing import ClassVar, Literal, TypeVar

from abrun.core.call_site import CallSite
from abrun.core.episode import Turn
from abrun.core.middleware import UNANSWERED, Middleware, Pipeline, wrong_type
from abrun.errors import InvalidCall
from abrun.tools.calls import Call, Execution, Result, Step
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

Faulty = TypeVar("Faulty")


class Injector(Middleware):
    """Override `corrupt`, `intercept` or `distort`. Returning None means the fault doesn't fit this call.

    Draw every choice from `self.random`: it is seeded alike in all arms of a trial.
    The fault strikes the first call that it fits, or the `at`th; with a `rate`, each one by that chance.
    """

    lasting: ClassVar[bool] = False
    """Whether the fault strikes every later call to the same tool, even without `every_retry`."""
    late: ClassVar[bool] = False
    """Whether a call that `intercept` answered still runs, after the agent's next one."""
    provider_status: ClassVar[int | None] = None
    """For a fault that strikes a request to the model and no tool: the HTTP status that it answers with."""
    provider_reply: ClassVar[Literal["blank", "cut"] | None] = None
    """What is wrong with the reply, where that status is 200."""
    needs: ClassVar[Literal["program", "service"] | None] = None
    """What the fault can't happen without: a user's program, or an HTTP service that a program calls."""
    status: ClassVar[int | None] = None
    """The HTTP status of its error, in a service. An error with none is a connection that drops.

    With 200, the error is inside a normal reply, which a program's own tool returns and doesn't raise.
    """
    phrase: ClassVar[str] = "meets the fault"
    """Completes "When `charge_card` …"."""
    twin_calls: Sequence[Step] = ()
    """The calls of the episode's clean twin."""
    site_of: Callable[[str], CallSite] = staticmethod(lambda tool: CallSite())
    """Given a tool's name, the code that is calling it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "phrase" not in vars(cls):
            cls.phrase = f"meets the fault {cls.__name__}"

    def __init__(
        self,
        tools: Toolbox,
        *,
        name: str = "",
        target: str | None = None,
        seed: int | str = 0,
        probability: float = 1.0,
        every_retry: bool = False,
        at: int | None = None,
        rate: float | None = None,
    ) -> None:
        super().__init__(tools)
        self.name = name or type(self).__name__
        self.target = target
        self.random = Random(seed)
        self.at = at
        self.rate = rate
        self.fired = 0
        self._fits = 0
        self._struck: set[str] = set()
        self._seed = seed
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

    @classmethod
    def strikes_tools(cls) -> bool:
        """Whether the fault is in what a tool does or returns, and not only in the model's call."""
        hooks = ("intercept", "distort", "before", "after")
        return any(getattr(cls, hook) is not getattr(Injector, hook) for hook in hooks)

    @classmethod
    def only_inside_tools(cls) -> bool:
        """Whether no change to the text of a result can stand for the fault."""
        return cls.late or (cls.needs is not None and cls.strikes_tools())

    def fitting_requests(self, turns: Iterable[Turn]) -> list[int]:
        """The requests of a clean episode that a provider's fault fits, as `at` numbers them."""
        return [
            number
            for number, turn in enumerate(turns, 1)
            if self.provider_status and (self.provider_reply != "cut" or (turn.streamed and turn.steps))
        ]

    def fails_request(self, fits: bool = True) -> bool:
        """Whether a provider's fault strikes the next request to the model. `at` counts even those it doesn't fit."""
        if self.provider_status is None or self._is_spent() or not (self._is_due(Call("", "")) and fits):
            return False
        self.fired += 1
        self._struck.add("")
        return True

    def is_valid(self, call: Call) -> bool:
        """Whether the call would reach its tool as it stands."""
        try:
            self.tools.check(call)
        except InvalidCall:
            return False
        return True

    def twin_execution(self, call: Call) -> Execution | None:
        """How this call went in the clean twin, or else the first call to its tool that worked there."""
        ran = (each for step in self.twin_calls for each in step.executions if each.call.name == call.name)
        worked = [each for each in ran if each.result and not each.result.is_error]
        arguments = call.args
        return next((each for each in worked if each.call.args == arguments), worked[0] if worked else None)

    def fits(self, call: Call, faulty: Result, *, ran: bool) -> bool:
        """Whether the caller can be given `faulty` with nothing else changed. `ran` is whether the tool has run."""
        site = self.site_of(call.name)
        if ran:
            return faulty.is_error or site.takes(faulty.content)
        twin = CallSite.of(found) if (found := self.twin_execution(call)) else CallSite()
        # A tool that asks for approval can only fail once it has that.
        if twin.resumed and not site.resumed and call.name not in self._struck:
            return False
        if unanswered := next((mark.kind for mark in faulty.marks if mark.kind in UNANSWERED), None):
            return unanswered in site.features
        if self.status == 200:
            return "soft-error" in site.features and twin.can_make(faulty.content)
        return faulty.is_error or twin.can_make(faulty.content)

    def corrupt(self, call: Call) -> Call | Sequence[Call] | None:
        """A faulty version of the model's call."""
        return None

    def intercept(self, call: Call) -> Result | None:
        """A failure that stands in for the tool, which does not run."""
        return None

    def distort(self, call: Call, result: Result) -> Result | None:
        """A faulty version of the result of a tool that did run."""
        return None

    def truth(self, call: Call, result: Result | None) -> str:
        """What really happened to a call that was struck. `result` is the tool's own, if it ran."""
        return (
            "the tool did not run" if result is None else f"the tool really returned {_brief(result.content)}"
        )

    def fitting(self, steps: Iterable[Step]) -> int:
        """How many calls of a clean episode the fault fits, as `at` counts them. This injector is not changed."""
        probe = type(self)(self.tools, name=self.name, target=self.target, seed=self._seed, at=sys.maxsize)
        probe.twin_calls = steps = list(steps)
        pipeline, sites = Pipeline(probe), dict[str, CallSite]()
        probe.site_of = sites.__getitem__
        for step in steps:
            if step.shown and not step.has("dropped"):
                pipeline.propose(step.call)
            for first in step.executions[:1]:
                sites[first.call.name] = CallSite.of(first)
                opened = pipeline.begin(Step(first.call), first.call)
                if first.result is not None:
                    pipeline.finish(opened, first.result)
        return probe._fits

    def propose(self, call: Call) -> Sequence[Call]:
        faulty = self._strike(call, call, lambda: self.corrupt(call))
        if faulty is None:
            return (call,)
        *earlier, last = [faulty] if isinstance(faulty, Call) else faulty
        if not isinstance(last, Call):
            raise wrong_type(faulty, "a Call from `corrupt`, such as call.with_args(...)")
        truth = (
            "the model sent it once"
            if last == call
            else f"the model sent {call.name} {_brief(call.arguments)}"
        )
        return (*earlier, last.marked("fault", self.name, truth))

    def before(self, call: Call) -> Call | Result:
        faulty = self._strike(call, None, lambda: self.intercept(call))
        if faulty is None:
            return call
        faulty = faulty.marked("fault", self.name, self.truth(call, None))
        return faulty.marked("late") if self.late else faulty

    def after(self, call: Call, result: Result) -> Result:
        faulty = None if result.is_error else self._strike(call, result, lambda: self.distort(call, result))
        return result if faulty is None else faulty.marked("fault", self.name, self.truth(call, result))

    def _strike(self, call: Call, clean: object, make: Callable[[], Faulty | None]) -> Faulty | None:
        if self._is_spent() or not self._aims_at(call.name):
            return None
        faulty = make()
        if not faulty or faulty == clean:
            return None
        if isinstance(faulty, Result) and not self.fits(call, faulty, ran=clean is not None):
            return None
        if not self._is_due(call):
            return None
        self.fired += 1
        self._struck.add(call.name)
        if self.rate is None:
            self.target = call.name
        return faulty

    def _is_spent(self) -> bool:
        return self.fired > 0 and not self._repeats and self.rate is None

    def _is_due(self, call: Call) -> bool:
        # A fix's own attempts are not counted and have their own dice, so every arm is struck at the same calls.
        first = call.attempt == 1
        if first:
            self._fits += 1
        if self.at is not None and self._fits < self.at:
            return False
        chance = self._probability
        if self.rate is not None and not (self._repeats and call.name in self._struck):
            chance *= self.rate
        return (self._dice if first else self._retry_dice).random() < chance

    @cached_property
    def _retry_dice(self) -> Random:
        return Random(f"{self._seed}/retry-dice")

    def _aims_at(self, name: str) -> bool:
        tool = self.tools.get(name)
        if tool is None or self.target is not None:
            return tool is not None and name == self.target
        return self.suits(tool) or not any(map(self.suits, self.tools))


def _brief(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:300]}…"
