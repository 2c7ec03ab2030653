"""The guard-hop row, which keeps the original's format: each arm holds its own status."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from abrun.files import describe_invalid
from abrun.provenance import Statement
from abrun.report.check.status import status_faults, unlabelled_figures
from abrun.report.check.sums import follows

SCHEMA = "guard-hop-bench/1"
ARMS = ("guard_hop_overhead", "prompt_cache_preservation")
_ROUNDING = 0.0016
"""Rows hold milliseconds to three places, so what follows from them may be off in the last."""


# Each of these holds only what the gate needs, so that the original's rows fit them too.
class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Timed(_Strict):
    reps: PositiveInt
    direct_p50_ms: PositiveFloat
    gateway_p50_ms: PositiveFloat
    guard_hop_overhead_ms: float


class _Bounds(_Strict):
    floor: float
    ceil: float


class _Basis(_Strict):
    commit: Statement
    artifact: Statement
    decide_us: float | None = None
    clean_call_us: float | None = None


class _Projection(_Strict):
    calls_per_turn: int
    turns: PositiveInt
    per_turn_overhead_us: _Bounds
    per_session_overhead_ms: _Bounds
    per_session_hops_ms: float | None = None
    basis: _Basis


class _Reads(_Strict):
    cache_read_tokens: int


class _Cache(_Strict):
    direct: _Reads
    guarded: _Reads
    preserved: bool


def arms_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if isinstance(value, dict) and "status" in value}


def row_faults(row: Mapping[str, Any]) -> Iterator[str]:
    arms = arms_of(row)
    yield from (f"The arm {name} is missing, or has no status." for name in ARMS if name not in arms)
    yield from unlabelled_figures({key: row[key] for key in row if key not in ("schema", *arms)})
    for name, arm in arms.items():
        try:
            yield from list(status_faults(arm, name)) or _arm_faults(name, arm, row)
        except ValidationError as error:
            yield f"{name} is {arm['status']}, but lacks what that takes: {describe_invalid(_Strict, error)}"


def _arm_faults(name: str, arm: Mapping[str, Any], row: Mapping[str, Any]) -> Iterator[str]:
    if arm["status"] == "PROJECTED":
        yield from _projection_faults(name, _Projection.model_validate(arm), row)
    elif arm["status"] == "MEASURED" and name.endswith(ARMS[1]):
        cache = _Cache.model_validate(arm)
        kept = cache.guarded.cache_read_tokens >= cache.direct.cache_read_tokens
        yield from follows(f"{name}.preserved", cache.preserved, kept, "comparing its cache reads")
    elif arm["status"] == "MEASURED":
        timed = _Timed.model_validate(arm)
        stated, difference = timed.guard_hop_overhead_ms, timed.gateway_p50_ms - timed.direct_p50_ms
        how = "gateway_p50_ms - direct_p50_ms"
        yield from follows(f"{name}.guard_hop_overhead_ms", stated, difference, how, _ROUNDING)


def _projection_faults(name: str, arm: _Projection, row: Mapping[str, Any]) -> Iterator[str]:
    basis, per_turn = arm.basis, dict(arm.per_turn_overhead_us)
    if basis.decide_us is not None and basis.clean_call_us is not None:
        floor, ceil = sorted(us * arm.calls_per_turn for us in (basis.decide_us, basis.clean_call_us))
        bounds = {"floor": floor, "ceil": ceil}
        yield from follows(f"{name}.per_turn_overhead_us", per_turn, bounds, "its basis", _ROUNDING)
    stated = dict(arm.per_session_overhead_ms)
    session = {bound: us * arm.turns / 1000 for bound, us in per_turn.items()}
    yield from follows(f"{name}.per_session_overhead_ms", stated, session, "summing its turns", _ROUNDING)
    if arm.per_session_hops_ms is not None:
        hops = _Timed.model_validate(row.get(ARMS[0])).guard_hop_overhead_ms * arm.turns
        yield from follows(f"{name}.per_session_hops_ms", arm.per_session_hops_ms, hops, "the hop", _ROUNDING)
