"""What the gateway keeps from one request to the next: its memory of conversations, and its counters."""

from collections.abc import Callable
from dataclasses import dataclass, field

from abrun.guard.metrics import Decision, Metrics
from abrun.guard.threads import Threads
from abrun.proxy.memory import Memory

_MAX_WARNINGS = 1000


@dataclass
class GatewayState:
    threads: Threads
    serve_inline: bool
    told: Callable[[Decision, str], None] | None
    warned: Callable[[str], None] | None
    metrics: Metrics = field(default_factory=Metrics)
    memory: Memory = field(default_factory=lambda: Memory(shared=True))
    harmless: set[int] = field(default_factory=set)
    """The hashes of the results that passed the screen."""
    _warnings: set[str] = field(default_factory=set)

    def count(self, decision: Decision, tool: str) -> None:
        self.metrics.decisions[decision].inc()
        if decision == "served":
            self.metrics.served_inline.inc()
        if self.told and decision != "allow":
            self.told(decision, tool)

    def warn(self, problem: str) -> None:
        if self.warned and problem not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(problem)
            self.warned(problem)
