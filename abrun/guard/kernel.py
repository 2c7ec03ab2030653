"""The kernel in front of someone else's agent. The gateway and an experiment on a program both use it."""

from collections.abc import Collection, Iterable

from abrun.guard import scripts
from abrun.guard.screening import Screening
from abrun.guard.threads import Threads
from abrun.guard.toolboxes import OfferedTools
from abrun.kernel import Kernel, Lever
from abrun.proxy.server import Refusal
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Wire
from abrun.wires.document import Json
from abrun.wires.history import History, Message

_DENYING: tuple[Lever, ...] = ("policy", "taint")


class Unenforceable(Refusal):
    def __init__(self, reason: str) -> None:
        super().__init__(400, reason)
        self.reason = reason


class WireKernel(Kernel):
    """A kernel whose rules also hold for tools that the client did not list, and for calls inside a script."""

    def __init__(
        self,
        tools: Toolbox,
        levers: Collection[Lever],
        offer: OfferedTools | None = None,
        *,
        tainted: bool = False,
    ) -> None:
        super().__init__(tools, levers, tainted=tainted)
        self.problems: list[str] = []
        """What the operator must be told of the policy. They hold no argument's value."""
        self._offer = offer

    def before(self, call: Call) -> Call | Result:
        outcome, offer = super().before(call), self._offer
        if offer is None:
            return outcome
        if isinstance(outcome, Result) and outcome.marks[-1].kind == "refusal":
            denial = None if call.name in offer.names else self._denial_in(offer.unlisted, call)
            if denial or self._denial_in(self.tools, call):
                return denial or outcome
            # It is the client's to run or to reject, as it would be without a guard.
            self.admit(call)
            outcome = call.marked("refusal", "no rule concerns it, so it was left to the program")
        if isinstance(outcome, Result) or "policy" not in self.levers:
            return outcome
        listed = outcome.name in offer.names
        tools = self.tools if listed else offer.unlisted
        denial = None if listed else self._denial_in(tools, outcome)
        denial = denial or self._unverified(tools, outcome) or self._script_denial(offer, outcome)
        if denial:
            self._close(outcome, None)
        return denial or outcome

    def check_reach(self, history: History, offer: OfferedTools, reached: Collection[str] = ()) -> None:
        """Refuse a request in which a tool that the policy restricts could run with no call to judge."""
        beyond = [(name, "the provider runs it. Take it out of the request") for name in offer.hosted]
        if not offer.names and offer.restricts_any(tainted=True):
            system = "\n".join(e.text for e in history.entries if isinstance(e, Message) and e.system)
            why = "the agent calls it from code. Offer it as a tool"
            beyond += [(name, why) for name in offer.called_from_code(system) if name not in reached]
        for name, why in beyond:
            if "policy" in self.levers and offer.restricts(name, tainted=True):
                raise Unenforceable(
                    f"The policy on {name[:100]} can't be enforced, since {why}, or drop the rule."
                )

    def _denial_in(self, tools: Toolbox, call: Call) -> Result | None:
        levers = [lever for lever in _DENYING if lever in self.levers]
        outcome = Kernel(tools, levers, tainted=self.tainted).before(call)
        return outcome if isinstance(outcome, Result) else None

    def _unverified(self, tools: Toolbox, call: Call) -> Result | None:
        entry = tools.entry(call.name)
        why = entry.unverified(call.args) if entry and entry.rules else None
        return self._unenforceable(why) if why else None

    def _script_denial(self, offer: OfferedTools, call: Call) -> Result | None:
        script = call.args.get("input") if call.name == scripts.EXEC else None
        if not isinstance(script, str) or not offer.restricts_any(self.tainted):
            return None
        inner = scripts.calls_in(script)
        if inner is None:
            return self._unenforceable(
                f"The rules can't be checked on this script, so none of it ran. {scripts.HOW_TO_WRITE}"
            )
        tools = offer.unlisted
        denials = (self._denial_in(tools, each) or self._unverified(tools, each) for each in inner)
        return next(filter(None, denials), None)

    def _unenforceable(self, why: str) -> Result:
        self.problems.append(why)
        return Result.error(f"Denied by policy: {why}").marked("policy")


class EpisodeKernel(WireKernel):
    """The kernel in an experiment on a program. It reads each request as the gateway would."""

    def __init__(self, tools: Toolbox, levers: Collection[Lever]) -> None:
        super().__init__(tools, levers)
        self._threads = Threads(tools.policy)
        self._harmless: set[int] = set()

    def screen(self, wire: Wire, history: History) -> bool:
        """Withhold the tool results that hold injected instructions, and return whether there were any."""
        return "quarantine" in self.levers and self._read(wire, history)[1].rewrote

    def follow(
        self, wire: Wire, history: History, body: Json, hidden: Iterable[Json], reached: Collection[str]
    ) -> None:
        """Call before judging the reply `body`. `hidden` are the earlier replies that the program never saw.

        `reached` are the tools inside which this kernel judges each call, even one from code.
        """
        offer, _, tainted = self._read(wire, history)
        self.check_reach(history, offer, reached)
        # An agent that calls tools only from code lists none, so keep what the kernel learnt inside its tools.
        if offer.names or not reached:
            self._offer, self.tainted = offer, tainted
        if any(map(wire.used_own_tools, (body, *hidden))):
            self.taint()
            self.forget()
        if history.is_stored:
            self._threads.add(body.get("id"), offer, self.tainted, wire.replies(body)[0].calls)

    def _read(self, wire: Wire, history: History) -> tuple[OfferedTools, Screening, bool]:
        """Screen a request with a fresh kernel, since this one has met the results already."""
        offer, stored = self._threads.find(wire, history)
        reader = Kernel(offer.tools, ())
        screening = Screening(wire, offer, reader, self._harmless)
        screening.read(history, stored)
        return offer, screening, reader.tainted
