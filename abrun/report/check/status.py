"""Each figure has a status; PENDING has no number, MEASURED a disclosure, and PROJECTED a basis."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from abrun.provenance import Measured, Pending, Projected

_STATEMENTS = {
    model.model_fields["status"].default: [name for name in model.model_fields if name != "status"]
    for model in (Measured, Projected, Pending)
}
# Digits that stand alone or before a unit. Those in a name, as in gemini-2.5-flash or p50, are no figure.
_FIGURE = re.compile(r"(?:^|(?<=[\s(\[=:~≈<>$€£\"']))[-+−±]?\.?\d[\d.,]*")
_ONLY_FIGURE = re.compile(r"\W*\d[\d.,]*(e[-+]?\d+)?\s*\S{0,7}\s*")


def provenance_faults(data: Mapping[str, Any]) -> Iterator[str]:
    """Of a file with a top-level `provenance`: one for the whole file, or one for each key."""
    provenance = data.get("provenance")
    content = {key: value for key, value in data.items() if key not in ("schema", "provenance")}
    if not isinstance(provenance, dict) or not provenance:
        yield "It has no provenance, so its figures have no status."
    elif "status" in provenance or not all(isinstance(entry, dict) for entry in provenance.values()):
        yield from status_faults(provenance, "provenance")
        if provenance.get("status") == "PENDING":
            yield from _pending_numbers(content, "")
    else:
        for key, entry in provenance.items():
            yield from status_faults(entry, f"provenance.{key}")
            if entry.get("status") == "PENDING":
                yield from _pending_numbers(content.get(key), key)
        yield from unlabelled_figures({key: content[key] for key in content if key not in provenance})


def unlabelled_figures(content: Mapping[str, Any]) -> Iterator[str]:
    for key, value in content.items():
        if any(_is_figure(leaf) for _, leaf in _leaves(value, key)):
            yield f"{key} holds a figure with no status."


def status_faults(entry: Mapping[str, Any], where: str) -> Iterator[str]:
    status = entry.get("status")
    if not isinstance(status, str) or status not in _STATEMENTS:
        found = "no status" if status is None else f"the unknown status {status!r}"
        yield f"{where} has {found}. It must be one of {', '.join(_STATEMENTS)}."
        return
    for name in _STATEMENTS[status]:
        if not _is_stated(entry.get(name)):
            yield f"{where} is {status}, but its {name} is missing or blank."
    if status == "PENDING":
        command = entry.get("reproduce")
        is_command = isinstance(command, str) and not _is_figure(command)  # Its options may be numbers.
        yield from _pending_numbers({**entry, "reproduce": None} if is_command else entry, where)


def _is_stated(value: object) -> bool:
    """Whether it is text with a word in it, or a record of such texts."""
    if isinstance(value, dict):
        return any(map(_is_stated, value.values()))
    return isinstance(value, str) and any(map(str.isalnum, value))


def _pending_numbers(value: object, where: str) -> Iterator[str]:
    for place, leaf in _leaves(value, where):
        found = _FIGURE.search(leaf) if isinstance(leaf, str) else None
        if found or _is_figure(leaf):
            yield f"{place} is PENDING, but carries the number {found[0].rstrip('.,') if found else leaf}."


def _is_figure(leaf: object) -> bool:
    if isinstance(leaf, str):
        return len(leaf) < 40 and _ONLY_FIGURE.fullmatch(leaf) is not None
    return isinstance(leaf, int | float) and not isinstance(leaf, bool)


def _leaves(value: object, where: str) -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict | list):
        yield where, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, f"{where}.{key}" if where else str(key))
