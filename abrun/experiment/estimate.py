"""What a run is likely to cost, before it sends anything."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.analysis import controls
from abrun.core.episode import Usage
from abrun.experiment.plan import Plan, Unit
from abrun.fixes.arms import ARMS
from abrun.models.prices import Price
from abrun.provenance import Projected
from abrun.record.trials import CONTROLS_TRIAL

_CLEAN_TURNS, _SHARED_TURNS = 6, 4
_REPLY_TOKENS, _RESULT_TOKENS = 60, 100
_AGENT_PROMPT_TOKENS = 2000
_BASIS = (
    f"Episodes of {_CLEAN_TURNS} turns, of which {_SHARED_TURNS} come before the arms diverge, and one more turn in "
    f"the first arm; the real prompts and schemas at 4 characters a token; {_REPLY_TOKENS} tokens a reply and "
    f"{_RESULT_TOKENS} a result. The most is every episode at the turn cap with nothing shared. Retries, thinking "
    "tokens and early stopping are left out."
)


class Estimate(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["abrun.estimate/1"] = Field("abrun.estimate/1", alias="schema")
    provenance: Projected = Projected(basis=_BASIS)
    trials: int = 0
    episodes: int = 0
    requests: int = 0
    most_requests: int = 0
    cost_usd: float | None = 0.0
    most_cost_usd: float | None = 0.0
    unpriced_models: list[str] = []


def estimate(plan: Plan, prices: dict[str, Price | None]) -> Estimate:
    total = Estimate(unpriced_models=[model for model, price in prices.items() if price is None])
    likely_cost = most_cost = 0.0
    for unit in plan.units():
        total.trials += unit.trial != CONTROLS_TRIAL
        instance = plan.instance(unit)
        opening = (
            (instance.size + len(instance.task.system + instance.task.prompt)) // 4 if instance else None
        )
        for model, likely in _episodes(plan, unit):
            most = range(plan.experiment.max_turns)
            total.episodes += 1
            total.requests += len(likely)
            total.most_requests += len(most)
            likely_cost += _cost(prices[model], opening or _AGENT_PROMPT_TOKENS, likely)
            most_cost += _cost(prices[model], opening or _AGENT_PROMPT_TOKENS, most)
    total.cost_usd, total.most_cost_usd = (None, None) if total.unpriced_models else (likely_cost, most_cost)
    return total


def _episodes(plan: Plan, unit: Unit) -> list[tuple[str, range]]:
    """Each episode's model, and the turns that it is likely to pay for."""
    is_controls, cap = unit.trial == CONTROLS_TRIAL, plan.experiment.max_turns
    arms = [ARMS[name] for name in controls.ARMS] if is_controls else list(plan.arms.values())
    shared = is_controls or plan.experiment.pairing == "shared"
    episodes, openings = [], set()
    for fault in controls.FAULTS if is_controls else plan.faults:
        for position, arm in enumerate(arms):
            model = plan.model_for(arm, unit.model)[0]
            opening = (model, arm.prompt, arm.system)
            turns = (
                cap
                if is_controls and (fault, position) == ("every-retry", 0)
                else _CLEAN_TURNS + (position == 0)
            )
            episodes.append(
                (model, range(_SHARED_TURNS if shared and opening in openings else 0, min(turns, cap)))
            )
            openings.add(opening)
    return episodes


def _cost(price: Price | None, opening: int, turns: range) -> float:
    read = opening * len(turns) + (_REPLY_TOKENS + _RESULT_TOKENS) * sum(turns)
    return price.cost(Usage(read, _REPLY_TOKENS * len(turns))) if price else 0.0
