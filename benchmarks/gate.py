"""How often the gate passes and blocks: on made-up pairs, and through the real runner with a scripted model.

Seeded, so every machine gets the same figures. `python -m benchmarks.gate` prints them.
"""

from collections import Counter
from functools import cache
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

import abrun
from abrun.analysis.gate import MarginCheck
from abrun.record.figures import Pair
from benchmarks import simulated
from benchmarks.intervals import at_least, at_most, show
from benchmarks.rows import Row

MARGIN = 0.1


@cache
def _pair(first: bool, second: bool, trial: int, cases: int) -> Pair:
    return Pair(
        trial=trial + 1,
        id=str(trial),
        instance=str(trial % cases),
        void=False,
        fault_fired=True,
        both_completed=first and second,
        episodes=[simulated.episode(6, completed=completed) for completed in (first, second)],
    )


def verdicts(
    first: float, second: float, trials: int, runs: int, cases: int = 1, until_decided: bool = False
) -> dict[str, float]:
    """For one condition of a run that has two. With cases, the whole loss falls on a few of them."""
    rng = np.random.default_rng([trials, cases, round(100 * first), round(100 * second)])
    old, new = rng.random((2, runs, trials))
    if cases > 1:
        spared = rng.random((runs, cases))[:, np.arange(trials) % cases] < second / first
        completed = old < first, (new < first) & spared
    else:
        completed = old < first, new < second
    run = simulated.header(simulated.design(cases), margin=MARGIN, trials=trials, until_decided=until_decided)
    found: Counter[str] = Counter()
    for study in np.stack(completed, axis=-1).tolist():
        check = MarginCheck(run, simulated.TASK, MARGIN)
        pairs = [_pair(*outcomes, trial, cases) for trial, outcomes in enumerate(study)]
        for look in [[pair] for pair in pairs] if until_decided else [pairs]:
            check.add(*look)
            if check.verdict != "undecided":
                break
        found[check.verdict] += 1
    return {verdict: found[verdict] / runs for verdict in ("pass", "block", "undecided")}


class Window:
    @abrun.tool(effect="read")
    def look(self) -> str:
        """Look."""
        return "seen"


def real_run(first: float, second: float, seed: int = 0, **options: object) -> abrun.RunResult:
    """Two versions that survive a failed call with these chances. Clean episodes always do."""
    dice = Random(seed)

    def version(name: str, chance: float) -> type[abrun.Middleware]:
        def after(self: abrun.Middleware, call: abrun.Call, result: abrun.Result) -> abrun.Result:
            if result.content != "seen":
                return abrun.Result("seen" if dice.random() < chance else "lost")
            return result

        return type(name, (abrun.Middleware,), {"after": after})

    def script(turns: list) -> abrun.Call | str:
        return turns[-1].steps[-1].result.content if turns else abrun.Call("look", "{}")

    with TemporaryDirectory() as folder:
        return abrun.inject(
            model=abrun.ScriptedModel(script),
            task=abrun.Task(prompt="Look.", world=Window, completed=lambda _, answer: answer == "seen"),
            injector="error",
            arms=[version("Old", first), version("New", second)],
            margin=MARGIN,
            controls=False,
            concurrency=1,  # So that the dice fall in the same order every time.
            out=folder,
            **options,
        )


def _real_share(first: float, second: float, verdict: str, runs: int) -> float:
    return (
        sum(real_run(first, second, seed, trials=100).gate.verdict == verdict for seed in range(runs)) / runs
    )


def measure(runs: int = 4000, real_runs: int = 200) -> list[Row]:
    rows = [
        at_least("95% → 95%, 100 pairs: pass", verdicts(0.95, 0.95, 100, runs)["pass"], 0.85),
        at_least("95% → 65%, 100 pairs: block", verdicts(0.95, 0.65, 100, runs)["block"], 0.95),
    ]
    at_margin = {
        "100 pairs": {"trials": 100},
        "30 pairs": {"trials": 30},
        "40 cases × 5": {"trials": 200, "cases": 40},
        "until decided, up to 100": {"trials": 100, "until_decided": True},
    }
    for name, options in at_margin.items():
        for first in (1.0, 0.95, 0.6):
            found = verdicts(first, first - MARGIN, runs=runs // (4 if len(options) > 1 else 1), **options)
            where = f"{first:.0%} → {first - MARGIN:.0%}, {name}"
            rows += [at_most(f"{where}: {verdict}", found[verdict], 0.06) for verdict in ("pass", "block")]
    for second, verdict in ((0.95, "pass"), (0.65, "block")):
        share = verdicts(0.95, second, 100, runs // 4, until_decided=True)[verdict]
        rows.append(Row(f"95% → {second:.0%}, until decided, up to 100: {verdict}", "share", share))
    for second, verdict in ((0.95, "pass"), (0.65, "block"), (0.85, "pass")):
        share = _real_share(0.95, second, verdict, real_runs)
        rows.append(
            Row(f"95% → {second:.0%}, {real_runs} real runs of 100 trials: {verdict}", "share", share)
        )
    alike = real_run(1, 1, until_decided=True)
    trials = alike.trials_done
    met = alike.gate.verdict == "pass" and trials <= 40
    return [*rows, Row("Trials until two alike versions pass", "trials", trials, target="≤ 40", met=met)]


if __name__ == "__main__":
    show(measure())
