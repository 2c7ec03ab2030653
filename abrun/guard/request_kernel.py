"""The kernel for one request: its state comes from that request's history, and from nothing else."""

from collections.abc import Sequence
from dataclasses import replace

from abrun.core.messages import Reply
from abrun.core.middleware import Middleware, Pipeline
from abrun.guard.kernel import WireKernel
from abrun.guard.metrics import Decision
from abrun.guard.screening import Screening
from abrun.guard.threads import Threads
from abrun.kernel import FRESH, LEVERS
from abrun.proxy.rounds import WireStep, acceptable_name, is_broken, open_steps
from abrun.tools.calls import Call, Result, Step
from abrun.wires.base import Wire, as_object
from abrun.wires.document import Json, dump
from abrun.wires.history import History

_CUT_OFF = Result.error("The reply was cut off before the call was known to be whole.").marked("refusal")
_WITHOUT_VDSO = tuple(lever for lever in LEVERS if lever != "vdso")
_DECISIONS: dict[str, Decision] = {
    "policy": "policy",
    "taint": "taint",
    "refusal": "refusal",
    "cache": "served",
    "repair": "repair",
}


class RequestKernel(Middleware):
    """Screens the request's results in place, then rules on the calls of each reply to it."""

    def __init__(
        self, wire: Wire, history: History, threads: Threads, harmless: set[int], serve_inline: bool
    ) -> None:
        offer, stored = threads.find(wire, history)
        super().__init__(offer.tools)
        self._threads = threads if history.is_stored else None
        self._wire = wire
        self._offer = offer
        self._kernel = WireKernel(self.tools, LEVERS if serve_inline else _WITHOUT_VDSO, offer)
        self._released: Sequence[Call] = ()
        self._to_release = 0
        self._cut_off = False
        self.problems = self._kernel.problems
        self.problems += offer.problems
        self.screening = Screening(wire, offer, self._kernel, harmless)
        self.screening.read(history, stored)
        self._kernel.check_reach(history, offer)

    def release(self, body: Json) -> bool:
        """Whether the calls so far need no change, and so may go to the client ahead of the rest."""
        calls = self._wire.replies(body)[0].calls
        tainted = self._kernel.tainted or self._wire.used_own_tools(body)
        kernel = WireKernel(self.tools, _WITHOUT_VDSO, self._offer, tainted=tainted)
        for call in calls[len(self._released) :]:
            passed = kernel.before(call)
            if not isinstance(passed, Call) or replace(passed, marks=()) != call:
                return False
        self._check_released(calls)
        self._released = calls
        return True

    def rule(self, body: Json, replies: list[Reply], *, may_serve: bool) -> list[list[list[WireStep]]]:
        """Judge the reply's calls. Gives, for each choice, the steps that each call becomes."""
        if self._wire.used_own_tools(body):
            self.screening.meet_unknown()
        if len(replies) > 1 or not may_serve:
            self._kernel.forget()
        choices = []
        for reply in replies:
            self._check_released(reply.calls)
            self._to_release, self._cut_off = len(self._released), reply.finish != "stop"
            whole = replace(reply, finish="stop") if self._cut_off else reply
            choices.append(open_steps(self._wire, whole, Pipeline(self)))
            for each in (each for group in choices[-1] for each in group):
                each.opened.passed.clear()  # A remembered round must not keep its request alive.
                if each.step.ran != each.own and not reply.signed:
                    each.step.call = self._acceptable(each.step)
        return choices

    def before(self, call: Call) -> Call | Result:
        if self._to_release:
            self._to_release -= 1
            self._kernel.admit(call)
            return call
        return _CUT_OFF if self._cut_off else self._kernel.before(call)

    def remember(self, body: Json, calls: Sequence[Call]) -> None:
        """`body` is the client's copy of the last reply, which its next request may continue."""
        if self._threads:
            self._threads.add(body.get("id"), self._offer, self._kernel.tainted, calls)

    def note(self, step: Step, answer: Result) -> str:
        """What the client's copy of a reply says in place of a call."""
        name = step.call.name[:100]
        if not step.has("cache"):
            return f"[fak] {name} was not run. {answer.message}"
        # Outside text must not come back in the model's own voice.
        untrusted = self._offer.is_untrusted(step.call.name)
        result = "Its earlier result stands." if untrusted else f"Its result:\n{answer.content}"
        return (
            f"[fak] {name} {step.call.arguments[:200]} was not run again, since nothing was written after it"
            f' last ran. To run it anyway, add "{FRESH}": true. {result}'
        )

    def _acceptable(self, step: Step) -> Call:
        """The model's own call, unless providers refuse a history that holds it."""
        name, arguments = step.call.name, step.call.arguments
        if name not in self._offer.names:
            name = acceptable_name(name)
        if is_broken(step.call):
            arguments = step.ran.arguments if step.ran else dump(as_object(arguments))
        return Call(name, arguments, step.call.id)

    def _check_released(self, calls: Sequence[Call]) -> None:
        if self._released and list(calls[: len(self._released)]) != list(self._released):
            raise ValueError("it changes a call that was already whole")


def decision_on(step: Step) -> Decision:
    kinds = {mark.kind for mark in step.marks}
    if step.ran and "refusal" in kinds:
        return "invalid"
    return next((decision for kind, decision in _DECISIONS.items() if kind in kinds), "allow")
