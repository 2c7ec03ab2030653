"""The one interface around a tool call. Injectors, the kernel and users' fixes all implement it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import iscoroutinefunction

from abrun.errors import UsageError, describe
from abrun.tools.calls import Call, Execution, Mark, MarkKind, Result, Step
from abrun.tools.toolbox import Toolbox

Execute = Callable[[Call], Awaitable[Result | str]]
MAX_ATTEMPTS = 10
_DROPPED = Result.error("The call was dropped, and did not run.")
INTERRUPTED = Result.error("The call was interrupted.")
UNANSWERED: tuple[MarkKind, ...] = ("hang", "disconnect")
"""The marks of a result that stands for no answer at all. No layer is shown it."""


class Middleware:
    """Override any of the hooks. An instance lives for one episode."""

    def __init__(self, tools: Toolbox) -> None:
        self.tools = tools

    def __init_subclass__(cls) -> None:
        for hook in ("propose", "before", "after", "user_message", "corrupt", "intercept", "distort"):
            if iscoroutinefunction(vars(cls).get(hook)):
                raise UsageError(f"{cls.__name__}.{hook} can't be async.")

    def propose(self, call: Call) -> Sequence[Call]:
        """The calls that the model is taken to have made in place of `call`. With none, it is dropped."""
        return (call,)

    def before(self, call: Call) -> Call | Result:
        """The call to pass on, or a result that answers it in the tool's place."""
        return call

    def after(self, call: Call, result: Result) -> Result | Call:
        """The result to pass back, or a call to send through the layers below, whose result comes here again.

        `call` is the one that this layer last passed on.
        """
        return result

    def user_message(self, text: str) -> None:
        """The user has spoken again. Time has passed, and the world may have changed."""


class MiddlewareFailure(Exception):
    """A hook raised, or returned the wrong thing. If a constructor raised, `layer` is the class."""

    def __init__(self, layer: object, hook: str, error: BaseException) -> None:
        name = getattr(layer, "__name__", type(layer).__name__)
        super().__init__(f"{name} failed in `{hook}`: {describe(error)}")
        self.layer = layer


class Paused(Exception):
    """The tool stopped to ask for approval or input. It has not run, and has not failed."""


@dataclass(slots=True)
class OpenStep:
    """A step that has no result yet. While `answer` is None, the tool must run `step.ran`."""

    step: Step
    passed: list[tuple[Middleware, Call]]
    """The layers whose `after` is still to come, each with the call that it passed on."""
    answer: Result | None = None
    """What the model reads, once the step is closed."""
    own: Result | None = None
    """The tool's latest result."""
    attempt: int = 1
    late: tuple[Call, ...] = ()
    """Calls that were answered and have yet to run."""

    @property
    def changed(self) -> bool:
        """Whether middleware changed the tool's result."""
        return self.own is not None and self.answer is not self.own and self.answer != self.own


class Pipeline:
    """Drives layers of middleware, from the one nearest the model to the one nearest the tool.

    Whoever can run the tool uses `drive`. On the wire a result comes a request later, so a call also has two
    halves, `begin` and `finish`. `backoff` is the wait in seconds before a second attempt; it then doubles.
    `record` is given each execution.
    """

    def __init__(
        self, *layers: Middleware, backoff: float = 0.0, record: Callable[[Execution], None] | None = None
    ) -> None:
        self._record = record
        self.layers = layers
        self._backoff = backoff
        self._late: list[tuple[Step, Call, Execute]] = []

    def user_message(self, text: str) -> None:
        for layer in self.layers:
            try:
                layer.user_message(text)
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "user_message", error) from error

    def propose(self, call: Call) -> list[tuple[Step, Call]]:
        """The one or more steps that the model's call becomes, each with the call to start it with."""
        calls: Sequence[Call] = (call,)
        for layer in self.layers:
            try:
                calls = [new for old in calls for new in layer.propose(old)]
                for new in calls:
                    if not isinstance(new, Call):
                        raise wrong_type(new, "a list of Calls")
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "propose", error) from error
            if not calls:
                # Every provider wants a result for each call, and a turn needs something in it.
                return [(Step(call, _DROPPED, (Mark("dropped", type(layer).__name__),), touched=True), call)]
        if len(calls) == 1 and calls[0] is call:
            return [(Step(call), call)]
        sent = [Call(marked.name, marked.arguments, call.id) for marked in calls]
        return [
            (Step(one, marks=marked.marks, meant=call), one) for one, marked in zip(sent, calls, strict=True)
        ]

    async def drive(self, step: Step, call: Call, execute: Execute) -> Step:
        """A whole step, with all its attempts."""
        return await self.resume(OpenStep(step, [], step.result), call, execute)

    async def resume(self, opened: OpenStep, call: Call, execute: Execute) -> Step:
        """As `drive`, for a call that has passed the layers in `opened.passed`. Then earlier late writes land."""
        due, self._late = self._late, []
        self._start(opened, call)
        while opened.answer is None and opened.step.ran:
            if wait := self._wait(opened):
                import asyncio  # Slow to import, and a loop without it never gets here.

                await asyncio.sleep(wait)
            try:
                opened.own = await self._execute(opened.step, opened.step.ran, execute)
            except Paused:
                self._late += [*due, *((opened.step, late, execute) for late in opened.late)]
                raise
            self._ascend(opened, opened.own)
        self._late += [(opened.step, late, execute) for late in opened.late]
        await self._land(due)
        return opened.step

    async def settle(self) -> None:
        """Land the writes that are still late. Call it when an episode ends, before its check."""
        due, self._late = self._late, []
        await self._land(due)

    def begin(self, step: Step, call: Call) -> OpenStep:
        """Take a call as far as its tool. If middleware answers it, the step comes back closed."""
        return self._start(OpenStep(step, [], step.result), call)

    def finish(self, opened: OpenStep, result: Result) -> Step:
        """Close a step with the tool's result. The tool is not asked to run again."""
        if opened.answer is None:
            opened.own = self._received(opened.step, opened.step.ran or opened.step.call, result)
            self._ascend(opened, opened.own, can_run=False)
        return opened.step

    def run(self, call: Call, execute: Callable[[Call], Result | str]) -> Step:
        """A whole call, in a loop of your own. Show the model `step.result`. Raises what `execute` raises."""
        opened = self.begin(Step(call), call)
        try:
            while opened.answer is None:
                if opened.attempt > 1:
                    time.sleep(self._wait(opened))
                call = opened.step.ran or call
                opened.own = self._received(opened.step, call, execute(call))
                self._ascend(opened, opened.own)
        except BaseException:
            self.finish(opened, INTERRUPTED)
            raise
        return opened.step

    async def arun(self, call: Call, execute: Execute) -> Step:
        """As `run`. Calls may overlap."""
        opened = OpenStep(Step(call), [])
        try:
            return await self.resume(opened, call, execute)
        except BaseException:
            if opened.answer is None:
                self._ascend(opened, INTERRUPTED, can_run=False)
            raise

    async def _execute(self, step: Step, call: Call, execute: Execute) -> Result:
        try:
            result = await execute(call)
        except Paused:
            raise
        except BaseException:
            self._received(step, call, INTERRUPTED)
            raise
        return self._received(step, call, result)

    async def _land(self, late: list[tuple[Step, Call, Execute]]) -> None:
        for step, call, execute in late:
            with suppress(Paused):
                await self._execute(step, call, execute)

    def _received(self, step: Step, call: Call, result: Result | str) -> Result:
        """Record the tool's own result."""
        result = Result(result) if isinstance(result, str) else result
        own = _unmarked(result, step)
        if not any(mark.kind == "invalid" for mark in result.marks):
            step.executions.append(execution := Execution.of(call, own))
            if self._record:
                self._record(execution)
        return own

    def _start(self, opened: OpenStep, call: Call) -> OpenStep:
        if opened.answer is None and (answer := self._descend(opened, call)):
            self._ascend(opened, answer)
        return opened

    def _wait(self, opened: OpenStep) -> float:
        return self._backoff * 2.0 ** (opened.attempt - 2) if opened.attempt > 1 else 0.0

    def _descend(self, opened: OpenStep, call: Call) -> Result | None:
        """Through the layers that the call has not passed. None if it reaches the tool."""
        step, passed, attempt = opened.step, opened.passed, opened.attempt
        for layer in self.layers[len(passed) :]:
            try:
                outcome = layer.before(call)
                if not isinstance(outcome, (Call, Result)):
                    raise wrong_type(outcome, "a Call or a Result")
            except (Exception, SystemExit) as error:
                raise MiddlewareFailure(layer, "before", error) from error
            if isinstance(outcome, Result):
                if any(mark.kind == "late" for mark in outcome.marks):
                    opened.late += (call,)
                if any(mark.kind in UNANSWERED for mark in outcome.marks):
                    passed.clear()
                step.touched = True
                return _unmarked(outcome, step)
            step.touched |= outcome.arguments is not call.arguments and outcome.args != call.args
            call = outcome
            if call.marks or call.attempt != attempt:
                step.marks += call.marks
                call = Call(call.name, call.arguments, call.id, (), attempt)
            passed.append((layer, call))
        step.ran = call
        return None

    def _ascend(self, opened: OpenStep, result: Result, *, can_run: bool = True) -> None:
        """Back through the layers, until the step is closed or the tool must run again."""
        step, passed = opened.step, opened.passed
        while passed:
            layer, call = passed.pop()
            try:
                changed = layer.after(call, result)
                if not isinstance(changed, (Result, Call)):
                    raise wrong_type(changed, "a Result, or a Call to send again")
            except (Exception, SystemExit) as error:
                opened.answer = result  # So that nothing closes the step a second time.
                raise MiddlewareFailure(layer, "after", error) from error
            if isinstance(changed, Result):
                if changed.marks and any(mark.kind == "quarantine" for mark in changed.marks):
                    step.withheld = result.content
                result = _unmarked(changed, step)
            elif not can_run:
                step.marks += (Mark("unretried", "abrun can't run the tool again from here"),)
            elif opened.attempt >= MAX_ATTEMPTS:
                step.marks += (Mark("unretried", f"a call is sent at most {MAX_ATTEMPTS} times"),)
            else:
                again = _next_attempt(opened, changed, result)
                passed.append((layer, again))
                if (answer := self._descend(opened, again)) is None:
                    return
                result = answer
        step.result = opened.answer = result
        step.touched |= opened.changed


def wrong_type(value: object, wanted: str) -> UsageError:
    return UsageError(f"it must return {wanted}, not {type(value).__name__}.")


def _next_attempt(opened: OpenStep, call: Call, result: Result) -> Call:
    step = opened.step
    opened.attempt += 1
    step.marks += (*call.marks, Mark("retry", f"attempt {opened.attempt}, after: {result.message[:200]}"))
    return Call(call.name, call.arguments, call.id, (), opened.attempt)


def _unmarked(result: Result, step: Step) -> Result:
    """Move the result's marks to the step, so that no fix can tell an injected fault from a real one."""
    if not result.marks:
        return result
    step.marks += result.marks
    return Result(result.content, result.is_error, unclear=result.unclear)
