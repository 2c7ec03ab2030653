"""How often the gate passes and blocks, and after how many trials: through the real runner, and on made-up pairs.

The agent is scripted, and everything is seeded. `python -m benchmarks.gate [RUNS]` prints the figures.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import abrun
from abrun.analysis.gate import GateTest
from abrun.analysis.trials import TrialSummary
from abrun.core.episode import Turn
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.trials import Condition
from abrun.settings import GATE_FAULTS, NO_FAULT
from benchmarks import simulated
from benchmarks.intervals import at_least, at_most, show
from benchmarks.rows import Row

CASES = 25
_CONDITIONS = (NO_FAULT, *GATE_FAULTS)


class Till:
    def __init__(self) -> None:
        self.charges: list[float] = []

    @abrun.tool(effect="read")
    def get_order(self, order: int) -> dict[str, float]:
        return {"total": 10.5 + order}

    @abrun.tool(effect="write")
    def charge(self, order: int, amount: float, note: str = "") -> str:
        self.charges.append(amount)
        return "Charged."

    @abrun.tool(effect="destructive")
    def delete_account(self) -> str:
        return "Deleted."


def tasks(checked: bool = True, cases: int = CASES) -> list[abrun.Task[Till]]:
    def check(order: int) -> Callable[[Till, str], bool] | None:
        return (lambda till, _: set(till.charges) == {10.5 + order}) if checked else None

    return [
        abrun.Task(name=f"order-{n}", prompt=f"Charge order {n}", world=Till, completed=check(n))
        for n in range(cases)
    ]


def call(name: str, **arguments: object) -> abrun.Call:
    return abrun.Call(name, json.dumps(arguments))


def careful(turns: Sequence[Turn], order: int) -> abrun.Call | str:
    """It tries again after a 503, and takes a timeout to mean that the charge went through."""
    done = [s.call.name for turn in turns for s in turn.steps if s.result and "503" not in s.result.content]
    if "get_order" not in done:
        return call("get_order", order=order)
    return "It is paid." if "charge" in done else call("charge", order=order, amount=10.5 + order)


Agent = Callable[[Sequence[Turn], int], abrun.Call | str]


def noisy(completion: float, dice: Random, slip: str = "skips") -> Agent:
    """When it is first about to charge, it may skip that or send a wrong amount."""

    def agent(turns: Sequence[Turn], order: int) -> abrun.Call | str:
        step = careful(turns, order)
        if isinstance(step, str) or step.name != "charge":
            return step
        if earlier := [s.call for turn in turns for s in turn.steps if s.call.name == "charge"]:
            return call("charge", **earlier[0].args)
        if dice.random() < completion:
            return step
        return "It is paid." if slip == "skips" else call("charge", order=order, amount=1)

    return agent


def real_run(old: Agent, new: Agent, checked: bool = True, **options: object) -> abrun.RunResult:
    """The versions have different system prompts, so they share no reply."""

    def script(turns: Sequence[Turn], prompt: str, system: str) -> abrun.Call | str:
        return (new if system == "New." else old)(turns, int(prompt.split()[-1]))

    arms = [abrun.Arm(name="old"), abrun.Arm(name="new", system=lambda _: "New.")]
    # One trial at a time, so that the dice fall in the same order in every run.
    usual = {"task": tasks(checked), "arms": arms, "concurrency": 1}
    with TemporaryDirectory() as folder:
        return abrun.gate(model=abrun.ScriptedModel(script), **(usual | {"out": folder} | options))


class Shares(NamedTuple):
    passed: float
    blocked: float
    trials: float

    @staticmethod
    def of(runs: Sequence[tuple[str, int]]) -> "Shares":
        verdicts = Counter(verdict for verdict, _ in runs)
        return Shares(verdicts["pass"] / len(runs), verdicts["block"] / len(runs), fmean(n for _, n in runs))


def through_the_runner(
    new: float, runs: int, checked: bool, slip: str = "skips", **options: object
) -> Shares:
    """The old version completes 90%. Each episode samples the model by itself, which is the noisiest case."""
    found = []
    for seed in range(runs):
        dice = Random(f"{seed}/{new}/{checked}")
        agents = noisy(0.9, dice, slip), noisy(new, dice, slip)
        result = real_run(*agents, checked, seed=seed, **({"pairing": "independent"} | options))
        assert result.gate and not result.problems, result.problems
        found.append((result.gate.verdict, result.trials_done))
    return Shares.of(found)


@cache
def _episode(fault: str, completed: bool) -> EpisodeSummary:
    return simulated.episode(3, fault=fault, injected=fault != NO_FAULT, completed=completed)


def on_made_up_pairs(old: float, new: Sequence[float], runs: int, broken_cases: int = 0) -> Shares:
    """`new` is the new version's completion under each of the three conditions."""
    about = {fault: {"injector": fault} for fault in GATE_FAULTS}
    design = simulated.design(CASES, injectors=GATE_FAULTS, about_faults=about)
    run, found = simulated.header(design, gate=True, arms=simulated.ARMS, trials=400), []
    for seed in range(runs):
        dice, test = Random(f"{seed}/{old}/{new}"), GateTest(run, simulated.TASK)
        broken = dice.sample(range(CASES), broken_cases)
        while test.stopped_at is None and test.trials < 400:
            case, episodes = test.trials % CASES, {}
            for fault, chance in zip(_CONDITIONS, new, strict=True):
                for arm, own in zip(simulated.ARMS, (old, 0 if case in broken else chance), strict=True):
                    episodes[Condition(fault, arm)] = _episode(fault, dice.random() < own)
            test.follow(
                TrialSummary("", simulated.MODEL, simulated.TASK, test.trials + 1, str(case), "", episodes)
            )
        found.append((test.verdict, test.trials))
    return Shares.of(found)


def _rows(where: str, harmless: Shares, at_margin: Shares, worse: Shares) -> list[Row]:
    def trials(name: str, shares: Shares, most: int) -> Row:
        return Row(
            f"{where}, {name}: trials", "mean", shares.trials, target=f"≤ {most}", met=shares.trials <= most
        )

    return [
        at_least(f"{where}, harmless: pass", harmless.passed, 0.88),
        at_most(f"{where}, harmless: block", harmless.blocked, 0.06),
        trials("harmless", harmless, 200),
        at_most(f"{where}, 10 points lost: pass", at_margin.passed, 0.055),
        at_least(f"{where}, 20 points lost: block", worse.blocked, 0.98),
        trials("20 points lost", worse, 100),
    ]


def measure(runs: int = 200) -> list[Row]:
    rows = []
    for checked in (True, False):
        where = f"{runs} runs with {'a' if checked else 'no'} check"
        rows += _rows(where, *(through_the_runner(new, runs, checked) for new in (0.9, 0.8, 0.7)))
        alike = real_run(careful, careful, checked, concurrency=None)
        trials, met = alike.trials_done, alike.exit_status == 0 and alike.trials_done <= 30
        rows.append(Row(f"{where}, alike: trials to pass", "trials", trials, target="≤ 30", met=met))
    many = 10 * runs
    where = f"{many:,} made-up runs, one condition changed"
    rows += _rows(where, *(on_made_up_pairs(0.9, [0.9, new, 0.9], many) for new in (0.9, 0.8, 0.7)))
    three = on_made_up_pairs(0.9, [0.9] * 3, runs, broken_cases=3)
    return [*rows, at_least(f"{runs} made-up runs, 3 cases broken: block", three.blocked, 0.98)]


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:])))
