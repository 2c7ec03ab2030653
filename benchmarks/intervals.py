"""How often the intervals cover the truth, and how often early stopping finds what isn't there.

Seeded, so every machine gets the same figures. `python -m benchmarks.intervals` prints them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import stats

from abrun.analysis.contrasts import comparisons
from abrun.analysis.stats import clustered_share
from abrun.analysis.stopping import Stopper
from abrun.record.results import Comparison, EpisodeSummary, Interval
from abrun.settings import Experiment
from benchmarks import simulated
from benchmarks.rows import Row

SIZES = (3, 10, 30, 100)
Pairs = list[tuple[EpisodeSummary, EpisodeSummary]]
Draw = Callable[[np.random.Generator, int], Sequence[int]]


@dataclass(frozen=True)
class Source:
    """Differences with a known mean. With several instances, each study draws its own."""

    name: str
    mean: float
    draw: Draw
    instances: int = 1
    completion: bool = False
    """The differences are in completion, not in turns."""
    kept: Callable[[np.random.Generator, int], np.ndarray] | None = None
    """For each instance, the chance that the fault fires."""

    def pairs(self, rng: np.random.Generator, n: int) -> Pairs:
        fired = np.ones(n, bool)
        if self.kept:
            fired = rng.random(n) < np.resize(self.kept(rng, self.instances), n)
        drawn = zip(self.draw(rng, n), fired, strict=True)
        return [_pair(int(difference), bool(fires), self.completion) for difference, fires in drawn]

    def delta(self, comparison: Comparison) -> Interval | None:
        return comparison.completion_delta if self.completion else comparison.turn_delta


@cache
def _pair(difference: int, fired: bool, completion: bool) -> tuple[EpisodeSummary, EpisodeSummary]:
    """Six turns against more, or the nearest that fits under the cap of twelve."""
    if completion:
        return simulated.episode(6, completed=difference >= 0), simulated.episode(
            6, completed=difference <= 0
        )
    shorter = min(6, 12 - abs(difference))
    first, second = shorter + max(difference, 0), shorter + max(-difference, 0)
    return simulated.episode(first, injected=int(fired)), simulated.episode(second, injected=int(fired))


def discrete(name: str, chances: dict[int, float], instances: int = 1, completion: bool = False) -> Source:
    """Each pair takes one of these values. With several instances, an instance's pairs all agree."""

    def draw(rng: np.random.Generator, n: int) -> Sequence[int]:
        values = rng.choice(list(chances), n if instances == 1 else instances, p=list(chances.values()))
        return np.resize(values, n).tolist()

    mean = sum(value * chance for value, chance in chances.items())
    return Source(name, mean, draw, instances, completion)


def noisy(
    name: str, mean: int, within: float, between: float = 0, instances: int = 1, **more: object
) -> Source:
    """Rounded normal noise: `within` for each pair, `between` for each instance."""

    def draw(rng: np.random.Generator, n: int) -> Sequence[int]:
        noise = rng.normal(0, within, n) + np.resize(rng.normal(0, between, instances), n)
        return (mean + np.clip(np.rint(noise), -10, 10)).astype(int).tolist()

    return Source(name, mean, draw, instances, **more)


def _varied_completion(instances: int) -> Source:
    def draw(rng: np.random.Generator, n: int) -> Sequence[int]:
        first, second = (rng.random(n) < np.resize(rng.beta(a, 0.5, instances), n) for a in (0.5, 1.5))
        return (first.astype(int) - second).tolist()

    return Source(
        f"completion 50% against 75%, varying over {instances} instances", -0.25, draw, instances, True
    )


NOISY = [noisy("1 with noise, sd 1", 1, 1), noisy("1 with noise, sd 2", 1, 2)]
COVERAGE = [
    discrete("1, or 3 in 10%", {1: 0.9, 3: 0.1}),
    discrete("1, or 6 in 5%", {1: 0.95, 6: 0.05}),
    discrete("1, or −5 in 5%", {1: 0.95, -5: 0.05}),
    *NOISY,
    noisy("2 instances, sd 2 between and 1 within", 1, 1, 2, 2),
    noisy("10 instances, sd 2 between and 1 within", 1, 1, 2, 10),
    noisy("the same, with unequal sizes", 1, 1, 2, 10, kept=lambda rng, k: rng.beta(0.5, 0.5, k)),
    discrete("20 instances at 1, or 6 in 10% of instances", {1: 0.9, 6: 0.1}, 20),
    discrete("completion: −1 in 25%, +1 in 5%", {-1: 0.25, 0: 0.7, 1: 0.05}, completion=True),
    _varied_completion(10),
]
BEYOND_REACH = discrete("1, or −9 in 10%", {1: 0.9, -9: 0.1})
NULLS = [
    noisy("0 with noise, sd 2", 0, 2),
    BEYOND_REACH,
    discrete("1, or −11 in one of 12", {1: 11 / 12, -11: 1 / 12}),
    discrete("±6", {6: 0.5, -6: 0.5}),
    discrete("completion ±1 in 30% each", {1: 0.3, 0: 0.4, -1: 0.3}, completion=True),
    noisy("5 instances, sd 2 between and 1 within", 0, 1, 2, 5),
    discrete("60 instances at 1, or −9 in 10% of instances", {1: 0.9, -9: 0.1}, 60),
]
EFFECTS = [
    discrete("always 1", {1: 1}),
    discrete("always 2", {2: 1}),
    NOISY[1],
    discrete("the first arm never completes", {-1: 1}, completion=True),
]


def _studies(source: Source, n: int, runs: int) -> Iterator[Pairs]:
    rng = np.random.default_rng([n, *source.name.encode()])
    return (source.pairs(rng, n) for _ in range(runs))


def _t_interval(pairs: Pairs, completion: bool) -> tuple[float, float]:
    values = np.array(
        [a.completed - b.completed if completion else a.turns - b.turns for a, b in pairs if a.injected]
    )
    half = _t_factor(len(values)) * values.std(ddof=1) if len(values) > 1 else 0
    return values.mean() - half, values.mean() + half


@cache
def _t_factor(n: int) -> float:
    return float(stats.t.ppf(0.975, n - 1) / n**0.5)


def coverage(source: Source, n: int, runs: int) -> tuple[float, float, float]:
    """The coverage of abrun's interval and of the plain t interval, and the ratio of their mean widths."""
    found = []
    for pairs in _studies(source, n, runs):
        if ours := source.delta(simulated.compare(pairs, source.instances)):
            found.append([(ours.low, ours.high), _t_interval(pairs, source.completion)])
    low, high = np.array(found).T
    covered, width = ((low <= source.mean) & (source.mean <= high)).mean(axis=1), (high - low).mean(axis=1)
    return float(covered[0]), float(covered[1]), float(width[0] / width[1])


def stopped(source: Source, limit: int, runs: int) -> Iterator[Comparison]:
    """Studies that go on until the real stopper says that they are decided."""
    experiment, design = Experiment(until_decided=True, trials=limit), simulated.design(source.instances)
    for pairs in _studies(source, limit, runs):
        stopper, paid = Stopper(experiment, design), []
        for trial in simulated.trials(pairs, source.instances):
            paid.append(trial)
            stopper.add(trial)
            if stopper.decided(trial.model, trial.task):
                break
        yield comparisons(experiment, design, paid)[0]


def false_findings(source: Source, limit: int, runs: int) -> float:
    return sum("difference" in (c.verdict, c.completion_verdict) for c in stopped(source, limit, runs)) / runs


def share_coverage(episodes: int, runs: int, share: float = 0.05) -> float:
    """Episodes of 1 to 40 calls, each with its own rate of hits: most near 0, a few high."""
    rng, covered = np.random.default_rng(episodes), 0
    for _ in range(runs):
        totals = rng.integers(1, 41, episodes)
        hits = rng.binomial(totals, rng.beta(4 * share, 4 * (1 - share), episodes))
        found = clustered_share(hits.tolist(), totals.tolist())
        covered += found is not None and found.low <= share <= found.high
    return covered / runs


def measure(runs: int = 1000) -> list[Row]:
    rows = []
    for source in COVERAGE:
        for n in SIZES:
            ours, theirs, width = coverage(source, n, runs)
            rows.append(
                Row(f"Coverage, {source.name}, n = {n}", "share", ours, "t", theirs, "≥ 0.93", ours >= 0.93)
            )
            if n == 100 and source in NOISY:
                rows.append(
                    Row(f"Width, {source.name}, n = 100", "× t", width, target="≤ 1.25", met=width <= 1.25)
                )
    for n in (3, 10, 20, 30, 100):  # At 20, agreeing pairs have just become a finding.
        ours, theirs, _ = coverage(BEYOND_REACH, n, runs)
        rows.append(
            Row(f"Coverage beyond the reach, {BEYOND_REACH.name}, n = {n}", "share", ours, "t", theirs)
        )
    for n in SIZES:
        ours = share_coverage(n, runs)
        rows.append(
            Row(f"Coverage of a share, {n} episodes", "share", ours, target="≥ 0.93", met=ours >= 0.93)
        )
    for source in NULLS:
        rate = false_findings(source, 100, runs)
        rows.append(Row(f"False findings, {source.name}", "share", rate, target="≤ 0.05", met=rate <= 0.05))
    for source in EFFECTS:
        studies = list(stopped(source, 100, runs // 5))
        trials = float(np.median([len(study.trials) for study in studies]))
        covered = float(np.mean([i.low <= source.mean <= i.high for i in map(source.delta, studies)]))
        rows.append(Row(f"Trials until decided, {source.name}", "median", trials))
        rows.append(Row(f"Coverage at the stop, {source.name}", "share", covered))
    return rows


if __name__ == "__main__":
    for row in measure():
        print(f"{row.name}: {row.ours:.3f}" + (f" ({row.peer}: {row.theirs:.3f})" if row.peer else ""))
