"""One episode's calls through the kernel, with the recorded results standing in for the tools."""

from abrun.core.episode import Turn
from abrun.errors import InvalidCall, UsageError
from abrun.kernel import Kernel
from abrun.tools.calls import Call, Mark, Result, Step
from abrun.traces.audit.known_tools import JudgedTool, KnownTools
from abrun.traces.audit.result import Finding, WorstEpisode
from abrun.traces.audit.sums import AuditSums, ToolSums
from abrun.traces.readers.logged import LoggedEpisode, identity

_NO_RESULT = Result("", is_error=True)
# How Claude Code records its own check of a call, and its own answer to a second read of a file.
_REJECTED = (
    "<tool_use_error>InputValidationError",
    "InputValidationError",
    "<tool_use_error>Error: No such tool",
)
_UNCHANGED = "File unchanged since last read"
_FINDINGS = 8
_EXCERPT = 200


class EpisodeCount:
    """Adds an episode to the audit's sums, a few turns at a time."""

    def __init__(self, logged: LoggedEpisode, known: KnownTools, total: AuditSums) -> None:
        self.known, self._total = known, total
        self._logs_its_checks = logged.format == "claude-code"
        self._kernel = Kernel(known.toolbox)
        self._tools: dict[str, tuple[JudgedTool, ToolSums]] = {}
        self._reads: dict[int, tuple[int, int | None, bool]] = {}
        self._since_write: dict[int, int] = {}
        """The calls since the last write that was declared as one, each with its latest turn."""
        self._failed_writes: set[int] = set()
        self._failed_tools: set[str] = set()
        self._open_errors: dict[str, list[int]] = {}
        self._findings: list[tuple[int, str, Step]] = []
        self._user_turn = 0
        """The turn that answered the user's latest message. No result from before it can be served."""
        self._last: tuple[Call | None, int] = None, 0
        self.turns = self.calls = self.addressable = self.undecided = self.repeats = self.wasted = 0
        self.shared_turns = logged.shared_turns
        if self.shared_turns:  # The kernel must see these turns too, but they are counted elsewhere.
            self._total = AuditSums()
            self.add(logged.episode.turns[: self.shared_turns])
            self._total, self._tools, self._open_errors, self._findings = total, {}, {}, []
            self.calls = self.addressable = self.undecided = self.repeats = self.wasted = 0

    def add(self, turns: list[Turn]) -> None:
        total = self._total
        for turn in turns:
            self.turns += 1
            if turn.user is not None:  # Time has passed, and the user may have changed the world.
                self._user_turn = self.turns
                self._kernel.forget()
            if turn.usage is not None and total.usage.add(turn.served_model, turn.usage):
                total.models.add(turn.served_model)
            if turn.steps:
                before = self.addressable
                for step in turn.steps:
                    self._add_step(step)
                self.calls += len(turn.steps)
                if self.addressable - before == len(turn.steps):
                    total.addressable_turns += 1
                    if turn.usage is not None:
                        total.addressable_usage.add(turn.served_model, turn.usage)

    def as_worst(self, logged: LoggedEpisode) -> WorstEpisode:
        findings = [
            Finding(
                turn=turn,
                tool=step.call.name,
                what=what,
                arguments=step.call.arguments[:_EXCERPT],
                result=(step.result or _NO_RESULT).content[:_EXCERPT],
            )
            for turn, what, step in self._findings
        ]
        return WorstEpisode(
            file=str(logged.path),
            position=logged.position,
            turns=self.turns,
            calls=self.calls,
            wasted_calls=self.wasted,
            findings=findings,
        )

    def _add_step(self, step: Step) -> None:
        call, result, kernel = step.call, step.result, self._kernel
        outcome = kernel.before(call)
        if isinstance(outcome, Call):
            shown = kernel.after(outcome, result or _NO_RESULT)
            name = outcome.name
        else:  # The kernel would have answered. The call ran all the same, so it may taint or write.
            unchanged = result and not outcome.is_error and result.content.startswith(_UNCHANGED)
            shown = kernel.replay(call, Result(outcome.content) if unchanged else result or _NO_RESULT)
            name = call.name
        tool, sums = self._tools.get(name) or self._first_call_to(name)
        sums["calls"] += 1
        if tool.checked:
            sums["schema_checked"] += 1
        elif self._logs_its_checks and result is not None:
            sums["log_checked"] += 1
        if shown.marks:
            sums["withheld_results"] += 1

        waste = saving = ""
        if outcome.marks or (self._logs_its_checks and result is not None and result.is_error):
            waste, saving = self._add_outcome(step, outcome, tool, sums)
        repeats = self.repeats
        if tool.role == "read":
            repeat, servable = self._add_read(name, step, sums)
            waste, saving = repeat or waste, saving or ("addressable_repeats" if servable else "")
        elif tool.role == "write":
            waste = self._add_write(name, step, sums) or waste
        elif tool.role == "pure":
            sums["pure_calls"] += 1
            saving = saving or ("" if step.failed else "addressable_pure")

        undecided = False
        if (earlier := self._possible_repeat(name, call, tool)) and self.repeats == repeats:
            sums["possible_repeats"] += 1
            undecided = earlier >= self._user_turn
        if not tool.checked and not _succeeded(step):
            undecided = undecided or not self._logs_its_checks or _rejected(result)

        if result is None:
            sums["unanswered_calls"] += 1
        elif result.unclear:
            sums["unclear_results"] += 1
        elif result.is_error:
            sums["errors"] += 1
            self._open_errors.setdefault(name, []).append(self.turns)
            waste = waste or "error"
        elif name in self._open_errors:
            self._recover(name, sums)
        if saving and not _denied(outcome.marks):
            sums[saving] += 1
            self.addressable += 1
        elif undecided:
            sums["undecided_calls"] += 1
            self.undecided += 1
        if waste:
            sums["wasted_calls"] += 1
            self.wasted += 1
            if len(self._findings) < _FINDINGS:
                self._findings.append((self.turns, waste, step))

    def _first_call_to(self, name: str) -> tuple[JudgedTool, ToolSums]:
        tool = self.known.tool(name)
        self._tools[name] = met = (tool, self._total.sums_of(name, tool))
        return met

    def _add_outcome(
        self, step: Step, outcome: Call | Result, tool: JudgedTool, sums: ToolSums
    ) -> tuple[str, str]:
        """Count what the kernel did. Returns what was wrong with the call, and how it was addressable."""
        result = step.result
        kinds = {mark.kind for mark in outcome.marks}
        if _denied(outcome.marks):
            sums["denied_calls"] += 1
            self._check_rules(step.call)
        if "cache" in kinds and isinstance(outcome, Result):
            sums["cache_hits"] += 1
            if result and not result.content.startswith(_UNCHANGED):
                sums["stale_cache_hits"] += result.content != outcome.content
        succeeded = result is not None and not result.is_error
        # With no schema, only a call that also failed is known to be invalid: its tool may take free text.
        # Claude Code adds arguments to a call that it has accepted, so there too.
        judged = tool.checked and not (self._logs_its_checks and self.known.schemas == "log")
        invalid = bool(kinds) and (judged or not succeeded) and not self._is_valid(step.call)
        if not invalid and not (self._logs_its_checks and _rejected(result)):
            return "", ""
        sums["invalid_calls"] += 1
        if "repair" not in kinds:
            return "invalid call", ""
        sums["repairable_calls"] += 1
        # Where the tool took the call as it was, a repair wins nothing.
        return "invalid call, repairable", "" if succeeded else "addressable_repairs"

    def _check_rules(self, call: Call) -> None:
        """With no schema, only a call can show that a rule's argument is misspelt."""
        entry, arguments = self.known.toolbox.entry(call.name), call.args
        for rule in entry.rules if entry else ():
            if (
                entry
                and not rule.objection(entry.spec, arguments)
                and (why := entry.objection(rule, arguments))
            ):
                raise UsageError(f"For {call.name}, {why}.")

    def _possible_repeat(self, name: str, call: Call, tool: JudgedTool) -> int:
        """The turn of the call that this one repeats if every undeclared tool is a read, or 0."""
        if tool.declared and tool.role != "read":
            if tool.role == "write":
                self._since_write.clear()
            return 0
        key = self._identity(name, call)
        earlier, self._since_write[key] = self._since_write.get(key, 0), self.turns
        return earlier

    def _identity(self, name: str, call: Call) -> int:
        if self._last[0] is not call:
            self._last = call, identity(name, call)
        return self._last[1]

    def _is_valid(self, call: Call) -> bool:
        try:
            self.known.toolbox.check(call)
        except InvalidCall:
            return False
        return True

    def _add_read(self, name: str, step: Step, sums: ToolSums) -> tuple[str, bool]:
        """Returns the kind of repeat, if it is one, and whether the earlier result would have done."""
        key, result = self._identity(name, step.call), step.result
        # A hash, since a session that never writes would otherwise keep all that it read.
        digest = None if result is None or result.content.startswith(_UNCHANGED) else hash(result.content)
        earlier = self._reads.get(key)
        if earlier is None:
            self._reads[key] = (self.turns, digest, step.failed)
            return "", False
        turn, previous, had_failed = earlier
        self._reads[key] = (self.turns, previous if digest is None else digest, step.failed)
        self.repeats += 1
        sums["repeated_reads"] += 1
        sums["repeats_within_turn" if turn == self.turns else "repeats_across_turns"] += 1
        if digest is None or previous is None:
            return "repeated read", False
        if digest != previous:
            sums["stale_repeats"] += 1
            recovered = had_failed and _succeeded(step)
            return "" if recovered else "repeated read, stale", False
        return "repeated read", not step.failed and turn >= self._user_turn

    def _add_write(self, name: str, step: Step, sums: ToolSums) -> str:
        self._reads.clear()
        if name not in self._failed_tools and not step.failed:
            return ""
        key = self._identity(name, step.call)
        repeated = key in self._failed_writes
        if step.failed:
            self._failed_tools.add(name)
            self._failed_writes.add(key)
        sums["repeated_failed_writes"] += repeated
        sums["recovered_writes"] += repeated and _succeeded(step)
        return "write that failed again" if repeated and step.failed else ""

    def _recover(self, name: str, sums: ToolSums) -> None:
        turns = self._open_errors[name]
        if turns[0] == self.turns:  # The model had not seen these errors when it made this call.
            return
        for turn in turns:
            if turn < self.turns:
                sums["recovered_errors"] += 1
                sums["recovery_turns"] += self.turns - turn
                self._total.recovery[self.turns - turn] += 1
        turns[:] = [turn for turn in turns if turn == self.turns]
        if not turns:
            del self._open_errors[name]


def _succeeded(step: Step) -> bool:
    return step.result is not None and not (step.result.is_error or step.result.unclear)


def _rejected(result: Result | None) -> bool:
    return result is not None and result.is_error and result.content.startswith(_REJECTED)


def _denied(marks: tuple[Mark, ...]) -> bool:
    return bool(marks) and any(mark.kind in ("policy", "taint") for mark in marks)
