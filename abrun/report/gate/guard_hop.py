"""The guard-hop row, which keeps the original's format: each arm holds its own status."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from abrun.files import describe_invalid
from abrun.provenance import Statement
from abrun.report.gate.status import status_faults, unlabelled_figures
from abrun.report.gate.sums import follows

SCHEMA = "guard-hop-bench/1"
ARMS = ("guard_hop_overhead", "prompt_cache_preservation")
_ROUNDING = 0.006
"""Rows hold rounded figures, so what follows from them is off in the last place."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Timed(_Strict):
    reps: int
    direct_p50_ms: float
    gateway_p50_ms: float
    guard_hop_overhead_ms: float


class _Bounds(_Strict):
    floor: float
    ceil: float


class _Projection(_Strict):
    calls_per_turn: int
    turns: int
    per_turn_overhead_us: _Bounds
    per_session_overhead_ms: _Bounds


class _Basis(_Strict):
    commit: Statement
    artifact: Statement


class _Based(_Strict):
    basis: _Basis


def row_faults(row: Mapping[str, Any]) -> Iterator[str]:
    arms = [key for key, value in row.items() if isinstance(value, dict) and "status" in value]
    yield from unlabelled_figures({key: row[key] for key in row if key not in ("schema", *arms, *ARMS)})
    for name in dict.fromkeys([*ARMS, *arms]):
        arm = row.get(name)
        if not isinstance(arm, dict):
            yield f"The arm {name} is missing, or has no status."
            continue
        try:
            yield from list(status_faults(arm, name)) or _arm_faults(name, arm)
        except ValidationError as error:
            yield f"{name} is {arm['status']}, but lacks what that takes: {describe_invalid(_Strict, error)}"


def _arm_faults(name: str, arm: Mapping[str, Any]) -> Iterator[str]:
    if arm["status"] == "PROJECTED":
        _Based.model_validate(arm)
    if name != ARMS[0]:
        return
    if arm["status"] == "MEASURED":
        timed = _Timed.model_validate(arm)
        difference = timed.gateway_p50_ms - timed.direct_p50_ms
        how = "gateway_p50_ms - direct_p50_ms"
        yield from follows(
            f"{name}.guard_hop_overhead_ms", timed.guard_hop_overhead_ms, difference, how, 0.0016
        )
    elif arm["status"] == "PROJECTED":
        projected = _Projection.model_validate(arm)
        session = {bound: us * projected.turns / 1000 for bound, us in projected.per_turn_overhead_us}
        stated = dict(projected.per_session_overhead_ms)
        yield from follows(f"{name}.per_session_overhead_ms", stated, session, "turns × per turn", _ROUNDING)
