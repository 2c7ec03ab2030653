"""What the code that called a tool can accept in place of its result. That decides which faults fit the call."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from abrun.schema.schema import Schema
from abrun.tools.calls import Call, Execution, Mark

Feature = Literal["soft-error", "hang", "disconnect"]
NOTE = "call site"


@dataclass
class CallSite:
    """The code that made one call. The defaults suit an HTTP client and abrun's own loop, which take any text."""

    features: tuple[Feature, ...] = ("soft-error", "hang")
    """The faults, beyond an error or a changed result, that can be brought about there."""
    resumed: bool = False
    """The call goes on from one that paused for approval or input."""
    shape: dict[str, Any] | None = None
    """The shape of the tool's real result, as `@abrun.injectable` or `abrun mcp-relay` describes it.

    `schema` is the JSON Schema of the value, which the result's text is the JSON of unless it `is_text`. An MCP
    tool also has an `output` schema, for that value or for an object that holds it under `key`. `standalone`
    says that the program can make such a value without running the tool.
    """

    def takes(self, text: str) -> bool:
        """Whether a result with this text has the shape of the tool's own."""
        if (shape := self.shape) is None:
            return True
        try:
            value = text if shape.get("is_text") else json.loads(text)
            whole = {shape["key"]: value} if shape.get("key") else value
            return Schema.of(shape["schema"]).accepts(value) and Schema.of(shape.get("output")).accepts(whole)
        except (ValueError, RecursionError):
            return False

    def can_make(self, text: str) -> bool:
        """As `takes`, for a tool that has not run."""
        return self.shape is None or (bool(self.shape.get("standalone")) and self.takes(text))

    def noted_on(self, call: Call) -> Call:
        """`call` with this site stored in a mark, for the faulted episodes that have this one as their twin."""
        return (
            call
            if self == CallSite()
            else replace(call, marks=(Mark("note", NOTE, json.dumps(asdict(self))),))
        )

    @staticmethod
    def of(execution: Execution) -> "CallSite":
        noted = next((json.loads(mark.truth) for mark in execution.call.marks if mark.detail == NOTE), None)
        return CallSite(tuple(noted["features"]), noted["resumed"], noted["shape"]) if noted else CallSite()
