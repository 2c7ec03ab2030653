"""A program's tools: those that it offers the model, and those that faults can reach."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

# Clients put an MCP server's name before its tools', as in mcp__shop__refund.
_SEPARATORS = "_-.:/"
IDEMPOTENCY_KEY = "idempotency_key"
"""The argument that stands for a request's Idempotency-Key header."""


@dataclass(frozen=True)
class ServiceTool(ToolSpec):
    """An endpoint, operation or MCP tool of a service."""

    credential: str = ""
    """What its latest request signed in with, such as `token 1` or `cookie 2`. The number changes with the value."""


class ProgramToolbox(Toolbox):
    """A toolbox that grows as the program runs, as when one of its agents hands over to another."""

    def __init__(self, policy: Policy | None) -> None:
        super().__init__((), policy)
        self.offered: dict[str, ToolSpec] = {}
        """The tools that the requests to the model list."""
        self.announced: dict[str, Mapping[str, Any]] = {}
        """What `@abrun.injectable`, `abrun mcp-relay` and services have reported, by the program's own names."""

    def offer(self, specs: Iterable[ToolSpec]) -> None:
        changed = [spec for spec in specs if self.offered.get(spec.name) != spec]
        self.offered |= {spec.name: spec for spec in changed}
        for spec in changed:
            self._add(spec)

    def announce(self, tools: Iterable[Mapping[str, Any]]) -> None:
        new = {tool["name"]: tool for tool in tools}
        self.announced |= new
        for spec in self.offered.values():
            self._add(spec)
        for own in new.keys() & self._specs.keys() - self.offered.keys():
            self._add(self._unoffered(own))

    def admit(self, name: str) -> None:
        """The model has called `name`. Claude Code lets it call MCP tools that its requests don't list."""
        tool = self.announced.get(self.own_name(name) or "", {})
        if name not in self.offered and tool.get("relayed"):
            self.offer([ToolSpec(name, tool["description"] or "", tool["parameters"])])

    def own_name(self, name: str) -> str | None:
        """What the program calls the tool that the model knows as `name`, if faults can reach it."""
        if name in self.announced:
            return name
        prefixed = (
            own
            for own in self.announced
            if own not in self.offered and self.announced[own].get("relayed") and _is_prefixed(name, own)
        )
        return max(prefixed, key=len, default=None)

    def models_name(self, own: str) -> str:
        """The name of a tool that has just been called. One that the model is not offered joins the toolbox."""
        self.announced.setdefault(own, {"name": own})
        if own in self.offered:
            return own
        name = next((name for name in self.offered if self.own_name(name) == own), own)
        if name not in self._specs:
            self._add(self._unoffered(own))
        return name

    def _unoffered(self, own: str) -> ToolSpec:
        return ToolSpec(own, self.announced[own].get("description") or "")

    def _add(self, spec: ToolSpec) -> None:
        tool = self.announced.get(self.own_name(spec.name) or "", {})
        if "service" in tool:
            spec = ServiceTool(**vars(spec) | tool["service"])
        if tool.get("idempotent"):
            spec = replace(spec, idempotent=True)
        effect = tool.get("effect")
        declared = self.policy.declare(replace(spec, effect=effect, effect_declared=True) if effect else spec)
        if (known := self._specs.get(spec.name)) is None or vars(known) != vars(declared):
            self._specs[spec.name] = declared
            self._entries.pop(spec.name, None)


def _is_prefixed(name: str, own: str) -> bool:
    """Clients also replace the characters that providers refuse."""
    name, own = (re.sub(f"[{re.escape(_SEPARATORS)}]", "_", each) for each in (name, own))
    return name == own or name.endswith(f"_{own}")
