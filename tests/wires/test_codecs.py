"""Every wire's history as an episode, and what is peculiar to Gemini's."""

import json

import pytest
from guard.rig import FORMATS, GET, REFUND, WIRES, episode_of, opening
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from abrun import Call, Result, Toolbox
from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.errors import InvalidCall
from abrun.proxy import routes
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES, sse


@pytest.mark.parametrize("name", WIRES)
def test_a_history_reads_as_the_episode_that_made_it(name):
    wire, request = WIRES[name], opening(name)[1]
    body = FORMATS[name](["Both.", GET, REFUND], 1)[0]
    results = [Result('{"total": 18.5}'), Result.error("Too late.")]
    holders = [
        wire.result(call, body, r) for call, r in zip(wire.replies(body)[0].calls, results, strict=True)
    ]
    wire.append(request, wire.turn_items(body), wire.result_items(holders[::-1]))
    wire.append(request, wire.turn_items(FORMATS[name]([GET], 2)[0]), [])
    episode = episode_of(wire.history(request))
    assert (episode.prompt, [turn.text for turn in episode.turns]) == ("Go.", ["Both.", ""])
    read = [((s.call.name, s.call.args), s.result and (s.result.message, s.failed)) for s in episode.steps]
    assert read == [(GET, ('{"total": 18.5}', False)), (REFUND, ("Too late.", True)), (GET, None)]


def test_gemini_takes_snake_case_and_single_items():
    history = GEMINI.history(
        {
            "system_instruction": {"parts": {"text": "Be brief."}},
            "tools": {"function_declarations": [{"name": "f"}]},
            "contents": [
                {"parts": {"text": "Go."}},
                {"role": "model", "parts": {"function_call": {"name": "f", "id": "1"}}},
                {"role": "function", "parts": {"function_response": {"name": "f", "response": {"n": 1}}}},
            ],
        }
    )
    episode = episode_of(history)
    assert (episode.system, [step.result for step in episode.steps]) == ("Be brief.", [Result('{"n":1}')])
    assert [spec.name for tool in history.tools for spec in GEMINI.specs(tool)] == ["f"]


def test_geminis_own_schemas_are_read_as_json_schema():
    properties = {
        "type": {"type": "INTEGER", "enum": ["1", "2"], "format": "enum"},
        "max_tags": {"type": "ARRAY", "items": {"type": "STRING"}, "max_items": "1", "nullable": True},
    }
    declared = {"name": "f", "parameters": {"type": "OBJECT", "properties": properties}}
    tools = Toolbox(GEMINI.specs({"functionDeclarations": [declared]}))
    assert tools.check(Call("f", '{"type": 1, "max_tags": null}')) == {"type": 1, "max_tags": None}
    for wrong in ('{"type": "one"}', '{"max_tags": ["a", "b"]}', '{"max_tags": [1]}'):
        with pytest.raises(InvalidCall):
            tools.check(Call("f", wrong))


@pytest.mark.parametrize("prefix", ["/v1beta", "/v1/projects/p/locations/global/publishers/google"])
def test_geminis_model_and_streaming_are_in_the_path(prefix):
    path = f"{prefix}/models/gemini-3.5-flash:streamGenerateContent"
    assert (routes.wire_of("POST", path), routes.model_in(path)) == (GEMINI, "gemini-3.5-flash")
    assert routes.with_model(path, "m") == f"{prefix}/models/m:streamGenerateContent"
    assert routes.asks_to_stream(path, {})


def test_recorded_gemini_histories_pair_every_result(shared_data):
    files = [file for file in (shared_data / "wire" / "gemini").iterdir() if ".body" not in file.name]
    bodies = [
        each["request"]["body"] for file in files for each in json.loads(file.read_text())["interactions"]
    ]
    steps = [
        step for body in filter(None, bodies) for step in episode_of(GEMINI.history(json.loads(body))).steps
    ]
    assert len(steps) > 5 and all(step.result for step in steps)


def test_a_completion_streams_as_openais_sdk_reads_it():
    body, state = FORMATS["chat"](["Both.", GET, REFUND], 1)[0], ChatCompletionStreamState()
    for event in map(sse.parse, sse.Splitter().feed(b"".join(CHAT.events(body)))[:-1]):
        state.handle_chunk(ChatCompletionChunk.model_validate(event.data))
    (told,) = WIRES["chat"].replies(state.current_completion_snapshot.model_dump(warnings=False))
    (whole,) = WIRES["chat"].replies(body)
    assert (told.text, told.calls, told.usage) == (whole.text, whole.calls, whole.usage)


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_a_written_reply_reads_back_whole_and_streamed(wire):
    reply = Reply("One moment.", [Call("refund", '{"id": "A7"}', "call_1")], usage=Usage(9, 4, 2))
    body, stream = wire.write_reply(reply, "r1"), wire.stream()
    for event in wire.events(body):
        stream.add(sse.parse(event))
    assert stream.ended
    assert wire.usage(body[wire.usage_key]) == reply.usage
    for (read,) in (wire.replies(body), wire.replies(stream.body())):
        assert (read.text, read.usage) == (reply.text, reply.usage)
        assert [(call.name, call.args) for call in read.calls] == [("refund", {"id": "A7"})]


OPTIONS = {"temperature": 0, "max_tokens": 50, "reasoning_effort": "low", "top_p": 0.9}
WRITTEN = {
    CHAT: {"model": "m", **OPTIONS},
    RESPONSES: {
        "model": "m",
        "temperature": 0,
        "max_output_tokens": 50,
        "reasoning": {"effort": "low"},
        "top_p": 0.9,
    },
    ANTHROPIC: {
        "model": "m",
        "temperature": 0,
        "max_tokens": 50,
        "output_config": {"effort": "low"},
        "top_p": 0.9,
    },
    GEMINI: {
        "generationConfig": {
            "temperature": 0,
            "maxOutputTokens": 50,
            "thinkingConfig": {"thinkingLevel": "low"},
            "top_p": 0.9,
        }
    },
}


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_options_go_where_each_wire_keeps_them(wire):
    request = {}
    assert wire.option(request, "max_tokens") is None
    assert wire.set_options(request, {"model": "m", **OPTIONS})
    assert not wire.set_options(request, {"model": "m", **OPTIONS, "max_tokens": None})
    assert request == WRITTEN[wire]
    assert {name: wire.option(request, name) for name in OPTIONS} == OPTIONS


@pytest.mark.parametrize(
    ("wire", "request_", "expected"),
    [
        (CHAT, {}, {"max_tokens": 5}),
        (CHAT, {"max_tokens": 9}, {"max_tokens": 5}),
        (CHAT, {"max_completion_tokens": 9}, {"max_completion_tokens": 5}),
        (RESPONSES, {}, {"max_output_tokens": 5}),
        (GEMINI, {"generationConfig": None}, {"generationConfig": {"maxOutputTokens": 5}}),
        (
            GEMINI,
            {"generation_config": {"max_output_tokens": 9}},
            {"generation_config": {"max_output_tokens": 5}},
        ),
    ],
)
def test_a_reply_limit_keeps_the_name_that_the_request_uses(wire, request_, expected):
    wire.set_options(request_, {"max_tokens": 5})
    assert request_ == expected
    assert wire.option(request_, "max_tokens") == 5
