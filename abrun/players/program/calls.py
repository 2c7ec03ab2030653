"""A program's tool calls: the model's, which pass the proxy, and those that the program makes to its tools.

The two are recorded apart and never matched, since a program may drop, change, repeat or make up a call. A fix's
`before` hook sees the model's call. Its `after` hook, and the fault, run inside the tool if abrun can reach that.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

from abrun.core.call_site import CallSite
from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.core.messages import Reply
from abrun.core.middleware import Middleware, OpenStep, Paused, Pipeline
from abrun.errors import InvalidCall
from abrun.guard.kernel import EpisodeKernel
from abrun.kernel import Kernel
from abrun.players.base import EpisodeContext
from abrun.players.program.hangs import HungCalls
from abrun.players.program.toolbox import ProgramToolbox
from abrun.proxy.memory import FoundRound
from abrun.proxy.rounds import WireStep, open_steps
from abrun.tools.calls import Call, CallIds, Execution, Mark, Result, Step
from abrun.wires.base import Wire

Execute = Callable[[Call, Call], Awaitable[Result]]
"""Given the call that the program made and the one to run, the tool's result."""

# smolagents and pydantic-ai take the model's answer as a call, which no tool runs.
_ANSWERS = ("final_answer", "final_result")
_WIRE = CallSite(features=("soft-error",))
_REJECTED = Result.error("The program did not pass this call to its tool.")
_PAUSED = Result("The tool paused for approval or input.")


class _FixesOnly(Pipeline):
    """The pipeline for the model's calls when the fault waits inside the tool. A fault in the call still strikes."""

    def __init__(self, whole: Pipeline) -> None:
        super().__init__(*(layer for layer in whole.layers if not isinstance(layer, Injector)))
        self._whole = whole

    def propose(self, call: Call) -> list[tuple[Step, Call]]:
        return self._whole.propose(call)


class ProgramCalls:
    def __init__(self, context: EpisodeContext, *, at_wire: bool) -> None:
        self.tools = ProgramToolbox(context.policy)
        self.reachable = asyncio.Event()
        """Set once the program has shown a way to its tools."""
        self.bypassed: set[str] = set()
        """The tools that the program ran out of abrun's sight."""
        self.arrived: set[str] = set()
        """The tools that abrun saw it call."""
        self.before_returning: list[Callable[[Step], Awaitable[None]]] = []
        """Awaited with each of the program's calls, once it is recorded and before the program gets its result."""
        self.has_services = False
        """The program's HTTP calls are its executions, so none is inferred from what it tells its model."""
        self.hung = HungCalls()
        self._context = context
        self._episode: Episode = context.episode
        self._at_wire = at_wire
        self._ids = CallIds()
        self._open: dict[WireStep, bool] = {}
        """The model's calls whose results have not come back, each with whether it fits its schema."""
        self._on_their_way: Counter[str] = Counter()
        """For each tool, how many of the model's calls have passed the fixes and not yet reached it."""
        self._paused: defaultdict[str, list[bool]] = defaultdict(list)
        """For each tool, the calls that wait for approval or input, each with whether it is the model's."""
        self._doubtful: list[Execution] = []
        self._sites: dict[str, CallSite] = {}
        self._tool_failed = False

    @cached_property
    def _whole(self) -> Pipeline:
        """The fixes and the fault. They are made at the first call, when the most is known about the tools."""
        if not self.tools.offered:
            for name in list(self.tools.announced):
                self.tools.models_name(name)
        layers = self._context.layers(self.tools)
        for injector in (layer for layer in layers if isinstance(layer, Injector)):
            injector.site_of = (lambda _: _WIRE) if self._at_wire else self._sites.__getitem__
        return Pipeline(
            *(EpisodeKernel(one.tools, one.levers) if type(one) is Kernel else one for one in layers),
            record=self._episode.add,
        )

    @cached_property
    def on_wire(self) -> Pipeline:
        return Pipeline(*self._whole.layers) if self._at_wire else _FixesOnly(self._whole)

    @cached_property
    def _in_tool(self) -> Pipeline:
        return Pipeline(record=self._episode.add) if self._at_wire else self._whole

    @property
    def kernels(self) -> list[EpisodeKernel]:
        return [layer for layer in self._whole.layers if isinstance(layer, EpisodeKernel)]

    @property
    def has_begun(self) -> bool:
        """Whether the fixes and the fault have been made."""
        return self._context.tools is not None

    @property
    def target(self) -> str | None:
        """The tool that this episode's fault aims at, if it must happen in a tool."""
        return next((one.target for one in self._injectors if one.strikes_tools()), None)

    @property
    def _injectors(self) -> list[Injector]:
        return [one for one in self._whole.layers if isinstance(one, Injector)] if self.has_begun else []

    def announce(self, tools: Iterable[Mapping[str, Any]]) -> None:
        self.tools.announce(tools)
        self.reachable.set()

    def propose(self, wire: Wire, reply: Reply) -> list[list[WireStep]]:
        """Take the model's calls through the fixes. Those that are left go to the program."""
        groups = open_steps(wire, reply, self.on_wire, self._ids) if reply.calls else []
        for each in (each for group in groups for each in group):
            if each.step.ran:
                self._open[each] = self._is_valid(each.step.ran)
                self._on_their_way[self._tool_of(each)] += 1
        if all(call.name.startswith(_ANSWERS) for call in reply.calls):
            self.hung.release()
        return groups

    async def arrive(
        self,
        own_name: str,
        arguments: dict[str, Any],
        execute: Execute,
        site: CallSite | None = None,
        leave_waiting: Callable[[], Awaitable[None]] | None = None,
    ) -> Step:
        """The program has called a tool. If `execute` raises Paused, so does this.

        A call that hangs waits here, and raises EpisodeOver unless the program gives it up. Cancel this when the
        program hangs up, or give `leave_waiting`, which returns then.
        """
        name = self.tools.models_name(own_name)
        step = Step(Call(name, "").with_args(self._declared(name, arguments)))
        self.arrived.add(name)
        with self.hung.activity():
            await self._run(step, execute, site or CallSite())
        self._tool_failed |= step.failed
        for hook in self.before_returning:
            await hook(step)
        if step.has("hang"):
            # The program has given the call up once it tells its model how that went.
            asked = {sent for sent in self._open if self._tool_of(sent) == name} or set(self._open)
            await self.hung.wait(
                name,
                self._context.tool_timeout,
                lambda: bool(asked) and asked.isdisjoint(self._open),
                leave_waiting() if leave_waiting else None,
            )
        return step

    def is_soft_error(self, step: Step) -> bool:
        """Whether the last fault that struck `step` put its error inside a normal reply."""
        struck = [mark.detail for mark in step.marks if mark.kind == "fault"]
        return any(one.status == 200 and one.name in struck[-1:] for one in self._injectors)

    def shape_for(self, step: Step, site: CallSite) -> dict[str, Any] | None:
        """The shape in which to give the program a changed result. None if none fits, as may happen with a fix's."""
        assert step.result
        if site.shape or (step.executed and step.failed):
            return site.shape if site.takes(step.result.content) else None
        # The tool gave no result this time, so its shape is the twin's or an earlier call's.
        twins = (one.twin_execution(step.call) for one in self._injectors)
        earlier = (each for each in self._episode.executions if each.call.name == step.call.name)
        sites = (CallSite.of(each) for each in chain(twins, earlier) if each)
        return next((each.shape for each in sites if each.shape and each.can_make(step.result.content)), None)

    def read_results(self, found: Iterable[FoundRound]) -> None:
        """Close each open call whose result is in this request."""
        for each in found:
            for sent, given in each.results.items():
                if sent in self._open:
                    self._close(sent, Result.read(given.text, given.flagged))
        if self._tool_failed:  # The program may have worded the failure so that it looks like an answer.
            for kernel in self.kernels:
                kernel.forget()
        self._tool_failed = False

    def holds_poison(self, request_body: Container[str]) -> bool:
        marks = (mark for step in self._episode.calls for mark in step.marks)
        return any(mark.kind == "poison" and mark.detail in request_body for mark in marks)

    async def land_late_writes(self) -> None:
        if self.has_begun:
            await self._in_tool.settle()

    def settle(self) -> None:
        """Record what is known of the calls that are still open, now that the program has ended."""
        for sent, is_valid in self._open.items():
            tool, step = self._tool_of(sent), sent.step
            if self.tools.own_name(tool):
                if self._never_arrived(tool) and not is_valid:
                    step.result, step.marks = _REJECTED, (*step.marks, Mark("invalid"))
            elif step.ran and not tool.startswith(_ANSWERS):
                self._unseen(step, Execution(step.ran), doubtful=True)
        self._forget_held_back()
        self._doubt_repeats()
        self.hung.release(every=True)
        if not (self.tools.offered or self.tools.announced):
            self._episode.observed = False
        self._context.tools = self.tools

    async def _run(self, step: Step, execute: Execute, site: CallSite) -> None:
        """Take a program's call through the fixes and the faults, and record it."""
        call, name, opened = step.call, step.call.name, OpenStep(step, [])
        site.resumed = bool(self._paused[name])
        if site.resumed:
            is_models = self._paused[name].pop()
        elif is_models := self._on_their_way[name] > 0:
            self._on_their_way[name] -= 1
        if is_models:
            # No call passes a fix twice. The kernel reads the result later, in the request, as a gateway's would.
            fixes = (layer for layer in self._in_tool.layers if not isinstance(layer, Injector))
            opened.passed = [(Middleware(self.tools) if isinstance(f, Kernel) else f, call) for f in fixes]

        async def run(sent: Call) -> Result:
            result = await execute(call, sent)
            self._sites[name] = site  # Another call to this tool may have come meanwhile.
            return result

        self._sites[name] = site
        try:
            await self._in_tool.resume(opened, call, run)
        except Paused:
            self._paused[name].append(is_models)
            if step.marks or step.executions:  # An earlier attempt did fail.
                step.result = _PAUSED
                self._record(step, site)
            raise
        self._record(step, site)

    def _record(self, step: Step, site: CallSite) -> None:
        if step.executions:
            last = step.executions[-1]
            last.call = site.noted_on(last.call)
        else:
            self._episode.add(last := Execution(step.call, took_effect="no", ran=False))
        last.returned, last.marks = step.result, step.marks

    def _close(self, sent: WireStep, result: Result) -> None:
        is_valid, tool, step = self._open.pop(sent), self._tool_of(sent), sent.step
        reachable = bool(self.tools.own_name(tool))
        self._paused.pop(tool, None)
        if reachable and not self._never_arrived(tool, passing_over=is_valid):
            if not self._at_wire:  # The other fixes have had this result inside the tool.
                sent.opened.passed = [each for each in sent.opened.passed if isinstance(each[0], Kernel)]
            self.on_wire.finish(sent.opened, result)
            step.executions.clear()
        elif (result.is_error or not is_valid) if reachable else (result.is_error and not is_valid):
            self.on_wire.finish(sent.opened, Result(result.content, is_error=True).marked("invalid"))
        else:
            self.on_wire.finish(sent.opened, result)
            # A lenient program may have run an invalid call, and a curt one may have refused it.
            self._unseen(step, step.executions.pop(), doubtful=result.unclear or reachable or not is_valid)

    def _never_arrived(self, tool: str, passing_over: bool = False) -> bool:
        """Whether one of the model's calls has not reached `tool`. If so, it is no longer expected.

        With `passing_over`, calls that are still open and have invalid arguments don't count.
        """
        invalid = sum(not valid for each, valid in self._open.items() if self._tool_of(each) == tool)
        if self._on_their_way[tool] <= (invalid if passing_over else 0):
            return False
        self._on_their_way[tool] -= 1
        return True

    def _unseen(self, step: Step, execution: Execution, doubtful: bool) -> None:
        """Record an execution that is known only from what the program told its model."""
        if self.has_services:
            return
        execution.call = Call(execution.call.name, execution.call.arguments, step.call.id)
        if doubtful:
            execution.took_effect = "unknown"
            self._doubtful.append(execution)
        self.bypassed.add(execution.call.name)
        self._episode.add(execution)
        step.executions.append(execution)

    def _forget_held_back(self) -> None:
        """Drop inferred executions of tools that abrun does see. Those calls were held back, as for an approval."""
        twins = (step for one in self._injectors for step in one.twin_calls)
        seen = self.arrived | {step.call.name for step in twins if not (step.shown or step.meant)}
        held_back = set()
        for step in self._episode.steps:
            for each in step.executions[:1]:
                name = each.call.name
                relayed = self.tools.announced.get(self.tools.own_name(name) or "", {}).get("relayed")
                if relayed or name in seen:
                    held_back.add(id(step.executions.pop()))
                    self.bypassed.discard(name)
        self._episode.events[:] = [event for event in self._episode.events if id(event) not in held_back]
        self._episode.observed &= all(id(each) in held_back for each in self._doubtful)

    def _doubt_repeats(self) -> None:
        """If an unseen call is repeated at once and gets another result, the first may have failed. Mark it unknown."""
        unseen = [(turn, each) for turn in self._episode.turns for s in turn.steps for each in s.executions]
        for (turn, first), (later, second) in pairwise(e for e in unseen if e[1].took_effect == "yes"):
            same_call = (first.call.name, first.call.args) == (second.call.name, second.call.args)
            if same_call and turn is not later and first.result != second.result:
                first.took_effect, self._episode.observed = "unknown", False

    def _tool_of(self, sent: WireStep) -> str:
        name = (sent.step.ran or sent.own).name
        return name if self.tools.get(name) else sent.own.name

    def _declared(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments that the tool's schema names, without what the framework adds, such as its state."""
        spec = self.tools.get(name)
        known = (spec.parameters or {}).get("properties") if spec else None
        return {key: value for key, value in arguments.items() if not known or key in known}

    def _is_valid(self, call: Call) -> bool:
        try:
            self.tools.check(call)
        except InvalidCall:
            return not self.tools.offered
        return True
