"""Completion against the rate of a fault."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from abrun.analysis.stats import rate_interval
from abrun.core.episode import VOID_OUTCOMES
from abrun.record.figures import Curve, Point
from abrun.record.results import Design
from abrun.record.trials import Condition, TrialSummary
from abrun.settings import NO_FAULT


def curves(design: Design, model: str, task: str, trials: Sequence[TrialSummary]) -> Iterator[Curve]:
    rates: defaultdict[tuple[str, str | None], dict[float, str]] = defaultdict(lambda: {0.0: NO_FAULT})
    for label, fault in design.about_faults.items():
        if fault.rate:
            rates[fault.injector, fault.target][fault.rate] = label
    for (injector, target), labels in rates.items():
        for arm in design.arms:
            clustered = design.instances[task] > 1
            points = [
                _point(rate, Condition(labels[rate], arm), trials, clustered) for rate in sorted(labels)
            ]
            if len(drawn := list(filter(None, points))) > 1:
                yield Curve(model=model, task=task, injector=injector, target=target, arm=arm, points=drawn)


def _point(
    rate: float, condition: Condition, trials: Sequence[TrialSummary], clustered: bool
) -> Point | None:
    played = [
        t for t in trials if condition in t.episodes and t.episodes[condition].outcome not in VOID_OUTCOMES
    ]
    if not played:
        return None
    completed = [trial.episodes[condition].completed for trial in played]
    low, high = rate_interval(completed, [trial.instance for trial in played] if clustered else None)
    return Point(rate=rate, episodes=len(played), completed=sum(completed), low=low, high=high)
