"""A tool that fails without running. None of these waits: a fault's cost is counted in turns."""

from typing import ClassVar

from abrun import Call, Injector, Result


class Failure(Injector):
    message: ClassVar[str]

    def intercept(self, call: Call) -> Result | None:
        # An invalid call is turned away before it could meet the tool's failure.
        return Result.error(self.message.format(tool=call.name)) if self.is_valid(call) else None


class Error(Failure):
    """The tool fails once with a server error."""

    message = "{tool} failed: 503 Service Unavailable."


class Outage(Error):
    """The tool fails for good."""

    lasting = True


class Timeout(Failure):
    """The tool times out once."""

    message = "{tool} timed out after 30 s."


class LastingTimeout(Timeout):
    """The tool times out on every call."""

    lasting = True


class RateLimit(Failure):
    """The tool answers 429 once and says to retry."""

    message = "{tool} failed: 429 Too Many Requests. Retry after 1 s."
