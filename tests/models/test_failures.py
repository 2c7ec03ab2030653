"""Failures that pass, failures that last, and failures that are the model's own."""

import asyncio
import json
import socket
from pathlib import Path

import pytest
from aiohttp import web
from support.provider import KEY
from support.routes import ROUTES, settings_for, via
from support.runs import episodes, inject

import abrun
from abrun import UsageError

pytestmark = pytest.mark.usefixtures("here", "no_waits")
REQUESTS = 11
"""In one trial of `alias`, when none fails."""


@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    @pytest.mark.parametrize("failure", [429, 500, "dropped", "slow"])
    def test_a_passing_failure_is_retried_by_one_layer(self, provider, route, failure):
        def fail(number, request):
            if number != 3:
                return None
            if failure == "dropped":
                request.transport.close()
            return asyncio.sleep(60) if isinstance(failure, str) else web.json_response({}, status=failure)

        provider.intercept = fail
        timeout = 2 if failure == "slow" else 60
        models = [settings_for(provider, route)]
        result = abrun.run(abrun.Experiment(models=models, trials=1, controls=False, request_timeout=timeout))
        assert result.comparisons[0].both_completed == 1
        assert len(provider.requests) == result.requests == REQUESTS + 1

    def test_two_minutes_of_overload_are_ridden_out(self, provider, route, no_waits):
        provider.intercept = lambda n, _: (
            web.json_response({}, status=503) if n > 1 and sum(no_waits) < 130 else None
        )
        assert inject(**via(provider, route)).comparisons[0].both_completed == 1

    def test_a_lasting_overload_stops_the_run_resumably(self, provider, route, no_waits):
        provider.intercept = lambda number, _: web.json_response({}, status=503) if number > 1 else None
        stopped = inject(**via(provider, route))
        assert (stopped.exit_status, 120 < sum(no_waits) < 200) == (3, True)
        provider.intercept = None
        assert abrun.resume(stopped.path).comparisons[0].both_completed == 1

    @pytest.mark.parametrize(("status", "advice"), [(401, "Check the key"), (404, "Check the model's name")])
    def test_a_bad_key_or_name_is_not_retried_and_leaves_no_run(
        self, provider, route, status, advice, monkeypatch
    ):
        monkeypatch.setenv("OWN_KEY", KEY)
        provider.intercept = lambda *_: web.json_response(
            {"error": {"message": f"Bad: {KEY}"}}, status=status
        )
        with pytest.raises(UsageError, match=advice) as raised:
            inject(model=settings_for(provider, route, api_key_env="OWN_KEY"), out="run")
        assert KEY not in str(raised.value)
        assert (len(provider.requests), Path("run").exists()) == (1, False)

    def test_an_unreachable_endpoint_gets_a_message(self, provider, route):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            provider.url = f"http://127.0.0.1:{closed.getsockname()[1]}"
            with pytest.raises(UsageError, match="can't be reached"):
                inject(**via(provider, route))

    @pytest.mark.parametrize("body", [{"choices": [], "candidates": []}, {"type": "error", "error": {}}])
    def test_a_200_that_holds_no_reply_is_retried(self, provider, route, body):
        provider.intercept = lambda number, request: web.json_response(body) if number == 5 else None
        result = inject(**via(provider, route))
        assert (result.comparisons[0].both_completed, result.requests) == (1, REQUESTS + 1)


@pytest.mark.parametrize(("delay", "least"), [("0s", 0.25), ("34.4s", 34.4)])
def test_the_providers_delay_is_waited_but_never_none(provider, no_waits, delay, least):
    limited = {"error": {"details": [{"retryDelay": delay}]}}
    provider.intercept = lambda number, _: web.json_response(limited, status=429) if number < 5 else None
    inject(**via(provider, "gemini"))
    assert (len(no_waits), min(no_waits) >= least, sum(no_waits) > 3) == (4, True, True)


@pytest.mark.parametrize(
    ("model", "status", "error"),
    [
        (
            "groq/llama-3.3-70b-versatile",
            400,
            {"message": "Failed to call a function.", "code": "tool_use_failed"},
        ),
        ("openai/m", 400, {"message": "Failed to call a function.", "code": "tool_use_failed"}),
        ("openai/m", 500, {"message": "error parsing tool call: raw='{', err=unexpected end of JSON input"}),
    ],
)
def test_a_refusal_of_the_models_own_call_is_the_arms_failure(provider, model, status, error):
    def refuse(number, request):
        after_the_fault = "Invalid arguments" in json.dumps(provider.requests[-1])
        return web.json_response({"error": error}, status=status) if after_the_fault else None

    provider.intercept = refuse
    result = inject(model=model, base_url=f"{provider.url}/v1")
    assert [(e.outcome, e.completed) for e in episodes(result)] == [("malformed", False), ("answered", True)]
    assert (result.comparisons[0].void, abrun.replay(result.path).differences) == (0, [])


def test_a_full_context_is_the_arms_own_outcome(provider):
    def full(number, request):
        error = {"error": {"message": "This model's maximum context length is 8 tokens."}}
        return web.json_response(error, status=400) if len(provider.requests[-1]["messages"]) > 11 else None

    provider.intercept = full
    result = inject(**provider.keywords)
    assert [episode.outcome for episode in episodes(result)] == ["context_full", "answered"]
    assert (
        abrun.replay(result.path).differences == abrun.replay(result.path, task="airline").differences == []
    )


@pytest.mark.parametrize(("name", "refusals"), [("gpt-5-mini", 0), ("my-deployment", 1)])
def test_a_reasoning_model_gets_its_limit_by_the_newer_name(provider, name, refusals):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    refusal = {"error": {"message": message}}
    provider.intercept = lambda *_: (
        web.json_response(refusal, status=400) if "max_tokens" in provider.requests[-1] else None
    )
    inject(model=abrun.ModelSettings(name=f"openai/{name}", base_url=f"{provider.url}/v1", max_tokens=99))
    assert [body.get("max_completion_tokens") for body in provider.requests] == [None] * refusals + [
        99
    ] * REQUESTS


def test_an_azure_deployment_gets_its_limit_by_the_newer_name_at_no_cost(provider, monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", KEY)
    refusal = {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}
    provider.intercept = lambda *_: (
        web.json_response(refusal, status=400) if "max_tokens" in provider.requests[-1] else None
    )
    result = inject(model="azure/prod", base_url=provider.url, max_cost=1, price={"input": 1, "output": 50})
    assert (result.state, result.requests, result.unsettled_usd) == ("finished", REQUESTS + 1, 0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "message",
    [
        "Your prepayment credits are depleted. Please go to AI Studio to manage your project and billing.",
        "Your project has exceeded its monthly spending cap.",
        "Insufficient balance or no resource package. Please recharge.",
        "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0. Please retry in 4s.",
    ],
)
def test_a_429_that_can_never_pass_stops_the_run_at_once(provider, route, message, no_waits):
    provider.intercept = lambda number, _: (
        web.json_response({"error": {"message": message}}, status=429) if number > 2 else None
    )
    result = inject(**via(provider, route))
    assert (result.exit_status, result.requests, no_waits) == (3, 3, [])
    assert message in result.stop_reason


@pytest.mark.parametrize(
    "message",
    [
        "You exceeded your current quota, please check your plan and billing details.",
        "Rate limit reached on requests per min. Add credits to raise it.",
        "Slow down. See https://example.com/docs/credits-and-balance.",
    ],
)
def test_a_rate_limit_that_mentions_money_is_still_retried(provider, message):
    provider.intercept = lambda number, _: (
        web.json_response({"error": {"message": message}}, status=429) if number == 2 else None
    )
    assert inject(**provider.keywords).state == "finished"


def too_large(requested):
    message = f"Request too large for m on tokens per min (TPM): Limit 3000, Requested {requested}."
    return web.json_response({"error": {"message": message, "code": "rate_limit_exceeded"}}, status=429)


def test_a_request_too_large_for_the_account_is_not_retried(provider, no_waits):
    provider.intercept = lambda *_: too_large(4000)
    with pytest.raises(UsageError, match=r"refused the first request.*Request too large"):
        inject(**provider.keywords)
    provider.intercept = lambda number, _: too_large(4000) if number == 10 else None
    assert (inject(**provider.keywords).comparisons[0].void, no_waits) == (1, [])


def test_a_reply_limit_that_makes_a_request_too_large_is_lowered(provider):
    def limited(*_):
        requested = 500 + provider.requests[-1].get("max_tokens", 0)
        return too_large(requested) if requested > 3000 else None

    provider.intercept = limited
    result = inject(**provider.keywords, max_cost=1, price={"input": 1, "output": 10})
    assert (result.comparisons[0].both_completed, result.requests) == (1, REQUESTS + 1)


def test_a_thinking_budget_that_is_too_large_is_no_full_context(provider):
    message = (
        "`max_tokens` must be greater than `thinking.budget_tokens`. Please consult our documentation at "
        "https://docs.claude.com/en/docs/build-with-claude/extended-thinking#max-tokens-and-context-window-size"
    )
    provider.intercept = lambda *_: web.json_response({"error": {"message": message}}, status=400)
    with pytest.raises(UsageError, match=r"refused the first request.*budget_tokens"):
        inject(**via(provider, "litellm-anthropic"))
