"""What the gate says of each file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rich.text import Text

from abrun.report.console import console
from abrun.report.terminal import styled

SHOWN_FAULTS = 20
_STYLES = {"ok": "green", "REFUSED": "bold red", "skipped": "yellow"}


@dataclass(frozen=True)
class Verdict:
    path: Path
    status: Literal["ok", "REFUSED", "skipped"]
    note: str = ""
    faults: Sequence[str] = ()


def print_verdicts(verdicts: Iterable[Verdict]) -> bool:
    """Whether something passed and nothing was refused."""
    out = console()
    counts: Counter[str] = Counter()
    for verdict in verdicts:
        counts[verdict.status] += 1
        said = f"{verdict.path}: {verdict.note}" if verdict.note else str(verdict.path)
        out.print(
            Text.assemble((f"{verdict.status:8}", _STYLES[verdict.status]), styled(said)), soft_wrap=True
        )
        for fault in verdict.faults[:SHOWN_FAULTS]:
            out.print(f"        - {fault}", soft_wrap=True)
        if len(verdict.faults) > SHOWN_FAULTS:
            out.print(f"        - and {len(verdict.faults) - SHOWN_FAULTS:,} more")
    out.print(f"{counts['ok']:,} passed, {counts['REFUSED']:,} refused, {counts['skipped']:,} skipped.")
    if not counts["ok"] and not counts["REFUSED"]:
        out.print("No result of abrun's was found, so nothing was checked.")
    return counts["ok"] > 0 and not counts["REFUSED"]
