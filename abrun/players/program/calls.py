"""What becomes of a program's tool calls.

A call is seen in up to three places: in the model's reply, in its tool if faults can reach that, and as a result
in a later request. The arm's `before` hooks run in the first. The fault and the `after` hooks run in the tool,
or else in the request.
"""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from abrun.core.episode import Episode, Turn
from abrun.core.injector import Injector
from abrun.core.middleware import OpenStep, Pipeline
from abrun.errors import InvalidCall
from abrun.guard.kernel import EpisodeKernel
from abrun.kernel import Kernel
from abrun.players.base import EpisodeContext
from abrun.players.program.toolbox import ProgramToolbox
from abrun.proxy.memory import Found
from abrun.proxy.rounds import WireStep
from abrun.tools.calls import Call, Mark, Result, Step

Execute = Callable[[Call, Call], Awaitable[Result]]
"""Given the call that the program made and the one to run, the tool's result."""
# smolagents and pydantic-ai take the model's answer as a call, which no tool runs.
_ANSWERS = ("final_answer", "final_result")
_REJECTED = Result.error("The program did not pass this call to its tool.")


@dataclass(eq=False)
class _Sent:
    """A call of the model's that the program was given."""

    opened: OpenStep
    call: Call
    turn: Turn
    tool: str
    is_valid: bool
    arguments: dict[str, Any] | None = None
    """As they reached the tool."""
    arrivals: list[Step] = field(default_factory=list)
    """Each time that it reached the tool. There are several if the program retries."""


class _FixesFirst(Pipeline):
    """The wire's half of a pipeline whose fault strikes inside the tool."""

    def __init__(self, whole: Pipeline) -> None:
        super().__init__(*(layer for layer in whole.layers if not isinstance(layer, Injector)))
        self._whole = whole

    def propose(self, call: Call) -> list[tuple[Step, Call]]:
        return self._whole.propose(call)


class Calls:
    def __init__(self, context: EpisodeContext, episode: Episode, *, at_wire: bool) -> None:
        self.tools = ProgramToolbox(context.policy)
        self.reachable = asyncio.Event()
        """Set once the program has shown a way to its tools."""
        self.bypassed: set[str] = set()
        """The tools that the program ran out of abrun's sight."""
        self.any_arrived = False
        self._context = context
        self._episode = episode
        self._at_wire = at_wire
        self._sent: list[_Sent] = []
        self._open: dict[WireStep, _Sent] = {}
        self._before_any_turn: list[Step] = []

    @cached_property
    def _whole(self) -> Pipeline:
        """Made at the first call, when the most is known about the tools."""
        if not self.tools.offered:
            for name in list(self.tools.announced):
                self.tools.models_name(name)
        layers = self._context.pipeline(self.tools).layers
        return Pipeline(
            *(EpisodeKernel(one.tools, one.levers) if type(one) is Kernel else one for one in layers)
        )

    @property
    def kernels(self) -> list[EpisodeKernel]:
        return [layer for layer in self._whole.layers if isinstance(layer, EpisodeKernel)]

    @cached_property
    def on_wire(self) -> Pipeline:
        return self._whole if self._at_wire else _FixesFirst(self._whole)

    @cached_property
    def _in_tool(self) -> Pipeline:
        return Pipeline() if self._at_wire else self._whole

    @property
    def has_begun(self) -> bool:
        return self._context.tools is not None

    @property
    def target(self) -> str | None:
        """The tool that this episode's fault aims at, if it must happen in a tool."""
        layers = self._whole.layers if self.has_begun else ()
        return next((one.target for one in layers if isinstance(one, Injector) and one.strikes_tools()), None)

    def announce(self, tools: Iterable[Mapping[str, Any]]) -> None:
        self.tools.announce(tools)
        self.reachable.set()

    def add_turn(self, turn: Turn, steps: Iterable[WireStep]) -> None:
        """The model's calls, once they have passed `on_wire`."""
        turn.steps += self._before_any_turn
        self._before_any_turn = []
        for each in steps:
            turn.steps.append(each.step)
            if call := each.step.ran:
                tool = call.name if self.tools.get(call.name) else each.own.name
                self._open[each] = sent = _Sent(each.opened, call, turn, tool, self._is_valid(call))
                self._sent.append(sent)

    async def arrive(self, own_name: str, arguments: dict[str, Any], execute: Execute) -> Step:
        """A call has reached its tool. Until `settle`, it is a step of its own that the model is not shown."""
        name, self.any_arrived = self.tools.models_name(own_name), True
        if sent := self._match(own_name, arguments):
            name = sent.tool
        call = (
            sent.call if sent and sent.is_valid else Call(name, "").with_args(self._declared(name, arguments))
        )
        step = Step(call, shown=False)
        opened = OpenStep(step, [])
        if sent:
            if not (sent.arrivals or self._at_wire):
                opened = replace(sent.opened, step=step)
            sent.arguments = arguments
            sent.arrivals.append(step)
            sent.turn.steps.insert(_position(sent.turn, sent.opened.step), step)
        else:
            (self._episode.turns[-1].steps if self._episode.turns else self._before_any_turn).append(step)
        return await self._in_tool.resume(opened, call, partial(execute, call))

    def read_results(self, found: Iterable[Found]) -> None:
        """Close each call that a request is the first to hold. Some programs write results as plain text."""
        for each in found:
            for wire_step in list(each.results) or each.round.sent:
                sent, given = self._open.pop(wire_step, None), each.results.get(wire_step)
                if sent and given:
                    self._close(sent, given.text, given.failed)

    def holds_poison(self, request_body: Container[str]) -> bool:
        """A program's steps close at any time, so they are looked through again for each request."""
        marks = (mark for step in (*self._episode.steps, *self._before_any_turn) for mark in step.marks)
        return any(mark.kind == "poison" and mark.detail in request_body for mark in marks)

    async def land_late_writes(self) -> None:
        if self.has_begun:
            await self._in_tool.settle()

    def settle(self) -> None:
        """Write down what is known, now that the program has ended. How it ended plays no part."""
        for sent in self._sent:
            if sent.arrivals:
                _fold(sent, at_wire=self._at_wire)
            elif sent.opened.step.result is None:
                self._settle_unanswered(sent)
        # With no turn there is no place for a step, but a fault that ended the program must still count.
        self._episode.marks += tuple(mark for step in self._before_any_turn for mark in step.marks)
        self.bypassed -= {sent.tool for sent in self._sent if sent.arrivals}
        if not (self.tools.offered or self.tools.announced) or self._has_unexplained_repeat():
            self._episode.observed = False
        self._context.tools = self.tools

    def _match(self, own_name: str, arguments: dict[str, Any]) -> _Sent | None:
        """The model's call that this is, or is a retry of. None for a call from code."""
        alike = [sent for sent in self._open.values() if self.tools.own_name(sent.tool) == own_name]
        waiting = sorted((sent for sent in alike if not sent.arrivals), key=lambda sent: not sent.is_valid)
        same = (sent for sent in waiting if _agree(sent.call.args, arguments))
        retried = (sent for sent in alike if sent.arguments == arguments and sent.arrivals[-1].result)
        # A framework may convert the arguments on their way.
        return next(same, None) or max(retried, key=_has_failed, default=None) or next(iter(waiting), None)

    def _declared(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Without what the framework adds, such as its state."""
        spec = self.tools.get(name)
        known = (spec.parameters or {}).get("properties") if spec else None
        return {key: value for key, value in arguments.items() if not known or key in known}

    def _close(self, sent: _Sent, text: str, failed: bool | None) -> None:
        step = sent.opened.step
        if sent.arrivals:
            result = Result(text, not sent.arrivals[-1].succeeded)
            if not self._at_wire:
                step.result = result
                return
        elif self._was_rejected(sent, failed):
            result = Result(text, is_error=True).marked("invalid")
        else:
            result = Result(text, bool(failed))
            self.bypassed.add(sent.tool)
            # A lenient program may have run an invalid call, and a curt one may have refused it.
            if failed is None or not sent.is_valid or self.tools.own_name(sent.tool):
                self._episode.observed = False
        self.on_wire.finish(sent.opened, result)

    def _was_rejected(self, sent: _Sent, failed: bool | None) -> bool:
        """Of a call that abrun did not see reach its tool."""
        if self.tools.own_name(sent.tool):
            return bool(failed) or not sent.is_valid
        return bool(failed) and not sent.is_valid

    def _settle_unanswered(self, sent: _Sent) -> None:
        step = sent.opened.step
        if self.tools.own_name(sent.tool) and not sent.is_valid:
            step.result = _REJECTED
            step.marks += (Mark("invalid"),)
        elif self.tools.own_name(sent.tool) or sent.tool.startswith(_ANSWERS):
            step.runs = ()
        else:
            self.bypassed.add(sent.tool)
            self._episode.observed = False

    def _has_unexplained_repeat(self) -> bool:
        """A call that is made again at once, and then answered otherwise, may have failed in unusual words."""
        unseen = [sent for sent in self._sent if not sent.arrivals and sent.opened.step.succeeded]
        return any(
            first.turn is not second.turn
            and (first.tool, first.call.args) == (second.tool, second.call.args)
            and _own_result(first.opened.step) != _own_result(second.opened.step)
            for first, second in pairwise(unseen)
        )

    def _is_valid(self, call: Call) -> bool:
        try:
            self.tools.check(call)
        except InvalidCall:
            return not self.tools.offered
        return True


def _fold(sent: _Sent, *, at_wire: bool) -> None:
    """The last arrival is the one whose result the model reads, so it becomes part of the model's step."""
    step, last = sent.opened.step, sent.arrivals[-1]
    del sent.turn.steps[_position(sent.turn, last)]
    step.result = step.result or last.result
    step.runs = tuple(last.executions)
    if not at_wire:
        step.marks += last.marks
        step.ran, step.raw, step.withheld = last.ran, last.raw, last.withheld


def _position(turn: Turn, step: Step) -> int:
    return next(position for position, each in enumerate(turn.steps) if each is step)


def _agree(sent: dict[str, Any], arrived: dict[str, Any]) -> bool:
    return all(arrived[key] == value for key, value in sent.items() if key in arrived)


def _has_failed(sent: _Sent) -> bool:
    return sent.arrivals[-1].failed


def _own_result(step: Step) -> Result | None:
    return step.raw or step.result
