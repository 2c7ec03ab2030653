"""What is known about a tool. Its name decides nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Effect = Literal["pure", "static", "read", "write", "destructive"]
WRITES = ("write", "destructive")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """The JSON Schema of the arguments. None where a log or a request gives none."""
    effect: Effect = "write"
    stable: bool = False
    """A read that gives the same answer until the next write."""
    untrusted: bool = False
    """The result holds outside text."""
    egress: bool = False
    """The tool sends data out."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Wrong argument names, each with the right one."""
    idempotency_key: str | None = None
    """The argument by which the tool knows a repeat of a write, and does not do it twice."""

    @staticmethod
    def from_wire(tool: Mapping[str, Any]) -> "ToolSpec":
        """From OpenAI's format, with or without its `function` wrapper, or from Anthropic's."""
        body = tool.get("function", tool)
        return ToolSpec(
            body["name"], body.get("description") or "", body.get("parameters", body.get("input_schema"))
        )

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}
