"""The fak kernel, which repairs, denies, caches and quarantines tool calls. It has no I/O and no global state."""

from abrun.kernel.core import LEVERS, Counters, Kernel, Lever
from abrun.kernel.quarantine import quarantined, screen
from abrun.kernel.repair import Repaired, repair_call
from abrun.schema.arguments import FRESH

__all__ = [
    "FRESH",
    "LEVERS",
    "Counters",
    "Kernel",
    "Lever",
    "Repaired",
    "quarantined",
    "repair_call",
    "screen",
]
