"""The same failing call, again and again, is stopped."""

from collections import Counter

from abrun.core.middleware import Middleware
from abrun.fixes.failures import identity, is_write
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox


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
