"""Tokens and cost, summed by model."""

from collections import defaultdict
from dataclasses import astuple, dataclass
from operator import add

from abrun.core.episode import Usage
from abrun.models.prices import MILLION, listed_price
from abrun.traces.audit.result import Cost, Tokens
from abrun.traces.readers.logged import BilledUsage

_HOUR_CACHE_FACTOR = 2  # Times the input price.
_MAX_TOKENS = 10**12


@dataclass(slots=True)
class _Sums:
    turns: int = 0
    prompt: int = 0
    completion: int = 0
    cached: int = 0
    written: int = 0
    written_for_hour: int = 0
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
        if type(usage) is not BilledUsage:
            sums = self._unbilled[model]
        elif usage.cost_usd is None:
            sums = self._unbilled[model]
            sums.written_for_hour += usage.hour_cache_tokens
        else:
            sums = self._billed[model]
            sums.usd += usage.cost_usd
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
        usd, listed_turns = billed.usd, 0
        for model, sums in self._unbilled.items():
            if price := model and listed_price(model):
                hour = sums.written_for_hour
                usd += price.cost(
                    Usage(sums.prompt - hour, sums.completion, sums.cached, sums.written - hour)
                )
                usd += hour * price.input * _HOUR_CACHE_FACTOR / MILLION
                listed_turns += sums.turns
        turns = billed.turns + listed_turns
        return Cost(usd=round(usd, 8), turns=turns, listed_turns=listed_turns) if turns else None
