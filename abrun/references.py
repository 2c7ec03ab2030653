"""How an experiment names a task, an injector or an arm: built in, in a file, or as a Python object."""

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


def plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")
