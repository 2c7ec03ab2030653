"""What `abrun check` says of each file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from abrun.report.render.terminal import print_lines, styled

SHOWN_FAULTS = 20
_STYLES = {"ok": "good", "REFUSED": "bad", "skipped": "warn"}


@dataclass(frozen=True)
class CheckedFile:
    path: Path
    status: Literal["ok", "REFUSED", "skipped"]
    note: str = ""
    faults: Sequence[str] = ()


def print_checked(files: Iterable[CheckedFile]) -> bool:
    """Whether something passed and nothing was refused."""
    counts: Counter[str] = Counter()
    for checked in files:
        counts[checked.status] += 1
        said = f"{checked.path}: {checked.note}" if checked.note else str(checked.path)
        faults = [*checked.faults[:SHOWN_FAULTS]]
        if rest := len(checked.faults) - len(faults):
            faults.append(f"and {rest:,} more")
        status = styled(f"{checked.status:8}", _STYLES[checked.status])
        print_lines([status + styled(said), *(styled(f"        - {fault}") for fault in faults)])
    print_lines([f"{counts['ok']:,} passed, {counts['REFUSED']:,} refused, {counts['skipped']:,} skipped."])
    if not counts["ok"] and not counts["REFUSED"]:
        print_lines(["No result of abrun's was found, so nothing was checked."])
    return counts["ok"] > 0 and not counts["REFUSED"]
