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
