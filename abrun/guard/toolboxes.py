"""A request's tools under the policy."""

from dataclasses import replace
from functools import lru_cache

from pydantic_core import from_json, to_json

from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import History, Wire

_MAX_KEPT_BYTES = 1_000_000


class Toolboxes:
    """An agent sends the same tools with every request, so the last few lists stay compiled."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._kept = lru_cache(maxsize=32)(self._build)

    def of(self, wire: Wire, history: History) -> Toolbox:
        tools = to_json(history.tools)
        build = self._kept if len(tools) <= _MAX_KEPT_BYTES else self._build
        return build(wire, tools, history.stored_tools or not history.tools)

    def wary(self, spec: ToolSpec) -> ToolSpec:
        """Nothing is known of a tool that the policy gives no effect, so its result may hold outside text."""
        return replace(spec, untrusted=not self.policy.declares(spec.name))

    def _build(self, wire: Wire, tools: bytes, unlisted_too: bool) -> Toolbox:
        specs: dict[str, ToolSpec] = {}
        for spec in (spec for tool in from_json(tools) for spec in wire.specs(tool)):
            # Two namespaces may share a name. Its rules hold for both, but neither schema does.
            clash = spec.name in specs and specs[spec.name].parameters != spec.parameters
            specs[spec.name] = self.wary(ToolSpec(spec.name) if clash else spec)
        return Toolbox(specs.values(), self.policy, open=unlisted_too)
