"""A request's history through the kernel: what has tainted it, and what the model must not read."""

import re

from abrun.guard import scripts
from abrun.guard.threads import Stored
from abrun.guard.toolboxes import OfferedTools
from abrun.kernel import Kernel, quarantined
from abrun.tools.calls import Call, Result
from abrun.tools.failure import is_failure
from abrun.wires.base import Wire
from abrun.wires.history import Continued, History, Message, ModelTurn, ToolResult

_MAX_KNOWN = 200_000
_WORD = re.compile(r"\w++(?:[.-]\w++)*+")
_WRITTEN_CALL = re.compile(r"""(?:["'<=]|Action: *)[\w.-]++(?=["'>(\n]|$)|(?<![\w.-])[\w.-]++(?=\()""")
_OBSERVATION = re.compile(r"\s*(?:Call id:|Observation:|<tool_response>|<tool_result|EXECUTION RESULT)")
_UNKNOWN = Call("", "")


class Screening:
    """Changes the request's results in place, and leaves `kernel` as it would be had it seen them come."""

    def __init__(self, wire: Wire, offer: OfferedTools, kernel: Kernel, harmless: set[int]) -> None:
        """`harmless` holds the hashes of texts that passed the screen, since requests repeat the ones before."""
        self.rewrote = False
        self.quarantined: list[str] = []
        """The tools whose results were withheld since the model's last turn."""
        self._wire, self._offer, self._kernel, self._harmless = wire, offer, kernel, harmless
        self._serving = "vdso" in kernel.levers

    def read(self, history: History, stored: Stored | None) -> None:
        turn, earlier = ModelTurn([]), stored.calls if stored else {}
        for entry in history.entries:
            if type(entry) is ToolResult:
                self._result(entry, entry.call or earlier.get(entry.call_id, _UNKNOWN))
            elif type(entry) is ModelTurn:
                turn = entry
                self.quarantined.clear()
                if self._serving:
                    for call in entry.calls:
                        self._kernel.admit(call)
            elif type(entry) is Message:
                self._kernel.forget()
                if not entry.system:
                    self._message(entry, turn)
            elif not (type(entry) is Continued and stored and not stored.tainted):
                self.meet_unknown()

    def meet_unknown(self) -> None:
        self._kernel.taint()
        self._kernel.forget()

    def _result(self, given: ToolResult, call: Call) -> None:
        text = given.text
        if call is _UNKNOWN:
            self.meet_unknown()
        elif not self._kernel.tainted and self._is_untrusted(call):
            self._kernel.taint()
        if self._serving and given.call:
            # A doubtful result is called an error only so that it is never served.
            doubtful = given.flagged or not given.only_text or is_failure(text) is not False
            shown = self._kernel.after(call, Result(text, doubtful)).content
        else:
            shown = self._screened(call, text)
        if shown is not text:
            self._wire.set_result(given.holder, Result(shown, bool(given.failed)))
            self._note(call)

    def _screened(self, call: Call, text: str) -> str:
        if hash(text) in self._harmless:
            return text
        if withheld := quarantined(text):
            entry = self._kernel.tools.entry(call.name) or self._offer.unlisted.entry(call.name)
            return text if entry and not entry.screened else withheld[0]
        if len(self._harmless) >= _MAX_KNOWN:
            self._harmless.clear()
        self._harmless.add(hash(text))
        return text

    def _note(self, call: Call) -> None:
        self.rewrote = True
        self.quarantined.append(call.name)

    def _message(self, message: Message, turn: ModelTurn) -> None:
        """Some clients send results as the user's words, and some write the model's calls out as text."""
        unanswered = [call for call, given in zip(turn.calls, turn.results, strict=True) if not given]
        marked = _OBSERVATION.match(message.text)
        if not turn.calls:
            # In plain talk a tool's name may be just a word.
            written = turn.text if marked else " ".join(_WRITTEN_CALL.findall(turn.text))
            named = sorted(self._offer.names.intersection(_WORD.findall(written)))
            unanswered = [Call(name, "") for name in named] or ([_UNKNOWN] if marked else [])
        if any(call is _UNKNOWN or self._is_untrusted(call) for call in unanswered):
            self._kernel.taint()
        if not (unanswered and message.holder and (marked or turn.calls)) or any(turn.results):
            return
        call = unanswered[0] if len(unanswered) == 1 else _UNKNOWN
        if (shown := self._screened(call, message.text)) is not message.text:
            self._wire.set_text(message.holder, shown)
            self._note(call)

    def _is_untrusted(self, call: Call) -> bool:
        if self._offer.is_untrusted(call.name):
            return True
        script = call.args.get("input") if call.name == scripts.EXEC else None
        inner = scripts.calls_in(script) if isinstance(script, str) else []
        return inner is None or any(self._offer.is_untrusted(each.name) for each in inner)
