"""From one trace to a distribution: a clean session with waste drawn into it, through the kernel."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import Any

from abrun.core.middleware import Pipeline
from abrun.kernel import Kernel
from abrun.provenance import Projected
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox
from abrun.traces.turntax import airline
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.lanes import miscounted
from abrun.traces.turntax.results import (
    CACHE_CAVEAT,
    DRAWS_CAVEAT,
    TURNS,
    BreakevenPoint,
    BreakevenResult,
    Profile,
    Spread,
    StochasticResult,
    WasteRates,
)
from abrun.traces.turntax.suite import levers_of
from abrun.traces.turntax.trace import Event

PROFILES = {
    "low": WasteRates(alias=0.10, dup=0.10, pure=0.10, static=0.05),
    "mid": WasteRates(alias=0.30, dup=0.30, pure=0.25, static=0.20),
    "high": WasteRates(alias=0.55, dup=0.55, pure=0.50, static=0.40),
    "zero": WasteRates(alias=0, dup=0, pure=0, static=0),
}
GRID = (0.0, 0.007, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
"""0.007 is the rate that fak's authors quote for tau2-airline."""
PROFILE_TRIALS = 200
BREAKEVEN_TRIALS = 1000
"""At 200, the mean at the lowest rate has a standard error of 11%, and the payback figure with it."""


def _call(tool: str, **args: object) -> Call:
    return Call(tool, json.dumps(args))


_READS = [
    read
    for user, city in zip(airline.USERS, ("JFK", "BOS", "ORD"), strict=True)
    for read in (
        _call("get_user_details", user_id=user),
        _call("search_direct_flight", origin="SFO", destination=city, date="2026-07-01"),
    )
]
_CONVERSIONS = [
    _call("convert_currency", from_currency="USD", to_currency="EUR", amount=amount)
    for amount in range(100, 700, 100)
]
_BOOKINGS = [_call("book_flight", user_id=user, flight_id="UA123") for user in airline.USERS[:2]]
CLEAN_SESSION = [*_READS, *_CONVERSIONS, *_BOOKINGS]
_BEFORE_WRITES = len(_READS) + len(_CONVERSIONS)
_AIRPORTS = _call("list_all_airports")


def session(rates: WasteRates, random: Random) -> Iterator[tuple[Call, Event | None]]:
    """The calls of one trial, each with its class. Every clean call is followed by four draws."""
    for made, call in enumerate(CLEAN_SESSION, 1):
        yield call, None
        if random.random() < rates.alias:
            source, target = random.choice((("from", "to"), ("source", "target")))
            arguments = f'{{"{source}": "USD", "{target}": "EUR", "amount": {random.randrange(50, 950)}}}'
            yield Call("convert_currency", arguments), "grammar"
        if random.random() < rates.dup:
            # A booking empties the cache, so a repeat that follows one must really run.
            yield random.choice(_READS[:made]), "dedup" if made <= _BEFORE_WRITES else None
        if random.random() < rates.pure:
            yield (
                Call("calculate", f'{{"a": {random.randrange(1000)}, "b": {random.randrange(1000)}}}'),
                "pure",
            )
        if random.random() < rates.static:
            yield _AIRPORTS, "static"


class Sweeper:
    def __init__(self, trials: int, *, seed: int = 0, vdso: bool = True) -> None:
        self._trials, self._seed, self._vdso = trials, seed, vdso
        self._tools = Toolbox(airline.specs())

    def stochastic(self) -> StochasticResult:
        problems: list[str] = []
        profiles = {
            name: Profile(rates=rates, **self._spread(name, rates, problems).model_dump())
            for name, rates in PROFILES.items()
        }
        return StochasticResult(**self._common(problems), profiles=profiles, provenance=TURNS)

    def breakeven(self, costs: Costs) -> BreakevenResult:
        problems: list[str] = []
        spreads = {
            h: self._spread(f"h = {h}", WasteRates(alias=h, dup=h, pure=h, static=h), problems) for h in GRID
        }
        points = [BreakevenPoint(**dict(spread), h=h) for h, spread in spreads.items()]
        basis = f"{costs.provenance.basis} A self-hosted fork is taken to cost ${costs.build_cost:,.0f}."
        common = self._common(problems, DRAWS_CAVEAT)
        return BreakevenResult(**common, points=points, costs=costs, provenance=Projected(basis=basis))

    def _common(self, problems: list[str], *caveats: str) -> dict[str, Any]:
        said = [CACHE_CAVEAT, *caveats] if self._vdso else []
        return {
            "vdso": self._vdso,
            "inconsistencies": problems,
            "caveats": said,
            "trials": self._trials,
            "seed": self._seed,
        }

    def _spread(self, name: str, rates: WasteRates, problems: list[str]) -> Spread:
        random = Random(f"{self._seed}/{name}")
        saved, calls = [], 0
        for trial in range(1, self._trials + 1):
            accounts = airline.Accounts()
            kernel = Kernel(self._tools, levers_of(self._vdso), local=accounts.run)
            pipeline = Pipeline(kernel)
            drawn = list(session(rates, random))
            for call, _ in drawn:
                pipeline.run(call, accounts.run)
            planted = Counter(event for _, event in drawn if event and (self._vdso or event == "grammar"))
            problems += (f"{name}, trial {trial}: {found}" for found in miscounted(kernel.counters, planted))
            saved.append(kernel.counters.repairs + sum(kernel.counters.hits.values()))
            calls += len(drawn)
        saved.sort()
        p10, p50, p90 = (saved[math.ceil(len(saved) * rank / 100) - 1] for rank in (10, 50, 90))
        return Spread(
            mean_turns_saved=statistics.fmean(saved),
            standard_error=statistics.stdev(saved) / math.sqrt(len(saved)) if len(saved) > 1 else None,
            expected_turns_saved=self._expected(rates),
            p10=p10,
            p50=p50,
            p90=p90,
            calls=calls,
        )

    def _expected(self, rates: WasteRates) -> float:
        served = len(CLEAN_SESSION) * (rates.pure + rates.static) + _BEFORE_WRITES * rates.dup
        return round(len(CLEAN_SESSION) * rates.alias + (served if self._vdso else 0), 9)
