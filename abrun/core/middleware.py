"""The one interface around a tool call. Injectors, the kernel and users' fixes all implement it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction

from abrun.errors import UsageError, describe
from abrun.tools.calls import Call, Mark, Result, Step
from abrun.tools.toolbox import Toolbox


class Middleware:
    """Override any of the three hooks. An instance lives for one episode."""

    def __init__(self, tools: Toolbox) -> None:
        self.tools = tools

    def __init_subclass__(cls) -> None:
        for hook in ("propose", "before", "after", "corrupt", "intercept", "distort"):
            if iscoroutinefunction(vars(cls).get(hook)):
                raise UsageError(f"{cls.__name__}.{hook} can't be async.")

    def propose(self, call: Call) -> Sequence[Call]:
        """The calls that the model is taken to have made in place of `call`."""
        return (call,)

    def before(self, call: Call) -> Call | Result:
        """The call to pass on, or a result that answers it in the tool's place."""
        return call

    def after(self, call: Call, result: Result) -> Result:
        """The result to pass back. `call` is the one that this layer's `before` passed on."""
        return result

    def user_message(self, text: str) -> None:
        """The user has spoken again. Time has passed, and the world may have changed."""


class MiddlewareFailure(Exception):
    """A hook raised, or returned the wrong thing."""

    def __init__(self, layer: Middleware, hook: str, error: BaseException) -> None:
        super().__init__(f"{type(layer).__name__} failed in `{hook}`: {describe(error)}")
        self.layer = layer


@dataclass(slots=True)
class OpenStep:
    """A step whose `before` hooks have run. The tool must run unless `step.ran` is None."""

    step: Step
    passed: list[tuple[Middleware, Call]]
    answer: Result | None


class Pipeline:
    """Drives layers of middleware, from the one nearest the model to the one nearest the tool.

    A call has two halves, `begin` and `finish`, since on the wire its result comes a request later.
    """

    def __init__(self, *layers: Middleware) -> None:
        self.layers = layers

    def user_message(self, text: str) -> None:
        for layer in self.layers:
            try:
                layer.user_message(text)
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "user_message", error) from error

    def propose(self, call: Call, *, signed: bool = False) -> list[tuple[Step, Call]]:
        """The steps that the model's call becomes, each with the call to `begin` it with."""
        calls: Sequence[Call] = (call,)
        for layer in self.layers:
            try:
                calls = [new for old in calls for new in layer.propose(old)]
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "propose", error) from error
        if len(calls) == 1 and calls[0] is call:
            return [(Step(call), call)]
        steps = []
        for position, marked in enumerate(calls, 1):
            sent = Call(marked.name, marked.arguments, call.id)
            if signed:
                unedited = (Mark("unedited", f"{sent.name} {sent.arguments}"),) if marked.marks else ()
                step = Step(call, marks=marked.marks + unedited, meant=call, shown=position == len(calls))
            else:
                step = Step(sent, marks=marked.marks, meant=call)
            steps.append((step, sent))
        return steps

    def begin(self, step: Step, call: Call) -> OpenStep:
        passed: list[tuple[Middleware, Call]] = []
        for layer in self.layers:
            try:
                outcome = layer.before(call)
                if not isinstance(outcome, (Call, Result)):
                    raise wrong_type(outcome, "a Call or a Result")
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "before", error) from error
            if isinstance(outcome, Result):
                return OpenStep(step, passed, outcome)
            call = outcome
            if call.marks:
                step.marks += call.marks
                call = Call(call.name, call.arguments, call.id)
            passed.append((layer, call))
        step.ran = call
        return OpenStep(step, passed, None)

    def finish(self, opened: OpenStep, result: Result) -> Step:
        """Close a step with the tool's result, or with `opened.answer` when the tool did not run."""
        step = opened.step
        result = own = _unmarked(result, step)
        for layer, call in reversed(opened.passed):
            try:
                changed = layer.after(call, result)
                if not isinstance(changed, Result):
                    raise wrong_type(changed, "a Result")
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "after", error) from error
            if changed.marks and any(mark.kind == "quarantine" for mark in changed.marks):
                step.withheld = result.content
            result = _unmarked(changed, step)
        step.result = result
        if step.ran is not None and result is not own and result != own:
            step.raw = own
        return step

    def run(self, call: Call, execute: Callable[[Call], Result]) -> Step:
        """Both halves at once, for a tool that answers at once."""
        opened = self.begin(Step(call), call)
        return self.finish(opened, opened.answer or execute(opened.step.ran or call))


def wrong_type(value: object, wanted: str) -> UsageError:
    return UsageError(f"it must return {wanted}, not {type(value).__name__}.")


def _unmarked(result: Result, step: Step) -> Result:
    if not result.marks:
        return result
    step.marks += result.marks
    return Result(result.content, result.is_error)
