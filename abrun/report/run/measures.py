"""Each metric of a contrast, as the right side minus the left."""

from collections.abc import Callable
from typing import NamedTuple

from abrun.analysis.metrics import METRICS, Metric, mean, score
from abrun.analysis.stats import ALPHA
from abrun.record.figures import Interval
from abrun.report.document import Tone
from abrun.report.numbers import UNKNOWN, count, duration, fixed, out_of, usd
from abrun.report.run.views import View

Say = Callable[[float | None], str]


def _points(share: float | None) -> str:
    return UNKNOWN if share is None else fixed(100 * share, 0)


_LOOKS: dict[str, tuple[str, Say]] = {
    "completion_delta": ("completion", _points),
    "repeated_writes_delta": ("repeated writes", _points),
    "turn_delta": ("turns", fixed),
    "token_delta": ("tokens", count),
    "cost_delta": ("cost", usd),
    "wall_delta": ("wall time", duration),
    "seconds_delta": ("model time", duration),
}


class Measure(NamedTuple):
    view: View
    name: str
    metric: Metric
    delta: Interval | None
    say: Say
    more_is_better: bool

    @property
    def interval(self) -> tuple[float, float, float] | None:
        """The low end, the mean and the high end."""
        if self.delta is None:
            return None
        low, high = sorted(self.view.sign * end for end in (self.delta.low, self.delta.high))
        return low, self.change, high

    @property
    def change(self) -> float:
        return self.view.sign * self.delta.mean if self.delta else 0

    @property
    def is_finding(self) -> bool:
        return self.delta is not None and self.delta.p_adjusted is not None and self.delta.p_adjusted < ALPHA

    @property
    def tone(self) -> Tone:
        if not self.is_finding:
            return "plain"
        return "good" if (self.change > 0) == self.more_is_better else "bad"

    @property
    def unit(self) -> str:
        return " points" if self.metric.binary else ""

    def sides(self) -> list[str]:
        """Over the pairs behind the change, so that a row adds up."""
        pairs = [pair for pair in self.view.counted if pair.comparable or not self.metric.gated]
        if not pairs:
            return ["-", "-"]
        means = self.view.ordered(
            [mean([self.metric.of(p.episodes[side]) for p in pairs]) for side in (0, 1)]
        )
        if self.metric.binary:
            return [out_of(None if each is None else round(each * len(pairs)), len(pairs)) for each in means]
        return list(map(self.say, means))

    def signed(self, value: float) -> str:
        return f"+{self.say(value)}" if value > 0 else self.say(value)

    def span(self, *, worst: bool = False) -> str:
        if (delta := self.delta) is None:
            return ""
        low, high = (delta.worst_low, delta.worst_high) if worst else (delta.low, delta.high)
        if low is None or high is None:
            return ""
        return " to ".join(map(self.signed, sorted((self.view.sign * low, self.view.sign * high))))


def measure(view: View, key: str) -> Measure:
    name, say = _LOOKS[key]
    return Measure(view, name, METRICS[key], getattr(view.contrast, key), say, key == "completion_delta")


def scores(view: View) -> list[Measure]:
    deltas = view.contrast.score_deltas
    return [
        Measure(view, f"score ({name})", score(name), deltas.get(name), fixed, True)
        for name in view.left.scores
    ]


def outcomes(view: View) -> list[Measure]:
    """Those that a finding speaks of, the weightiest first."""
    completion, writes, turns = (measure(view, key) for key in list(_LOOKS)[:3])
    return [completion, writes, *scores(view), turns]
