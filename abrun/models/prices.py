"""Prices from litellm's table, read without importing litellm."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from abrun.core.episode import Usage

MILLION = 1_000_000
CACHE_WRITE_MARKUP = 1.25
_COLUMNS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
# Models whose prices have doubled since litellm listed them, each with the old input price.
_DOUBLED = {"gemini-3.8-flash": 0.75 / MILLION}


class Rates(BaseModel):
    """US dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def charge(self, usage: Usage) -> float:
        fresh = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
        written = self.input * CACHE_WRITE_MARKUP if self.cache_write is None else self.cache_write
        return (
            fresh * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * written
            + usage.completion_tokens * self.output
        ) / MILLION


class Tier(Rates):
    above: int = Field(ge=0)
    """A request whose prompt has more tokens than this is billed wholly at these rates."""


class Price(Rates):
    tiers: tuple[Tier, ...] = Field((), exclude_if=lambda tiers: not tiers)

    def cost(self, usage: Usage) -> float:
        """The cost of one request. Usage can't be summed first, since a prompt's size picks the tier."""
        return self.rates_at(usage.prompt_tokens).charge(usage)

    def max_cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        """The most that a request of this size can cost, whether or not the provider writes it to its cache."""
        fresh, written = (
            Usage(prompt_tokens, reply_tokens),
            Usage(prompt_tokens, reply_tokens, 0, prompt_tokens),
        )
        return max(self.cost(fresh), self.cost(written))

    def rates_at(self, prompt_tokens: int) -> Rates:
        passed = [tier for tier in self.tiers if prompt_tokens > tier.above]
        return max(passed, key=lambda tier: tier.above) if passed else self


def listed_price(model: str, service_tier: str | None = None) -> Price | None:
    """A model's price in litellm's table. None means unknown, not free."""
    row = listing(model)
    stale = _DOUBLED.get(model.rpartition("/")[2], 0) == row.get("input_cost_per_token")
    scale = 2 * MILLION if stale else MILLION

    def rates(columns: dict[str, Any], suffix: str = "") -> dict[str, Any]:
        found = {
            ours: columns.get(f"{theirs}{suffix}_{service_tier}") or columns.get(theirs + suffix)
            for ours, theirs in _COLUMNS.items()
        }
        if thinking := columns.get(f"output_cost_per_reasoning_token{suffix}"):
            found["output"] = max(thinking, found["output"] or 0)
        return {name: round(value * scale, 8) for name, value in found.items() if value}

    steps = {int(tier["range"][0]): rates(tier) for tier in row.get("tiered_pricing", ()) if "range" in tier}
    for column in row:
        if found := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", column):
            steps[int(found[2]) * 1000] = rates(row, found[1])
    base = rates(row) | steps.pop(0, {})
    if not base.keys() >= {"input", "output"}:
        return None
    usual = {"input": base["input"], "output": base["output"]}
    return Price(**base, tiers=tuple(Tier(**usual | step, above=above) for above, step in steps.items()))


def listing(model: str) -> dict[str, Any]:
    """A model's row in litellm's table, or an empty one."""
    table = _table()
    # Bare Gemini names are Vertex's prices in the table.
    name = (
        f"gemini/{model}"
        if model.startswith("gemini-")
        else re.sub("/(converse|invoke|responses)/", "/", model)
    )
    provider, _, bare = name.partition("/")
    # Some rows have no prefix, and name a part of their provider, such as `bedrock_converse`.
    if name not in table and table.get(bare, {}).get("litellm_provider", "").startswith(provider):
        name = bare
    return table.get(name, {})


@cache
def _table() -> dict[str, dict[str, Any]]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    table: dict[str, dict[str, Any]] = orjson.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
    return table
