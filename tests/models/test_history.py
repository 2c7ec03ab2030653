"""What each route shows the model, through its real SDK."""

import json
import re

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from support.provider import follower
from support.routes import CALL, ROUTES, ask, request_of, sent, settings_for, turn_of, via
from support.runs import episodes, inject

import abrun
from abrun import Call, ModelSettings, Result, Toolbox, ToolSpec
from abrun.core.episode import Turn
from abrun.tools.calls import Step
from abrun.wires.base import DUMMY_SIGNATURE
from abrun.wires.chat.request import messages, offered_name, own_names

pytestmark = pytest.mark.usefixtures("here")
SIGNED = {"gemini": "c2lnbmVk", "litellm-anthropic": "c2lnbmVk"}
ALIASED = '"from":'


def refusal(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


def strings(value):
    if isinstance(value, dict | list):
        return [
            text for part in (value.values() if isinstance(value, dict) else value) for text in strings(part)
        ]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    def test_a_conversation(self, provider, route):
        turns = [turn_of(), Turn("Which one?"), Turn("", user="The first."), Turn("Sure?", user="Hello?")]
        ask(settings_for(provider, route), request_of(*turns, user="Yes."))
        body = provider.requests[0]
        history = body.get("messages") or body["contents"]
        said = ["Refund A7.", "ok", "Which one?", "The first.\n\nHello?", "Sure?", "Yes."]
        assert [text for text in strings(history) if text in said] == said
        assert history[-1]["role"] == "user"
        assert all(m.get("content") or m.get("parts") or m.get("tool_calls") for m in history)
        assert "[]" not in json.dumps(history)

    def test_a_history_never_ends_on_the_models_turn(self, provider, route):
        ask(settings_for(provider, route), request_of(Turn("I will look.")))
        assert "I will look." not in sent(provider)

    def test_a_request_with_no_tools(self, provider, route):
        provider.script = lambda failures: "Hello."
        assert ask(settings_for(provider, route), request_of(tools=Toolbox())).text == "Hello."
        assert "tool" not in sent(provider)

    def test_a_failed_result_is_shown_whole(self, provider, route):
        content = '{"error": "Declined.", "retry_after": 3}'
        ask(settings_for(provider, route), request_of(turn_of(result=Result(content, is_error=True))))
        assert content in strings(provider.requests[0])
        assert ('"is_error": true' in sent(provider)) is (route == "litellm-anthropic")

    def test_names_that_a_provider_would_refuse(self, provider, route):
        def strict(number, request):
            names = re.findall(r'"name": "([^"]*)"', sent(provider))
            return None if all(re.fullmatch(r"[\w-]{1,64}", name) for name in names) else refusal("Bad name.")

        provider.intercept, provider.script = strict, follower([("files_read", {})])
        tools = Toolbox([ToolSpec("files.read")])
        injected = turn_of(Call("functions.files.read", "{}", "call_1"), Result.error("Unknown tool."))
        assert (
            ask(settings_for(provider, route), request_of(injected, tools=tools)).calls[0].name
            == "files.read"
        )

    def test_a_dotted_tool_runs_and_replays(self, provider, route):
        provider.script = follower([("files_read", {})])
        tool = abrun.Tool("files.read", "Read.", {"type": "object", "properties": {}}, lambda: "text")
        task = abrun.Task(prompt="Read.", tools=[tool], world=dict, completed=lambda *_: True)
        result = inject(**via(provider, route), task=task, injector="error")
        assert [(e.injected, e.completed) for e in episodes(result)] == [(1, True)] * 2
        assert abrun.replay(result.path).differences == []

    @pytest.mark.parametrize(
        ("own", "affordable", "limit"), [(None, 300, 300), (200, 300, 200), (400, 300, 300)]
    )
    def test_the_lower_limit_is_sent(self, provider, route, own, affordable, limit):
        ask(settings_for(provider, route, max_tokens=own), request_of(max_tokens=affordable))
        assert re.findall(r'"max\w*[tT]okens": (\d+)', sent(provider)) == [str(limit)]

    def test_parameters_are_sent(self, provider, route):
        ask(settings_for(provider, route, params={"top_p": 0.5}))
        assert re.search(r'"top_?[pP]": 0.5', sent(provider))


@pytest.mark.parametrize("route", SIGNED)
class TestASignedTurn:
    def run(self, provider, route, refuses, injector="alias"):
        provider.served = "scripted-signed"
        provider.intercept = lambda *_: (
            refusal("Invalid signature.") if refuses(provider.requests[-1]) else None
        )
        result = inject(**via(provider, route), injector=injector, target="convert_currency")
        assert result.comparisons[0].both_completed == 1
        assert abrun.replay(result.path).differences == []
        return max(map(json.dumps, provider.requests), key=lambda text: (ALIASED in text, len(text)))

    def test_shows_the_corrupted_call_under_its_signature(self, provider, route):
        longest = self.run(provider, route, lambda body: False)
        assert (ALIASED in longest, longest.count(SIGNED[route])) == (True, 6)

    def test_goes_without_its_signature_once_that_is_refused(self, provider, route):
        def forged(body):
            turns = map(json.dumps, body.get("messages") or body["contents"])
            return any(ALIASED in turn and SIGNED[route] in turn for turn in turns)

        longest = self.run(provider, route, forged)
        assert (ALIASED in longest, longest.count(SIGNED[route])) == (True, 5)
        assert (DUMMY_SIGNATURE in longest) is (route == "gemini")
        assert sum(map(forged, provider.requests)) == 1

    def test_is_unedited_as_a_last_resort(self, provider, route):
        self.run(provider, route, lambda body: ALIASED in json.dumps(body))
        assert sum(ALIASED in json.dumps(body) for body in provider.requests) == 2

    @pytest.mark.parametrize(("form", "calls"), [("edited", 2), ("unsigned", 2), ("unedited", 1)])
    def test_a_duplicate_has_one_result_for_each_call(self, provider, route, form, calls):
        provider.served = "scripted-signed"
        reply = ask(settings_for(provider, route))
        (own,) = reply.calls
        steps = [Step(Call(own.name, own.arguments, f"id{n}"), Result("ok"), meant=own) for n in range(2)]
        ask(
            settings_for(provider, route),
            request_of(Turn("", steps), echoes=[reply.echo], forms={"signed": form}),
        )
        assert len(re.findall('"functionCall"|"tool_use"', sent(provider))) == calls
        assert len(re.findall('"functionResponse"|"tool_result"', sent(provider))) == calls
        assert sent(provider).count(SIGNED[route]) == (form != "unsigned")


@pytest.mark.parametrize(
    ("model", "reasoning"),
    [
        ("openai/m", {"reasoning": "Think."}),
        ("openai/m", {"reasoning_content": ""}),
        ("openai/m", {"reasoning_details": [{"type": "reasoning.encrypted", "data": "abc"}]}),
        (
            "openrouter/google/gemini-3.5-flash",
            {"reasoning_details": [{"type": "reasoning.encrypted", "data": "a"}]},
        ),
        ("deepseek/deepseek-reasoner", {"reasoning_content": "Think."}),
    ],
)
def test_reasoning_goes_back_as_it_came(provider, model, reasoning):
    call = {"id": CALL.id, "type": "function", "function": {"name": CALL.name, "arguments": CALL.arguments}}
    message = {"role": "assistant", "content": None, "tool_calls": [call], **reasoning}
    body = {
        "id": "1",
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
    }
    provider.intercept = lambda *_: web.json_response(body)
    settings = ModelSettings(name=model, base_url=f"{provider.url}/v1")
    ask(settings, request_of(turn_of(), echoes=[ask(settings).echo]))
    assert reasoning.items() <= provider.requests[1]["messages"][1].items()


def test_a_reasoning_model_on_the_responses_api_gets_its_reasoning_back(provider):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": CALL.id,
            "name": CALL.name,
            "arguments": CALL.arguments,
        },
    ]
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    body = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
    provider.intercept = lambda *_: web.json_response(body | {"output": output, "usage": usage})
    settings = ModelSettings(name="gpt-5.4", base_url=f"{provider.url}/v1", reasoning_effort="high")
    reply = ask(settings)
    edited = turn_of(Call(CALL.name, '{"id": "A7"}', CALL.id), meant=reply.calls[0])
    ask(settings, request_of(edited, echoes=[reply.echo], max_tokens=900))
    assert (provider.requests[1]["max_output_tokens"], provider.requests[1]["reasoning"]["effort"]) == (
        900,
        "high",
    )
    assert {"sealed", '{"id": "A7"}'} <= set(strings(provider.requests[1]["input"]))


@pytest.mark.parametrize(
    ("model", "path", "expected"),
    [
        ("openai/m", "/v1", '"reasoning_effort": "high"'),
        ("gemini-2.5-flash", "", r'"thinking_?[bB]udget": 4096'),
        ("gemini-3.8-flash", "", r'"thinking_?[lL]evel": "HIGH"'),
        ("anthropic/claude-haiku-4-5", "", '"budget_tokens": 4096'),
    ],
)
def test_reasoning_effort(provider, model, path, expected):
    ask(ModelSettings(name=model, base_url=provider.url + path, reasoning_effort="high"))
    assert re.search(expected, sent(provider))


@pytest.mark.parametrize("system", ["", "Be brief."])
def test_anthropic_caches_the_opening_and_the_whole_history(provider, system):
    ask(
        settings_for(provider, "litellm-anthropic"),
        request_of(turn_of(), turn_of(Call("x", "{}", "2")), system=system),
    )
    body = provider.requests[0]
    assert "cache_control" in body["system" if system else "tools"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]
    assert sent(provider).count("cache_control") == 2


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_that_parses_past_arguments_gets_broken_ones_wrapped(provider, status):
    def strict(number, request):
        calls = [call for m in provider.requests[-1]["messages"] for call in m.get("tool_calls", ())]
        whole = all(call["function"]["arguments"].endswith("}") for call in calls)
        return None if whole else refusal("Failed to parse tool call arguments as JSON", status)

    provider.intercept = strict
    assert inject(**provider.keywords, injector="truncate").comparisons[0].both_completed == 1
    assert "INVALID_JSON" in json.dumps(provider.requests)


def test_a_passing_500_changes_no_form(provider, no_waits):
    provider.intercept = lambda number, _: refusal("Internal error.", 500) if number % 2 else None
    assert inject(**provider.keywords, injector="truncate").comparisons[0].both_completed == 1
    assert "INVALID_JSON" not in json.dumps(provider.requests)


def test_a_turn_is_encoded_once():
    encoded, turns, kept = [], [], []
    for _ in range(5):
        turns.append(turn_of())
        messages(request_of(*turns, encoded=kept), encoded.append)
    assert len(encoded) == 10


@given(st.lists(st.text("ab._ é1", max_size=4) | st.text(min_size=60, max_size=70), unique=True))
def test_every_tool_gets_a_safe_name_of_its_own(names):
    tools = Toolbox(map(ToolSpec, names))
    offered = [offered_name(name, tools) for name in names]
    assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name) for name in offered)
    assert [own_names(tools).get(name, name) for name in offered] == names
