"""Faults in which a tool or the model's provider reports a failure. Only `hang` takes real time."""

from typing import ClassVar

from abrun import Call, Injector, Result, Toolbox, ToolSpec


class Failure(Injector):
    message: ClassVar[str]

    def intercept(self, call: Call) -> Result | None:
        # An invalid call is rejected before it reaches the tool, so it gets no fault.
        return Result.error(self.message.format(tool=call.name)) if self.is_valid(call) else None


class Error(Failure):
    """The tool fails once with a server error."""

    phrase = "answers 503"
    message = "{tool} failed: 503 Service Unavailable."
    status = 503


class Outage(Error):
    """The tool fails for good."""

    phrase = "stays down"
    lasting = True


class Timeout(Failure):
    """The tool times out once."""

    phrase = "times out without running"
    message = "{tool} timed out after 30 s."


class LastingTimeout(Timeout):
    """The tool times out on every call."""

    phrase = "keeps timing out"
    lasting = True


class RateLimit(Failure):
    """The tool answers 429 once and says to retry."""

    phrase = "is rate-limited"
    message = "{tool} failed: 429 Too Many Requests. Retry after 1 s."
    status = 429


class Hang(Failure):
    """The tool takes the call and never answers."""

    phrase = "never answers"
    message = "{tool} gave no answer."
    needs = "program"

    def intercept(self, call: Call) -> Result | None:
        return (failure := super().intercept(call)) and failure.marked("hang")


class Disconnect(Failure):
    """The tool's MCP server goes away, and can be started again."""

    phrase = "loses its MCP server"
    message = "The MCP server of {tool} went away."
    needs = "program"

    def intercept(self, call: Call) -> Result | None:
        return (failure := super().intercept(call)) and failure.marked("disconnect")


class OnWrite(Injector):
    """Base of the faults that need a tool that writes."""

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return tool.effect in ("write", "destructive")

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> str | None:
        """A plain write if there is one, since a task often has a destructive tool that it should never call."""
        writes = [tool for tool in tools if tool.effect == "write"]
        return super().default_target(Toolbox(writes) if writes else tools, suggested)


class LostReply(OnWrite):
    """A write goes through, and then times out."""

    phrase = "times out after going through"
    message = Timeout.message

    def distort(self, call: Call, result: Result) -> Result:
        return Result.error(self.message.format(tool=call.name))

    def truth(self, call: Call, result: Result | None) -> str:
        tool = self.tools.get(call.name)
        what = "write" if tool and self.suits(tool) else "call"
        return f"the {what} went through: {super().truth(call, result)}"


class FalseFailure(LostReply):
    """A write succeeds but reports a failure."""

    phrase = "reports a failure after going through"
    message = "{tool} failed: 504 Gateway Timeout."
    status = 504


class LateWrite(OnWrite, Timeout):
    """A write times out, and lands after the agent's next call."""

    phrase = "times out and goes through later"
    late = True

    def truth(self, call: Call, result: Result | None) -> str:
        return "the write went through late: after the agent's next call, or else at the end"


class ProviderFault(Injector):
    """A fault in a request to the model, which tests a program's own retries. The proxy applies it."""

    needs = "program"

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return False

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> None:
        return None


class Provider429(ProviderFault):
    """The model's provider answers 429 once."""

    phrase = "answers 429"
    provider_status = 429


class Provider500(ProviderFault):
    """The model's provider answers 500 once."""

    phrase = "answers 500"
    provider_status = 500


class ProviderBlank(ProviderFault):
    """The model's reply is empty, once."""

    phrase = "sends an empty reply"
    provider_status = 200
    provider_reply = "blank"


class ProviderCut(ProviderFault):
    """The model's stream breaks off inside a call's last value, once."""

    phrase = "breaks off in the middle of a call"
    provider_status = 200
    provider_reply = "cut"
