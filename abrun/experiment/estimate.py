"""What a run is likely to cost: before it sends anything, and again once it has played a clean episode."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from abrun.analysis.gate import trials_needed
from abrun.core.episode import Usage
from abrun.experiment.plan import Plan
from abrun.models.prices import Price
from abrun.players.instance import Instance, TaskInstance
from abrun.provenance import Projected
from abrun.references import FROM_PYTHON
from abrun.settings import HEADROOM, NO_FAULT
from abrun.tools.spec import ToolSpec

_REPLY_TOKENS, _RESULT_TOKENS = 60, 100
_PROGRAM_PROMPT_TOKENS = 2000
_PROGRAM_TOOLS = [ToolSpec("read", effect="read")] * 3 + [ToolSpec("write", effect="write")] * 2
_CLEAN_TURNS, _TURNS_A_MESSAGE, _FORK_TURNS = 6, 3, 3
_SCREENING_TRIES, _CONFIRMING_TRIES, _CAUSES, _ONE_IN = 2, 9, 2, 6
_JUDGE_USAGE = Usage(600, 20)
_ASSUMED = (
    f"A clean episode takes {_CLEAN_TURNS} turns, or {_TURNS_A_MESSAGE} for each message of a conversation. The real "
    f"prompts and schemas count at 4 characters a token, with {_REPLY_TOKENS} tokens a reply and {_RESULT_TOKENS} a "
    "result. Thinking tokens are left out."
)
_SEEN = "Clean episodes are like those played so far."
_BASIS = (
    f"Arms with the same prompts and model share a clean episode. A faulted one pays for its last {_FORK_TURNS} turns, "
    f"and one in {_ONE_IN} is read by the judge. The most is every episode at its turn cap with nothing shared. "
    "Retries are left out."
)
_OF_A_COMMAND = {
    "inject": "It doesn't count on stopping early.",
    "gate": "The trials are those of two versions that each fail 10% at random.",
    "scan": (
        f"Each cell gets {_SCREENING_TRIES} tries, which pay for half of their turns, and {_CAUSES} of an episode's "
        f"cells {_CONFIRMING_TRIES} more. Each trial has a placebo, and each instance may call other tools."
    ),
}


class Estimate(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["abrun.estimate/1"] = Field("abrun.estimate/1", alias="schema")
    provenance: Projected = Projected(basis=f"{_ASSUMED} {_BASIS}")
    trials: int = 0
    episodes: int = 0
    requests: int = 0
    most_requests: int = 0
    cost_usd: float | None = 0.0
    most_cost_usd: float | None = 0.0
    unpriced_models: list[str] = []
    cells: int | None = None
    """In a scan's dry run, how many cells its grid has."""
    margin: float | None = None
    trials_for_margin: dict[str, int] = {}
    """The mean trials until the gate passes, for versions that are alike and for flaky ones."""
    fewest_trials: int | None = None
    """In a gate, the trials after which versions that act alike pass."""
    instances: int | None = None
    """Where a gate has several cases, how many."""
    writes: dict[str, int] = {}
    """About how often each write that a clean episode made will really run, where it acts outside abrun."""


@dataclass(frozen=True)
class Outline:
    """A clean episode, as far as it bears on what a run costs."""

    turns: int
    usages: tuple[Usage, ...]
    """Of its first turns. Empty if the provider gave no counts."""
    called: Sequence[ToolSpec]
    """The tools that it calls, or that it picks `calls` of."""
    calls: int
    """How many different tools it calls."""
    offered: int
    writes: Mapping[str, float] = field(default_factory=dict)
    other_requests: float = 0
    other_cost: float | None = 0.0
    """`other_requests` and `other_cost` are for requests such as embeddings, which episodes never share."""


Seen = Mapping[tuple[str, str], Sequence[Outline]]
"""By model and task, the clean episodes so far: one for each trial."""


class _EpisodeGroup(NamedTuple):
    """Some episodes of a trial that are alike."""

    model: str
    outline: Outline
    likely: float
    """How many are likely to be played."""
    paid: range
    """The turns that each is likely to pay for."""
    most: int
    cap: int
    """`most` episodes of `cap` turns may be played at the most."""
    of_agent: bool = True
    """False for the requests of a simulated user or of the judge."""


def estimate(plan: Plan, prices: Mapping[str, Price | None], seen: Seen | None = None) -> Estimate:
    experiment, seen = plan.experiment, seen or {}
    total = Estimate(unpriced_models=[model for model, price in prices.items() if price is None])
    if experiment.margin is not None:
        faults = len(plan.faults) + (NO_FAULT not in plan.faults)
        conditions = len(plan.models) * len(plan.tasks) * faults * (len(plan.arms) - 1)
        total.margin = experiment.margin
        total.trials_for_margin = trials_needed(experiment.margin, conditions)
        total.instances = fewest if (fewest := min(map(len, plan.tasks.values()))) > 1 else None
    groups: list[_EpisodeGroup] = []
    for model, task in product(plan.models, plan.tasks):
        outlines = seen.get((model, task), ())
        rounds = _rounds(plan, task, outlines)
        # Trials whose instances have not been seen will run other writes than these.
        known = len({spec.name for outline in outlines for spec in outline.called})
        share = (
            min(1, known / (rounds * outlines[0].calls))
            if experiment.scan and known and outlines[0].calls
            else 1
        )
        outlines = [replace(each, writes={t: n * share for t, n in each.writes.items()}) for each in outlines]
        likely = rounds * (_SCREENING_TRIES + _CONFIRMING_TRIES) if experiment.scan else experiment.trials
        if experiment.gate:
            likely = max(*total.trials_for_margin.values(), len(plan.tasks[task]))
            alike = max(min(total.trials_for_margin.values()), len(plan.tasks[task]))
            total.fewest_trials = (total.fewest_trials or 0) + alike
        total.trials += min(likely, experiment.trials)
        for trial in range(1, experiment.trials + 1):
            outline = (
                outlines[trial % len(outlines)] if outlines else _assumed(plan, plan.instance(task, trial))
            )
            for group in _groups(plan, model, task, trial, outline, trial <= rounds * _SCREENING_TRIES):
                groups.append(group if trial <= likely else group._replace(likely=0))
    total.episodes = round(sum(each.likely for each in groups if each.of_agent))
    total.requests = round(
        sum(each.likely * (len(each.paid) + each.outline.other_requests) for each in groups)
    )
    total.most_requests = round(sum(each.most * (each.cap + each.outline.other_requests) for each in groups))
    total.cost_usd = _sum(
        (each.likely, _cost(prices[each.model], each.outline, each.paid)) for each in groups
    )
    total.most_cost_usd = _sum(
        (each.most, _cost(prices[each.model], each.outline, range(each.cap))) for each in groups
    )
    if total.unpriced_models:
        total.cost_usd = total.most_cost_usd = None
    basis = _SEEN if seen else _ASSUMED, _BASIS, _OF_A_COMMAND[experiment.command]
    total.provenance = Projected(basis=" ".join(basis))
    if plan.programs or any(each.task.serial for each in plan.task_instances()):
        total.writes = _writes(groups)
    if experiment.scan and not seen:
        total.cells = sum(_grid(plan, plan.instance(task, 1)) for task in plan.tasks)
    return total


def _assumed(plan: Plan, instance: Instance) -> Outline:
    if isinstance(instance, TaskInstance):
        task, tools = instance.task, list(instance.tools)
        opening = (instance.size + len(task.system + task.prompt)) // 4
        # A scan's size goes with the square of its turns, so a task with few tools must not count as a long one.
        usual = min(_CLEAN_TURNS, len(tools) + 1) if plan.experiment.scan else _CLEAN_TURNS
        turns = max(usual, _TURNS_A_MESSAGE * task.messages)
    else:
        tools, opening, turns = _PROGRAM_TOOLS, _PROGRAM_PROMPT_TOKENS, _CLEAN_TURNS
    turns = min(turns, plan.max_turns(instance))
    return Outline(turns, (Usage(opening, _REPLY_TOKENS),), tools, min(turns - 1, len(tools)), len(tools))


def _rounds(plan: Plan, task: str, seen: Sequence[Outline]) -> int:
    """How many trials a scan takes to reach every tool that some instance calls."""
    instances, first = plan.tasks[task], seen[0] if seen else _assumed(plan, plan.instance(task, 1))
    toolsets = {each.toolset: each.tools for each in instances if isinstance(each, TaskInstance)}
    offered = len({spec.name for tools in toolsets.values() for spec in tools}) or first.offered
    known = len({spec.name for outline in seen for spec in outline.called}) if seen else first.calls
    # Until a second instance has been seen, each is taken to call tools of its own.
    each_adds = (known - first.calls) / (len(seen) - 1) if len(seen) > 1 else first.calls
    unseen = max(len(instances) - max(len(seen), 1), 0)
    return max(1, round(min(offered, known + each_adds * unseen) / max(first.calls, 1)))


def _grid(plan: Plan, instance: Instance) -> int:
    """How many cells the scan has if every tool is called. A program's tools are assumed, being unknown as yet."""
    outline = _assumed(plan, instance)
    return round(sum(_cells(plan, replace(outline, calls=outline.offered))))


def _cells(plan: Plan, outline: Outline) -> tuple[float, int]:
    """How many cells a trial reaches: at tools, and at requests to the model."""
    faults = plan.faults.values()
    fitting = sum(fault.fits(tool) for fault in faults for tool in outline.called)
    share = (
        1 if all(fault.settings.target for fault in faults) else outline.calls / max(len(outline.called), 1)
    )
    return fitting * share, outline.turns * sum(
        bool(f.injector and f.injector.provider_status) for f in faults
    )


def _groups(
    plan: Plan, model: str, task: str, trial: int, outline: Outline, screens: bool
) -> Iterator[_EpisodeGroup]:
    """`screens` says that a scan still tries every cell."""
    experiment, instance = plan.experiment, plan.instance(task, trial)
    shared, clean = experiment.pairing == "shared", outline.turns
    cap, forked_cap = plan.max_turns(instance), plan.max_turns(instance, plan.max_turns(instance))
    forks: float = sum(fault.injector is not None for fault in plan.faults.values())
    most, at_requests, paid = int(forks), 0.0, _FORK_TURNS
    # Faults that strike the same call share a placebo.
    places = {(f.settings.target or name, f.settings.at) for name, f in plan.faults.items() if f.injector}
    placebos = 0 if plan.is_checked(instance) or experiment.margin else len(places)
    if experiment.scan:
        forks, at_requests = _cells(plan, outline)
        most, placebos = max(_grid(plan, instance), math.ceil(forks + at_requests)), 1
        if screens:
            paid = clean // 2 + 1
        else:
            forks, at_requests = min(forks + at_requests, _CAUSES), 0
    openings = set()
    for position, arm in enumerate(plan.arms.values()):
        label, settings = plan.model_for(arm, model)
        is_scripted = settings.name.startswith(FROM_PYTHON)
        opening = (label, arm.prompt, arm.system, arm.agent, arm.folder, str(arm.env))
        yield _EpisodeGroup(label, outline, 1, range(0 if shared and opening in openings else clean), 1, cap)
        openings.add(opening)
        end = min(clean + (position == 0), forked_cap)
        forked = range(max(clean + 1 - paid, 0) if shared else 0, end)
        yield _EpisodeGroup(label, outline, forks, forked, most, forked_cap)
        # After a provider's fault, the request that is sent again is mostly its twin's.
        yield _EpisodeGroup(label, outline, at_requests, range(1), 0, 0)
        yield _EpisodeGroup(label, outline, placebos, range(forked.start, clean), min(most, cap), forked_cap)
        if plan.has_controls(task, trial):
            retries = range(end, min(clean + HEADROOM, forked_cap) if position == 0 else end)
            yield _EpisodeGroup(label, outline, plan.is_checked(instance), retries, 1, forked_cap)
            yield _EpisodeGroup(label, outline, 1, range(0), 1, 0)
        bare = replace(outline, other_requests=0, other_cost=0.0)
        if user := plan.user_model(instance, model):
            yield _EpisodeGroup(
                user[0], bare, 1, range(clean // _TURNS_A_MESSAGE), 1, cap + most * forked_cap, False
            )
        if judge := plan.judge_model(model) or (experiment.judge is None and not is_scripted and (label,)):
            asked = (
                (forks + at_requests) / (_ONE_IN if screens else 1) if placebos or experiment.margin else 0
            )
            yield _EpisodeGroup(
                judge[0], replace(bare, usages=(_JUDGE_USAGE,)), asked, range(1), most, 1, False
            )


def _writes(groups: Sequence[_EpisodeGroup]) -> dict[str, int]:
    """Every episode runs its tools from the start, though it shares its twin's replies."""
    times: defaultdict[str, float] = defaultdict(float)
    for group in groups:
        for tool, each in group.outline.writes.items() if group.of_agent else ():
            times[tool] += each * group.likely
    return {tool: round(times[tool]) for tool in sorted(times)}


def _sum(costs: Iterable[tuple[float, float | None]]) -> float | None:
    """The total of (count, cost) pairs. None if a cost is unknown."""
    counted = [None if cost is None else count * cost for count, cost in costs if count]
    return None if None in counted else math.fsum(filter(None, counted))


def _cost(price: Price | None, outline: Outline, turns: range) -> float | None:
    if price is None or outline.other_cost is None or not outline.usages:
        return None
    return _cost_of_turns(price, outline.usages, turns) + outline.other_cost


@lru_cache(maxsize=1024)  # Most episodes are alike.
def _cost_of_turns(price: Price, usages: tuple[Usage, ...], turns: range) -> float:
    """Turn by turn, since the length of each prompt sets its tier. Past the last of `usages`, the prompt grows."""
    last = len(usages) - 1

    def usage(turn: int) -> Usage:
        known, growth = usages[min(turn, last)], (_REPLY_TOKENS + _RESULT_TOKENS) * max(turn - last, 0)
        return replace(known, prompt_tokens=known.prompt_tokens + growth)

    return math.fsum(price.cost(usage(turn)) for turn in turns)
