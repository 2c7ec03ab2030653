import gzip
import json

import pytest
from support.logs import ATIF, GEMINI_REQUEST, GEMINI_SESSION, chat, codex_lines, write_lines

from abrun.errors import UsageError
from abrun.traces.audit import audit


def sizes(result):
    return result.totals.episodes, result.totals.turns, result.totals.calls, result.totals.errors


@pytest.mark.parametrize("turns", [3, 400])
def test_codex(tmp_path, turns):
    result = audit(write_lines(tmp_path / "rollout-1.jsonl", *codex_lines(*range(turns))))
    assert (sizes(result), result.skipped, result.undeclared_tools) == ((1, turns, turns, 1), [], [])
    assert (result.tokens.prompt_tokens, result.tokens.cached_tokens) == (100 * turns, 40 * turns)


@pytest.mark.parametrize(
    ("header", "name"),
    [([{"id": "s", "timestamp": "t"}, {"record_type": "state"}], "codex"), ([], "responses")],
)
def test_items_with_no_envelope(tmp_path, header, name):
    items = [line["payload"] for line in codex_lines(1, 2) if line["type"] == "response_item"]
    result = audit(write_lines(tmp_path / "log.jsonl", *header, {"role": "user", "content": "Hi"}, *items))
    assert (sizes(result), result.sources[0].format, result.skipped) == ((1, 2, 2, 1), name, [])


def test_a_codex_fork_counts_only_its_own_turns(tmp_path):
    write_lines(tmp_path / "01/rollout-1.jsonl", *codex_lines(1, 2))
    write_lines(tmp_path / "02/rollout-2.jsonl", *codex_lines(1, 2, 3, forked_from_id="s"))
    result = audit(tmp_path)
    assert (sizes(result), result.tokens.prompt_tokens) == ((2, 3, 3, 1), 300)


def test_the_gemini_cli_as_a_document_and_as_lines(tmp_path):
    messages = GEMINI_SESSION["messages"]
    lines = [
        {"sessionId": "s", "projectHash": "p"},
        *messages[:2],
        {"id": "3", "type": "gemini"},
        messages[2],
    ]
    for records in ([GEMINI_SESSION], [*lines, {"$set": {"messages": messages}}, {"$rewindTo": "2"}]):
        result = audit(write_lines(tmp_path / "session.jsonl", *records))
        assert (sizes(result), result.totals.unanswered_calls, result.skipped) == ((1, 2, 3, 1), 1, [])
        assert (result.tokens.completion_tokens, result.sources[0].preset) == (3, "gemini-cli")


def test_gemini_contents(tmp_path):
    result = audit(write_lines(tmp_path / "log.json", GEMINI_REQUEST))
    assert (sizes(result), result.totals.addressable_repairs) == ((1, 1, 1, 1), 1)
    assert sizes(audit(write_lines(tmp_path / "log.json", GEMINI_REQUEST["contents"]))) == (1, 1, 1, 1)


def test_atif_leaves_out_copied_steps_and_reads_subagents(tmp_path):
    result = audit(write_lines(tmp_path / "trajectory.json", ATIF))
    assert (sizes(result), result.totals.invalid_calls, result.cost.usd) == ((2, 2, 2, 2), 1, 1)


def test_gzip(tmp_path):
    plain = write_lines(tmp_path / "a.jsonl", *codex_lines(1, 2))
    packed = gzip.compress(plain.read_bytes())
    (tmp_path / "a.jsonl.gz").write_bytes(packed)
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(json.dumps(ATIF, indent=1).encode()))
    (tmp_path / "cut.jsonl.gz").write_bytes(packed[:15])
    assert sizes(audit(tmp_path / "a.jsonl.gz")) == (1, 2, 2, 1)
    result = audit(tmp_path)
    assert sizes(result) == (3, 4, 4, 3)
    assert result.files_left_out == {str(tmp_path / "cut.jsonl.gz"): "gzip that is damaged or cut short"}


def request(session, turns):
    messages = [{"role": "user", "content": "Hi"}]
    for n in range(turns):
        call_id = f"toolu_{session}{n:024}"
        result = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": "ok" if n == turns - 1 else "cleared",
        }
        use = {"type": "tool_use", "id": call_id, "name": "a", "input": {}}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return {"model": "m", "messages": messages}


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2), (1, 3, 3)])
def test_requests_count_once_though_they_interleave_or_span_files(tmp_path, order):
    requests = [request(session, turns) for turns in order for session in "ab"]
    assert sizes(audit(write_lines(tmp_path / "log.jsonl", *requests))) == (2, 6, 6, 0)
    for number, each in enumerate(requests):
        write_lines(tmp_path / f"files/{number}.json", each)
    assert sizes(audit(tmp_path / "files")) == (2, 6, 6, 0)


def test_messages_that_are_logged_after_each_step_count_once(tmp_path):
    messages = request("a", 3)["messages"]
    log = write_lines(tmp_path / "log.jsonl", *({"messages": messages[:n]} for n in (1, 2, 3, 5, 7)))
    assert sizes(audit(log))[2] == 3


def test_responses_that_the_provider_stored(tmp_path):
    call = {"type": "function_call", "name": "a", "arguments": "{}", "call_id": "c"}
    usage = {"input_tokens": 7, "output_tokens": 1}
    output = {"type": "function_call_output", "call_id": "c", "output": "Error"}
    answer = {"type": "message", "role": "assistant", "content": "Done."}
    log = write_lines(
        tmp_path / "log.jsonl",
        {"request": {"input": "Hi"}, "response": {"id": "r1", "output": [call], "usage": usage}},
        {
            "request": {"input": [output], "previous_response_id": "r1"},
            "response": {"id": "r2", "output": [answer], "usage": usage},
        },
    )
    assert (sizes(audit(log)), audit(log).tokens.prompt_tokens) == ((1, 2, 1, 1), 14)


def says(content, answer="Fine.", **fields):
    turn = {"role": "assistant", "content": content, **fields}
    return chat([turn, {"role": "user", "content": answer}, {"role": "assistant", "content": "Done."}])


@pytest.mark.parametrize(
    ("record", "name"),
    [
        (says([{"toolUse": {"name": "a"}}]), "Bedrock"),
        (says([{"type": "tool-call", "toolCallId": "1", "toolName": "a"}]), "Vercel"),
        (says([{"type": "tool_call", "name": "a"}]), "calls in an unknown form"),
        (says("", toolCalls=[{"name": "a"}]), "calls in an unknown form"),
        (says('<tool_call>{"name": "a"}</tool_call>'), "written as text"),
        (says('{"name": "a", "parameters": {}}'), "written as text"),
        (says("Action: search[x]", "Observation: none"), "written as text"),
        (says("ls", action="ls", thought="", agent="main"), "SWE-agent"),
        ({"messages": [{"type": "ai", "content": "", "additional_kwargs": {}}]}, "LangChain"),
        ({"conversations": [{"from": "gpt", "value": "Hi"}]}, "ShareGPT"),
        ({"type": "thread.started", "thread_id": "t"}, "codex exec"),
        ({"type": "assistant", "sessionId": "s", "message": {"role": "model", "parts": []}}, "Qwen Code"),
        ({"resourceSpans": []}, "OpenTelemetry"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, record, name):
    log = write_lines(tmp_path / "other.jsonl", record)
    with pytest.raises(UsageError, match=name):
        audit(log)
    write_lines(tmp_path / "plain.jsonl", chat(("a", {}, "ok")))
    assert name in audit(tmp_path).files_left_out[str(log)]
