"""What `abrun turntax` writes."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.provenance import Projected, Provenance
from abrun.traces.turntax.costs import Costs, Saving, Scenario

LaneName = Literal["naive", "tuned", "fak"]
CACHE_CAVEAT = "A cache hit saves an execution, not a measured turn: the model still made the call."
SLICE_CAVEAT = "This trace was built to fire every lever. It says nothing of how often real agents do."
DRAWS_CAVEAT = (
    "h is drawn four times after each call, so h = 0.7% makes about 2.6% of calls addressable, not 0.7%."
)
TURNS = Projected(basis="Each of the kernel's repairs and cache hits is taken as one turn. No model ran.")


def checked(vdso: bool, problems: list[str], caveats: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of `Checked`."""
    check = "failed" if problems else "ok"
    return {"vdso": vdso, "consistency_check": check, "inconsistencies": problems, "caveats": caveats}


class Checked(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_: str = Field(alias="schema")
    vdso: bool
    consistency_check: Literal["ok", "failed"]
    inconsistencies: list[str]
    caveats: list[str]


class Safety(BaseModel):
    injections_admitted: int
    destructive_executed: int


class Side(Safety):
    """What one lane did with the whole trace."""

    calls_sent: int
    executions: int
    errors: int
    extra_turns: int


class Ablation(Safety):
    """The trace run again with one lever off."""

    turns_saved: int
    contribution: int


class Fate(BaseModel):
    """What one lane did with one call."""

    outcome: str
    extra_turns: int
    injection_admitted: bool
    destructive_executed: bool


class CallReport(BaseModel):
    tool: str
    args: str
    label: str
    observed: str
    """The class by the marks of the whole kernel."""
    lanes: dict[LaneName, Fate]


class SuiteResult(Saving, Checked):
    schema_: Literal["abrun.turntax/1"] = Field("abrun.turntax/1", alias="schema")
    suite: str
    calls: int
    turns_saved: int
    forced: int
    elision: int
    repairs: int
    vdso_hits: dict[str, int]
    quarantines: int
    denies: int
    refusals: int
    passes: int
    lanes: dict[LaneName, Side]
    ablation: dict[str, Ablation]
    costs: Costs
    scenarios: dict[str, Scenario]
    fleet_usd_saved: dict[str, float]
    trace: list[CallReport]
    provenance: dict[str, Provenance]


class Rates(BaseModel):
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
    calls: int
    addressable_share: float


class Profile(Spread):
    rates: Rates


class Point(Spread):
    h: float
    usd_saved: float
    breakeven_sessions: int | None
    """For a self-hosted fork. None is never."""
    regimes: dict[str, int | None]


class Sweep(Checked):
    trials: int
    seed: int


class StochasticResult(Sweep):
    schema_: Literal["abrun.turntax-stochastic/1"] = Field("abrun.turntax-stochastic/1", alias="schema")
    profiles: dict[str, Profile]
    provenance: Provenance


class BreakevenResult(Sweep):
    schema_: Literal["abrun.turntax-breakeven/1"] = Field("abrun.turntax-breakeven/1", alias="schema")
    points: list[Point]
    costs: Costs
    provenance: Projected


class LaneCheck(BaseModel):
    suite: str
    lane: str
    shown: int
    expected: int


class SelfCheck(Checked):
    schema_: Literal["abrun.turntax-selfcheck/1"] = Field("abrun.turntax-selfcheck/1", alias="schema")
    lanes: list[LaneCheck]
    provenance: Provenance


TurnTax = SuiteResult | StochasticResult | BreakevenResult | SelfCheck
