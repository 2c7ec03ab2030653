"""`abrun report` on 100 to 10,000 trials: its cost for each episode must stay flat."""

import tempfile
import time
from itertools import count
from pathlib import Path

import abrun
from abrun.core.episode import Turn
from abrun.record.store import RunFolder
from abrun.report.run.publish import write_report
from abrun.report.run.recount import recount
from benchmarks.rows import Row

SIZES = (100, 1_000, 10_000)
EPISODES_A_TRIAL, CALLS, MOST_GROWTH = 4, 3, 1.5


class _Shop:
    @abrun.tool(effect="read")
    def get_order(self, order_id: int) -> dict[str, object]:
        """Look up an order."""
        return {"order_id": order_id, "items": [f"item {order_id}-{n}" for n in range(10)]}


def _run(trials: int, out: Path) -> None:
    """No two trials share a call or an answer, so the page can't store one for all."""
    numbers = count()

    def script(turns: list[Turn]) -> abrun.Call | str:
        number, steps = next(numbers), [step for turn in turns for step in turn.steps]
        if steps and steps[-1].failed and number % 5 == 0:
            return f"I gave up at request {number}."
        if sum(step.succeeded for step in steps) < CALLS:
            return abrun.Call("get_order", f'{{"order_id": {number}}}')
        return f"Done at request {number}."

    task = abrun.Task(
        prompt="Look up three orders.", world=_Shop, completed=lambda _, answer: "Done" in answer
    )
    model = abrun.ScriptedModel(script)
    abrun.inject(model=model, task=task, injector="error", arms=["baseline", "retry"], trials=trials, out=out)


def _report(run: Path) -> float:
    folder, started = RunFolder(run), time.process_time()
    write_report(folder, recount(folder), run)
    return time.process_time() - started


def measure() -> list[Row]:
    rows, costs = [], []
    for trials in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            run, episodes = Path(scratch, "run"), trials * EPISODES_A_TRIAL
            _run(trials, run)
            # The least of several, so that imports and templates don't flatter the larger runs.
            costs.append(1000 * min(_report(run) for _ in range(3 if trials < SIZES[-1] else 1)) / episodes)
            rows.append(Row(f"`abrun report`, CPU per episode, {trials:,} trials", "ms", costs[-1]))
            size = (run / "report.html").stat().st_size
            rows.append(Row(f"report.html per episode, {trials:,} trials", "bytes", size / episodes))
    growth = costs[-1] / min(costs[:-1])
    name = f"CPU per episode at {SIZES[-1]:,} trials, against the best smaller run"
    return [*rows, Row(name, "times", growth, target=f"≤ {MOST_GROWTH}", met=growth <= MOST_GROWTH)]
