"""The geometry of a report's figures, in percentages, so that a page and an SVG file can both use it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from abrun.record.results import Comparison, Interval, RunResult
from abrun.report import finding
from abrun.report.finding import Tone
from abrun.report.numbers import signed


@dataclass(frozen=True)
class Effect:
    label: str
    value: str
    note: str
    tone: Tone
    places: tuple[float, float, float] | None
    """Of the interval's low end, the mean and the high end."""


@dataclass(frozen=True)
class Forest:
    title: str
    subtitle: str
    effects: list[Effect]
    ticks: list[tuple[float, str]]
    zero: float


@dataclass(frozen=True)
class Effects:
    forests: list[Forest]
    left: str
    right: str
    """What each end of the axes means."""


@dataclass(frozen=True)
class Part:
    name: str
    tone: Tone
    pairs: int
    start: float
    width: float


@dataclass(frozen=True)
class Completion:
    legend: list[tuple[str, Tone]]
    bars: list[tuple[str, list[Part]]]


def effects(result: RunResult) -> Effects:
    first, second = finding.arm_names(result)
    gated = "pairs where both arms completed"
    forests = [
        _forest(result, "Turns saved", f"per episode, in {gated}", _turns, 2),
        _forest(result, "Completion gained", "percentage points, in all pairs", _completion, 0),
    ]
    if any(c.token_delta for c in result.comparisons):
        forests.append(_forest(result, "Tokens saved", f"per episode, in {gated}", _tokens, 0))
    return Effects(forests, f"{first} better", f"{second} better")


Reading = tuple[Interval | None, int, str]
"""An effect in the second arm's favour, the pairs behind it, and its verdict."""


def _turns(c: Comparison) -> Reading:
    return c.turn_delta, c.both_completed, finding.turns_verdict(c)


def _completion(c: Comparison) -> Reading:
    d = c.completion_delta
    gained = d and Interval(mean=-100 * d.mean, low=-100 * d.high, high=-100 * d.low)
    return gained, c.pairs, finding.completion_verdict(c)


def _tokens(c: Comparison) -> Reading:
    if c.token_delta is None:
        return None, c.both_completed, "unknown" if c.both_completed else finding.turns_verdict(c)
    return c.token_delta, c.both_completed, finding.saving_verdict(c.token_delta)


def _forest(
    result: RunResult, title: str, subtitle: str, read: Callable[[Comparison], Reading], places: int
) -> Forest:
    readings = [(finding.label(result, c), *read(c)) for c in result.comparisons]
    # Symmetric, so that zero stands in the same place in every panel.
    ticks = _ticks(max((max(-d.low, d.high) for _, d, _, _ in readings if d), default=1))

    def place(value: float) -> float:
        return round(50 + 50 * value / ticks[-1], 2)

    rows = [
        Effect(
            label,
            f"{signed(d.mean, places)} ({finding.span(d, places)})" if d else "",
            f"{verdict}, n = {pairs:,}" if d else verdict,
            finding.TONES.get(verdict, "warn"),
            (place(d.low), place(d.mean), place(d.high)) if d else None,
        )
        for label, d, pairs, verdict in readings
    ]
    return Forest(title, subtitle, rows, [(place(tick), f"{tick:,.10g}") for tick in ticks], place(0))


def _ticks(reach: float) -> list[float]:
    half = reach / 2 or 1
    power = 10.0 ** math.floor(math.log10(half))
    step = next(
        size * power for size in (1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10) if size * power >= half * (1 - 1e-9)
    )
    return [step * n for n in range(-2, 3)]


def completion(result: RunResult) -> Completion:
    first, second = finding.arm_names(result)
    legend: list[tuple[str, Tone]] = [
        ("both", "accent"),
        (f"only {second}", "good"),
        (f"only {first}", "bad"),
        ("neither", "plain"),
    ]
    bars = []
    for c in result.comparisons:
        sizes = (c.cells.both, c.cells.second_only, c.cells.first_only, c.cells.neither)
        parts = [
            Part(
                name,
                tone,
                sizes[n],
                round(100 * sum(sizes[:n]) / c.pairs, 2),
                round(100 * sizes[n] / c.pairs, 2),
            )
            for n, (name, tone) in enumerate(legend)
            if sizes[n]
        ]
        bars.append((finding.label(result, c), parts))
    return Completion(legend, bars)
