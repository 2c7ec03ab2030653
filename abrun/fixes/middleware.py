"""The built-in fixes for failed calls: retries, no blind repeat of a write, advice, and a loop breaker."""

from collections import Counter
from collections.abc import Callable
from uuid import uuid4

from abrun.core.middleware import Middleware
from abrun.fixes.failures import check_first, failure_of, identity, is_write, with_advice
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox


class RetryAll(Middleware):
    """Retries every failure, as frameworks' retry options do. A write that had gone through happens twice."""

    def __init__(self, tools: Toolbox, attempts: int = 3) -> None:
        super().__init__(tools)
        self.attempts = attempts

    def retries(self, call: Call, result: Result) -> bool:
        return True

    def after(self, call: Call, result: Result) -> Result | Call:
        if result.is_error and call.attempt < self.attempts and self.retries(call, result):
            return call
        return result


class Retry(RetryAll):
    """Retries reads, and requests that were refused before they ran. Never a write of unknown outcome."""

    def retries(self, call: Call, result: Result) -> bool:
        failure = failure_of(self.tools, call, result)
        if is_write(self.tools, call):
            return failure == "refused"
        return failure not in ("invalid", "denied")


class Once(Middleware):
    """Keeps a write whose outcome is unknown from happening twice.

    If the tool has an idempotency key, the write is sent again under the same key. If not, a repeat is held back
    until the model has checked whether the write went through.
    """

    def __init__(
        self, tools: Toolbox, attempts: int = 3, new_key: Callable[[], str] = lambda: str(uuid4())
    ) -> None:
        super().__init__(tools)
        self.attempts = attempts
        self._new_key = new_key
        self._keys: dict[tuple[str, str], object] = {}
        """The idempotency key of each write whose outcome is still unknown."""
        self._unchecked: set[tuple[str, str]] = set()

    def before(self, call: Call) -> Call | Result:
        if not is_write(self.tools, call):
            return call
        write = self._identity(call)
        if write in self._unchecked:
            why = f"Not sent: the same call to {call.name} failed earlier. {check_first(self.tools, call)}"
            return Result.error(why).marked("note", "held back until the model has checked")
        entry = self.tools.entry(call.name)
        name = entry and entry.spec.idempotency_key
        if not entry or not name or (call.args.get(name) and write not in self._keys):
            return call
        # A model that retries often makes up a new key, so the first key is put back.
        keyed = call.with_args(call.args | {name: self._keys.get(write) or self._new_key()})
        readable = call.args or entry.valid(call.arguments) is not None
        return keyed if readable and entry.valid(keyed.arguments) is not None else call

    def after(self, call: Call, result: Result) -> Result | Call:
        if not result.is_error:
            self._note_success(call)
            return result
        if not is_write(self.tools, call) or failure_of(self.tools, call, result) != "unknown":
            return result
        if key := call.args.get(self._key_name(call)):
            self._keys[self._identity(call)] = key
            return call if call.attempt < self.attempts else result
        self._unchecked.add(self._identity(call))
        return with_advice(result, check_first(self.tools, call))

    def _note_success(self, call: Call) -> None:
        if self._keys:
            self._keys.pop(self._identity(call), None)
        if self._unchecked:
            # If no tool is declared a read, a call to any other tool counts as the check.
            reads = {tool.name for tool in self.tools if tool.effect == "read"}
            if call.name in reads or not reads:
                self._unchecked = {write for write in self._unchecked if write[0] == call.name}

    def _key_name(self, call: Call) -> str:
        tool = self.tools.get(call.name)
        return (tool and tool.idempotency_key) or ""

    def _identity(self, call: Call) -> tuple[str, str]:
        """The same for two calls that differ only in their idempotency key."""
        name = self._key_name(call)
        return identity(call.with_args({key: value for key, value in call.args.items() if key != name}))


class Advice(Middleware):
    """Adds to each error what the model should do next. It retries nothing itself."""

    def after(self, call: Call, result: Result) -> Result:
        advice = self.next_step(call, result) if result.is_error else ""
        return with_advice(result, advice) if advice else result

    def next_step(self, call: Call, result: Result) -> str:
        match failure_of(self.tools, call, result):
            case "invalid" if self.tools.get(call.name) is None:
                return "Nothing ran. Call the tool again by its right name."
            case "invalid":
                return f"Nothing ran. Correct the arguments and call {call.name} again."
            case "refused":
                return f"Nothing ran. Call {call.name} again with the same arguments."
            case "unknown" if is_write(self.tools, call):
                return check_first(self.tools, call)
            case "unknown":
                return f"It only reads, so call {call.name} again with the same arguments."
            case "other":
                return "Deal with the cause before you try again, or tell the user what went wrong."
            case _:
                return ""  # A denial names the next step already.


class LoopBreaker(Middleware):
    """A call that has failed `limit` times is not sent again until a write succeeds or the user speaks."""

    def __init__(self, tools: Toolbox, limit: int = 3) -> None:
        super().__init__(tools)
        self.limit = limit
        self._failures: Counter[tuple[str, str]] = Counter()

    def before(self, call: Call) -> Call | Result:
        if not self._failures or self._failures[identity(call)] < self.limit:
            return call
        why = f"Stopped: this call to {call.name} has failed {self.limit} times. Do not call it again."
        advice = "Find another way, or tell the user what could not be done."
        return Result.error(f"{why} {advice}").marked("note", f"stopped after {self.limit} failures")

    def after(self, call: Call, result: Result) -> Result:
        if result.is_error:
            self._failures[identity(call)] += 1
        elif self._failures:
            if is_write(self.tools, call):
                self._failures.clear()
            del self._failures[identity(call)]
        return result

    def user_message(self, text: str) -> None:
        self._failures.clear()
