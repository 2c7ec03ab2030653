"""What a run is likely to cost, before it sends anything."""

from collections.abc import Iterator
from itertools import product
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.core.episode import Usage
from abrun.experiment.plan import Plan
from abrun.models.prices import Price
from abrun.players.instance import Instance, TaskInstance
from abrun.provenance import Projected
from abrun.settings import DEFAULT_MAX_TURNS, HEADROOM

_REPLY_TOKENS, _RESULT_TOKENS = 60, 100
_PROGRAM_PROMPT_TOKENS, _PROGRAM_TOOLS = 2000, 5
_FORK_TURNS = 3
_BASIS = (
    f"A clean episode takes half of its task's turn cap, and is shared by arms with the same prompts and model. A "
    f"faulted one pays for its last {_FORK_TURNS} turns, or in a scan for half of them. The real prompts and schemas "
    f"count at 4 characters a token, with {_REPLY_TOKENS} tokens a reply and {_RESULT_TOKENS} a result. The most is "
    "every episode at its turn cap with nothing shared. Retries, thinking tokens, a simulated user and early stopping "
    "are left out."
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
    cells: int | None = None
    """Of a scan."""
    margin: float | None = None
    trials_for_margin: dict[str, int] = {}
    """By what the two versions are like, the trials in which the gate would likely pass."""


def estimate(plan: Plan, prices: dict[str, Price | None]) -> Estimate:
    total = Estimate(unpriced_models=[model for model, price in prices.items() if price is None])
    likely_cost = most_cost = 0.0
    for model, task, trial in product(plan.models, plan.tasks, range(1, plan.experiment.trials + 1)):
        total.trials += 1
        opening = _opening_tokens(plan.instance(task, trial))
        for label, likely, most in _episodes(plan, model, task, trial):
            total.episodes += 1
            total.requests += len(likely)
            total.most_requests += len(most)
            likely_cost += _cost(prices[label], opening, likely)
            most_cost += _cost(prices[label], opening, most)
    total.cost_usd, total.most_cost_usd = (None, None) if total.unpriced_models else (likely_cost, most_cost)
    return total


def _opening_tokens(instance: Instance) -> int:
    if isinstance(instance, TaskInstance):
        return (instance.size + len(instance.task.system + instance.task.prompt)) // 4
    return _PROGRAM_PROMPT_TOKENS


def _episodes(plan: Plan, model: str, task: str, trial: int) -> Iterator[tuple[str, range, range]]:
    """Each episode's model, the turns that it is likely to pay for, and all that it may."""
    instance, shared = plan.instance(task, trial), plan.experiment.pairing == "shared"
    cap = plan.max_turns(instance)
    own = instance.task.max_turns if isinstance(instance, TaskInstance) else None
    clean, forked_cap = min((own or DEFAULT_MAX_TURNS) // 2, cap), plan.max_turns(instance, cap)
    faults = sum(fault.injector is not None for fault in plan.faults.values())
    openings = set()
    for position, arm in enumerate(plan.arms.values()):
        label = plan.model_for(arm, model)[0]
        opening = (label, arm.prompt, arm.system, arm.agent, str(arm.env))
        yield label, range(0 if shared and opening in openings else clean), range(cap)
        openings.add(opening)
        end = min(clean + (position == 0), forked_cap)
        for _ in range(faults):
            yield label, range(max(clean + 1 - _FORK_TURNS, 0) if shared else 0, end), range(forked_cap)
        if plan.has_controls(task, trial):
            retries = range(end, min(clean + HEADROOM, forked_cap) if position == 0 else end)
            yield from ((label, retries, range(forked_cap)), (label, range(0), range(0)))


def _cost(price: Price | None, opening: int, turns: range) -> float:
    read = opening * len(turns) + (_REPLY_TOKENS + _RESULT_TOKENS) * sum(turns)
    return price.cost(Usage(read, _REPLY_TOKENS * len(turns))) if price else 0.0
