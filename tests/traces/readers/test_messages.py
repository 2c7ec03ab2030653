import pytest
from support.logs import turn

from abrun.core.episode import Usage
from abrun.tools.failure import is_failure
from abrun.traces.readers.transcript import EpisodeBuilder
from abrun.wires import ANTHROPIC, CHAT


def episode_of(messages, note=print, wire=CHAT, **request):
    transcript = EpisodeBuilder(note)
    transcript.read(wire, {"messages": messages, **request})
    return transcript.episode


def results(episode):
    return [(step.call.name, step.result and step.result.content) for step in episode.steps]


def asks(*calls):
    return {
        "role": "assistant",
        "tool_calls": [{"id": i, "function": {"name": n, "arguments": "{}"}} for i, n in calls],
    }


def answer(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def test_a_reused_id_belongs_to_the_newest_turn():
    messages = [asks(("x", "a")), asks(("x", "b")), answer("x", "1"), asks(("x", "c")), answer("x", "2")]
    assert results(episode_of(messages)) == [("a", None), ("b", "1"), ("c", "2")]


@pytest.mark.parametrize(
    ("call_ids", "answers"),
    [
        (("x", "y"), (("y", "2"), ("x", "1"))),
        (("x", "x"), (("x", "1"), ("x", "2"))),
        ((None, None), ((None, "1"), (None, "2"))),
        (("x", "y"), ((None, "1"), (None, "2"))),
        ((None, None), (("x", "1"), ("y", "2"))),
        ((1, 2), (("2", "2"), ("1", "1"))),
    ],
)
def test_parallel_results_find_their_calls(call_ids, answers):
    messages = [asks(*zip(call_ids, "ab", strict=True)), *(answer(*pair) for pair in answers)]
    assert results(episode_of(messages)) == [("a", "1"), ("b", "2")]


def test_legacy_function_calls_parts_and_lists_of_ids():
    episode = episode_of(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "User", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "function_call": {"name": "a", "arguments": {"n": 1}}},
            {"role": "function", "name": "a", "content": [{"type": "text", "text": "1"}]},
            {"role": "user", "content": "More"},
            asks(("x", "b")),
            {"role": "tool", "tool_call_ids": ["x"], "content": {"ok": True}},
        ]
    )
    assert (episode.system, episode.prompt) == ("Be brief.", "Hi")
    assert [turn.user for turn in episode.turns] == [None, "More"]
    assert results(episode) == [("a", "1"), ("b", '{"ok":true}')]
    assert episode.turns[0].steps[0].call.args == {"n": 1}


def test_damaged_usage_loses_no_call():
    notes = []
    episode = episode_of([{**asks(("x", "a")), "usage": {"prompt_tokens": "N/A"}}], notes.append)
    assert (results(episode), episode.turns[0].usage, len(notes)) == ([("a", None)], None, 1)


def test_what_has_no_place_is_named():
    notes = []
    episode_of([*turn(("a", {}, "1")), answer("z", "2"), {"role": "critic"}], notes.append)
    assert notes == ["unknown message role 'critic'", "result without a call"]


@pytest.mark.parametrize(
    "text",
    [
        "Error: no seat",
        "Error executing tool",
        ' {"error": "no"}',
        "error: bad",
        "<returncode>2</returncode>",
        '{"output":"","metadata":{"exit_code":1}}',
    ],
)
def test_errors_without_a_flag(text):
    assert is_failure(text)


@pytest.mark.parametrize(
    "text",
    [
        '{"output":"no error","metadata":{"exit_code":0}}',
        "Errors: 0",
        "Error.java",
        "no Error",
        '{"error": null}',
        '{"error":  false}',
        "",
    ],
)
def test_results_that_only_look_like_errors(text):
    assert not is_failure(text)


def test_anthropic_server_tools_flags_images_and_usage():
    uses = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "abc"]
    server = [
        {"type": "server_tool_use", "id": "s", "name": "web_search"},
        {"type": "web_search_tool_result"},
    ]
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 300,
        "output_tokens": 4,
    }
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": "Error: a file's first line",
            "is_error": False,
        },
        {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True},
        {
            "type": "tool_result",
            "tool_use_id": "c",
            "content": [{"type": "image", "source": {"data": "QUJD"}}],
        },
    ]
    episode = episode_of(
        [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [*server, *uses], "usage": usage},
            {"role": "user", "content": blocks},
            {"role": "assistant", "content": "Done."},
        ],
        wire=ANTHROPIC,
        system=[{"type": "text", "text": "Be brief."}],
    )
    assert [(step.call.name, step.failed) for step in episode.steps] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    assert "QUJD" in results(episode)[2][1]
    assert episode.turns[0].usage == Usage(321, 4, 20, 300)
    assert (episode.system, episode.turns[-1].text, episode.turns[1].user) == ("Be brief.", "Done.", None)
