"""The estimate again, from a run's real clean episodes, while there is still time to stop it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from abrun.core.episode import Episode
from abrun.experiment.estimate import Estimate, Outline, estimate
from abrun.experiment.plan import Plan, PlannedTrial
from abrun.spending.ledger import OtherSpending
from abrun.spending.log import Route
from abrun.tools.spec import WRITES, ToolSpec

_SCAN_LOOKS = (1, 2, 4, 8)
"""A scan is projected again after each of these trial counts, since later instances may call other tools."""
_WORTH_SAYING = 1.5
"""The factor by which a later projection must differ from the last."""


class Projector:
    def __init__(self, plan: Plan, routes: Mapping[str, Route]) -> None:
        self._plan = plan
        self._prices = {model: route.price for model, route in routes.items()}
        self._looks = _SCAN_LOOKS if plan.experiment.scan else (1,)
        self._seen: defaultdict[tuple[str, str], list[Outline]] = defaultdict(list)
        self._trials: set[str] = set()
        self._last: Estimate | None = None

    def add(
        self,
        unit: PlannedTrial,
        clean: Sequence[Episode],
        tools: Iterable[ToolSpec],
        others: OtherSpending,
    ) -> Estimate | None:
        """Take in a trial's clean episodes, and return a projection if there is news."""
        if unit.id in self._trials or len(self._trials) >= self._looks[-1] or not any(e.turns for e in clean):
            return None
        self._trials.add(unit.id)
        self._seen[unit.model, unit.task].append(_outline(clean, {spec.name: spec for spec in tools}, others))
        if len(self._trials) not in self._looks:
            return None
        new, last = estimate(self._plan, self._prices, self._seen), self._last
        if last and new.writes.keys() <= last.writes.keys():
            fewer, more = sorted((new.requests, last.requests))
            if more < _WORTH_SAYING * fewer:
                return None
        self._last = new
        return new


def _outline(clean: Sequence[Episode], tools: Mapping[str, ToolSpec], others: OtherSpending) -> Outline:
    """One outline for all arms: the longest episode, with the calls of each."""
    turns = max((episode.turns for episode in clean), key=len)
    called = [tools[name] for name in {step.call.name for e in clean for step in e.calls} & tools.keys()]
    writes = Counter[str]()
    for episode in clean:
        ran = (execution.call.name for execution in episode.executions)
        writes |= Counter(name for name in ran if name in tools and tools[name].effect in WRITES)
    return Outline(
        len(turns),
        tuple(turn.usage for turn in turns if turn.usage),
        called,
        len(called),
        len(tools),
        writes,
        others.requests / len(clean),
        None if others.cost is None else others.cost / len(clean),
    )
