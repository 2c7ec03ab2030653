"""A request's history through the kernel: what has tainted it, and what the model must not read."""

import re

from abrun.guard import scripts
from abrun.guard.toolboxes import Offer
from abrun.kernel import Kernel
from abrun.tools.calls import Call, Result
from abrun.tools.failure import is_failure
from abrun.wires.base import Wire
from abrun.wires.history import History, Message, ModelTurn, ToolResult

_MAX_KNOWN = 200_000
_WORD = re.compile(r"[\w.-]*\w")
_OBSERVATION = re.compile(r"\s*(?:Call id:|Observation:|<tool_response>|<tool_result|EXECUTION RESULT)")
_UNKNOWN = Call("", "")


class Harmless:
    """Hashes of the results that passed the screen, since every request repeats the ones before."""

    def __init__(self) -> None:
        self.known: set[int] = set()

    def add(self, key: int) -> None:
        if len(self.known) >= _MAX_KNOWN:
            self.known.clear()
        self.known.add(key)


class Screening:
    """Changes the request's results in place, and leaves `kernel` as it would be had it seen them come."""

    def __init__(self, wire: Wire, offer: Offer, kernel: Kernel, harmless: Harmless) -> None:
        self.rewrote = False
        self.quarantined: list[str] = []
        """The tools whose results were withheld since the model's last turn."""
        self._wire, self._offer, self._kernel, self._harmless = wire, offer, kernel, harmless
        self._serving = "vdso" in kernel.levers

    def read(self, history: History) -> None:
        turn = None
        for entry in history.entries:
            if type(entry) is ToolResult:
                self._result(entry)
            elif type(entry) is ModelTurn:
                turn = entry
                self.quarantined.clear()
                if self._serving:
                    for call in entry.calls:
                        self._kernel.admit(call)
            elif type(entry) is Message:
                self._kernel.forget()
                if turn and not entry.system:
                    self._message(entry, turn)
            else:
                self.meet_unknown()

    def meet_unknown(self) -> None:
        self._kernel.taint()
        self._kernel.forget()

    def _result(self, given: ToolResult) -> None:
        call, text = given.call or _UNKNOWN, given.text
        if call is _UNKNOWN:
            self.meet_unknown()
        elif not self._kernel.tainted and self._is_untrusted(call):
            self._kernel.taint()
        key = hash((call.name, text))
        if key in self._harmless.known and not self._serving:
            return
        # A doubtful result is called an error only so that it is never served.
        doubtful = self._serving and (given.flagged or not given.only_text or is_failure(text) is not False)
        screened = self._kernel.after(call, Result(text, bool(doubtful)))
        if screened.content == text:
            self._harmless.add(key)
            return
        self._wire.set_result(given.holder, Result(screened.content, bool(given.failed)))
        self.rewrote = True
        self.quarantined.append(call.name)

    def _message(self, message: Message, turn: ModelTurn) -> None:
        """Some clients send results as the user's words, and some write the model's calls out as text."""
        unanswered = [call for call, given in zip(turn.calls, turn.results, strict=True) if not given]
        marked = _OBSERVATION.match(message.text)
        if not turn.calls:
            unanswered = self._written_out(turn.text) or ([_UNKNOWN] if marked else [])
        if any(call is _UNKNOWN or self._is_untrusted(call) for call in unanswered):
            self._kernel.taint()
        if not (unanswered and message.holder and (marked or turn.calls)) or any(turn.results):
            return
        call = unanswered[0] if len(unanswered) == 1 else _UNKNOWN
        screened = self._kernel.after(call, Result(message.text, is_error=True))
        if screened.content != message.text:
            self._wire.set_text(message.holder, screened.content)
            self.rewrote = True
            self.quarantined.append(call.name)

    def _written_out(self, text: str) -> list[Call]:
        return [Call(name, "") for name in sorted(self._offer.names.intersection(_WORD.findall(text)))]

    def _is_untrusted(self, call: Call) -> bool:
        if self._offer.is_untrusted(call.name):
            return True
        script = call.args.get("input") if call.name == scripts.EXEC else None
        inner = scripts.calls_in(script) if isinstance(script, str) else []
        return inner is None or any(self._offer.is_untrusted(each.name) for each in inner)
