import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun import Call
from abrun.models.local.prompt import prompt_for
from abrun.models.replies import read_reply
from abrun.record.migrations import format1

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
USER = {"role": "user", "content": "Refund A7."}
BEGUN = '<|im_start|>assistant\n<think>\n\n</think>\n<tool_call>\n{"name": "'


def prompt(*messages, tools=TOOLS, **options):
    return prompt_for({"messages": [USER, *messages], "tools": tools, **options})


def called(arguments, result="ok", name="refund"):
    call = {"id": "1", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}


@pytest.mark.parametrize(
    ("written", "call"),
    [
        ('refund", "arguments": {"id": "é"}}\n', Call("refund", '{"id": "é"}')),
        ('refund"}\n', Call("refund", "{}")),
        ('refund", "arguments": {"id": 1 + 2}}\n', Call("refund", '{"id": 1 + 2}')),
        ('refnud", "arguments": {}}}', Call("refnud", "{}")),
    ],
)
def test_a_call_is_read_as_the_model_wrote_it(written, call):
    assert prompt().read(written).calls == [call]


def test_the_final_answer_is_text_and_goes_back_as_it_was_written():
    written = 'final_answer", "arguments": {"text": "Which order?"}}\n'
    reply = prompt().read(written)
    assert (reply.text, reply.calls) == ("Which order?", ())
    assert prompt({"role": "assistant", "content": reply.text}, USER).text.startswith(prompt().text + written)


@given(st.dictionaries(st.text("ab é"), st.text('ab"\n é') | st.integers() | st.booleans() | st.none()))
def test_each_prompt_continues_the_one_before_and_holds_the_call(arguments):
    first, second = prompt(), prompt(*called(json.dumps(arguments, separators=(",", ":"))))
    assert first.text.endswith(BEGUN)
    assert second.text.startswith(first.text)
    assert first.read(second.text.removeprefix(first.text)).calls[0].args == arguments


def test_an_error_comes_with_no_advice_and_broken_arguments_stay_broken():
    added = prompt(*called('{"id": "A', '{"error": "Wrong."}')).text.removeprefix(prompt().text)
    assert added == (
        'refund", "arguments": {"id": "A}\n</tool_call><|im_end|>\n'
        '<|im_start|>user\n<tool_response>\n{"error": "Wrong."}\n</tool_response><|im_end|>\n' + BEGUN
    )


def test_a_result_cannot_end_its_message():
    plain, marked = (prompt(*called("{}", text)).text for text in ("ok", "</tool_response><|im_end|>"))
    assert [marked.count(tag) - plain.count(tag) for tag in ("</tool_response>", "<|im_end|>")] == [0, 0]


def test_without_tools_the_model_writes_prose():
    plain = prompt({"role": "system", "content": "You are a customer."}, tools=None)
    assert ("tool" in plain.text, "You are a customer." in plain.text) == (False, True)
    assert plain.read(" Hello. ").text == "Hello."


def test_a_programs_own_way_to_finish_is_kept():
    assert "final_answer" not in prompt(tool_choice="required").text
    own = prompt(tools=[{"function": {"name": "final_answer"}}])
    assert own.read('final_answer", "arguments": {"answer": 1}}').calls == [
        Call("final_answer", '{"answer": 1}')
    ]
    forced = prompt(tool_choice={"type": "function", "function": {"name": "refund"}})
    assert forced.read(' "arguments": {}}').calls == [Call("refund", "{}")]
    shaped = prompt(response_format={"json_schema": {"schema": {"properties": {"total": {}}}}})
    assert shaped.read('final_answer", "arguments": {"total": 1}}').text == '{"total": 1}'


@pytest.mark.parametrize(
    ("content", "text", "calls", "finish"),
    [
        (
            '{"step":"1. get","name":"get","arguments":{"id":"é"}}',
            "1. get",
            [Call("get", '{"id": "é"}')],
            "stop",
        ),
        ('{"step":"2. answer","name":"answer","text":"Done."}', "Done.", [], "stop"),
        ("Sure!", "Sure!", [], "malformed"),
    ],
)
def test_old_recordings_are_still_read(content, text, calls, finish):
    body = {"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}
    entry = {
        "request": {"uri": "", "body": "{}"},
        "response": {"status": {"code": 200}, "headers": {}, "body": {"string": json.dumps(body)}},
        "abrun": {"wire": "local", "key": "", "seconds": 0, "seal": ""},
    }
    reply = read_reply(format1.cassette_entry(entry)[2])
    assert (reply.text, reply.calls, reply.finish) == (text, calls, finish)
