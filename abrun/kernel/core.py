"""The kernel: middleware with five features ("levers"), listed in the order that a call meets them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast, get_args

from abrun.core.middleware import Execute, Middleware, Pipeline
from abrun.errors import unknown
from abrun.kernel.names import intended_tool
from abrun.kernel.quarantine import quarantined
from abrun.kernel.refusal import refusal_message
from abrun.kernel.repair import try_repair
from abrun.kernel.vdso import CacheKey, Tier, Vdso, cache_key
from abrun.schema.arguments import FRESH, parse, write
from abrun.tools.calls import Call, Mark, MarkKind, Result, Step
from abrun.tools.toolbox import CompiledTool, Toolbox, Tools

Lever = Literal["repair", "policy", "taint", "vdso", "quarantine"]
"""`taint` denies destructive and egress tools once an untrusted result was read. `vdso` is the cache."""
LEVERS: tuple[Lever, ...] = get_args(Lever)
_KNOWN_LEVERS = frozenset(LEVERS)


@dataclass(slots=True)
class Counters:
    repairs: int = 0
    refusals: int = 0
    """Invalid calls that could not be repaired."""
    denials: int = 0
    """By policy and by taint."""
    quarantines: int = 0
    hits: dict[Tier, int] = field(default_factory=lambda: {"pure": 0, "static": 0, "content": 0})


class Kernel(Middleware):
    """One episode's kernel. Each call that `before` or `admit` passes on must come back through `after`.

    `local` evaluates pure and static tools in process, so that even their first call needs no execution.
    """

    def __init__(
        self,
        tools: Toolbox | Tools,
        levers: Collection[Lever] = LEVERS,
        *,
        local: Callable[[Call], Result | None] | None = None,
        tainted: bool = False,
    ) -> None:
        super().__init__(tools if isinstance(tools, Toolbox) else Toolbox(tools))
        self.levers = frozenset(cast("Collection[Lever]", [levers] if isinstance(levers, str) else levers))
        for lever in self.levers - _KNOWN_LEVERS:
            raise unknown("lever", lever, LEVERS)
        self.counters = Counters()
        self.tainted = tainted
        self._local = local
        self._vdso = Vdso()

    def before(self, call: Call) -> Call | Result:
        call, fresh = _without_fresh(call) if FRESH in call.arguments else (call, False)
        entry = self.tools.entry(call.name)
        arguments = entry.valid(call.arguments) if entry else None
        is_clean = entry is not None and arguments is not None and not entry.aliases
        if not is_clean and "repair" in self.levers and (repaired := try_repair(self.tools, call, arguments)):
            self.counters.repairs += 1
            entry, arguments = self.tools.entry(repaired.name), repaired.arguments
            mark = Mark("repair", "; ".join(repaired.fixes))
            call = Call(repaired.name, repaired.text, call.id, (*call.marks, mark))
        if entry is None or arguments is None:
            return self._handle_invalid(call)
        return self._denial(call, entry, arguments) or self._from_cache(call, entry, arguments, fresh) or call

    def after(self, call: Call, result: Result) -> Result:
        entry = self.tools.entry(call.name)
        meant = entry or intended_tool(self.tools, call.name)
        if meant and meant.spec.untrusted:
            self.tainted = True
        withheld = self._quarantined(entry, result)
        self._close(call, None if withheld or result.is_error else result.content)
        if withheld is None:
            return result
        self.counters.quarantines += 1
        # A quarantined result is no error: the model would repeat a write that had in fact succeeded.
        return Result(withheld[0], result.is_error, (*result.marks, Mark("quarantine", withheld[1])))

    def admit(self, call: Call) -> Call:
        """Use in place of `before` for a call that has run already, and so can't be repaired or denied."""
        call = _without_fresh(call)[0] if FRESH in call.arguments else call
        entry = self.tools.entry(call.name)
        if entry is None or not entry.reads:
            self._vdso.start_write(call)
        elif "vdso" in self.levers:
            arguments = entry.valid(call.arguments)
            if arguments is not None and (key := cache_key(entry.spec, arguments)):
                self._vdso.start_read(call, key)
        return call

    def replay(self, call: Call, result: Result) -> Result:
        """`admit` and `after` at once. Returns what the model may read of `result`."""
        return self.after(self.admit(call), result)

    def taint(self) -> None:
        """Note that the model has read untrusted text that did not pass through this kernel."""
        self.tainted = True

    def forget(self) -> None:
        """Empty the cache, since the world may have changed. Reads that are running now won't be cached either."""
        self._vdso.forget()

    def user_message(self, text: str) -> None:
        self.forget()

    def run(self, call: Call, execute: Callable[[Call], Result | str]) -> Step:
        """Take a call through `before`, `execute` and `after`. Show the model `step.result`. Exceptions propagate."""
        return Pipeline(self).run(call, execute)

    async def arun(self, call: Call, execute: Execute) -> Step:
        """As `run`. Calls may overlap."""
        return await Pipeline(self).arun(call, execute)

    def _close(self, call: Call, to_cache: str | None) -> None:
        entry = self.tools.entry(call.name)
        if entry and entry.reads:
            self._vdso.finish_read(call, to_cache)
        else:
            self._vdso.finish_write(call)

    def _handle_invalid(self, call: Call) -> Call | Result:
        """Refuse an invalid call. With repair off it goes on to its tool, unless a lenient tool could dodge a rule."""
        entry = intended_tool(self.tools, call.name)
        if entry and (denial := self._denial(call, entry, None)):
            return denial
        restricted = bool(entry.rules) if entry else not self.tools.policy.permits(call.name)
        if "repair" in self.levers or (restricted and "policy" in self.levers):
            self.counters.refusals += 1
            return Result.error(refusal_message(self.tools, call)).marked("refusal")
        return self.admit(call)

    def _denial(self, call: Call, entry: CompiledTool, arguments: dict[str, Any] | None) -> Result | None:
        name = entry.spec.name
        if "policy" in self.levers:
            if not entry.permitted:
                return self._deny(call, "policy", f"{name} is not allowed. Do not call it again.")
            if entry.policy_mistakes:
                why = f"{name} can't run until the policy is corrected. {entry.policy_mistakes[0]}"
                return self._deny(call, "policy", why)
            for rule in entry.rules:
                if arguments is not None and (objection := entry.objection(rule, arguments)):
                    return self._deny(call, "policy", f"for {name}, {objection}. {rule.reason}".rstrip())
            # The audit uses an open toolbox for logs, whose tools had schemas that the log doesn't show.
            if entry.rules and not self.tools.open and (why := entry.unverified(arguments)):
                return self._deny(call, "policy", why)
        if self.tainted and entry.barred_by_taint and "taint" in self.levers:
            why = f"{name} is not allowed once untrusted content has been read. Do not call it again."
            return self._deny(call, "taint", why)
        return None

    def _from_cache(
        self, call: Call, entry: CompiledTool, arguments: dict[str, Any], fresh: bool
    ) -> Result | None:
        """The cached result. If there is none, the cache is told that the call starts to run."""
        if "vdso" not in self.levers:
            return None
        if not entry.reads:
            self._vdso.start_write(call)
        elif key := cache_key(entry.spec, arguments):
            if fresh:
                self._vdso.mark_stale(key)
            elif hit := self._lookup(call, entry, key):
                self.counters.hits[key[0]] += 1
                self.tainted |= entry.spec.untrusted
                return Result(hit.content, hit.is_error, (*call.marks, Mark("cache", key[0])))
            self._vdso.start_read(call, key)
        return None

    def _lookup(self, call: Call, entry: CompiledTool, key: CacheKey) -> Result | None:
        content = self._vdso.get(key)
        if content is not None:
            return Result(content)
        result = self._local(call) if self._local and key[0] != "content" else None
        if result is None or result.is_error or self._quarantined(entry, result):
            return None
        return result

    def _quarantined(self, entry: CompiledTool | None, result: Result) -> tuple[str, str] | None:
        screened = "quarantine" in self.levers and (entry is None or entry.screened)
        return quarantined(result.content) if screened else None

    def _deny(self, call: Call, by: MarkKind, why: str) -> Result:
        self.counters.denials += 1
        return replace(Result.error(f"Denied by policy: {why}"), marks=(*call.marks, Mark(by, why)))


def _without_fresh(call: Call) -> tuple[Call, bool]:
    """The call without its `_fak_fresh` argument, and whether it asks to bypass the cache."""
    try:
        arguments = parse(call.arguments)
    except ValueError:
        return call, True
    if not isinstance(arguments, dict) or FRESH not in arguments:
        return call, True  # The argument may be inside a wrapper, and a needless execution is harmless.
    fresh = arguments.pop(FRESH) not in (False, None, "false")
    return replace(call, arguments=write(arguments)), fresh
