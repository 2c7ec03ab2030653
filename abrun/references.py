"""How an experiment names a task, an injector or an arm: built in, in a file, or as a Python object."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

FROM_PYTHON = "python:"


def split_reference(reference: str) -> tuple[str, str] | None:
    """The file and the name in it, or None where `reference` names no file."""
    file, _, name = reference.rpartition(":")
    if file.lower().endswith(".py"):
        return file, name
    return (reference, "") if reference.lower().endswith(".py") else None


def names_a_function(judge: str | None) -> bool:
    return bool(judge and (split_reference(judge) or judge.startswith(FROM_PYTHON)))


def label(reference: str) -> str:
    """The short name under which results show it."""
    if found := split_reference(reference):
        return found[1] or Path(found[0]).stem
    return reference.removeprefix(FROM_PYTHON) if reference.startswith(FROM_PYTHON) else plain(reference)


def labels(names: Sequence[str]) -> list[str]:
    """The names, with `#2`, `#3`… on repeats, as in an A/A comparison."""
    seen: Counter[str] = Counter()
    labelled = []
    for name in names:
        seen[name] += 1
        labelled.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return labelled


def split_cell(cell: str, faults: Iterable[str]) -> tuple[str, str]:
    """A scan's label `fault@row` as its two parts. A fault's own label may hold an `@`."""
    fault = max((name for name in faults if cell.startswith(f"{name}@")), key=len)
    return fault, cell[len(fault) + 1 :]


def plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")
