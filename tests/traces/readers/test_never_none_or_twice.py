import json
from itertools import permutations

import pytest
from support.logs import chat, user, write_lines

from abrun.errors import UsageError
from abrun.report.audit import audit_document
from abrun.report.render.html import page
from abrun.traces.audit import audit

ID = "call_oIHazX6yQrB8hUwl4cRilFK"


def said(text):
    return [{"role": "assistant", "content": text}]


def called(number, result="ok"):
    call = {"id": f"{ID}{number}", "function": {"name": "get", "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": call["id"], "content": result}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


ONE = user("One") + called(1, "Error: no") + called(2) + said("Done")
TWO = user("Two") + called(3) + called(4) + said("Done")
CODEX = [
    {"type": "response_item", "payload": item}
    for item in (
        {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": ID},
        {"type": "function_call_output", "call_id": ID, "output": "failed in sandbox LinuxSeccomp"},
    )
]
ATIF_STEP = {"source": "agent", "tool_calls": [{"tool_call_id": ID, "function_name": "shell"}]}


def transcripts(*histories):
    return [{"messages": history} for history in histories]


def requests(*histories):
    return [{"model": "m", "messages": history} for history in histories]


@pytest.mark.parametrize(
    ("files", "calls", "turns"),
    [
        ([transcripts(ONE), transcripts(ONE)], 2, 3),
        ([ONE, ONE], 2, 3),
        ([ONE, ONE + user() + called(5)], 3, 4),
        ([transcripts(*(each[:n] for n in (3, 5, 6) for each in (ONE, TWO)))], 4, 6),
        ([requests(ONE[:5], user("A summary") + ONE[3:])], 2, 3),
        ([requests(ONE, ONE[:3] + called(5))], 3, 4),
        ([CODEX, CODEX], 1, 1),
        ([CODEX, [{"schema_version": "ATIF-v1.5", "steps": [ATIF_STEP]}]], 1, 1),
    ],
    ids=["copy", "copied lines", "resumed", "interleaved", "compacted", "branched", "codex", "converted"],
)
def test_a_call_that_is_logged_again_counts_once(tmp_path, files, calls, turns):
    for number, lines in enumerate(files):
        write_lines(tmp_path / f"{number}.jsonl", *lines)
    totals = audit(tmp_path).totals
    assert (totals.calls, totals.errors, totals.turns) == (calls, 1, turns)


def test_two_transcripts_that_only_begin_alike_both_count_whole(tmp_path):
    write_lines(tmp_path / "a.jsonl", *transcripts(ONE))
    write_lines(tmp_path / "b.jsonl", *transcripts(ONE[:3] + called(5)))
    assert audit(tmp_path).totals.calls == 4


def test_like_episodes_with_counted_ids_are_no_copies(tmp_path):
    for name in "ab":
        write_lines(tmp_path / f"{name}.jsonl", chat(("a", {}, "ok")))
    assert audit(tmp_path).totals.calls == 2


@pytest.mark.parametrize(
    "text",
    [
        "Action 1: Search[Colorado]",
        "Let me look.\n```bash\nls\n```",
        "a.py\n<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE",
        "<search>who</search>",
        'weather(city="Paris")',
        '{"command": {"name": "google"}}',
        "CALL lookup id=7",
    ],
)
@pytest.mark.parametrize("loose", [False, True])
def test_calls_in_a_style_of_the_agents_own_never_read_as_none(tmp_path, text, loose):
    episode = chat(said(text), user("Paris"), said("Done"))
    log = write_lines(tmp_path / "text.jsonl", *(episode["messages"] if loose else [episode]))
    with pytest.raises(UsageError, match="as text"):
        audit(log)
    write_lines(tmp_path / "native.jsonl", chat(("a", {}, "ok")))
    assert "as text" in page(audit_document(audit(tmp_path))).partition("calls wasted")[0]


def test_a_reply_that_is_left_as_a_stream_may_hold_calls(tmp_path):
    record = {"request": chat(said("Hello."), user(), model="m"), "response": 'data: {"choices": []}'}
    with pytest.raises(UsageError, match="raw stream"):
        audit(write_lines(tmp_path / "a.jsonl", record))


def test_plain_talk_holds_no_call(tmp_path):
    log = write_lines(tmp_path / "a.jsonl", chat(said("Hello."), user("Thanks."), said("Goodbye.")))
    assert audit(log).totals.calls == 0


@pytest.mark.parametrize(
    ("output", "errors"),
    [
        ("Output: no\nExit Code: 2\nProcess Group PGID: 7", 1),
        ("Stdout: a\nExit Code: 0\nSignal: (none)", 0),
        ("Output: a log\nExit Code: 2\nand more of it\nProcess Group PGID: 7", 0),
    ],
)
def test_a_gemini_command_fails_by_its_exit_code(tmp_path, output, errors):
    result = [{"functionResponse": {"id": "1", "response": {"output": output}}}]
    call = {"id": "1", "name": "run_shell_command", "args": {}, "status": "success", "result": result}
    session = {"sessionId": "s", "messages": [{"type": "gemini", "toolCalls": [call]}]}
    assert audit(write_lines(tmp_path / "a.json", session)).totals.errors == errors


def test_a_slip_in_a_short_name_is_refused(tmp_path):
    (tmp_path / "p.toml").write_text('deny = ["gte"]')
    with pytest.raises(UsageError, match="Did you mean 'get'"):
        audit(write_lines(tmp_path / "a.jsonl", *ONE), policy=tmp_path / "p.toml")


def test_a_hundred_transcripts_may_grow_in_turn(tmp_path):
    histories = [user(str(n)) + called(f"{n}a") + called(f"{n}b") + called(f"{n}c") for n in range(100)]
    log = write_lines(
        tmp_path / "a.jsonl", *transcripts(*(each[:n] for n in (3, 5, 7) for each in histories))
    )
    totals = audit(log).totals
    assert (totals.episodes, totals.calls) == (100, 300)


ARGUMENTS = {"b": "é", "a": 1}
USE = {"type": "tool_use", "id": ID, "name": "get", "input": ARGUMENTS}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": ID, "content": "ok"}]}
TEXT = json.dumps(ARGUMENTS, sort_keys=True)
CHAT = [
    {"role": "assistant", "tool_calls": [{"id": ID, "function": {"name": "get", "arguments": TEXT}}]},
    {"role": "tool", "tool_call_id": ID, "content": "ok"},
]
ITEMS = [
    {"type": "function_call", "name": "get", "arguments": TEXT, "call_id": ID},
    {"type": "function_call_output", "call_id": ID, "output": "ok"},
]
BLOCKS = [{"role": "assistant", "content": [USE]}, RESULT]
WRITERS = {
    "chat": (CHAT, transcripts),
    "request": (CHAT, requests),
    "tau-bench": (CHAT, lambda items: [{"task_id": 1, "traj": items}]),
    "anthropic": (BLOCKS, transcripts),
    "claude-code": (
        BLOCKS,
        lambda items: [{"type": m["role"], "sessionId": "s", "message": m} for m in items],
    ),
    "responses": (ITEMS, lambda items: [{"input": items}]),
    "codex": (ITEMS, lambda items: [{"type": "response_item", "payload": item} for item in items]),
}


@pytest.mark.parametrize("names", list(permutations(WRITERS, 2)), ids=" ".join)
def test_an_episode_in_two_formats_counts_once(tmp_path, names):
    for number, (items, write) in enumerate(map(WRITERS.get, names)):
        write_lines(tmp_path / f"{number}.jsonl", *write(user() + items + said("Done")))
    totals = audit(tmp_path).totals
    assert (totals.episodes, totals.calls, totals.turns) == (1, 1, 2)


@pytest.mark.parametrize(("answer", "episodes"), [("Hello.", 2), ("A long answer. " * 20, 1)])
def test_an_episode_with_no_call_is_known_by_its_words(tmp_path, answer, episodes):
    write_lines(tmp_path / "a.jsonl", *transcripts(user() + said(answer)), {"traj": user() + said(answer)})
    assert audit(tmp_path).totals.episodes == episodes


@pytest.mark.parametrize("order", ["call call result", "call result call", "call result call result"])
@pytest.mark.parametrize("name", ["chat", "anthropic", "claude-code", "codex"])
def test_a_call_under_two_message_ids_counts_once(tmp_path, name, order):
    (call, result), write = WRITERS[name]
    items = [call | {"id": f"msg_{n}"} if word == "call" else result for n, word in enumerate(order.split())]
    totals = audit(write_lines(tmp_path / "a.jsonl", *write(user() + items))).totals
    assert (totals.calls, totals.turns, totals.unanswered_calls) == (1, 1, 0)


def test_a_chat_server_may_give_a_new_call_an_old_id(tmp_path):
    assert audit(write_lines(tmp_path / "a.jsonl", *transcripts(user() + CHAT * 2))).totals.calls == 2


GENERATION = {"id": "o", "type": "GENERATION", "input": user() + CHAT, "output": said("Done")[0]}
OBSERVATION = GENERATION | {"traceId": "t", "startTime": "2027-01-02T10:00:00Z", "sessionId": "s"}
TRACE = {"id": "t", "bookmarked": False, "public": False, "sessionId": "s", "input": user() + CHAT}


@pytest.mark.parametrize(
    "lines",
    [
        [OBSERVATION] * 2,
        [[OBSERVATION] * 2],
        [{"data": [OBSERVATION], "meta": {}}],
        [GENERATION | {"trace_id": "t", "start_time": "2027-01-02 10:00:00", "session_id": "s"}],
        [[TRACE]],
        [{"trace": TRACE, "observations": [OBSERVATION]}],
    ],
    ids=["lines", "table", "API", "blob storage", "traces", "one trace"],
)
def test_langfuses_exports_are_refused_by_name(tmp_path, lines):
    with pytest.raises(UsageError, match="Langfuse"):
        audit(write_lines(tmp_path / "export.jsonl", *lines))
