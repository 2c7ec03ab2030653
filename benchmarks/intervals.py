"""False findings, power and coverage of the paired statistics.

Seeded, so every machine gets the same figures. `python -m benchmarks.intervals` prints them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from abrun.analysis.metrics import COMPLETION, TURNS
from abrun.analysis.stats import ALPHA, clustered_share, paired, signflip
from abrun.analysis.stats.sequential import TwoSidedTest
from abrun.analysis.stats.units import Units
from abrun.analysis.stopping import share_of
from benchmarks.rows import Row

SIZES = (3, 10, 30, 100)
Draw = Callable[[np.random.Generator, int, int], np.ndarray]


@dataclass(frozen=True)
class Source:
    """Differences with a known mean. Trials take the instances in turn, and each study draws its own."""

    name: str
    mean: float
    draw: Draw
    """A row of differences for each study."""
    instances: int = 1
    bound: int = 11
    unequal: bool = False
    """Each instance has its own chance that the fault fires. Trials go on until it has fired in n."""

    @property
    def share(self) -> float:
        """Of the error rate, when stopping early."""
        return share_of(COMPLETION if self.bound == 1 else TURNS)

    def studies(self, n: int, runs: int) -> Iterator[tuple[list[float], list[int] | None]]:
        rng = np.random.default_rng([n, *self.name.encode()])
        trials = 8 * n + self.instances if self.unequal else n
        instance = np.arange(trials) % self.instances
        chances = _in_turn(rng.beta(0.5, 0.5, (runs, self.instances)), trials) if self.unequal else 1
        for values, fired in zip(
            self.draw(rng, runs, trials), rng.random((runs, trials)) < chances, strict=True
        ):
            kept = np.flatnonzero(fired)[:n]
            yield values[kept].tolist(), instance[kept].tolist() if self.instances > 1 else None


def _in_turn(by_instance: np.ndarray, n: int) -> np.ndarray:
    return by_instance[:, np.arange(n) % by_instance.shape[1]]


def discrete(name: str, chances: dict[int, float], instances: int = 1, bound: int = 11) -> Source:
    """Each pair takes one of these values. With several instances, an instance's pairs all agree."""

    def draw(rng: np.random.Generator, runs: int, n: int) -> np.ndarray:
        shape = runs, n if instances == 1 else instances
        return _in_turn(rng.choice(list(chances), shape, p=list(chances.values())), n)

    return Source(name, sum(value * chance for value, chance in chances.items()), draw, instances, bound)


def noisy(name: str, mean: float, within: float, between: float = 0, instances: int = 1, **more) -> Source:
    """Normal noise, `within` for each pair and `between` for each instance, rounded to whole turns."""

    def draw(rng: np.random.Generator, runs: int, n: int) -> np.ndarray:
        noise = rng.normal(0, within, (runs, n)) + _in_turn(rng.normal(0, between, (runs, instances)), n)
        return np.rint(mean + np.clip(noise, -10, 10)).astype(int)

    return Source(name, mean, draw, instances, **more)


def completion(name: str, first: float, second: float, instances: int, alike: bool = False) -> Source:
    """Each instance has a chance of completing in each arm. If `alike`, they differ only by a factor."""

    def draw(rng: np.random.Generator, runs: int, n: int) -> np.ndarray:
        ours, theirs = (rng.beta(2 * rate, 2 - 2 * rate, (runs, instances)) for rate in (first, second))
        chances = ours, ours * second / first if alike else theirs
        done = [(rng.random((runs, n)) < _in_turn(chance, n)).astype(int) for chance in chances]
        return done[0] - done[1]

    return Source(name, first - second, draw, instances, bound=1)


def _tokens(rng: np.random.Generator, runs: int, n: int) -> np.ndarray:
    return np.rint(rng.lognormal(8, 1, (runs, n)) - rng.lognormal(8, 1, (runs, n)))


NOISY = [
    noisy("1 with noise, sd 1", 1, 1),
    noisy("1 with noise, sd 2", 1, 2),
    noisy("2 instances, sd 2 between and 1 within", 1, 1, 2, 2),
    noisy("10 instances, sd 2 between and 1 within", 1, 1, 2, 10),
    noisy("the same, with unequal sizes", 1, 1, 2, 10, unequal=True),
    discrete("completion: −1 in 25%, +1 in 5%", {-1: 0.25, 0: 0.7, 1: 0.05}, bound=1),
    discrete("completion: −1 in 10%", {-1: 0.1, 0: 0.9}, bound=1),
    completion("completion 50% against 75%, over 10 instances", 0.5, 0.75, 10),
]
RARE = [
    discrete("1, or 3 in 10%", {1: 0.9, 3: 0.1}),
    discrete("1, or 6 in 5%", {1: 0.95, 6: 0.05}),
    discrete("1, or −5 in 5%", {1: 0.95, -5: 0.05}),
    discrete("1, or −9 in 10%", {1: 0.9, -9: 0.1}),
    discrete("1, or −11 in one of 12", {1: 11 / 12, -11: 1 / 12}),
    discrete("20 instances at 1, or 6 in 10% of them", {1: 0.9, 6: 0.1}, 20),
]
EQUAL = [
    noisy("noise, sd 2", 0, 2),
    discrete("±6", {6: 0.5, -6: 0.5}),
    discrete("±1, or ±9 in 4%", {1: 0.48, -1: 0.48, 9: 0.02, -9: 0.02}),
    Source("tokens, with a long tail", 0, _tokens),
    discrete("completion ±1 in 30% each", {1: 0.3, 0: 0.4, -1: 0.3}, bound=1),
    noisy("10 instances, sd 2 between and 1 within", 0, 1, 2, 10),
    noisy("30 instances of unequal sizes", 0, 1, 2, 30, unequal=True),
    completion("completion over 50 instances", 0.6, 0.6, 50),
]
_FALL = completion("completion falls 10 points", 0.6, 0.5, 50, alike=True)
# The length of an episode plays no part in the test, only in the bound.
POWER = [
    *((f"{_FALL.name}, 50 instances × {repeats}", _FALL, 50 * repeats) for repeats in (1, 4, 8, 32)),
    *((f"0.5 turn, sd 1, 50 pairs of {n} turns", noisy(f"{n}", 0.5, 0.96, bound=2 * n), 50) for n in (6, 20)),
]
EFFECTS = [
    discrete("always 1 turn", {1: 1}),
    discrete("always 2 turns", {2: 1}),
    NOISY[1],
    discrete("one side never completes", {-1: 1}, bound=1),
]


def coverage(source: Source, n: int, runs: int) -> tuple[float, float]:
    """How often the interval holds the true mean, and how often the worst case does."""
    found = [paired(*study, bound=source.bound, step=1) for study in source.studies(n, runs)]
    ends = np.array([[(e.low, e.high), (e.worst_low, e.worst_high)] for e in found])
    usual, worst = ((ends[..., 0] <= source.mean) & (source.mean <= ends[..., 1])).mean(axis=0)
    return float(usual), float(worst)


def findings(source: Source, n: int, runs: int) -> float:
    return float(
        np.mean([signflip.p_value(Units.of(*study).sums) < ALPHA for study in source.studies(n, runs)])
    )


def peers_power(source: Source, n: int, runs: int) -> tuple[float, float]:
    """Of SciPy's t test, and of 2,000 random sign flips, on the same studies' instances."""
    sums = np.array([Units.of(*study).sums for study in source.studies(n, runs)])
    flipped = sums @ np.random.default_rng(0).choice([-1.0, 1.0], (sums.shape[1], 2000))
    flips = (abs(flipped) >= abs(sums.sum(axis=1, keepdims=True))).mean(axis=1)
    return float((stats.ttest_1samp(sums, 0, axis=1).pvalue < ALPHA).mean()), float((flips < ALPHA).mean())


def stops(source: Source, limit: int, runs: int) -> list[int | None]:
    """The trial at which `--until-decided` would stop each study."""

    def stop(differences: list[float]) -> int | None:
        test = TwoSidedTest(source.bound)
        for trial, difference in enumerate(
            differences[: limit if source.instances == 1 else source.instances], 1
        ):
            test.add(difference)
            if test.p_value < ALPHA * source.share:
                return trial
        return None

    # With several instances it plays each once.
    return [stop(differences) for differences, _ in source.studies(limit, runs)]


def coverage_at_the_stop(source: Source, limit: int, runs: int) -> float:
    """How often the interval of a run that stopped early holds the true mean."""
    studies = zip(source.studies(limit, runs), stops(source, limit, runs), strict=True)
    found = [
        paired(values[:stop], None, bound=source.bound, share=source.share) for (values, _), stop in studies
    ]
    return float(np.mean([each.low <= source.mean <= each.high for each in found]))


def share_coverage(episodes: int, runs: int, share: float = 0.05) -> float:
    """Episodes of 1 to 40 calls, each with its own rate of hits: most near 0, a few high."""
    rng, covered = np.random.default_rng(episodes), 0
    for _ in range(runs):
        totals = rng.integers(1, 41, episodes)
        hits = rng.binomial(totals, rng.beta(4 * share, 4 * (1 - share), episodes))
        found = clustered_share(hits.tolist(), totals.tolist())
        covered += found is not None and found.low <= share <= found.high
    return covered / runs


def at_least(name: str, share: float, target: float) -> Row:
    return Row(name, "share", share, target=f"≥ {target}", met=share >= target)


def at_most(name: str, share: float, target: float) -> Row:
    return Row(name, "share", share, target=f"≤ {target}", met=share <= target)


def measure(runs: int = 1000) -> list[Row]:
    rows = []
    for source in EQUAL:
        for n in (6, 10, 30, 100, 400):
            # The larger sample keeps the error of a true 5% under 0.25 points.
            rate = findings(source, n, runs * (8 if n < 100 else 4))
            rows.append(at_most(f"False findings, {source.name}, n = {n}", rate, 0.055))
    for name, source, n in POWER:
        ours, (t, flips) = findings(source, n, 2 * runs), peers_power(source, n, 2 * runs)
        peer, best = ("t", t) if t > flips else ("sign flips", flips)
        rows.append(Row(f"Power, {name}", "share", ours, peer, best, "within 0.05", ours >= best - 0.05))
    for source in (*NOISY, *RARE):
        for n in SIZES:
            (usual, worst), where = coverage(source, n, runs), f"{source.name}, n = {n}"
            name = f"Coverage, {where}"
            rows.append(at_least(name, usual, 0.93) if source in NOISY else Row(name, "share", usual))
            rows.append(at_least(f"Worst case's coverage, {where}", worst, 0.95))
    rows += [
        at_least(f"Coverage of a share, {n} episodes", share_coverage(n, runs // 2), 0.93) for n in SIZES
    ]
    for source in (*(each for each in EQUAL if not each.unequal), *RARE[3:5]):
        rate = float(np.mean([stop is not None for stop in stops(source, 100, runs)]))
        rows.append(at_most(f"False findings when stopping early, {source.name}", rate, 0.05))
    for source in (each for each in (*NOISY, *RARE) if each.instances == 1):
        covered = coverage_at_the_stop(source, 100, runs // 2)
        rows.append(at_least(f"Coverage when stopping early, {source.name}", covered, 0.95))
    for source in EFFECTS:
        trials = float(np.median([stop or 100 for stop in stops(source, 100, runs // 5)]))
        rows.append(Row(f"Trials until decided, {source.name}", "median", trials))
    return rows


def show(rows: list[Row]) -> None:
    for row in rows:
        peer = f" ({row.peer}: {row.theirs:.3f})" if row.peer else ""
        missed = f"  MISSED {row.target}" if row.met is False else ""
        print(f"{row.name}: {row.ours:.3f}{peer}{missed}")


if __name__ == "__main__":
    show(measure())
