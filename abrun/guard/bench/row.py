"""What `abrun bench guard-hop` writes.

The row has the format of fak's own benchmark, in which each part has its own status. `abrun check` reads
fak's rows too, so the fields that only abrun writes are optional.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from abrun.provenance import Measured, Pending, Statement


class HopOverhead(Measured):
    reps: PositiveInt
    request_bytes: int | None = None
    direct_p50_ms: PositiveFloat
    gateway_p50_ms: PositiveFloat
    guard_hop_overhead_ms: float = 0
    low_ms: float | None = None
    high_ms: float | None = None
    """A 95% bootstrap interval over the rounds. It leaves out how the machine varies between runs."""

    @model_validator(mode="after")
    def _derive(self) -> Self:
        self.guard_hop_overhead_ms = round(self.gateway_p50_ms - self.direct_p50_ms, 3)
        return self


class FloorAndCeiling(BaseModel):
    floor: float
    ceil: float


class KernelBasis(BaseModel):
    commit: Statement
    artifact: Statement
    decide_us: float | None = None
    clean_call_us: float | None = None


class SessionOverhead(BaseModel):
    status: Literal["PROJECTED"] = "PROJECTED"
    calls_per_turn: int
    turns: PositiveInt
    per_turn_overhead_us: FloorAndCeiling = FloorAndCeiling(floor=0, ceil=0)
    per_session_overhead_ms: FloorAndCeiling = FloorAndCeiling(floor=0, ceil=0)
    """The kernel's share alone: from deciding a call, to deciding it and admitting its result."""
    per_session_hops_ms: float | None = None
    basis: KernelBasis

    @model_validator(mode="after")
    def _derive(self) -> Self:
        if self.basis.decide_us is not None and self.basis.clean_call_us is not None:
            times = sorted((self.basis.decide_us, self.basis.clean_call_us))
            floor, ceil = (round(us * self.calls_per_turn, 3) for us in times)
        else:
            floor, ceil = self.per_turn_overhead_us.floor, self.per_turn_overhead_us.ceil
        self.per_turn_overhead_us = FloorAndCeiling(floor=floor, ceil=ceil)
        floor, ceil = (round(us * self.turns / 1000, 4) for us in (floor, ceil))
        self.per_session_overhead_ms = FloorAndCeiling(floor=floor, ceil=ceil)
        return self

    def with_hops(self, hop: HopOverhead) -> Self:
        """With the measured hop, once a turn."""
        return self.model_copy(
            update={"per_session_hops_ms": round(hop.guard_hop_overhead_ms * self.turns, 3)}
        )


class CacheReads(BaseModel):
    """Summed over a conversation's turns but the first, which fills the cache."""

    prompt_tokens: int
    cache_read_tokens: int


class CacheComparison(Measured):
    turns: int
    direct: CacheReads
    guarded: CacheReads
    rewritten: CacheReads
    """Guarded, with a result that is quarantined in every request."""
    preserved: bool = False

    @model_validator(mode="after")
    def _derive(self) -> Self:
        self.preserved = self.guarded.cache_read_tokens >= self.direct.cache_read_tokens
        return self


class GuardHopRow(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: Literal["guard-hop-bench/1"] = Field("guard-hop-bench/1", alias="schema")
    claim: str = "What the hop through the gateway adds to a request, and what it does to a prompt cache."
    guard_hop_overhead: HopOverhead
    per_session_overhead: SessionOverhead
    prompt_cache_preservation: CacheComparison | Pending
    hosted_prompt_cache_preservation: Pending | None
    reproduce: str
