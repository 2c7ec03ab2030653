"""A scan with no check: on a shop with planted bugs, and on an agent that often fails by chance."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from statistics import fmean, stdev
from typing import Any

import abrun
from abrun import Call, RunResult, ScriptedModel, Task, tool
from abrun.core.episode import Turn
from benchmarks import shop
from benchmarks.rows import Row

SCANS, NOISE, SIZES = 200, 0.3, (0.5, 0.8)
FAULTS = ("error", "timeout", "rate-limit", "lost-reply")
SPOT = ("error", "book")
_STEPS = ("find", "book", "confirm", "mail")
_WORDINGS = ("Booked, thanks.", "Your room is booked.", "All set!", "See you soon.", "It is confirmed.")


class Hotel:
    def __init__(self) -> None:
        self.mailed = False

    @tool(effect="read")
    def find(self, guest: str) -> dict[str, str]:
        return {"room": "blue"}

    @tool(effect="write", idempotency_key="key")
    def book(self, guest: str, note: str, key: str) -> dict[str, bool]:
        return {"ok": True}

    @tool(effect="read")
    def confirm(self, guest: str) -> dict[str, bool]:
        return {"ok": True}

    @tool(effect="write", idempotency_key="key")
    def mail(self, guest: str, note: str, key: str) -> dict[str, bool]:
        self.mailed = True
        return {"ok": True}


def noisy(size: float, random: Random, turns: Sequence[Turn]) -> str | Call:
    """It may slip before each step, and words its writes freely. It retries every failure, except at its weak spot."""
    steps = [step for turn in turns for step in turn.steps]
    done = sum(not step.failed for step in steps)
    if done == len(_STEPS):
        return "Done."
    if steps and steps[-1].failed:
        at_spot = steps[-1].call.name == SPOT[1] and "503" in str(steps[-1].result)
        if at_spot and random.random() < size:
            return "I give up."
    elif random.random() < 1 - (1 - NOISE) ** (1 / len(_STEPS)):
        return "I slipped."
    words = {"note": random.choice(_WORDINGS), "key": _STEPS[done]} if done % 2 else {}
    return Call(_STEPS[done], json.dumps({"guest": "ann", **words}))


def scan(**options: Any) -> RunResult:
    with tempfile.TemporaryDirectory() as folder:
        return abrun.scan(out=folder, concurrency=1, **options)


def scan_noisy(seed: int, size: float, checked: bool) -> RunResult:
    task = Task(prompt="Book.", world=Hotel, completed=(lambda hotel, _: hotel.mailed) if checked else None)
    model = ScriptedModel(partial(noisy, size, Random(f"{seed}/{size}/{checked}")))
    return scan(model=model, task=task, injectors=FAULTS, seed=seed)


def bugs_found(result: RunResult) -> list[str]:
    """Those of the shop's bugs that a confirmed finding names, with the right symptom and deed."""
    assert result.scan
    found = [(f.symptom, f.deed.kind, cell) for f in result.scan.findings if f.confirmed for cell in f.faults]
    return [bug for bug, expected in shop.BUGS.items() if expected in found]


def _shop_rows() -> Iterator[Row]:
    buggy, careful = (
        scan(model=ScriptedModel(a), task=shop.TASK, judge=shop.judge) for a in (shop.buggy, shop.careful)
    )
    assert careful.scan
    found, alarms = (
        len(bugs_found(buggy)),
        sum(c.status in ("weak", "unconfirmed") for c in careful.scan.cells),
    )
    yield Row("Shop: bugs found, each with its symptom", "", found, target="6", met=found == len(shop.BUGS))
    yield Row("Shop: cells marked in the careful agent", "", alarms, target="0", met=not alarms)
    yield Row("Shop: the agent's requests", "", buggy.requests, target="≤ 850", met=buggy.requests <= 850)


def _noisy_rows(checked: bool) -> Iterator[Row]:
    name = f"{NOISE:.0%} noise, {'a' if checked else 'no'} check"
    false, marked = [], []
    for size in (0, *SIZES):
        sizes = []
        for seed in range(SCANS):
            found = scan_noisy(seed, size, checked).scan
            assert found
            planted = [c for c in found.cells if size and (c.injector, c.target) == SPOT]
            harmless = [c for c in found.cells if c.tries and c not in planted]
            false.append(any(cell.status == "weak" for cell in harmless))
            marked += [cell.status != "not_seen" for cell in harmless]
            sizes += [100 * (cell.share or 0) for cell in planted if cell.status == "weak"]
        if size:
            error, near = 1.96 * stdev(sizes) / math.sqrt(len(sizes)), abs(fmean(sizes) - 100 * size) <= 5
            yield Row(f"{name}: spots of {size:.0%} confirmed", "%", 100 * len(sizes) / SCANS)
            yield Row(
                f"{name}: their size, ± {error:.1f}", "%", fmean(sizes), "the truth", 100 * size, "± 5", near
            )
    yield Row(
        f"{name}: scans with a false spot", "%", 100 * fmean(false), target="≤ 5%", met=fmean(false) <= 0.05
    )
    yield Row(
        f"{name}: harmless cells marked", "%", 100 * fmean(marked), target="≤ 10%", met=fmean(marked) <= 0.1
    )


def measure() -> list[Row]:
    return [*_shop_rows(), *_noisy_rows(checked=True), *_noisy_rows(checked=False)]
