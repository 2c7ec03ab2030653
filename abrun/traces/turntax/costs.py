"""The cost model. Everything here is PROJECTED: it prices turns that no model took."""

import math
from functools import partial
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from abrun.flags import Flag
from abrun.provenance import Projected

Amount = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=10**15)]
_flag = partial(Flag, commands=("turntax",))


class Saving(BaseModel):
    tokens_saved: int = 0
    usd_saved: float = 0
    seconds_saved: float = 0


class Scenario(Saving):
    prompt_tokens: int
    turn_seconds: float


class Costs(BaseModel):
    """What a turn costs. The defaults are those that fak's authors used."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    prompt_tokens: Annotated[Count, _flag("N", "Prompt tokens a turn.")] = 1200
    completion_tokens: Annotated[Count, _flag("N", "Completion tokens a turn.")] = 120
    input_price: Annotated[Amount, _flag("USD", "Dollars per million prompt tokens.")] = 3.0
    output_price: Annotated[Amount, _flag("USD", "Dollars per million completion tokens.")] = 15.0
    turn_seconds: Annotated[Amount, _flag("SECONDS", "Latency of a turn.")] = 1.5
    build_cost: Annotated[Amount, _flag("USD", "Three years' cost of a self-hosted fork.")] = 2_800_000.0
    sessions: Annotated[Count, _flag("N", "Sessions in the fleet.")] = 1_000_000
    mix_scale: Annotated[Amount, _flag("SHARE", "The fleet's waste as a share of the trace's.")] = 1.0

    def usd(self, turns: float) -> float:
        per_turn = self.prompt_tokens * self.input_price + self.completion_tokens * self.output_price
        return turns * per_turn / 1e6

    def saving(self, turns: int) -> Saving:
        return Saving(
            tokens_saved=turns * (self.prompt_tokens + self.completion_tokens),
            usd_saved=self.usd(turns),
            seconds_saved=round(turns * self.turn_seconds, 9),
        )

    def scenarios(self, turns: int) -> dict[str, Scenario]:
        """The same turns on three stacks, at these prices."""
        stacks = {"local-fast": (600, 0.4), "hosted-flash": (1200, 1.5), "frontier": (4000, 4.0)}
        scenarios = {}
        for name, (tokens, seconds) in stacks.items():
            saving = self.model_copy(update={"prompt_tokens": tokens, "turn_seconds": seconds}).saving(turns)
            scenarios[name] = Scenario(prompt_tokens=tokens, turn_seconds=seconds, **saving.model_dump())
        return scenarios

    @property
    def build_costs(self) -> dict[str, float | None]:
        """By regime. None where the saving is not on offer at any price."""
        return {"api-consumer": None, "provider-ships": 0.0, "self-host": self.build_cost}

    def fleet_usd(self, turns: float) -> dict[str, float]:
        gross = round(self.usd(turns) * self.sessions * self.mix_scale, 9)
        return {regime: 0.0 if cost is None else gross for regime, cost in self.build_costs.items()}

    def breakeven_sessions(self, turns: float) -> dict[str, int | None]:
        """By regime. None is never."""
        usd = self.usd(turns)
        return {
            regime: None if cost is None or usd < 1e-18 else max(1, math.ceil(cost / usd))
            for regime, cost in self.build_costs.items()
        }

    @property
    def provenance(self) -> Projected:
        return Projected(
            basis=f"One turn for each repair and cache hit, at {self.prompt_tokens:,} + "
            f"{self.completion_tokens:,} tokens, ${self.input_price:g} and ${self.output_price:g} "
            f"per million, and {self.turn_seconds:g} s a turn. No model ran."
        )
