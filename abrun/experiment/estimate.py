"""What a run is likely to cost, before it sends anything."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.analysis.gate import trials_needed
from abrun.core.episode import Usage
from abrun.experiment.plan import Plan
from abrun.models.prices import Price
from abrun.players.instance import Instance, TaskInstance
from abrun.provenance import Projected
from abrun.settings import HEADROOM, NO_FAULT

_REPLY_TOKENS, _RESULT_TOKENS = 60, 100
_PROGRAM_PROMPT_TOKENS = 2000
_CLEAN_TURNS, _TURNS_A_MESSAGE, _FORK_TURNS = 6, 3, 3
_SCREENING_TRIALS, _CONFIRMING_TRIALS, _ONE_CELL_IN = 2, 10, 6
_BASIS = (
    f"A clean episode takes {_CLEAN_TURNS} turns, or {_TURNS_A_MESSAGE} for each message of a conversation, and arms "
    f"with the same prompts and model share it. A faulted one pays for its last {_FORK_TURNS} turns. In a scan it pays "
    f"for half of them, each cell gets {_SCREENING_TRIALS} tries and one in {_ONE_CELL_IN} gets {_CONFIRMING_TRIALS} "
    "more, and the agent uses no more tools than it has turns. The real prompts and schemas count at 4 characters a "
    f"token, with {_REPLY_TOKENS} tokens a reply and {_RESULT_TOKENS} a result. The most is every episode at its turn "
    "cap with nothing shared. Retries, thinking tokens and --until-decided are left out."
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
    """In a scan, how many cells its grid has."""
    margin: float | None = None
    trials_for_margin: dict[str, int] = {}
    """The trials in which the gate is likely to pass, for versions that are alike and for flaky ones."""
    instances: int | None = None
    """Where a gate has several cases, how many. Each trial that it needs must then be of a different one."""


def estimate(plan: Plan, prices: dict[str, Price | None]) -> Estimate:
    experiment = plan.experiment
    total = Estimate(unpriced_models=[model for model, price in prices.items() if price is None])
    likely_cost = most_cost = 0.0
    for model, task, trial in product(plan.models, plan.tasks, range(1, experiment.trials + 1)):
        likely_played = not experiment.scan or trial <= _SCREENING_TRIALS + _CONFIRMING_TRIALS
        total.trials += likely_played
        opening = _opening_tokens(plan.instance(task, trial))
        for label, likely, most in _episodes(plan, model, task, trial):
            total.most_requests += len(most)
            most_cost += _cost(prices[label], opening, most)
            if likely_played and likely is not None:
                total.episodes += 1
                total.requests += len(likely)
                likely_cost += _cost(prices[label], opening, likely)
    total.cost_usd, total.most_cost_usd = (None, None) if total.unpriced_models else (likely_cost, most_cost)
    if experiment.scan:
        total.cells = sum(_cells(plan, plan.instance(task, 1))[1] for task in plan.tasks)
    if experiment.margin is not None:
        faults = len(plan.faults) + (NO_FAULT not in plan.faults)
        conditions = len(plan.models) * len(plan.tasks) * faults * (len(plan.arms) - 1)
        total.margin = experiment.margin
        total.trials_for_margin = trials_needed(experiment.margin, conditions, experiment.until_decided)
        total.instances = fewest if (fewest := min(map(len, plan.tasks.values()))) > 1 else None
    return total


def _opening_tokens(instance: Instance) -> int:
    if isinstance(instance, TaskInstance):
        return (instance.size + len(instance.task.system + instance.task.prompt)) // 4
    return _PROGRAM_PROMPT_TOKENS


def _clean_turns(instance: Instance) -> int:
    messages = instance.task.messages if isinstance(instance, TaskInstance) else 1
    return max(_CLEAN_TURNS, _TURNS_A_MESSAGE * messages)


def _cells(plan: Plan, instance: Instance) -> tuple[int, int]:
    """How many cells an episode is likely to reach, and how many there are. A program's tools are not known yet."""
    calls = _clean_turns(instance) - 1
    if not isinstance(instance, TaskInstance):
        return (cells := len(plan.faults) * calls), cells
    tools = list(instance.tools)
    cells = sum(
        tool.name == fault.settings.target if fault.settings.target else fault.injector.suits(tool)
        for fault in plan.faults.values()
        for tool in tools
        if fault.injector
    )
    aimed = all(fault.settings.target for fault in plan.faults.values())
    return cells if aimed else math.ceil(cells * min(1, calls / len(tools))), cells


def _episodes(plan: Plan, model: str, task: str, trial: int) -> Iterator[tuple[str, range | None, range]]:
    """For each episode: its model, the turns it likely pays for (None if likely not played), and the most it can."""
    instance, shared = plan.instance(task, trial), plan.experiment.pairing == "shared"
    cap = plan.max_turns(instance)
    clean, forked_cap = min(_clean_turns(instance), cap), plan.max_turns(instance, cap)
    forks = most_forks = sum(fault.injector is not None for fault in plan.faults.values())
    paid = _FORK_TURNS
    if plan.experiment.scan:
        (forks, most_forks), paid = _cells(plan, instance), clean // 2 + 1
        forks = forks if trial <= _SCREENING_TRIALS else math.ceil(forks / _ONE_CELL_IN)
    openings = set()
    for position, arm in enumerate(plan.arms.values()):
        label = plan.model_for(arm, model)[0]
        opening = (label, arm.prompt, arm.system, arm.agent, str(arm.env))
        yield label, range(0 if shared and opening in openings else clean), range(cap)
        openings.add(opening)
        end = min(clean + (position == 0), forked_cap)
        forked = range(max(clean + 1 - paid, 0) if shared else 0, end)
        yield from (
            (label, forked if number < forks else None, range(forked_cap)) for number in range(most_forks)
        )
        if plan.has_controls(task, trial):
            retries = range(end, min(clean + HEADROOM, forked_cap) if position == 0 else end)
            yield from ((label, retries, range(forked_cap)), (label, range(0), range(0)))
        if user := plan.user_model(instance, model):
            messages = range(clean // _TURNS_A_MESSAGE)
            yield user[0], messages, range(cap + most_forks * forked_cap)


@lru_cache(maxsize=256)  # Most episodes are alike.
def _cost(price: Price | None, opening: int, turns: range) -> float:
    """Turn by turn, since the length of each prompt sets its tier."""
    prompts = (opening + (_REPLY_TOKENS + _RESULT_TOKENS) * turn for turn in turns)
    return math.fsum(price.cost(Usage(prompt, _REPLY_TOKENS)) for prompt in prompts) if price else 0.0
