import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from aiohttp import web
from pydantic import ValidationError
from support.cli import ROOT
from support.cli import abrun as command
from support.routes import ask, settings_for, via
from support.runs import inject

import abrun
from abrun import ModelSettings, UsageError
from abrun.core.episode import Usage
from abrun.models import prices
from abrun.models.prices import Price, listed_price, listing, retirement_warning


def test_a_long_prompt_is_billed_wholly_at_its_tier():
    price = listed_price("gpt-5.4")
    assert price.cost(Usage(272_000, 1000)) == pytest.approx(0.272 * 2.5 + 0.001 * 15)
    assert price.cost(Usage(300_000, 1000)) == pytest.approx(0.3 * 5 + 0.001 * 22.5)
    assert Price.model_validate_json(price.model_dump_json()) == price


@pytest.mark.parametrize("price", [Price(input=4, output=8), listed_price("anthropic/claude-haiku-4-5")])
def test_the_most_that_a_request_costs_allows_for_a_cache_write(price):
    assert price.max_cost(1000, 10) == price.cost(Usage(1000, 10, 0, 1000)) > price.cost(Usage(1000, 10))


@pytest.mark.parametrize(
    "model",
    [
        "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "bedrock/converse/us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "azure/gpt-4o",
        "dashscope/qwen-flash",
    ],
)
def test_listed_models(model):
    price = listed_price(model)
    assert 0 < price.input < price.output


@pytest.fixture
def on(monkeypatch):
    """Sets the clock that prices go by."""

    def set_clock(*moment):
        clock = type("Clock", (), {"now": staticmethod(lambda zone: datetime(*moment, tzinfo=UTC))})
        monkeypatch.setattr(prices, "datetime", clock)

    return set_clock


@pytest.mark.parametrize(
    "model",
    ["gemini-3.6-flash", "gemini/gemini-3.7-flash", "vertex_ai/gemini-3.8-flash", "gemini-flash-latest"],
)
def test_a_price_goes_by_the_date(on, model):
    on(2026, 12, 20)
    assert listed_price(model) == Price(input=0.75, output=3.75, cached=0.075)
    on(2027, 1, 2)
    assert listed_price(model) == Price(input=1.5, output=7.5, cached=0.15)


@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5.6-sol", "claude-sonnet-4-6", "gemini-3.1-pro-preview"])
@pytest.mark.parametrize("prompt", [5000, 400_000])
def test_a_cost_is_that_of_genai_prices(model, prompt):
    usage = genai_prices.Usage(input_tokens=prompt, output_tokens=700, cache_read_tokens=1000)
    theirs = genai_prices.calc_price(usage, model).total_price
    assert listed_price(model).cost(Usage(prompt, 700, 1000)) == pytest.approx(float(theirs))


def test_no_price_is_understated(on):
    on(2027, 1, 4, 14)  # Off-peak.
    assert listed_price("deepseek/deepseek-v4-pro").output == 3.96
    assert listed_price("bedrock/eu.amazon.nova-pro-v1:0").output == 4.2  # With its region's surcharge.
    assert ModelSettings(name="gpt-5.4", params={"service_tier": "priority"}).known_price().input == 5
    assert listed_price("gemini-3.8-flash", "priority").input == pytest.approx(1.5 * 1.8)


def test_a_compatible_server_sets_its_own_price():
    groq = ModelSettings(name="openai/llama-3.3-70b-versatile", base_url="https://api.groq.com/openai/v1")
    assert groq.known_price() == listed_price("groq/llama-3.3-70b-versatile") is not None


def test_a_cap_holds_at_todays_price_and_a_resumed_run_keeps_it(provider, here, on):
    on(2027, 1, 2)
    result = inject(**via(provider, "gemini", model="gemini-3.7-flash"), trials=40, max_cost=0.03)
    tokens = sum(100 + 50 * json.dumps(body).count("functionResponse") for body in provider.requests)
    bill = (1.5 * tokens + 7.5 * 10 * len(provider.requests)) / 1e6
    assert result.state == "stopped" and 0.01 < result.spent_usd == pytest.approx(bill) and bill < 0.03
    on(2026, 12, 20)
    resumed = abrun.resume(result.path, limits=abrun.Limits(max_cost=0.04))
    assert resumed.design.routes == result.design.routes


def test_a_row_of_the_table_is_read_as_if_all_were():
    for name, row in list(json.loads(prices._table()[:]).items())[::97]:
        assert listing(name) == row or name.startswith("gemini-") or "/responses/" in name, name


def test_a_run_that_needs_no_listed_price_does_not_load_the_list():
    code = """
import sys, abrun
own = {"name": "openai/mine", "base_url": "http://127.0.0.1:1"}
for model in ({"name": "local"}, {"name": "agent"}, own, {"name": "gpt-5.4", "price": {"input": 1, "output": 1}}):
    abrun.ModelSettings(**model).known_price()
sys.exit("genai_prices" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_geminis_tool_tokens_are_billed(provider):
    counts = {"promptTokenCount": 100, "toolUsePromptTokenCount": 900, "candidatesTokenCount": 6}
    body = {"candidates": [{"content": {"parts": [{"text": "Hi."}]}}], "usageMetadata": counts}
    provider.intercept = lambda *_: web.json_response(body)
    assert ask(settings_for(provider, "gemini")).usage == Usage(1000, 6)


def test_a_model_that_is_past_its_date_is_warned_of_before_the_first_request(provider, here):
    options = ["--model", "openai/gpt-5-mini", "--base-url", provider.url, "--trials", 1, "--no-controls"]
    said = command("inject", *options).stderr
    assert said.startswith("Warning: gpt-5-mini is past its shutdown date, 2026-12-11.")
    assert said.count("Warning") == 1


def test_a_model_is_not_warned_of_before_its_date(on):
    on(2026, 12, 10)
    assert retirement_warning("gpt-5-mini") is None


def test_the_examples_name_current_models(on):
    on(2027, 1, 2)
    text = "".join(file.read_text() for file in (ROOT / "examples").rglob("*.py"))
    models = set(re.findall(r"(?:gpt|gemini|claude)-[\w.-]+", text))
    assert models and all(listing(model) and not retirement_warning(model) for model in models)


def test_unknown_is_not_free():
    assert [ModelSettings(name=name).known_price() for name in ("local", "openai/mine")] == [None, None]


def test_the_longest_reply_and_the_room_for_thinking():
    thinking = ModelSettings(name="anthropic/claude-haiku-4-5", reasoning_effort="high")
    assert (thinking.longest_reply(), thinking.shortest_limit()) == (8192 + 4096, 4097)
    assert [ModelSettings(name=n).longest_reply() for n in ("gemini-2.5-flash", "openai/mine")] == [
        65536,
        None,
    ]


@pytest.mark.parametrize(
    "params", [{"max_completion_tokens": 9}, {"generationConfig": {"maxOutputTokens": 9}}]
)
def test_no_parameter_gets_around_the_limit(params):
    assert ModelSettings(name="m", params=params) == ModelSettings(name="m", max_tokens=9)


@pytest.mark.parametrize("name", ["n", "messages", "api_key"])
def test_parameters_that_are_not_the_users_to_set(name):
    with pytest.raises(ValidationError, match=f"'{name}' can't be set"):
        ModelSettings(name="m", params={name: "a-secret"})


@pytest.mark.parametrize(
    ("value", "message"), [("$NO_SUCH_NAME", "not set"), ("a\r\nb: c", "HTTP doesn't allow")]
)
def test_a_header_that_cannot_be_sent(value, message):
    with pytest.raises(UsageError, match=message):
        ModelSettings(name="m", headers={"X-Team": value}).header_values()
