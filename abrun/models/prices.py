"""Prices from litellm's table, read without importing litellm."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from abrun.core.episode import Usage

MILLION = 1_000_000


class Price(BaseModel):
    """US dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def cost(self, usage: Usage) -> float:
        fresh = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            fresh * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.completion_tokens * self.output
        ) / MILLION


def listed_price(model: str) -> Price | None:
    """None when the table has no price for this model: unknown, not free."""
    provider, _, bare = model.partition("/")
    # Bare Gemini names are Vertex's prices in the table.
    entry = _table().get(f"gemini/{model}" if model.startswith("gemini-") else model)
    if entry is None and _table().get(bare, {}).get("litellm_provider") == provider:
        entry = _table()[bare]
    if entry is None or not (entry.get("input_cost_per_token") and entry.get("output_cost_per_token")):
        return None
    columns = {
        "input": "input_cost_per_token",
        "output": "output_cost_per_token",
        "cached": "cache_read_input_token_cost",
        "cache_write": "cache_creation_input_token_cost",
    }
    return Price(
        **{ours: round(entry[theirs] * MILLION, 8) for ours, theirs in columns.items() if entry.get(theirs)}
    )


@cache
def _table() -> dict[str, dict[str, Any]]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    table: dict[str, dict[str, Any]] = orjson.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
    return table
