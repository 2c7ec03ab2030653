"""A tool's description, schema and effect. abrun never infers an effect from a tool's name."""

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
    """The result holds text from outside, which may carry a prompt injection."""
    egress: bool = False
    """The tool sends data out."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Maps wrong argument names to the right ones."""
    idempotency_key: str | None = None
    """The argument by which the tool recognises a repeated write, so that it doesn't write twice."""
    idempotent: bool = False
    """The same call twice has the effect of one, as an HTTP PUT or DELETE has."""
    effect_declared: bool = field(default=False, compare=False)
    """Someone said what its effect is. Otherwise it counts as a write only because it may be one."""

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
