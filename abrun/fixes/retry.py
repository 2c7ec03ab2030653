"""Sending a failed call again, so that the model never spends a turn on it."""

from abrun.core.middleware import Middleware
from abrun.fixes.failures import failure_of, is_write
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
