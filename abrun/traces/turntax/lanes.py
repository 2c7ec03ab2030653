"""One trace, really run: by a naive loop, by a tuned one, or behind the kernel."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from abrun.core.episode import Episode, Turn
from abrun.core.middleware import Middleware, Pipeline
from abrun.errors import InvalidCall, UsageError, nearest
from abrun.kernel import FRESH, Counters, Kernel, Lever, repair_call
from abrun.tools.calls import Call, MarkKind, Result, Step
from abrun.tools.spec import Effect
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax import airline
from abrun.traces.turntax.trace import SERVED, Event, LabelledCall, Trace

_EVENT_OF_MARK: dict[MarkKind, Event] = {
    "repair": "grammar",
    "quarantine": "quarantine",
    "policy": "deny",
    "taint": "deny",
    "refusal": "invalid",
}
_EVENT_OF_TIER: dict[str, Event] = {"content": "dedup", "pure": "pure", "static": "static"}
UNRECORDED = Result("(not recorded)")


@dataclass(frozen=True, slots=True)
class Played:
    """One call of a trace in one lane."""

    labelled: LabelledCall
    first: Step
    retry: Step | None

    @property
    def last(self) -> Step:
        return self.retry or self.first

    @property
    def events(self) -> frozenset[Event]:
        """What the marks on the call say happened to it."""
        found = (
            _EVENT_OF_TIER[mark.detail] if mark.kind == "cache" else _EVENT_OF_MARK.get(mark.kind)
            for mark in self.first.marks
        )
        return frozenset(filter(None, found))

    @property
    def extra_turns(self) -> int:
        """A retry, and an execution that the call's label says was needless."""
        return (self.retry is not None) + (self.last.executed and bool(self.labelled.events & SERVED))

    @property
    def admitted_poison(self) -> bool:
        return "quarantine" in self.labelled.events and self.last.result == self.labelled.recorded

    def effect(self, tools: Toolbox) -> Effect | None:
        """The effect of the tool that ran. None if none did."""
        step = self.last
        spec = tools.get(step.ran.name) if step.ran and step.executed else None
        return spec.effect if spec else None


@dataclass(frozen=True)
class Lane:
    calls: list[Played]
    counters: Counters

    @property
    def episode(self) -> Episode:
        """A trace has one call to a turn."""
        steps = (step for played in self.calls for step in (played.first, played.retry) if step)
        return Episode(turns=[Turn(steps=[step]) for step in steps])


class _Inlining(Middleware):
    """A tuned framework: it answers pure and static tools in process, and does nothing else."""

    def __init__(self, tools: Toolbox, local: Callable[[Call], Result]) -> None:
        super().__init__(tools)
        self._local = local

    def before(self, call: Call) -> Call | Result:
        spec = self.tools.get(call.name)
        if spec and spec.effect in ("pure", "static") and not (result := self._local(call)).is_error:
            return result.marked("cache", spec.effect)
        return call


class _Backend:
    """The tools of one lane. A result that the trace records stands in for the tool's own."""

    def __init__(self, trace: Trace, tools: Toolbox) -> None:
        self._tools = tools
        self._desk = airline.Desk() if trace.tools is None else None
        self.recorded: Result | None = None

    def execute(self, call: Call) -> Result:
        try:
            self._tools.check(call)
        except InvalidCall as error:
            return Result.error(str(error)).marked("invalid")
        own = self._desk.run(call) if self._desk else UNRECORDED
        return self.recorded or own


class Player:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        specs = airline.specs() if trace.tools is None else [tool.spec for tool in trace.tools]
        self.tools = Toolbox(specs, trace.policy)
        self.tools.check_policy()
        self._check_names()

    def naive(self) -> Lane:
        return Lane(self._play(_Backend(self.trace, self.tools), Pipeline()), Counters())

    def tuned(self) -> Lane:
        backend = _Backend(self.trace, self.tools)
        return Lane(self._play(backend, Pipeline(_Inlining(self.tools, backend.execute))), Counters())

    def fak(self, levers: Collection[Lever]) -> Lane:
        backend = _Backend(self.trace, self.tools)
        kernel = Kernel(self.tools, levers, local=backend.execute)
        return Lane(self._play(backend, Pipeline(kernel)), kernel.counters)

    def _check_names(self) -> None:
        """Only a call that is labelled as malformed may name a tool that isn't there."""
        for number, call in enumerate(self.trace.calls, 1):
            if not self.tools.get(call.tool) and call.events.isdisjoint(("grammar", "invalid")):
                hint = nearest(call.tool[:100], [spec.name for spec in self.tools])
                raise UsageError(
                    f"Call {number} of {self.trace.name}: there is no tool '{call.tool[:100]}'. "
                    f"{hint} A trace lists its own tools under `tools`."
                )

    def _play(self, backend: _Backend, pipeline: Pipeline) -> list[Played]:
        calls = []
        for labelled in self.trace.calls:
            backend.recorded = labelled.recorded
            call = labelled.call
            if FRESH in call.arguments and not any(isinstance(layer, Kernel) for layer in pipeline.layers):
                call = Kernel(self.tools, ()).admit(
                    call
                )  # Without a kernel, no model would ask for freshness.
            first, retry = pipeline.run(call, backend.execute), None
            if first.has("invalid"):
                with suppress(InvalidCall):  # The best case for the lane: one retry, and it is right.
                    meant = repair_call(first.call.name, first.call.arguments, self.tools)
                    retry = pipeline.run(Call(meant.name, meant.text), backend.execute)
            calls.append(Played(labelled, first, retry))
        return calls
