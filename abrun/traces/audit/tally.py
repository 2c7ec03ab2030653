"""Running sums over any number of episodes, in memory that does not grow with them."""

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, field
from operator import add

from abrun.analysis.stats import ShareSums
from abrun.traces.audit.result import WorstEpisode
from abrun.traces.audit.setting import JudgedTool
from abrun.traces.audit.spending import Spending
from abrun.traces.readers.logged import Skips

WORST_EPISODES = 10
MAX_TOOLS = 5000
OTHER_TOOLS = "(other tools)"
Sums = defaultdict[str, int]
"""By the name of a field of `Counts`."""


@dataclass
class Tally:
    turns: int = 0
    sources: Counter[tuple[str, str | None, str | None]] = field(default_factory=Counter)
    """Episodes by format, preset and origin of schemas."""
    tools: dict[str, tuple[JudgedTool, Sums]] = field(default_factory=dict)
    undeclared: set[str] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)
    """The names of the tools that have a schema, called or not."""
    recovery: Counter[int] = field(default_factory=Counter)
    spending: Spending = field(default_factory=Spending)
    addressable_spending: Spending = field(default_factory=Spending)
    addressable: ShareSums = field(default_factory=ShareSums)
    possible: ShareSums = field(default_factory=ShareSums)
    """With the undecided calls."""
    repeats: ShareSums = field(default_factory=ShareSums)
    worst: list[WorstEpisode] = field(default_factory=list)
    skips: Skips = field(default_factory=Skips)

    def sums_of(self, name: str, tool: JudgedTool) -> Sums:
        if name not in self.tools:
            name = name if len(self.tools) < MAX_TOOLS else OTHER_TOOLS
            self.tools.setdefault(name, (tool, defaultdict(int)))
        if not tool.declared:
            self.undeclared.add(name)
        return self.tools[name][1]

    def is_among_worst(self, wasted_calls: int) -> bool:
        return wasted_calls > (self.worst[-1].wasted_calls if len(self.worst) == WORST_EPISODES else 0)

    def add_worst(self, *episodes: WorstEpisode) -> None:
        self.worst = sorted([*self.worst, *episodes], key=lambda e: -e.wasted_calls)[:WORST_EPISODES]

    def merge(self, later: "Tally") -> None:
        self.turns += later.turns
        self.sources += later.sources
        for name, (tool, theirs) in later.tools.items():
            ours = self.sums_of(name, tool)
            for key, number in theirs.items():
                ours[key] += number
        self.undeclared |= later.undeclared & self.tools.keys()
        self.offered |= later.offered
        self.recovery += later.recovery
        self.spending.merge(later.spending)
        self.addressable_spending.merge(later.addressable_spending)
        self.addressable = ShareSums(*map(add, astuple(self.addressable), astuple(later.addressable)))
        self.possible = ShareSums(*map(add, astuple(self.possible), astuple(later.possible)))
        self.repeats = ShareSums(*map(add, astuple(self.repeats), astuple(later.repeats)))
        self.add_worst(*later.worst)
        self.skips.merge(later.skips)
