"""The tools of an episode and the rules on them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from json import JSONDecodeError
from typing import Any, cast

from abrun.errors import InvalidCall, UsageError, nearest
from abrun.schema.arguments import Unreadable, folded, parse, rounded
from abrun.schema.problems import expected, explain
from abrun.schema.schema import Schema
from abrun.schema.spelling import misspelling_of, one_slip_apart, words
from abrun.tools.calls import Call
from abrun.tools.policy import Policy, names
from abrun.tools.rules import Rule
from abrun.tools.spec import ToolSpec

Tools = Iterable[ToolSpec | Mapping[str, Any]]
"""ToolSpecs, or tools in OpenAI's or Anthropic's format."""
_NO_POLICY = Policy()
_MAX_UNLISTED = 4096


class Entry:
    """What a toolbox has worked out about one tool."""

    def __init__(self, spec: ToolSpec, policy: Policy, listed: Mapping[str, ToolSpec]) -> None:
        self.spec = spec
        self.aliases = spec.aliases and {
            wrong: right for wrong, right in spec.aliases.items() if wrong not in self.schema.keys
        }
        """The declared aliases, less any that is an argument in its own right."""
        self.reads = spec.effect in ("pure", "static", "read")
        self.screened = not policy.tools or policy.screens(spec.name)
        self.permitted = policy is _NO_POLICY or policy.permits(spec.name)
        self.rules = policy.rules_for(spec.name) if policy.rules else ()
        self.holes = [hole for rule in self.rules if (hole := self._hole(rule, listed.values()))]
        """A sentence for each mistake that keeps the policy from being enforced on this tool."""
        if policy is not _NO_POLICY and spec.name in listed and (wrong := policy.misnames(spec.name, listed)):
            self.holes.append(
                f"The policy names '{wrong}', which is no tool here. Correct it, or give {spec.name} a [tools] table."
            )
        sink = spec.effect == "destructive" or spec.egress
        self.barred_by_taint = sink and not policy.permits_tainted(spec.name)

    @cached_property
    def schema(self) -> Schema:
        return Schema.of(self.spec.parameters)

    def valid(self, text: str) -> dict[str, Any] | None:
        """The arguments, if they fit as they stand."""
        try:
            arguments = _read(text)
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) and self.schema.accepts(arguments) else None

    def objection(self, rule: Rule, arguments: dict[str, Any]) -> str | None:
        """Why the arguments break the rule. Of a key that no schema lists, only a call can show a misspelling."""
        objection = rule.objection(self.spec, arguments)
        key = rule.argument.rpartition(".")[2]
        if objection or key in self.schema.names or rule.finds(arguments):
            return objection
        near = misspelling_of(key, set(_keys(arguments)) - self.schema.names.keys() - {key})
        return near and f"a rule names '{rule.argument}' and the call has '{near}', so it can't be enforced"

    def unverified(self, arguments: dict[str, Any] | None) -> str:
        """Without a schema, an argument that is absent can't be told from one that has another name."""
        if arguments is None or self.spec.parameters is not None:
            return ""
        for rule in self.rules:
            if not (self._is_for_any_tool(rule) or rule.argument in arguments or rule.finds(arguments)):
                return (
                    f"A rule on {self.spec.name} needs its argument '{rule.argument}', which this call lacks,"
                    " and the tool has no schema."
                )
        return ""

    def _is_for_any_tool(self, rule: Rule) -> bool:
        return not names(tuple(pattern for pattern in rule.tool if pattern != "*"), self.spec.name)

    def _hole(self, rule: Rule, listed: Iterable[ToolSpec]) -> str | None:
        if _may_hold(self.schema, rule.argument):
            return None
        keys = sorted(self.schema.names)
        # `*` speaks of an argument wherever it occurs. But `file_path` or `paths` may be this tool's `path`.
        if self._is_for_any_tool(rule) and not any(_is_like(key, rule.argument) for key in keys):
            schemas = (Schema.of(spec.parameters) for spec in listed)
            if any(schema.lists_keys and _may_hold(schema, rule.argument) for schema in schemas):
                return None
        hint = nearest(rule.argument, keys) if keys else "It has none."
        return f"A rule names '{rule.argument}', which is no argument of {self.spec.name}. {hint}"

    def diagnosis(self, text: str) -> tuple[str, object]:
        """What is wrong with arguments that are not valid, and their value if they can be read."""
        arguments = None
        try:
            arguments = _read(text)
            problem = explain(arguments, self.schema)
        except JSONDecodeError as error:
            problem = f"not valid JSON ({error})"
        except Unreadable as error:
            problem = str(error)
        return (
            f"Invalid arguments for {self.spec.name}: {problem}. {expected(self.schema)}".rstrip(),
            arguments,
        )


def _is_like(key: str, argument: str) -> bool:
    return set(words(argument)) <= set(words(key)) or one_slip_apart(key, argument)


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key, item in value.items() if item is not None)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)


def _read(text: str) -> Any:
    return parse(text) if text and not text.isspace() else {}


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
            spec = self._specs.get(name) or self.policy.declare(ToolSpec(name))
            entry = Entry(spec, self.policy, self._specs)
            if len(self._entries) < len(self._specs) + _MAX_UNLISTED:
                self._entries[name] = entry
        return entry

    def check(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that is valid as it stands. Raises InvalidCall for any other."""
        entry = self.entry(call.name)
        arguments = entry.valid(call.arguments) if entry else None
        if arguments is None:
            raise InvalidCall(self.complaint(call))
        return cast("dict[str, Any]", rounded(arguments))

    def complaint(self, call: Call) -> str:
        """What a model is told about an invalid call, with or without a kernel."""
        if entry := self.entry(call.name):
            return entry.diagnosis(call.arguments)[0]
        return f"Unknown tool {call.name[:100]!r}. Available tools: {', '.join(self._specs) or 'none'}."

    def check_policy(self) -> None:
        """Raise UsageError if the policy names a tool or argument that isn't here, and so guards nothing."""
        if not self.open and (holes := list(dict.fromkeys(self._mistakes()))):
            raise UsageError(" ".join(holes[:5]))

    def holes(self) -> list[str]:
        """A sentence for each mistake in the policy that bears on a listed tool. The kernel denies its calls."""
        entries = map(self.entry, self._specs) if self.policy is not _NO_POLICY else ()
        return [hole for entry in entries if entry for hole in entry.holes]

    def _mistakes(self) -> Iterator[str]:
        policy = self.policy
        lists = (*policy.allow_lists, policy.deny, policy.allow_tainted, policy.tools)
        for patterns in (*lists, *(rule.tool for rule in policy.rules)):
            for pattern in patterns:
                if not any(names((pattern,), name) for name in self._specs):
                    yield f"The policy names '{pattern}', which is no tool. {nearest(pattern, self._specs)}"
        yield from self.holes()
        for pattern, table in policy.tools.items():
            schemas = [Schema.of(spec.parameters) for spec in self if names((pattern,), spec.name)]
            named = [("An alias points to", right) for right in table.aliases.values()]
            if table.idempotency_key is not None:
                named.append(("An idempotency_key names", table.idempotency_key))
            for what, right in named:
                if schemas and not any(right in one.names or not one.lists_keys for one in schemas):
                    hint = nearest(right, sorted({key for one in schemas for key in one.names}))
                    yield f"{what} '{right}', which is no argument of {pattern}. {hint}"


def _may_hold(schema: Schema, argument: str) -> bool:
    """A key inside a free-form object can't be checked, but the way to it can."""
    if not schema.lists_keys or folded(argument) in map(folded, schema.names):
        return True
    schemas = [schema]
    for key in map(folded, argument.split(".")):
        schemas = [
            inner
            for one in schemas
            for name, found in one.names.items()
            if folded(name) == key
            for inner in found
        ]
        if any(inner.is_free_form for inner in schemas):
            break
    return bool(schemas)
