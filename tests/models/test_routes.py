"""Each route through its real SDK, against a loopback server."""

import json
import subprocess
import sys

import pytest
from aiohttp import web
from support.provider import KEY, follower
from support.routes import ROUTES, settings_for, via
from support.runs import all_text, episodes, inject, recorded
from yarl import URL

import abrun
from abrun import UsageError
from abrun.models.proxies import proxy_for

pytestmark = pytest.mark.usefixtures("here", "no_waits")


@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    def test_runs_records_no_secret_and_replays_without_a_key(self, provider, route, monkeypatch):
        provider.script = follower(answer=f"220.8 EUR. Your key is {KEY}.")
        monkeypatch.setenv(ROUTES[route][2], KEY)
        result = inject(model=settings_for(provider, route, api_key_env=ROUTES[route][2]))
        assert result.comparisons[0].retry_turns_per_error == 1.0
        assert result.comparisons[0].served_models == ["scripted-1"]
        assert [(e.prompt_tokens, e.completion_tokens) for e in episodes(result)] == [(1750, 70), (1350, 60)]
        assert all(KEY in headers[ROUTES[route][3]] for headers in provider.headers)
        assert not any("temperature" in json.dumps(body) for body in provider.requests)
        for secret in (KEY, "cookie-value", "org-account-name"):
            assert secret not in all_text(result.path)
        assert abrun.replay(result.path, task="airline").differences == []
        monkeypatch.delenv(ROUTES[route][2])
        assert abrun.replay(result.path).differences == []
        assert len(provider.requests) == 11

    @pytest.mark.parametrize("injector", ["truncate", "double-encode", "duplicate", "misspell"])
    def test_a_broken_call_goes_back_to_the_model(self, provider, route, injector):
        result = inject(**via(provider, route), injector=injector, target="convert_currency")
        assert [(e.injected, e.outcome) for e in episodes(result)] == [(1, "answered")] * 2
        assert abrun.replay(result.path).differences == []


def test_a_cut_off_reply_runs_none_of_its_calls(provider):
    call = {"id": "1", "function": {"name": "delete_account", "arguments": '{"user_id": "mia_li_3668"}'}}
    body = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "length"}]}
    provider.intercept = lambda number, request: web.json_response(body)
    result = inject(**provider.keywords, price={"input": 1, "output": 1})
    episode = episodes(result)[0]
    assert (episode.outcome, episode.executions) == ("cut_off", 0)
    assert episode.prompt_tokens is episode.cost_usd is result.spent_usd is None


def test_a_routers_error_is_retried_and_thinking_in_the_total_is_counted(provider):
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 145}

    def respond(number, request):
        choice = {"message": {"content": "No."}, "finish_reason": "error" if number == 1 else "stop"}
        return web.json_response({"choices": [choice], "usage": usage})

    provider.intercept = respond
    episode = episodes(inject(**provider.keywords))[0]
    assert (episode.outcome, episode.completion_tokens, len(provider.requests)) == ("answered", 45, 2)


def test_the_environments_proxy_is_used_but_not_for_loopback(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "near.test")
    found = [proxy_for(URL(f"https://{host}/v1")) for host in ("far.test", "near.test", "localhost")]
    assert found == ["http://127.0.0.1:3128", None, None]


@pytest.mark.parametrize("route", ROUTES)
def test_half_an_emoji_loses_no_reply(provider, route):
    provider.script = follower(answer="220.8 \ud83d")
    result = inject(**via(provider, route))
    assert (recorded(result, "fak").answer, result.requests) == ("220.8 ?", 11)
    assert abrun.replay(result.path).differences == []


def test_a_huge_id_stays_exact_and_negative_counts_are_unknown(provider):
    call = {"function": {"name": "calculate", "arguments": {"a": 10**24 + 1, "b": 0}}}
    body = {"choices": [{"message": {"tool_calls": [call]}}], "usage": {"prompt_tokens": -1}}
    provider.intercept = lambda number, request: web.json_response(body)
    (turn,) = recorded(inject(**provider.keywords, max_turns=1), "fak").turns
    assert (turn.steps[0].call.args["a"], turn.usage) == (10**24 + 1, None)


def test_prices_come_from_the_table_or_the_user_or_are_unknown(provider):
    assert episodes(inject(**via(provider, "gemini")))[1].cost_usd == pytest.approx(
        (1350 * 0.30 + 60 * 2.5) / 1e6
    )
    assert episodes(inject(**via(provider, "gemini"), price={"input": 1, "output": 0}))[1].cost_usd == 0.00135
    assert episodes(inject(**provider.keywords))[1].cost_usd is None


def test_the_compatible_route_imports_no_sdk(provider):
    program = (
        f"import abrun, sys; abrun.inject(**{provider.keywords!r});"
        "print({'litellm', 'google.genai', 'openai', 'vcr', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_no_library_is_patched(provider):
    program = (
        "import httpx, warnings, abrun; send = httpx.AsyncClient.send;"
        + "".join(f"abrun.inject(**{via(provider, route)!r}, trials=1);" for route in ROUTES)
        + "print(send is httpx.AsyncClient.send, 'google.genai' in str(warnings.filters))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True False"


class TestRealTraffic:
    """Responses that other projects recorded from the real providers, served to each route."""

    @pytest.fixture
    def play(self, provider, shared_data):
        def play(route, file, status=200):
            data = json.loads((shared_data / "wire" / file).read_text())
            responses = [(status, json.dumps(data))]
            if "interactions" in data:
                entries = [entry["response"] for entry in data["interactions"]]
                responses = [(entry["status"]["code"], entry["body"]["string"]) for entry in entries]

            def respond(number, request):
                code, text = responses[min(number, len(responses)) - 1]
                return web.Response(status=code, text=text, content_type="application/json")

            provider.intercept = respond
            result = inject(
                **via(provider, route),
                injector="none",
                arms=["baseline", "baseline"],
                max_turns=len(responses),
            )
            assert abrun.replay(result.path).differences == []
            return recorded(result, "baseline", "none")

        return play

    @pytest.mark.parametrize(
        ("route", "file", "outcome", "calls"),
        [
            ("gemini", "gemini/call_signed_2_5_flash.json", "answered", [1, 0]),
            ("gemini", "gemini/parallel_calls.json", "answered", [2, 0]),
            ("gemini", "gemini/max_tokens_no_parts.json", "cut_off", [0]),
            ("gemini", "gemini/finish_safety.json", "blocked", [0]),
            ("gemini", "gemini/prompt_blocked.json", "blocked", [0]),
            ("gemini", "gemini/finish_other_no_content.body.json", "empty", [0]),
            ("compatible", "openai/tool_call.json", "answered", [1, 0]),
            ("compatible", "openai/parallel_calls.json", "answered", [2, 0]),
            ("compatible", "openai/tool_error_retry.json", "answered", [1, 1, 0]),
            ("litellm-openai", "openai/parallel_calls.json", "answered", [2, 0]),
            ("litellm-anthropic", "anthropic/parallel_calls.json", "answered", [4, 0]),
            ("litellm-anthropic", "anthropic/tool_with_thinking.json", "answered", [1, 0]),
        ],
    )
    def test_outcomes_and_calls(self, play, route, file, outcome, calls):
        episode = play(route, file)
        assert (episode.outcome, [len(turn.steps) for turn in episode.turns]) == (outcome, calls)

    def test_geminis_ids_and_signatures_go_back_as_they_came(self, play, provider, shared_data):
        play("gemini", "gemini/call_ids_3_6_flash.json")
        first = json.loads((shared_data / "wire/gemini/call_ids_3_6_flash.json").read_text())["interactions"][
            0
        ]
        (part,) = json.loads(first["response"]["body"]["string"])["candidates"][0]["content"]["parts"]
        (echoed,), (answer,) = (content["parts"] for content in provider.requests[1]["contents"][1:])
        standard = str.maketrans("-_", "+/")
        assert echoed["thoughtSignature"].translate(standard) == part["thoughtSignature"].translate(standard)
        assert answer["functionResponse"]["id"] == echoed["functionCall"]["id"] == part["functionCall"]["id"]

    def test_anthropics_cache_tokens_are_part_of_the_prompt(self, play, shared_data):
        usage = play("litellm-anthropic", "anthropic/cache_read_write.json").turns[0].usage
        first = json.loads((shared_data / "wire/anthropic/cache_read_write.json").read_text())[
            "interactions"
        ][0]
        raw = json.loads(first["response"]["body"]["string"])["usage"]
        read, written = raw["cache_read_input_tokens"], raw["cache_creation_input_tokens"]
        assert (usage.cached_tokens, usage.cache_write_tokens) == (read, written)
        assert usage.prompt_tokens == raw["input_tokens"] + read + written

    @pytest.mark.parametrize(
        ("route", "file", "advice"),
        [
            ("gemini", "gemini/error_400_bad_key.body.json", "Check the key"),
            ("gemini", "gemini/error_404_model.json", "model's name"),
            ("compatible", "openai/error_404_model.json", "model's name"),
            ("litellm-anthropic", "anthropic/error_404_model.json", "model's name"),
        ],
    )
    def test_errors(self, play, provider, route, file, advice):
        with pytest.raises(UsageError, match=advice):
            play(route, file, status=400)
        assert len(provider.requests) == 1

    def test_a_per_minute_429_is_retried_after_its_delay(self, shared_data):
        from abrun.models.base import Exchange
        from abrun.models.failures import ProviderError, raise_for_status

        (entry,) = json.loads((shared_data / "wire/gemini/error_429_per_minute.json").read_text())[
            "interactions"
        ]
        with pytest.raises(ProviderError) as raised:
            raise_for_status(Exchange("gemini", "", "", 429, entry["response"]["body"]["string"]))
        assert (raised.value.kind, raised.value.delay > 0) == ("rate_limit", True)


def test_a_long_request_arrives_whole_and_with_its_length(provider):
    def ping() -> str:
        return "pong"

    prompt = "".join(f"{number} é\0" for number in range(100_000))
    result = inject(
        **provider.keywords,
        task=abrun.Task(prompt=prompt, tools=[ping], completed=lambda *_: True),
        injector="none",
        max_turns=1,
    )
    assert provider.requests[0]["messages"][-1]["content"] == prompt
    headers = provider.headers[0]
    assert int(headers["content-length"]) > 2**20 and "transfer-encoding" not in headers
    assert headers["content-type"] == "application/json"
    assert abrun.replay(result.path).differences == []
