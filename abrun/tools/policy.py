"""A policy: which tools may be called and with what, and the effects of tools that don't declare their own."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from abrun.files import lowered, read_toml, validated
from abrun.schema.arguments import fold_name
from abrun.schema.spelling import one_typo_apart
from abrun.tools.rules import Names, Rule, as_list
from abrun.tools.spec import WRITES, Effect, ToolSpec

_MIN_GLOB_PREFIX = 5
_NAMESPACE = re.compile(r"^.*(?:__|[.:/])")


def names(patterns: tuple[str, ...], tool: str) -> bool:
    """Whether any of the glob `patterns` matches `tool`, in any letter case."""
    if not patterns:
        return False
    tool = tool.casefold()
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in map(str.casefold, patterns))


def _nearly_matches(pattern: str, tool: str) -> bool:
    """Whether `pattern` would match `tool` but for a namespace prefix or one typo."""
    bare = _NAMESPACE.sub("", tool)
    if names((pattern,), bare) or _NAMESPACE.sub("", pattern) == tool:
        return True
    prefix = fold_name(pattern.removesuffix("*"))
    if pattern.endswith("*") and len(prefix) >= _MIN_GLOB_PREFIX:
        return any(one_typo_apart(prefix, fold_name(tool)[: len(prefix) + more]) for more in (-1, 0, 1))
    return one_typo_apart(pattern, tool) or one_typo_apart(pattern, bare)


class ToolOverrides(BaseModel):
    """A `[tools.NAME]` table of a policy file. A field that it leaves out keeps the tool's own value."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    effect: Annotated[Effect | None, BeforeValidator(lowered)] = None
    stable: bool | None = None
    untrusted: bool | None = None
    egress: bool | None = None
    aliases: dict[str, str] = {}
    idempotency_key: str | None = None
    screen: bool | None = None
    """False exempts the tool's results from quarantine."""

    @model_validator(mode="after")
    def _only_reads_are_stable(self) -> "ToolOverrides":
        if self.stable and self.effect in WRITES:
            raise ValueError(f'stable = true is for reads, and this tool has effect = "{self.effect}"')
        return self

    def _changes_to(self, earlier: "ToolOverrides | ToolSpec") -> dict[str, Any]:
        """The fields that this table changes in `earlier`."""
        fields = self.model_dump(exclude_none=True) | {"aliases": earlier.aliases | self.aliases}
        if isinstance(earlier, ToolSpec):
            fields.pop("screen", None)
            fields["effect_declared"] = earlier.effect_declared or self.effect is not None
        return fields | {"stable": False} if self.effect in WRITES else fields


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    allow: Names | None = None
    """If given, every other tool is denied."""
    deny: Names = ()
    allow_tainted: Names = ()
    """The destructive and egress tools that may still run after an untrusted result."""
    rules: Annotated[tuple[Rule, ...], BeforeValidator(as_list)] = ()
    tools: dict[str, ToolOverrides] = {}
    allow_also: tuple[Names, ...] = ()
    """Further allow lists, which come from joining policies with `|`. A tool must be on each."""

    @staticmethod
    def load(path: Path | str) -> "Policy":
        return validated(Policy, read_toml(Path(path)), path)

    def __or__(self, other: "Policy") -> "Policy":
        """Both policies at once: what either denies is denied, and `other`'s declarations win."""
        allows = [*self.allow_lists, *other.allow_lists]
        tools = {name: table for name, table in self.tools.items() if name not in other.tools}
        for name, table in other.tools.items():
            earlier = self.tools.get(name)
            tools[name] = earlier.model_copy(update=table._changes_to(earlier)) if earlier else table
        return Policy(
            allow=allows[0] if allows else None,
            allow_also=tuple(allows[1:]),
            deny=self.deny + other.deny,
            allow_tainted=self.allow_tainted + other.allow_tainted,
            rules=self.rules + other.rules,
            tools=tools,
        )

    @property
    def allow_lists(self) -> tuple[tuple[str, ...], ...]:
        return self.allow_also if self.allow is None else (self.allow, *self.allow_also)

    def declare(self, spec: ToolSpec) -> ToolSpec:
        """`spec` with the effects and aliases that this policy gives it."""
        for table in self._tables(spec.name) if self.tools else ():
            spec = replace(spec, **table._changes_to(spec))
        return replace(spec, stable=False) if spec.stable and spec.effect in WRITES else spec

    def declares(self, tool: str) -> bool:
        """Whether a table gives `tool` an effect."""
        return any(table.effect for table in self._tables(tool))

    def screens(self, tool: str) -> bool:
        """Whether the results of `tool` are checked for prompt injection."""
        said = [table.screen for table in self._tables(tool) if table.screen is not None]
        return said[-1] if said else True

    def permits(self, tool: str) -> bool:
        """Whether `tool` may be called at all."""
        return not names(self.deny, tool) and all(names(allowed, tool) for allowed in self.allow_lists)

    def permits_tainted(self, tool: str) -> bool:
        return names(self.allow_tainted, tool)

    def rules_for(self, tool: str) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if names(rule.tool, tool))

    def names_exactly(self, tool: str) -> bool:
        """Whether the policy has the tool's own name anywhere, and not just a glob for it."""
        ruled = (name for rule in self.rules for name in rule.tool)
        named = (*self.deny, *(self.allow or ()), *self.tools, *ruled)
        return tool.casefold() in map(str.casefold, named)

    def misspelt_name(self, tool: str, listed: Collection[str]) -> str | None:
        """A name in a restriction that matches none of the `listed` tools, and was probably meant for `tool`."""
        # The proxy distrusts undeclared tools anyway, so a misspelt `untrusted` matters only if a glob declares it.
        marked = (
            name
            for name, table in self.tools.items()
            if table.effect == "destructive" or table.egress or (table.untrusted and self.declares(tool))
        )
        for name in (*self.deny, *marked, *(name for rule in self.rules for name in rule.tool)):
            if _nearly_matches(name, tool) and not any(names((name,), one) for one in listed):
                return None if self.names_exactly(tool) else name
        return None

    def _tables(self, tool: str) -> list[ToolOverrides]:
        """The `[tools]` tables that apply to `tool`. Later ones win: globs come in their order, then exact names."""
        found = [pattern for pattern in self.tools if names((pattern,), tool)]
        found.sort(key=lambda pattern: (pattern.casefold() == tool.casefold(), pattern == tool))
        return [self.tools[pattern] for pattern in found]
