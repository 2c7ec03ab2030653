"""The kernel for one request: its state comes from that request's history, and from nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

from abrun.core.messages import Reply
from abrun.core.middleware import Pipeline
from abrun.guard.metrics import Verdict
from abrun.guard.toolboxes import Toolboxes
from abrun.kernel import FRESH, LEVERS, Kernel
from abrun.tools.calls import Call, Result, Step
from abrun.tools.spec import ToolSpec
from abrun.wires.base import Edit, Heard, Returned, Said, Wire
from abrun.wires.document import Json
from abrun.wires.results import OpenCalls, hints_at_trouble, result_of

_CUT_OFF = "The reply was cut off before the call was known to be whole."
_WITHOUT_VDSO = tuple(lever for lever in LEVERS if lever != "vdso")


@dataclass(frozen=True, slots=True)
class Ruling:
    call: Call
    verdict: Verdict
    passed: Call | None = None
    """The call that the client gets."""
    answer: Result | None = None
    """What stands in for the tool's result when it gets none."""


class Judge:
    """Screens the request's results in place, then rules on the calls of its reply."""

    def __init__(self, wire: Wire, request: Json, toolboxes: Toolboxes, serve_inline: bool) -> None:
        self._wire = wire
        self._toolboxes = toolboxes
        self._history = wire.history(request)
        self._tools = toolboxes.of(wire, self._history)
        self._serving = serve_inline
        self._kernel = Kernel(self._tools, LEVERS if serve_inline else _WITHOUT_VDSO)
        self._released: Sequence[Call] = ()
        self.rewrote = False
        self.quarantined: list[str] = []
        """The tools whose results were withheld since the model's last turn."""
        self._read_history()

    @property
    def signs(self) -> bool:
        """Whether the next turn may be signed, and so bound to everything before it."""
        return False

    def release(self, body: Json) -> bool:
        """Whether the calls so far need no change, and so may go to the client ahead of the rest."""
        calls = self._wire.replies(body)[0].calls
        tainted = self._kernel.tainted or self._wire.used_own_tools(body)
        kernel = Kernel(self._tools, _WITHOUT_VDSO, tainted=tainted)
        if any(self._ruling(kernel, call).passed != call for call in calls[len(self._released) :]):
            return False
        self._check_released(calls)
        self._released = calls
        return True

    def rule(self, body: Json, *, may_serve_all: bool) -> list[list[Ruling]]:
        """For each choice, a ruling on each call."""
        replies = self._wire.replies(body)
        if self._wire.used_own_tools(body):
            self._meet_unseen()
        if len(replies) > 1 or any(reply.signed or reply.finish != "stop" for reply in replies):
            self._kernel.forget()
        return [self._rule(reply, may_serve_all and not reply.text.strip()) for reply in replies]

    def edit(self, rulings: list[Ruling]) -> Edit:
        notes = [self._note(ruling, ruling.answer) for ruling in rulings if ruling.answer]
        return Edit([[ruling.passed] if ruling.passed else [] for ruling in rulings], "\n\n".join(notes))

    def _read_history(self) -> None:
        waiting = OpenCalls()
        for entry in self._history.entries:
            if isinstance(entry, Said):
                waiting.begin_turn(map(self._kernel.admit, entry.calls))
                self.quarantined.clear()
            elif isinstance(entry, Returned):
                self._screen(entry, waiting.close(entry.call_id))
            elif isinstance(entry, Heard):
                self._kernel.forget()
            else:
                self._meet_unseen()

    def _screen(self, returned: Returned, call: Call | None) -> None:
        if call is None:
            self._meet_unseen()
            call = Call("", "")
        elif self._tools.open or self._tools.get(call.name) is None:
            unlisted = self._toolboxes.policy.declare(self._toolboxes.wary(ToolSpec(call.name)))
            if unlisted.untrusted:
                self._kernel.taint()
        result = result_of(returned)
        if self._serving and (not returned.only_text or hints_at_trouble(result.content)):
            result = Result(result.content, is_error=True)  # Only so that it is never served.
        screened = self._kernel.after(call, result)
        if screened.content != result.content:
            self._wire.set_result(returned.holder, screened)
            self.rewrote = True
            self.quarantined.append(call.name)

    def _meet_unseen(self) -> None:
        self._kernel.taint()
        self._kernel.forget()

    def _check_released(self, calls: Sequence[Call]) -> None:
        if list(calls[: len(self._released)]) != list(self._released):
            raise ValueError("it changes a call that was already whole")

    def _rule(self, reply: Reply, may_serve_all: bool) -> list[Ruling]:
        self._check_released(reply.calls)
        rulings = []
        for call in self._released:
            rulings.append(Ruling(call, "allow", call))
            self._kernel.admit(call)
        rulings += [self._ruling(self._kernel, call) for call in reply.calls[len(rulings) :]]
        if reply.finish != "stop" and len(rulings) > len(self._released):
            rulings[-1] = Ruling(rulings[-1].call, "refusal", answer=Result.error(_CUT_OFF))
        served = [number for number, ruling in enumerate(rulings) if ruling.verdict == "served"]
        wholly = may_serve_all and len(served) == len(rulings)
        if served and not wholly and not any(ruling.passed for ruling in rulings):
            # A reply without a call would end the agent's turn, so the client runs one after all.
            self._kernel.forget()
            rulings[served[-1]] = self._ruling(self._kernel, rulings[served[-1]].call)
        return rulings

    def _ruling(self, kernel: Kernel, call: Call) -> Ruling:
        opened = Pipeline(kernel).begin(Step(call), call)
        if opened.answer is None:
            return Ruling(call, "repair" if opened.step.has("repair") else "allow", opened.step.ran)
        verdict: Verdict = _VERDICTS[opened.answer.marks[-1].kind]
        if verdict == "refusal" and self._concerns_no_rule(call, kernel.tainted):
            # The client's own error lets the model try again, where a note would end the agent's turn.
            kernel.admit(call)
            return Ruling(call, "invalid", call)
        return Ruling(call, verdict, answer=opened.answer)

    def _concerns_no_rule(self, call: Call, tainted: bool) -> bool:
        strict = Pipeline(Kernel(self._tools, ("policy", "taint"), tainted=tainted))
        return self._tools.get(call.name) is not None and strict.begin(Step(call), call).answer is None

    def _note(self, ruling: Ruling, answer: Result) -> str:
        call = f"{ruling.call.name[:100]} {ruling.call.arguments[:200]}"
        if ruling.verdict != "served":
            return f"[fak] {ruling.call.name[:100]} was not run. {answer.message}"
        spec = self._tools.get(ruling.call.name)
        # Outside text must not come back in the model's own voice.
        result = (
            "Its earlier result stands." if not spec or spec.untrusted else f"Its result:\n{answer.content}"
        )
        return (
            f"[fak] {call} was not run again, since nothing was written after it last ran."
            f' To run it anyway, add "{FRESH}": true. {result}'
        )


_VERDICTS: dict[str, Verdict] = {
    "cache": "served",
    "refusal": "refusal",
    "policy": "policy",
    "taint": "taint",
}
