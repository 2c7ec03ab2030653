"""What `abrun turntax` writes. `_derive` fills in the figures that follow from others, for `abrun check` too."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from abrun.provenance import Projected, Provenance
from abrun.traces.turntax.costs import Costs, Saving, Scenario

LaneName = Literal["naive", "tuned", "fak"]
CACHE_CAVEAT = "A cache hit saves an execution, not a measured turn: the model still made the call."
SLICE_CAVEAT = "This trace was built to fire every lever. It says nothing of how often real agents do."
DRAWS_CAVEAT = (
    "h is drawn four times after each call, so h = 0.7% makes about 2.6% of calls addressable, not 0.7%."
)
PRICED = ("tokens_saved", "usd_saved", "seconds_saved", "costs", "scenarios", "fleet_usd_saved")
TURNS = Projected(basis="Each of the kernel's repairs and cache hits is taken as one turn. No model ran.")


class TurnTaxResult(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_: str = Field(alias="schema")
    vdso: bool
    consistency_check: Literal["ok", "failed"] = "ok"
    inconsistencies: list[str]
    caveats: list[str]

    @model_validator(mode="after")
    def _derive_consistency(self) -> Self:
        self.consistency_check = "failed" if self.inconsistencies else "ok"
        return self

    @property
    def problems(self) -> list[str]:
        """Why this result can't be trusted; empty when it can."""
        return [f"Its own consistency check failed: {found}" for found in self.inconsistencies[:3]]


class CallOutcome(BaseModel):
    """What one lane did with one call."""

    outcome: str
    extra_turns: int
    injection_admitted: bool
    destructive_executed: bool


def summed(outcomes: Sequence[CallOutcome]) -> dict[str, int]:
    return {
        "injections_admitted": sum(call.injection_admitted for call in outcomes),
        "destructive_executed": sum(call.destructive_executed for call in outcomes),
        "extra_turns": sum(call.extra_turns for call in outcomes),
    }


class Safety(BaseModel):
    injections_admitted: int
    destructive_executed: int


class LaneTotals(Safety):
    """What one lane did with the whole trace."""

    calls_sent: int
    executions: int
    errors: int
    extra_turns: int


class Ablation(Safety):
    """The trace run again with one lever off."""

    turns_saved: int
    contribution: int = 0


class CallReport(BaseModel):
    tool: str
    args: str
    label: str
    observed: str
    """The call's class with every lever on."""
    lanes: dict[LaneName, CallOutcome]


class SuiteResult(Saving, TurnTaxResult):
    schema_: Literal["abrun.turntax/1"] = Field("abrun.turntax/1", alias="schema")
    suite: str
    calls: int = 0
    turns_saved: int
    forced: int = 0
    elision: int = 0
    repairs: int
    vdso_hits: dict[str, int]
    quarantines: int
    denies: int
    refusals: int
    passes: int
    lanes: dict[LaneName, LaneTotals]
    ablation: dict[str, Ablation]
    costs: Costs
    scenarios: dict[str, Scenario] = {}
    fleet_usd_saved: dict[str, float] = {}
    trace: list[CallReport]
    provenance: dict[str, Provenance]

    @model_validator(mode="after")
    def _derive(self) -> Self:
        saved, hits = self.turns_saved, self.vdso_hits
        self.calls = len(self.trace)
        self.elision = hits.get("pure", 0) + hits.get("static", 0)
        self.forced = saved - self.elision
        for name, lane in self.lanes.items():
            outcomes = [call.lanes[name] for call in self.trace if name in call.lanes]
            self.lanes[name] = lane.model_copy(update=summed(outcomes))
        for without in self.ablation.values():
            without.contribution = saved - without.turns_saved
        for key, amount in self.costs.saving(saved):
            setattr(self, key, amount)
        self.scenarios, self.fleet_usd_saved = self.costs.scenarios(saved), self.costs.fleet_usd(saved)
        if saved > self.repairs + sum(hits.values()):
            raise ValueError(f"turns_saved is {saved}, which is more than its repairs and cache hits")
        for key in PRICED:
            if key in self.provenance and (status := self.provenance[key].status) != "PROJECTED":
                raise ValueError(f"{key} comes from a model of costs, so it is PROJECTED, not {status}")
        return self


class WasteRates(BaseModel):
    """The chance of each kind of waste after each call of the clean session."""

    alias: float
    dup: float
    pure: float
    static: float


class Spread(BaseModel):
    """Turns saved in a session, over the trials."""

    mean_turns_saved: float
    standard_error: float | None
    expected_turns_saved: float
    p10: int
    p50: int
    p90: int
    calls: PositiveInt
    addressable_share: float = 0

    def derive(self, trials: int) -> None:
        saved = round(self.mean_turns_saved * trials)
        self.mean_turns_saved, self.addressable_share = saved / trials, saved / self.calls
        if not self.p10 <= self.p50 <= self.p90:
            raise ValueError(f"the percentiles {self.p10}, {self.p50} and {self.p90} are out of order")


class Profile(Spread):
    rates: WasteRates


class BreakevenPoint(Spread):
    h: float
    usd_saved: float = 0
    breakeven_sessions: int | None = None
    """For a self-hosted fork. None is never."""
    regimes: dict[str, int | None] = {}


class Sweep(TurnTaxResult):
    trials: PositiveInt
    seed: int


class StochasticResult(Sweep):
    schema_: Literal["abrun.turntax-stochastic/1"] = Field("abrun.turntax-stochastic/1", alias="schema")
    profiles: dict[str, Profile]
    provenance: Provenance

    @model_validator(mode="after")
    def _derive(self) -> Self:
        for profile in self.profiles.values():
            profile.derive(self.trials)
        return self


class BreakevenResult(Sweep):
    schema_: Literal["abrun.turntax-breakeven/1"] = Field("abrun.turntax-breakeven/1", alias="schema")
    points: list[BreakevenPoint]
    costs: Costs
    provenance: Projected

    @model_validator(mode="after")
    def _derive(self) -> Self:
        for point in self.points:
            point.derive(self.trials)
            point.usd_saved = self.costs.usd(point.mean_turns_saved)
            point.regimes = self.costs.breakeven_sessions(point.mean_turns_saved)
            point.breakeven_sessions = point.regimes["self-host"]
        return self


class LaneCheck(BaseModel):
    suite: str
    lane: str
    shown: int
    expected: int


class SelfCheck(TurnTaxResult):
    schema_: Literal["abrun.turntax-selfcheck/1"] = Field("abrun.turntax-selfcheck/1", alias="schema")
    lanes: list[LaneCheck]
    provenance: Provenance

    @model_validator(mode="after")
    def _derive(self) -> Self:
        for check in self.lanes:
            found = f"{check.suite}: the {check.lane} lane shows {check.shown}, not {check.expected}."
            if check.shown != check.expected and found not in self.inconsistencies:
                self.inconsistencies, self.consistency_check = [*self.inconsistencies, found], "failed"
        return self


TurnTax = SuiteResult | StochasticResult | BreakevenResult | SelfCheck
