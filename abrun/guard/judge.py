"""The kernel for one request: its state comes from that request's history, and from nothing else."""

from collections.abc import Sequence
from dataclasses import replace

from abrun.core.messages import Reply
from abrun.core.middleware import Middleware, Pipeline
from abrun.guard import scripts
from abrun.guard.metrics import Decision
from abrun.guard.proxy import Refusal
from abrun.guard.rounds import WireStep, acceptable_name, is_broken, open_steps
from abrun.guard.screening import Screening
from abrun.guard.toolboxes import Offer
from abrun.kernel import FRESH, LEVERS, Kernel
from abrun.tools.calls import Call, Result, Step
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Wire, as_object
from abrun.wires.document import Json, dump
from abrun.wires.history import History, Message

_CUT_OFF = Result.error("The reply was cut off before the call was known to be whole.").marked("refusal")
_WITHOUT_VDSO = tuple(lever for lever in LEVERS if lever != "vdso")
_DECISIONS: dict[str, Decision] = {
    "policy": "policy",
    "taint": "taint",
    "refusal": "refusal",
    "cache": "served",
    "invalid": "invalid",
    "repair": "repair",
}


class Judge(Middleware):
    """Screens the request's results in place, then rules on the calls of each reply to it."""

    def __init__(
        self, wire: Wire, history: History, offer: Offer, harmless: set[int], serve_inline: bool
    ) -> None:
        super().__init__(offer.tools)
        self._wire = wire
        self._offer = offer
        self._kernel = Kernel(self.tools, LEVERS if serve_inline else _WITHOUT_VDSO)
        self._released: Sequence[Call] = ()
        self._to_release = 0
        self._cut_off = False
        self.problems = list(offer.problems)
        """What the operator must be told of the policy. They hold no argument's value."""
        self.screening = Screening(wire, offer, self._kernel, harmless)
        self.screening.read(history)
        self._check_reach(history)

    def release(self, body: Json) -> bool:
        """Whether the calls so far need no change, and so may go to the client ahead of the rest."""
        calls = self._wire.replies(body)[0].calls
        tainted = self._kernel.tainted or self._wire.used_own_tools(body)
        kernel = Kernel(self.tools, _WITHOUT_VDSO, tainted=tainted)
        for call in calls[len(self._released) :]:
            passed = self._decide(kernel, call)
            if not isinstance(passed, Call) or replace(passed, marks=()) != call:
                return False
        self._check_released(calls)
        self._released = calls
        return True

    def rule(self, body: Json, replies: list[Reply], *, may_serve: bool) -> list[list[list[WireStep]]]:
        """For each choice, the steps of each call."""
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
        return _CUT_OFF if self._cut_off else self._decide(self._kernel, call)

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

    def _decide(self, kernel: Kernel, call: Call) -> Call | Result:
        outcome = kernel.before(call)
        if isinstance(outcome, Result) and outcome.marks[-1].kind == "refusal":
            denial = None if call.name in self._offer.names else _denial(self._offer.unlisted, call, kernel)
            if denial or _denial(self.tools, call, kernel):
                return denial or outcome
            # No rule concerns it, so it is the client's to run or to reject, as it would be without a guard.
            kernel.admit(call)
            outcome = call.marked("invalid")
        if isinstance(outcome, Result):
            return outcome
        tools = self.tools if outcome.name in self._offer.names else self._offer.unlisted
        return self._unverified(tools, outcome) or self._script_denial(outcome, kernel) or outcome

    def _unverified(self, tools: Toolbox, call: Call) -> Result | None:
        """The denial of a call that a misspelt rule may be meant for."""
        if misspelt := self._offer.misspelt.get(call.name):
            return self._unenforceable(misspelt)
        entry = tools.entry(call.name)
        if entry is None or entry.spec.parameters is not None:
            return None
        # Without a schema, an argument that is absent can't be told from one that is misspelt.
        for rule in entry.rules:
            named = call.name.casefold() in map(str.casefold, rule.tool)
            if named and not rule.finds(call.args):
                return self._unenforceable(
                    f"A rule on {call.name} needs its argument '{rule.argument}', which this call lacks,"
                    " and the request gives no schema for the tool."
                )
        return None

    def _script_denial(self, call: Call, kernel: Kernel) -> Result | None:
        script = call.args.get("input") if call.name == scripts.EXEC else None
        if not isinstance(script, str) or not self._offer.restricts_any(kernel.tainted):
            return None
        inner = scripts.calls_in(script)
        if inner is None:
            return self._unenforceable(
                f"The rules can't be checked on this script, so none of it ran. {scripts.HOW_TO_WRITE}"
            )
        tools = self._offer.unlisted
        denials = (_denial(tools, each, kernel) or self._unverified(tools, each) for each in inner)
        return next(filter(None, denials), None)

    def _unenforceable(self, why: str) -> Result:
        self.problems.append(why)
        return Result.error(f"Denied by policy: {why}").marked("policy")

    def _check_reach(self, history: History) -> None:
        """Refuse a request in which a tool that the policy restricts could run with no call to judge."""
        offer = self._offer
        beyond = [(name, "the provider runs it. Take it out of the request") for name in offer.hosted]
        if not offer.names and offer.restricts_any(tainted=True):
            system = "\n".join(e.text for e in history.entries if isinstance(e, Message) and e.system)
            why = "the agent calls it from code. Offer it as a tool"
            beyond += [(name, why) for name in offer.called_from_code(system)]
        for name, why in beyond:
            if offer.restricts(name, tainted=True):
                raise Unenforceable(
                    f"The policy on {name[:100]} can't be enforced, since {why}, or drop the rule."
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


class Unenforceable(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(400, message)


def decision_on(step: Step) -> Decision:
    kinds = {mark.kind for mark in step.marks}
    return next((decision for kind, decision in _DECISIONS.items() if kind in kinds), "allow")


def _denial(tools: Toolbox, call: Call, kernel: Kernel) -> Result | None:
    outcome = Kernel(tools, ("policy", "taint"), tainted=kernel.tainted).before(call)
    return outcome if isinstance(outcome, Result) else None
