"""How many fewer requests shared pairing needs than independent, through the real runner.

The model is scripted and seeded. Before each step of the airline task, and before each retry, it wastes a turn
on a needless read with a fixed chance, again and again. `python -m benchmarks.pairing` prints the figures.
"""

import json
import random
import statistics
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import abrun
from abrun.core.episode import Turn
from benchmarks.rows import Row

DETOUR_CHANCE = 0.2
_DETOUR = abrun.Call("list_all_airports", "{}")
_STEPS = [
    abrun.Call(name, json.dumps(arguments))
    for name, arguments in {
        "get_user_details": {"user_id": "mia_li_3668"},
        "fetch_policy": {"topic": "refund"},
        "search_direct_flight": {"origin": "SFO", "destination": "JFK", "date": "2026-07-01"},
        "convert_currency": {"from_currency": "USD", "to_currency": "EUR", "amount": 240},
        "book_flight": {"user_id": "mia_li_3668", "flight_id": "UA123"},
    }.items()
]


def _noisy_model(seed: str) -> abrun.ScriptedModel:
    rng = random.Random(seed)

    def script(turns: Sequence[Turn]) -> abrun.Call | str:
        if rng.random() < DETOUR_CHANCE:
            return _DETOUR
        done = sum(
            step.call.name != _DETOUR.name and not step.failed for turn in turns for step in turn.steps
        )
        return _STEPS[done] if done < len(_STEPS) else "Booked UA123 for 220.8 EUR."

    return abrun.ScriptedModel(script)


def cost(pairing: str, step: int, trials: int) -> tuple[float, float]:
    """Requests for each trial, and the variance of a pair's turn difference, with the fault at `step`."""
    with TemporaryDirectory() as folder:
        result = abrun.inject(
            model=_noisy_model(f"{pairing}/{step}"),
            injector="key-case",
            target=_STEPS[step - 1].name,
            pairing=pairing,
            trials=trials,
            max_turns=30,
            controls=False,
            concurrency=1,  # So that the noise falls in the same order every time.
            out=Path(folder, "run"),
        )
    (comparison,) = result.comparisons
    if comparison.both_completed != trials:
        raise RuntimeError(f"Only {comparison.both_completed} of {trials} pairs completed.")
    differences = [pair.episodes[0].turns - pair.episodes[1].turns for pair in comparison.trials]
    return result.requests / trials, statistics.variance(differences)


def measure(trials: int = 1000, steps: Sequence[int] = (1, 3, 4)) -> list[Row]:
    rows = []
    for step in steps:
        (requests, variance), (their_requests, their_variance) = (
            cost(pairing, step, trials) for pairing in ("shared", "independent")
        )
        # For a given standard error, the pairs needed grow with the variance.
        saving = their_requests * their_variance / (requests * variance)
        where = f"fault at step {step} of 6"
        target = ("≥ 3", saving >= 3) if step == 4 else ("", None)  # Where the airline task's own fault is.
        rows += [
            Row(f"Requests per trial, {where}", "requests", requests, "independent", their_requests),
            Row(f"Variance of the difference, {where}", "turns²", variance, "independent", their_variance),
            Row(f"Fewer requests for equal precision, {where}", "×", saving, "", None, *target),
        ]
    return rows


if __name__ == "__main__":
    for row in measure():
        print(f"{row.name}: {row.ours:.2f}" + (f" ({row.peer}: {row.theirs:.2f})" if row.peer else ""))
