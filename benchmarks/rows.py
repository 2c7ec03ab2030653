"""What a benchmark reports: one figure beside the peer's from the same run, and the target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: str = ""
    met: bool | None = None
    """None where the figure has no target."""
