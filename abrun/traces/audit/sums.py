"""Running sums over any number of episodes, in memory that does not grow with them."""

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, field
from functools import lru_cache
from operator import add

from abrun.analysis.stats import ShareSums
from abrun.core.episode import Usage
from abrun.models.prices import MILLION, Price, listed_price
from abrun.traces.audit.known_tools import JudgedTool
from abrun.traces.audit.result import Cost, Tokens, WorstEpisode
from abrun.traces.readers.logged import BilledUsage, Skips

WORST_EPISODES = 10
MAX_TOOLS = 5000
OTHER_TOOLS = "(other tools)"
ToolSums = defaultdict[str, int]
"""By the name of a field of `Counts`."""
_HOUR_CACHE_FACTOR = 2  # Times the input price.
_MAX_TOKENS = 10**12
_price_of = lru_cache(maxsize=256)(listed_price)


@dataclass(slots=True)
class UsageSums:
    """Of the turns for which a log has token counts."""

    turns: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0
    billed_turns: int = 0
    listed_turns: int = 0

    def add(self, model: str, usage: Usage) -> bool:
        """False if the counts are damaged, and so unknown."""
        if not 0 <= usage.prompt_tokens + usage.completion_tokens < _MAX_TOKENS:
            return False
        if isinstance(usage, BilledUsage) and usage.cost_usd is not None:
            self.usd += usage.cost_usd
            self.billed_turns += 1
        elif model and (price := _price_of(model)):
            self.usd += _listed_cost(price, usage)
            self.listed_turns += 1
        self.turns += 1
        self.prompt_tokens += usage.prompt_tokens
        self.completion_tokens += usage.completion_tokens
        self.cached_tokens += usage.cached_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        return True

    def tokens(self) -> Tokens | None:
        return Tokens.model_validate(self, from_attributes=True) if self.turns else None

    def cost(self) -> Cost | None:
        turns = self.billed_turns + self.listed_turns
        return Cost(usd=round(self.usd, 8), turns=turns, listed_turns=self.listed_turns) if turns else None


def _listed_cost(price: Price, usage: Usage) -> float:
    """Of one turn. A sum of short prompts would pass for a long one, and be priced at its tier."""
    rates = price.rates_at(usage.prompt_tokens)
    hour = usage.hour_cache_tokens if isinstance(usage, BilledUsage) else 0
    rest = Usage(
        usage.prompt_tokens - hour,
        usage.completion_tokens,
        usage.cached_tokens,
        usage.cache_write_tokens - hour,
    )
    return rates.charge(rest) + hour * rates.input * _HOUR_CACHE_FACTOR / MILLION


@dataclass
class AuditSums:
    turns: int = 0
    addressable_turns: int = 0
    sources: Counter[tuple[str, str | None, str | None]] = field(default_factory=Counter)
    """Episodes by format, preset and origin of schemas."""
    tools: dict[str, tuple[JudgedTool, ToolSums]] = field(default_factory=dict)
    undeclared: set[str] = field(default_factory=set)
    offered: set[str] = field(default_factory=set)
    """The names of the tools that have a schema, called or not."""
    recovery: Counter[int] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)
    usage: UsageSums = field(default_factory=UsageSums)
    addressable_usage: UsageSums = field(default_factory=UsageSums)
    addressable: ShareSums = field(default_factory=ShareSums)
    possible: ShareSums = field(default_factory=ShareSums)
    """With the undecided calls."""
    repeats: ShareSums = field(default_factory=ShareSums)
    worst: list[WorstEpisode] = field(default_factory=list)
    skips: Skips = field(default_factory=Skips)

    def sums_of(self, name: str, tool: JudgedTool) -> ToolSums:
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

    def merge(self, later: "AuditSums") -> None:
        self.turns += later.turns
        self.addressable_turns += later.addressable_turns
        self.sources += later.sources
        for name, (tool, theirs) in later.tools.items():
            ours = self.sums_of(name, tool)
            for key, number in theirs.items():
                ours[key] += number
        self.undeclared |= later.undeclared & self.tools.keys()
        self.offered |= later.offered
        self.recovery += later.recovery
        self.models |= later.models
        for name in ("usage", "addressable_usage", "addressable", "possible", "repeats"):
            mine = getattr(self, name)
            setattr(self, name, type(mine)(*map(add, astuple(mine), astuple(getattr(later, name)))))
        self.add_worst(*later.worst)
        self.skips.merge(later.skips)
