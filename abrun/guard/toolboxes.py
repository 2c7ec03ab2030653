"""A request's tools under the policy."""

import re
from dataclasses import replace
from functools import cached_property, lru_cache

from pydantic_core import from_json, to_json

from abrun.guard import scripts
from abrun.kernel.names import intended_tool
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import Wire
from abrun.wires.document import Json
from abrun.wires.history import History

_MAX_KEPT_BYTES = 1_000_000
_MAX_NAMES = 4096
_DEFINITION = re.compile(r"^\s*def (\w+)\(", re.MULTILINE)


class OfferedTools:
    """One request's tools, with the policy applied to them."""

    def __init__(self, wire: Wire, tools: list[Json], policy: Policy, unlisted_too: bool) -> None:
        self.policy = policy
        specs: dict[str, ToolSpec] = {}
        for spec in (spec for tool in tools for spec in wire.specs(tool)):
            # Two namespaces may share a name. Its rules hold for both, but neither schema does.
            clash = spec.name in specs and specs[spec.name].parameters != spec.parameters
            specs[spec.name] = _wary(ToolSpec(spec.name) if clash else spec, policy)
        self.tools = Toolbox(specs.values(), policy, open=unlisted_too)
        self.names = frozenset(specs)
        self.hosted = [name for tool in tools for name in wire.hosted(tool)]
        """The tools that the provider runs by itself."""
        self._exec = specs.get(scripts.EXEC)
        self._untrusted: dict[str, bool] = {}

    @cached_property
    def unlisted(self) -> Toolbox:
        """A toolbox for the names that the request doesn't list, such as the tools that `exec`'s scripts can call."""
        return Toolbox(
            scripts.declared_in(self._exec.description) if self._exec else (), self.policy, open=True
        )

    @cached_property
    def problems(self) -> list[str]:
        """Why the policy can't be enforced on some of these tools, whose calls are therefore denied."""
        return [*self.tools.policy_mistakes(), *self.unlisted.policy_mistakes()]

    def is_untrusted(self, name: str) -> bool:
        found = self._untrusted.get(name)
        if found is None:
            meant = None if name in self.names else intended_tool(self.tools, name)
            found = self.policy.declare(_wary(ToolSpec(name), self.policy)).untrusted
            found |= bool(meant and meant.spec.untrusted)
            if len(self._untrusted) < _MAX_NAMES:
                self._untrusted[name] = found
        return found

    def restricts(self, name: str, tainted: bool) -> bool:
        """Whether the policy could deny a call to `name`."""
        entry = self.unlisted.entry(name)
        return bool(entry and (not entry.permitted or entry.rules or (tainted and entry.barred_by_taint)))

    def restricts_any(self, tainted: bool) -> bool:
        policy = self.policy
        sinks = tainted and any(t.effect == "destructive" or t.egress for t in policy.tools.values())
        ruled = [name for rule in policy.rules for name in rule.tool]
        return bool(policy.allow_lists or sinks or {*policy.deny, *ruled} - {scripts.EXEC})

    def called_from_code(self, system: str) -> list[str]:
        """The tools that a prompt defines as Python functions, for code that the client runs: see smolagents."""
        code_agent = "final_answer" in system
        return [name for name in _DEFINITION.findall(system) if code_agent or self.policy.names_exactly(name)]


class Toolboxes:
    """An agent sends the same tools with every request, so the last few lists stay compiled."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._kept = lru_cache(maxsize=32)(self._build)

    def of(self, wire: Wire, history: History) -> Toolbox:
        return self.offer(wire, history).tools

    def offer(self, wire: Wire, history: History) -> OfferedTools:
        tools = to_json(history.tools)
        build = self._kept if len(tools) <= _MAX_KEPT_BYTES else self._build
        return build(wire, tools, history.stored_tools or not history.tools)

    def _build(self, wire: Wire, tools: bytes, unlisted_too: bool) -> OfferedTools:
        return OfferedTools(wire, from_json(tools), self.policy, unlisted_too)


def _wary(spec: ToolSpec, policy: Policy) -> ToolSpec:
    """Nothing is known of a tool that the policy gives no effect, so its result may hold outside text."""
    return replace(spec, untrusted=not policy.declares(spec.name))
