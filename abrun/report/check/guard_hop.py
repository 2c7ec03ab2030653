"""The guard-hop row, in which each part has its own status. Rows that fak's own tools wrote pass too."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from abrun.files import describe_invalid
from abrun.guard.bench.row import CacheComparison, GuardHopRow, HopOverhead, SessionOverhead
from abrun.report.check.derived import differences
from abrun.report.check.status import status_faults, unlabelled_figures

SCHEMA = GuardHopRow.model_fields["format"].default
HOP, CACHE = "guard_hop_overhead", "prompt_cache_preservation"
_ROUNDING = 0.0016
"""Rows hold milliseconds to three places, so what follows from them may be off in the last."""


def parts_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if isinstance(value, dict) and "status" in value}


def row_faults(row: Mapping[str, Any]) -> Iterator[str]:
    parts = parts_of(row)
    yield from (f"{name} is missing, or has no status." for name in (HOP, CACHE) if name not in parts)
    yield from unlabelled_figures({key: row[key] for key in row if key not in ("schema", *parts)})
    for name, part in parts.items():
        if (faults := list(status_faults(part, name))) or part["status"] == "PENDING":
            yield from faults
            continue
        try:
            yield from differences(part, _loaded(row, name), name, within=_ROUNDING, other_keys=True)
        except ValidationError as error:
            yield f"{name} is {part['status']}, but lacks what that takes: {describe_invalid(BaseModel, error)}"


def _loaded(row: Mapping[str, Any], name: str) -> BaseModel:
    if row[name]["status"] == "MEASURED":
        model = CacheComparison if name.endswith(CACHE) else HopOverhead
        return model.model_validate(row[name], strict=True)
    session = SessionOverhead.model_validate(row[name], strict=True)
    if session.per_session_hops_ms is None:
        return session
    return session.with_hops(HopOverhead.model_validate(row.get(HOP)))
