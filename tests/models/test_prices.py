import pytest
from pydantic import ValidationError

from abrun import ModelSettings, UsageError
from abrun.core.episode import Usage
from abrun.models.prices import Price, listed_price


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


def test_prices_that_the_table_would_understate():
    assert (listed_price("gemini-3.8-flash").input, listed_price("gemini-3.8-flash").output) == (1.5, 7.5)
    assert ModelSettings(name="gpt-5.4", params={"service_tier": "priority"}).known_price().input == 5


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
