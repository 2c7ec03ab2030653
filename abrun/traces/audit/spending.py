"""Tokens and cost, summed by model."""

from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import lru_cache
from operator import add

from abrun.core.episode import Usage
from abrun.models.prices import MILLION, Price, listed_price
from abrun.traces.audit.result import Cost, Tokens
from abrun.traces.readers.logged import BilledUsage

_HOUR_CACHE_FACTOR = 2  # Times the input price.
_MAX_TOKENS = 10**12
_price_of = lru_cache(maxsize=256)(listed_price)


@dataclass(slots=True)
class _Sums:
    turns: int = 0
    prompt: int = 0
    completion: int = 0
    cached: int = 0
    written: int = 0
    usd: float = 0.0

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(add, astuple(self), astuple(other)))


class Spending:
    def __init__(self) -> None:
        self._unbilled: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._billed: defaultdict[str, _Sums] = defaultdict(_Sums)

    def add(self, model: str, usage: Usage) -> None:
        if not 0 <= usage.prompt_tokens + usage.completion_tokens < _MAX_TOKENS:
            return  # Damaged, so this turn's usage is unknown.
        if isinstance(usage, BilledUsage) and usage.cost_usd is not None:
            sums = self._billed[model]
            sums.usd += usage.cost_usd
        else:
            sums = self._unbilled[model]
            if model and (price := _price_of(model)):
                sums.usd += _listed_cost(price, usage)
        sums.turns += 1
        sums.prompt += usage.prompt_tokens
        sums.completion += usage.completion_tokens
        sums.cached += usage.cached_tokens
        sums.written += usage.cache_write_tokens

    def merge(self, other: "Spending") -> None:
        for ours, theirs in ((self._unbilled, other._unbilled), (self._billed, other._billed)):
            for model, sums in theirs.items():
                ours[model] += sums

    def models(self) -> list[str]:
        return sorted({*self._unbilled, *self._billed} - {""})

    def tokens(self) -> Tokens | None:
        sums = sum((*self._unbilled.values(), *self._billed.values()), _Sums())
        if not sums.turns:
            return None
        return Tokens(
            turns=sums.turns,
            prompt_tokens=sums.prompt,
            completion_tokens=sums.completion,
            cached_tokens=sums.cached,
            cache_write_tokens=sums.written,
        )

    def cost(self) -> Cost | None:
        billed = sum(self._billed.values(), _Sums())
        listed = sum((sums for model, sums in self._unbilled.items() if model and _price_of(model)), _Sums())
        usd, turns = round(billed.usd + listed.usd, 8), billed.turns + listed.turns
        return Cost(usd=usd, turns=turns, listed_turns=listed.turns) if turns else None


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
