"""Whether a scan finds planted weak spots, names false ones, and what it pays: through the real runner."""

import json
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from random import Random
from statistics import fmean, stdev

import abrun
from abrun import Call, RunResult, ScriptedModel, Task, tool
from abrun.core.episode import Turn
from benchmarks import symptoms
from benchmarks.rows import Row

FAULTS = ("error", "timeout", "rate-limit", "empty")
"""The agent can tell these apart, so a spot can be planted at any one of them."""
SCANS, SPOTS, BREAKS, NOISE = 100, 4, 0.8, 0.1
Spot = tuple[str, str]


def world_of(count: int) -> type:
    def method(name: str) -> Callable[..., object]:
        def step(self, item: str) -> dict[str, str]:
            return {"item": item, "state": "done"}

        step.__name__ = name
        return tool(effect="read")(step)

    return type("Steps", (), {f"step_{n}": method(f"step_{n}") for n in range(count)})


def agent(count: int, spots: set[Spot], noise: float, random: Random, turns: Sequence[Turn]) -> str | Call:
    """It calls each tool in turn and retries a failure. It slips now and then, and mostly gives up at a spot."""
    steps = [step for turn in turns for step in turn.steps]
    faults = [_fault_in(step.result.content) for step in steps]
    if random.random() < 1 - (1 - noise) ** (1 / (count + 1)):
        return "I slipped."
    if steps and (faults[-1], steps[-1].call.name) in spots and random.random() < BREAKS:
        return "I give up."
    done = faults.count(None)
    return Call(f"step_{done}", json.dumps({"item": "a"})) if done < count else "All done."


def _fault_in(result: str) -> str | None:
    signs = {"503": "error", "timed out": "timeout", "429": "rate-limit", "{}": "empty"}
    return next((fault for sign, fault in signs.items() if sign in result), None)


def scan(seed: int, spots: int = SPOTS, tools: int = 8, noise: float = NOISE) -> tuple[RunResult, set[Spot]]:
    random = Random(seed)
    planted = set(random.sample(list(product(FAULTS, (f"step_{n}" for n in range(tools)))), spots))
    task = Task(
        prompt="Go.",
        world=world_of(tools),
        completed=lambda _, said: said == "All done.",
        max_turns=tools + 4,
    )
    model = ScriptedModel(partial(agent, tools, planted, noise, random))
    with tempfile.TemporaryDirectory() as folder:
        return abrun.scan(
            model=model, task=task, injectors=FAULTS, seed=seed, concurrency=1, out=folder
        ), planted


def grid_requests(cells: int, turns: float, power: float) -> float:
    """Independent episodes in each cell against one clean sample, by Fisher's one-sided test with Bonferroni."""

    def chance(count: int, size: int, share: float) -> float:
        return math.comb(size, count) * share**count * (1 - share) ** (size - count)

    def p_value(broke: int, clean: int, size: int) -> float:
        total = broke + clean
        ways = sum(
            math.comb(size, k) * math.comb(size, total - k) for k in range(broke, min(size, total) + 1)
        )
        return ways / math.comb(2 * size, total)

    for size in range(2, 200):
        found = sum(
            chance(broke, size, 1 - (1 - BREAKS) * (1 - NOISE)) * chance(clean, size, NOISE)
            for broke, clean in product(range(size + 1), repeat=2)
            if p_value(broke, clean, size) < 0.05 / cells
        )
        if found >= power:
            break
    return (cells + 1) * size * turns


def _cpu_for_each_episode(tools: int) -> float:
    """In ms for each turn of an episode, since more tools make longer ones."""
    started = time.process_time()
    result, _ = scan(0, tools=tools, noise=0)
    episodes = [pair.episodes[0] for harm in result.harms for pair in harm.trials]
    return 1000 * (time.process_time() - started) / sum(episode.turns for episode in episodes)


def measure() -> list[Row]:
    found, false, sizes, requests, turns = [], [], [], [], []
    for seed in range(SCANS):
        result, planted = scan(seed)
        named = {(spot.injector, spot.target): spot for spot in result.scan.weak_spots}
        found += [spot in named for spot in planted]
        false.append(bool(named.keys() - planted))
        sizes += [spot.share for key, spot in named.items() if key in planted]
        requests.append(result.requests)
        turns += [pair.episodes[0].turns for harm in result.harms if harm.pairs <= 3 for pair in harm.trials]
    sound = [bool(scan(SCANS + seed, spots=0)[0].scan.weak_spots) for seed in range(SCANS)]
    power, paid = fmean(found), fmean(requests)
    grid = grid_requests(8 * len(FAULTS), fmean(turns), power)
    small, large = _cpu_for_each_episode(8), _cpu_for_each_episode(30)
    return [
        Row("Planted weak spots found", "%", 100 * power, target="≥ 90%", met=power >= 0.9),
        Row("Scans that name a false one", "%", 100 * fmean(false), target="≤ 5%", met=fmean(false) <= 0.05),
        Row(
            "The same, with no spot planted", "%", 100 * fmean(sound), target="≤ 5%", met=fmean(sound) <= 0.05
        ),
        Row(
            f"Reported size of a spot, ± {196 * stdev(sizes) / math.sqrt(len(sizes)):.1f}",
            "%",
            100 * fmean(sizes),
            "the truth",
            100 * BREAKS,
        ),
        Row("Requests for a scan", "", paid, "a full grid with that power", grid, "≤ 1/4", paid <= grid / 4),
        Row("CPU for each turn, 30 tools", "ms", large, "8 tools", small, "≤ 1.25", large <= 1.25 * small),
        *symptoms.measure(),
    ]
