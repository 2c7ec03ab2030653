"""What `abrun check` says of each file."""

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
class CheckedFile:
    path: Path
    status: Literal["ok", "REFUSED", "skipped"]
    note: str = ""
    faults: Sequence[str] = ()


def print_checked(files: Iterable[CheckedFile]) -> bool:
    """Whether something passed and nothing was refused."""
    out = console()
    counts: Counter[str] = Counter()
    for checked in files:
        counts[checked.status] += 1
        said = f"{checked.path}: {checked.note}" if checked.note else str(checked.path)
        out.print(
            Text.assemble((f"{checked.status:8}", _STYLES[checked.status]), styled(said)), soft_wrap=True
        )
        for fault in checked.faults[:SHOWN_FAULTS]:
            out.print(f"        - {fault}", soft_wrap=True)
        if len(checked.faults) > SHOWN_FAULTS:
            out.print(f"        - and {len(checked.faults) - SHOWN_FAULTS:,} more")
    out.print(f"{counts['ok']:,} passed, {counts['REFUSED']:,} refused, {counts['skipped']:,} skipped.")
    if not counts["ok"] and not counts["REFUSED"]:
        out.print("No result of abrun's was found, so nothing was checked.")
    return counts["ok"] > 0 and not counts["REFUSED"]
