"""Which effects and schemas an episode is judged by."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from abrun.errors import UsageError
from abrun.schema.spelling import misspelling_of, one_typo_apart
from abrun.tools.policy import Policy, names
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox
from abrun.traces.audit.schemas import load_tools, specs_from, tools_beside
from abrun.traces.presets import PRESETS, load_policy, preset
from abrun.traces.readers.logged import LoggedEpisode
from abrun.traces.readers.transcript import as_text

Role = Literal["read", "pure", "write", "aside"]
# A policy can only call these reads, since they empty no cache. But they look nothing up in the agent's
# world, so a second one is not a repeated read.
_ASIDES = {
    *("think", "transfer_to_human_agents"),
    *("TodoWrite", "TodoRead", "WebFetch", "WebSearch", "ToolSearch", "ExitPlanMode", "AskUserQuestion"),
    *("update_plan", "request_user_input", "web_fetch", "google_web_search", "write_todos", "ask_user"),
}
_OPENINGS = {
    "# airline agent policy": "tau-airline",
    "# retail agent policy": "tau-retail",
    "# telecom agent policy": "tau-telecom",
    "you are claude code": "claude-code",
}
_MAX_KEPT = 256


@dataclass(frozen=True, slots=True)
class JudgedTool:
    spec: ToolSpec
    role: Role
    declared: bool
    checked: bool
    """A schema, or a complete list of tools, decides whether its calls are valid."""


@dataclass(slots=True)
class KnownTools:
    toolbox: Toolbox
    preset: str | None
    schemas: str | None
    own_effects: bool
    _tools: dict[str, JudgedTool] = field(default_factory=dict)

    def tool(self, name: str) -> JudgedTool:
        return self._tools.get(name) or self._tools.setdefault(name, self._describe(name))

    def _describe(self, name: str) -> JudgedTool:
        listed, policy = self.toolbox.get(name), self.toolbox.policy
        spec = listed or policy.declare(ToolSpec(name))
        role: Role = "write"
        if spec.effect in ("pure", "static"):
            role = "pure"
        elif spec.effect == "read":
            role = "aside" if self.preset and name in _ASIDES and not spec.stable else "read"
        declared = policy.declares(name) or (self.own_effects and listed is not None)
        return JudgedTool(spec, role, declared, listed is None or listed.parameters is not None)


class ToolFinder:
    """Schemas come from the log, else from `--tools`, else from a file of tools beside the log."""

    def __init__(self, policy: str | Path | None, tool_files: Sequence[Path]) -> None:
        self._policy = Policy() if policy is None else load_policy(policy)
        named = str(policy).lower()
        self._named_preset = named if named in PRESETS and self._policy is preset(named) else None
        self._tool_files = {path.resolve() for path in tool_files}
        self._given = [spec for path in tool_files for spec in load_tools(path)]
        self._given_names = {spec.name for spec in self._given}
        self._given_label = ", ".join(map(str, tool_files))
        self._log: Path | None = None
        self._beside: dict[Path, list[ToolSpec]] = {}
        self._made: dict[Hashable, KnownTools] = {}

    def start_log(self, log: Path) -> None:
        """Call before `of`, for each log."""
        if self._log is None or log.parent != self._log.parent:
            self._beside = tools_beside(log.parent)
        self._log = log

    def holds_only_tools(self, path: Path) -> bool:
        return path in self._beside or path.resolve() in self._tool_files

    def of(self, logged: LoggedEpisode) -> KnownTools:
        name = self._named_preset or _preset_for(logged)
        if specs := logged.specs:
            return self._known((name, repr(specs)), name, "log", lambda: specs, own_effects=True)
        if logged.tools:
            key = name, as_text(logged.tools), logged.more_tools
            if key in self._made:
                return self._made[key]
            if offered := specs_from(logged.tools, logged.wire):
                return self._known(key, name, "log", lambda: offered, open=logged.more_tools)
        if self._given:
            # A coding agent's tools vary by session, and a list that fits none of the calls is another agent's.
            steps = logged.episode.steps
            whole = logged.format not in PRESETS and any(
                s.call.name in self._given_names or s.failed for s in steps
            )
            return self._known((name, whole), name, self._given_label, lambda: self._given, open=not whole)
        if logged.format not in PRESETS and (beside := self._best_beside(logged)):
            return self._known((name, beside[0]), name, str(beside[0]), lambda: beside[1], open=True)
        return self._known((name, None), name, None, list, open=True)

    def check_names(self, tools: Collection[str]) -> None:
        """A policy may name tools that these logs lack, but not misspell one that they have."""
        policy = self._policy
        for pattern in (*policy.deny, *(tool for rule in policy.rules for tool in rule.tool)):
            named = any(names((pattern,), tool) for tool in tools)
            slip = next((tool for tool in sorted(tools) if one_typo_apart(pattern, tool)), None)
            if not named and (near := slip or misspelling_of(pattern, sorted(tools))):
                raise UsageError(f"The policy names '{pattern}', which is no tool. Did you mean '{near}'?")

    def _best_beside(self, logged: LoggedEpisode) -> tuple[Path, list[ToolSpec]] | None:
        candidates = self._beside
        if not candidates:
            return None
        called = {step.call.name for step in logged.episode.steps}
        covered = {path: sum(spec.name in called for spec in specs) for path, specs in candidates.items()}
        best = max(covered, key=covered.__getitem__)
        return (best, candidates[best]) if 2 * covered[best] >= len(called) else None

    def _known(
        self,
        key: Hashable,
        name: str | None,
        schemas: str | None,
        specs: Callable[[], Sequence[ToolSpec]],
        *,
        open: bool = False,
        own_effects: bool = False,
    ) -> KnownTools:
        if key not in self._made:
            if len(self._made) >= _MAX_KEPT:
                self._made.clear()
            toolbox = Toolbox(specs(), self._policy_with(name), open=open)
            if mistakes := toolbox.policy_mistakes():
                raise UsageError(" ".join(mistakes[:5]))
            self._made[key] = KnownTools(toolbox, name, schemas, own_effects)
        return self._made[key]

    def _policy_with(self, name: str | None) -> Policy:
        """The user's policy, and the preset for the tools that it gives no effect."""
        if name is None or name == self._named_preset:
            return self._policy
        tables = {
            tool: table for tool, table in preset(name).tools.items() if not self._policy.declares(tool)
        }
        return Policy(tools=tables) | self._policy


def _preset_for(logged: LoggedEpisode) -> str | None:
    if logged.format in (*PRESETS, "abrun"):
        return logged.format if logged.format in PRESETS else None
    if logged.domain:
        name = f"tau-{logged.domain.lower().replace('_', '-').partition('-')[0]}"
        return name if name in PRESETS else None
    name_in_prompt = _preset_in(logged.episode.system[:2000])
    if name_in_prompt or logged.format not in ("tau-bench", "tau2"):
        return name_in_prompt
    called = frozenset(step.call.name for step in logged.episode.steps)
    return _preset_declaring_most(called)


@lru_cache(maxsize=64)
def _preset_in(system: str) -> str | None:
    lower = system.lower()
    return next((name for opening, name in _OPENINGS.items() if opening in lower), None)


@lru_cache(maxsize=1024)
def _preset_declaring_most(called: frozenset[str]) -> str:
    domains = (name for name in PRESETS if name.startswith("tau-"))
    return max(domains, key=lambda name: sum(map(preset(name).declares, called)))
