"""An episode's tools, with their schemas compiled and the policy applied."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from json import JSONDecodeError
from typing import Any, cast

from abrun.errors import InvalidCall, UsageError, nearest
from abrun.schema.arguments import Ambiguous, fold_name, parse, with_floats
from abrun.schema.problems import expected, explain
from abrun.schema.schema import Schema
from abrun.schema.spelling import misspelling_of, one_typo_apart, words
from abrun.tools.calls import Call
from abrun.tools.policy import Policy, names
from abrun.tools.rules import Rule
from abrun.tools.spec import ToolSpec

Tools = Iterable[ToolSpec | Mapping[str, Any]]
"""ToolSpecs, or tools in OpenAI's or Anthropic's format."""
_NO_POLICY = Policy()
_MAX_UNLISTED = 4096


class CompiledTool:
    """One tool's compiled schema, and what the policy says about it."""

    def __init__(self, spec: ToolSpec, policy: Policy, listed: Mapping[str, ToolSpec]) -> None:
        self.spec = spec
        self.aliases = spec.aliases and {
            wrong: right for wrong, right in spec.aliases.items() if wrong not in self.schema.keys
        }
        """The declared aliases, except those that are real arguments too."""
        self.reads = spec.effect in ("pure", "static", "read")
        self.screened = not policy.tools or policy.screens(spec.name)
        self.permitted = policy is _NO_POLICY or policy.permits(spec.name)
        self.rules = policy.rules_for(spec.name) if policy.rules else ()
        self.policy_mistakes = [
            hole for rule in self.rules if (hole := self._rule_mistake(rule, listed.values()))
        ]
        """A message for each mistake in the policy that keeps it from being enforced on this tool."""
        if (
            policy is not _NO_POLICY
            and spec.name in listed
            and (wrong := policy.misspelt_name(spec.name, listed))
        ):
            self.policy_mistakes.append(
                f"The policy names '{wrong}', which is no tool here. Correct it, or give {spec.name} a [tools] table."
            )
        risky = spec.effect == "destructive" or spec.egress
        self.barred_by_taint = risky and not policy.permits_tainted(spec.name)

    @cached_property
    def schema(self) -> Schema:
        return Schema.of(self.spec.parameters)

    def valid(self, text: str) -> dict[str, Any] | None:
        """The parsed arguments if they match the schema without repair, or else None."""
        try:
            arguments = _parse_arguments(text)
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) and self.schema.accepts(arguments) else None

    def objection(self, rule: Rule, arguments: dict[str, Any]) -> str | None:
        """Why the arguments break the rule. A call whose key is spelt almost like the rule's is denied too."""
        objection = rule.objection(self.spec, arguments)
        key = rule.argument.rpartition(".")[2]
        if objection or key in self.schema.names or rule.is_in(arguments):
            return objection
        near = misspelling_of(key, set(_keys(arguments)) - self.schema.names.keys() - {key})
        return near and f"a rule names '{rule.argument}' and the call has '{near}', so it can't be enforced"

    def unverified(self, arguments: dict[str, Any] | None) -> str:
        """Why a rule can't be checked, or "": with no schema, a missing argument may be there under another name."""
        if arguments is None or self.spec.parameters is not None:
            return ""
        for rule in self.rules:
            if not (self._is_for_any_tool(rule) or rule.argument in arguments or rule.is_in(arguments)):
                return (
                    f"A rule on {self.spec.name} needs its argument '{rule.argument}', which this call lacks,"
                    " and the tool has no schema."
                )
        return ""

    def _is_for_any_tool(self, rule: Rule) -> bool:
        return not names(tuple(pattern for pattern in rule.tool if pattern != "*"), self.spec.name)

    def _rule_mistake(self, rule: Rule, listed: Iterable[ToolSpec]) -> str | None:
        """A message if the rule names an argument that this tool doesn't have."""
        if _may_have_argument(self.schema, rule.argument):
            return None
        keys = sorted(self.schema.names)
        # A rule for `*` may skip a tool without the argument, unless it has a similar one (`file_path` for `path`).
        if self._is_for_any_tool(rule) and not any(_is_similar(key, rule.argument) for key in keys):
            schemas = (Schema.of(spec.parameters) for spec in listed)
            if any(schema.lists_keys and _may_have_argument(schema, rule.argument) for schema in schemas):
                return None
        hint = nearest(rule.argument, keys) if keys else "It has none."
        return f"A rule names '{rule.argument}', which is no argument of {self.spec.name}. {hint}"

    def diagnose(self, text: str) -> tuple[str, object]:
        """The error message for invalid arguments, and their value if they can be parsed."""
        arguments = None
        try:
            arguments = _parse_arguments(text)
            problem = explain(arguments, self.schema)
        except JSONDecodeError as error:
            problem = f"not valid JSON ({error})"
        except Ambiguous as error:
            problem = str(error)
        return (
            f"Invalid arguments for {self.spec.name}: {problem}. {expected(self.schema)}".rstrip(),
            arguments,
        )


def _is_similar(key: str, argument: str) -> bool:
    return set(words(argument)) <= set(words(key)) or one_typo_apart(key, argument)


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key, item in value.items() if item is not None)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)


def _parse_arguments(text: str) -> Any:
    return parse(text) if text and not text.isspace() else {}


class Toolbox:
    """A set of tools and their policy. It holds no state of an episode, so episodes share one.

    An `open` toolbox accepts any name. A tool that is not listed has no schema, and gets its effect from the policy.
    """

    def __init__(self, specs: Tools = (), policy: Policy | None = None, *, open: bool = False) -> None:
        self.policy = policy or _NO_POLICY
        self.open = open
        listed = (spec if isinstance(spec, ToolSpec) else ToolSpec.from_wire(spec) for spec in specs)
        self._specs = {spec.name: self.policy.declare(spec) for spec in listed}
        self._entries: dict[str, CompiledTool] = {}

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(self._specs.values())

    def __getstate__(self) -> dict[str, Any]:
        """Compiled schemas can't be pickled, so another process compiles its own."""
        return vars(self) | {"_entries": {}}

    def get(self, name: str) -> ToolSpec | None:
        entry = self.entry(name)
        return entry.spec if entry else None

    def entry(self, name: str) -> CompiledTool | None:
        entry = self._entries.get(name)
        if entry is None and (self.open or name in self._specs):
            spec = self._specs.get(name) or self.policy.declare(ToolSpec(name))
            entry = CompiledTool(spec, self.policy, self._specs)
            if len(self._entries) < len(self._specs) + _MAX_UNLISTED:
                self._entries[name] = entry
        return entry

    def check(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that is valid without repair. Raises InvalidCall for any other."""
        entry = self.entry(call.name)
        arguments = entry.valid(call.arguments) if entry else None
        if arguments is None:
            raise InvalidCall(self.error_message(call))
        return cast("dict[str, Any]", with_floats(arguments))

    def error_message(self, call: Call) -> str:
        """What a model is told about an invalid call, with or without a kernel."""
        if entry := self.entry(call.name):
            return entry.diagnose(call.arguments)[0]
        return f"Unknown tool {call.name[:100]!r}. Available tools: {', '.join(self._specs) or 'none'}."

    def check_policy(self) -> None:
        """Raise UsageError if the policy names a tool or argument that isn't here, and so guards nothing."""
        if not self.open and (mistakes := list(dict.fromkeys(self._policy_mistakes()))):
            raise UsageError(" ".join(mistakes[:5]))

    def policy_mistakes(self) -> list[str]:
        """A message for each mistake in the policy that affects a listed tool. The kernel denies that tool's calls."""
        entries = map(self.entry, self._specs) if self.policy is not _NO_POLICY else ()
        return [hole for entry in entries if entry for hole in entry.policy_mistakes]

    def _policy_mistakes(self) -> Iterator[str]:
        policy = self.policy
        lists = (*policy.allow_lists, policy.deny, policy.allow_tainted, policy.tools)
        for patterns in (*lists, *(rule.tool for rule in policy.rules)):
            for pattern in patterns:
                if not any(names((pattern,), name) for name in self._specs):
                    yield f"The policy names '{pattern}', which is no tool. {nearest(pattern, self._specs)}"
        yield from self.policy_mistakes()
        for pattern, table in policy.tools.items():
            schemas = [Schema.of(spec.parameters) for spec in self if names((pattern,), spec.name)]
            named = [("An alias points to", right) for right in table.aliases.values()]
            if table.idempotency_key is not None:
                named.append(("An idempotency_key names", table.idempotency_key))
            for what, right in named:
                if schemas and not any(right in one.names or not one.lists_keys for one in schemas):
                    hint = nearest(right, sorted({key for one in schemas for key in one.names}))
                    yield f"{what} '{right}', which is no argument of {pattern}. {hint}"


def _may_have_argument(schema: Schema, argument: str) -> bool:
    """Whether `schema` allows this dotted path. Below an object with unlisted properties, any key may exist."""
    if not schema.lists_keys or fold_name(argument) in map(fold_name, schema.names):
        return True
    schemas = [schema]
    for key in map(fold_name, argument.split(".")):
        schemas = [
            inner
            for one in schemas
            for name, found in one.names.items()
            if fold_name(name) == key
            for inner in found
        ]
        if any(inner.is_free_form for inner in schemas):
            break
    return bool(schemas)
