"""The tools of an episode and the rules on them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from abrun.errors import InvalidCall, UsageError, nearest
from abrun.tools.arguments import parse
from abrun.tools.calls import Call
from abrun.tools.policy import Policy, names
from abrun.tools.schema import Schema
from abrun.tools.spec import ToolSpec

Tools = Iterable[ToolSpec | Mapping[str, Any]]
"""ToolSpecs, or tools in OpenAI's or Anthropic's format."""
_NO_POLICY = Policy()
_MAX_UNLISTED = 4096


class Entry:
    """What a toolbox has worked out about one tool."""

    def __init__(self, spec: ToolSpec, policy: Policy) -> None:
        self.spec = spec
        self.permitted = policy.permits(spec.name)
        self.rules = policy.rules_for(spec.name)
        sink = spec.effect == "destructive" or spec.egress
        self.barred_by_taint = sink and not policy.permits_tainted(spec.name)

    @cached_property
    def schema(self) -> Schema:
        return Schema.of(self.spec.parameters)

    def check(self, text: str) -> dict[str, Any]:
        name = self.spec.name
        try:
            arguments = parse(text) if text and not text.isspace() else {}
        except ValueError as error:
            raise InvalidCall(f"The arguments of {name} are not valid JSON: {error}.") from None
        if not isinstance(arguments, dict):
            raise InvalidCall(f"The arguments of {name} must be a JSON object.")
        if not self.schema.validator.is_valid(arguments):
            raise InvalidCall(f"Invalid arguments for {name}: {'; '.join(self.schema.problems(arguments))}.")
        return arguments


class Toolbox:
    """Holds no episode's state, so episodes share one and its compiled schemas.

    In an `open` toolbox any name is a tool: one that is not listed has no schema, and the policy's effects.
    """

    def __init__(self, specs: Tools = (), policy: Policy | None = None, *, open: bool = False) -> None:
        self.policy = policy or _NO_POLICY
        self.open = open
        listed = (spec if isinstance(spec, ToolSpec) else ToolSpec.from_wire(spec) for spec in specs)
        self._specs = {spec.name: self.policy.declare(spec) for spec in listed}
        self._entries: dict[str, Entry] = {}

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(self._specs.values())

    def __getstate__(self) -> dict[str, Any]:
        """Compiled schemas can't be pickled, so another process compiles its own."""
        return vars(self) | {"_entries": {}}

    def get(self, name: str) -> ToolSpec | None:
        entry = self.entry(name)
        return entry.spec if entry else None

    def entry(self, name: str) -> Entry | None:
        entry = self._entries.get(name)
        if entry is None and (self.open or name in self._specs):
            entry = Entry(self._specs.get(name) or self.policy.declare(ToolSpec(name)), self.policy)
            if len(self._entries) < len(self._specs) + _MAX_UNLISTED:
                self._entries[name] = entry
        return entry

    def check(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that is valid as it stands. Raises InvalidCall for any other."""
        entry = self.entry(call.name)
        if entry is None:
            available = ", ".join(self._specs) or "none"
            raise InvalidCall(f"Unknown tool {call.name[:100]!r}. Available tools: {available}.")
        return entry.check(call.arguments)

    def check_policy(self) -> None:
        """Raise UsageError if the policy names a tool or an argument that isn't here: it would guard nothing."""
        if not self.open and (holes := list(dict.fromkeys(self._holes()))):
            raise UsageError(" ".join(holes[:5]))

    def _holes(self) -> Iterator[str]:
        policy = self.policy
        lists = (*policy.allow_lists, policy.deny, policy.allow_tainted, policy.tools)
        for patterns in (*lists, *(rule.tool for rule in policy.rules)):
            for pattern in patterns:
                if not any(names((pattern,), name) for name in self._specs):
                    yield f"The policy names '{pattern}', which is no tool. {nearest(pattern, self._specs)}"
