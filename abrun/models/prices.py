"""What a model costs and when it is retired, from the offline lists of genai-prices and litellm."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from abrun.core.episode import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

MILLION = 1_000_000
CACHE_WRITE_MARKUP = 1.25
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_DATED_COLUMNS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
_COLUMNS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_LONGEST_ROW = 2**16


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


def listed_price(model: str, service_tier: str | None = None, base_url: str | None = None) -> Price | None:
    """A model's price today. None means unknown, not free.

    genai-prices knows when a price changes. litellm's table has no dates, but has more providers and their regions'
    surcharges. So a dated price stands, and otherwise the higher of the two, with which a cap holds.
    """
    row = listing(model)
    if not row and ("/" not in _listed_name(model) or urlsplit(base_url or "").hostname in LOOPBACK):
        return None  # No provider's model, so the run need not wait for genai-prices to load.
    undated = _price_in_row(row, service_tier)
    if not (info := _model_info(model, base_url)):
        return undated
    markup = 1.0
    if service_tier and not any(v.when == {"service_tier": service_tier} for v in info.price_variants or ()):
        usual = _price_in_row(row, None)
        markup = undated.input / usual.input if undated and usual else 1.0
    # Where the price goes by the hour, the peak's counts.
    hours = (
        datetime.now(UTC) + timedelta(hours=n) for n in range(24 if isinstance(info.prices, list) else 1)
    )
    context = {"service_tier": service_tier} if service_tier else None
    prices = [_price_of(info.get_prices(hour, context), markup) for hour in hours]
    prices += [] if isinstance(info.prices, list) and any(prices) else [undated]
    return max(filter(None, prices), key=lambda price: price.input + price.output, default=None)


def retirement_warning(model: str) -> str | None:
    """What to tell a user whose model is past its shutdown date."""
    row = listing(model)
    if (day := row.get("deprecation_date")) is None or day > datetime.now(UTC).date().isoformat():
        return None
    name = model.removeprefix("openai/").removeprefix("anthropic/").removeprefix("gemini/")
    successor = f", such as {row['successor_model']}" if "successor_model" in row else ""
    return (
        f"{name} is past its shutdown date, {day}. The provider may refuse it, or answer with another model. "
        f"Choose a current one with --model{successor}."
    )


def _model_info(model: str, base_url: str | None) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    provider, slash, name = _listed_name(model).partition("/")
    find = get_snapshot().find_provider_model
    if base_url and provider == "openai":  # That prefix names only the format, and the server sets the price.
        with suppress(LookupError):
            return find(name, None, None, base_url)[1]
    with suppress(LookupError):
        if slash:
            return find(name, None, provider, None)[1]
        return find(model, None, listing(model).get("litellm_provider"), None)[1]
    return None


def _price_of(listed: "ModelPrice", markup: float) -> Price | None:
    columns = {ours: getattr(listed, theirs) for ours, theirs in _DATED_COLUMNS.items()}
    if columns["input"] is None:
        return None

    def rates(prompt_tokens: int) -> dict[str, Any]:
        found = {name: _rate(column, prompt_tokens) for name, column in columns.items() if column is not None}
        found["output"] = max(found.get("output", 0), _rate(listed.output_reasoning_mtok or 0, prompt_tokens))
        return {name: round(rate * markup, 8) for name, rate in found.items()}

    starts = sorted({tier.start for column in columns.values() for tier in getattr(column, "tiers", ())})
    return Price(**rates(0), tiers=tuple(Tier(**rates(start + 1), above=start) for start in starts))


def _rate(column: Any, prompt_tokens: int) -> float:
    passed = [tier.price for tier in getattr(column, "tiers", ()) if prompt_tokens > tier.start]
    return float(passed[-1] if passed else getattr(column, "base", column))


def _price_in_row(row: dict[str, Any], service_tier: str | None) -> Price | None:
    def rates(columns: dict[str, Any], suffix: str = "") -> dict[str, Any]:
        found = {
            ours: columns.get(f"{theirs}{suffix}_{service_tier}") or columns.get(theirs + suffix)
            for ours, theirs in _COLUMNS.items()
        }
        if thinking := columns.get(f"output_cost_per_reasoning_token{suffix}"):
            found["output"] = max(thinking, found["output"] or 0)
        return {name: round(value * MILLION, 8) for name, value in found.items() if value}

    steps = {int(tier["range"][0]): rates(tier) for tier in row.get("tiered_pricing", ()) if "range" in tier}
    for column in row:
        if found := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", column):
            steps[int(found[2]) * 1000] = rates(row, found[1])
    base = ({"output": 0} if row.get("mode") == "embedding" else {}) | rates(row) | steps.pop(0, {})
    if not base.keys() >= {"input", "output"}:
        return None
    usual = {"input": base["input"], "output": base["output"]}
    return Price(**base, tiers=tuple(Tier(**usual | step, above=above) for above, step in steps.items()))


@lru_cache(maxsize=256)
def listing(model: str) -> dict[str, Any]:
    """A model's row in litellm's table, or an empty one."""
    name = _listed_name(model)
    if row := _row(name):
        return row
    # Some rows have no prefix, and name a part of their provider, such as `bedrock_converse`.
    provider, _, bare = name.partition("/")
    row = _row(bare) if bare else {}
    return row if row.get("litellm_provider", "").startswith(provider) else {}


def _listed_name(model: str) -> str:
    # Bare Gemini names are Vertex's in litellm's table.
    return (
        f"gemini/{model}"
        if model.startswith("gemini-")
        else re.sub("/(converse|invoke|responses)/", "/", model)
    )


def _row(name: str) -> dict[str, Any]:
    """Only this row is parsed, since parsing the whole table would slow the start of every run."""
    key = f"{json.dumps(name)}: ".encode()
    start = _table().find(key + b"{", 0) + len(key)
    if start < len(key):
        return {}
    text = _table()[start : start + _LONGEST_ROW].decode(errors="replace")
    row: dict[str, Any] = json.JSONDecoder().raw_decode(text)[0]
    return row


@cache
def _table() -> mmap:
    """Read without importing litellm, which takes seconds."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    with Path(spec.origin).with_name("model_prices_and_context_window_backup.json").open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ)
