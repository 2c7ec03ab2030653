import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.logs import (
    ATIF,
    GEMINI_REQUEST,
    GEMINI_SESSION,
    WEATHER,
    chat,
    claude_turn,
    codex_lines,
    turn,
    user,
    write_lines,
)

from abrun.report.audit import audit_document
from abrun.report.render.html import page
from abrun.traces.audit import audit, starter_policy

EPISODE = chat(("a", {}, "Error: no"), ("a", {}, "é"))
MESSAGES = EPISODE["messages"]
LINE = json.dumps(EPISODE, ensure_ascii=False)
ANTHROPIC = [line["message"] for line in claude_turn(1, "a", {}, "no", is_error=True)]
TAU2 = {
    "info": {
        "agent_info": {"llm": "m"},
        "environment_info": {
            "domain_name": "retail",
            "tool_defs": {"get_x": {"params": {"required": ["id"]}}},
        },
    },
    "simulations": [
        {
            "messages": [
                {"role": "assistant", "content": "Hi! How can I help you today?"},
                {"role": "user", "tool_calls": [{"id": "1", "name": "toggle", "requestor": "user"}]},
                {"role": "tool", "id": "1", "content": "no", "error": True, "requestor": "user"},
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "1", "name": "get_x", "arguments": {}}],
                    "usage": {"prompt_tokens": 9, "completion_tokens": 1},
                    "cost": 0.25,
                },
                {"role": "tool", "tool_messages": [{"id": "1", "content": "no", "error": True}]},
            ]
        }
    ],
}


def sizes(result):
    return result.totals.episodes, result.totals.turns, result.totals.calls, result.totals.errors


def skipped(result):
    return {entry.reason: entry.places for entry in result.skipped}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".JSON"])
@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff{LINE}\r\n\r\n",
        f"\ufeff\n\n{LINE}\n",
        json.dumps(EPISODE, indent=2),
        "\ufeff" + json.dumps([EPISODE], indent=2).replace("\n", "\r\n"),
        json.dumps(MESSAGES),
        json.dumps([MESSAGES]),
        "\n".join(map(json.dumps, MESSAGES)),
        json.dumps({"custom_id": "1", "body": {"model": "m", **EPISODE}}),
        json.dumps({"history": MESSAGES, "score": float("nan"), "cut": "\ud83d"}),
        json.dumps([{"task_id": 0, "traj": MESSAGES}]),
    ],
)
def test_containers(tmp_path, suffix, text):
    (tmp_path / f"log{suffix}").write_bytes(text.encode())
    result = audit(tmp_path)
    assert (sizes(result), result.skipped) == ((1, 2, 2, 1), [])


@pytest.mark.parametrize("records", [[{"messages": ANTHROPIC}], [ANTHROPIC], ANTHROPIC])
def test_anthropic_is_told_from_openai(tmp_path, records):
    result = audit(write_lines(tmp_path / "log.jsonl", *records))
    assert (sizes(result), result.sources[0].format) == ((1, 1, 1, 1), "anthropic-messages")


def test_tau2(tmp_path):
    result = audit(write_lines(tmp_path / "results.json", TAU2))
    assert sizes(result) == (1, 1, 1, 1)
    assert (result.totals.invalid_calls, result.cost.usd, result.sources[0].preset) == (1, 0.25, "tau-retail")
    assert list(skipped(result)) == ["call made by the user, not the agent"]


def test_a_simulation_with_no_messages_is_named(tmp_path):
    result = audit(write_lines(tmp_path / "results.json", {"simulations": [{"messages": None}]}))
    assert (result.totals.episodes, list(skipped(result))) == (1, ["simulation with no messages"])


def test_a_system_message_starts_the_next_episode_of_loose_messages(tmp_path):
    lines = [{"role": "system", "content": "Be brief."}, *MESSAGES]
    assert sizes(audit(write_lines(tmp_path / "log.jsonl", *lines, *lines))) == (2, 4, 4, 2)


def test_a_log_of_requests_counts_each_call_once(tmp_path):
    reply = {"choices": [{"message": turn(("a", {}, None))[0]}]}
    requests = [{"request": {"model": "m", "messages": MESSAGES[:n]}, "response": reply} for n in (1, 3, 5)]
    result = audit(write_lines(tmp_path / "log.jsonl", *requests, {"model": "m", **EPISODE}))
    assert sizes(result) == (2, 5, 5, 2)
    assert result.skipped[0].count == 2


def test_tools_as_a_string_and_as_legacy_functions(tmp_path):
    call = ("weather", {}, "Error")
    log = write_lines(
        tmp_path / "log.jsonl", chat(call, tools=json.dumps([WEATHER])), chat(call, functions=[WEATHER])
    )
    assert audit(log).totals.invalid_calls == 2


def test_damage_is_counted_and_named(tmp_path):
    log = tmp_path / "log.jsonl"
    nameless = json.dumps(chat([{"role": "assistant", "tool_calls": [{"id": "1"}]}]))
    lines = ["oops", '{"type": "ping"}', LINE, "[" * 100_000, nameless, "7", LINE, LINE[:40]]
    log.write_bytes("\n".join(lines).encode())
    others = {
        "notes.txt": b"hello",
        "package.json": b'{"name": "x", "history": []}',
        "staff.json": b'[{"role": "admin"}, {"role": "user"}]',
        "empty.json": b"",
        "cut.json": json.dumps(EPISODE, indent=1).encode()[:30],
        "latin.json": LINE.encode("latin-1"),
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    result = audit(tmp_path, log)
    assert sizes(result) == (2, 4, 4, 2)
    assert {
        reason: [p.removeprefix(f"{tmp_path}/") for p in places] for reason, places in skipped(result).items()
    } == {
        "line is not valid JSON": ["log.jsonl, line 1"],
        "unknown record type 'ping'": ["log.jsonl, line 2"],
        "line is nested too deeply": ["log.jsonl, line 4"],
        "malformed record: no 'name' field": ["log.jsonl, line 5"],
        "record in no known format": ["log.jsonl, line 6"],
        "half-written last line": ["log.jsonl, line 8"],
        "unrelated file": ["notes.txt"],
        "file in no known log format": ["package.json", "staff.json"],
        "empty file": ["empty.json"],
        "file is not valid JSON": ["cut.json, line 4"],
        "file is not UTF-8 text": ["latin.json"],
    }


def test_episodes_after_many_unknown_records_are_found(tmp_path):
    result = audit(write_lines(tmp_path / "log.jsonl", *[{"type": "ping"}] * 3000, EPISODE))
    assert (result.totals.episodes, result.skipped[0].count) == (1, 3000)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


SAMPLES = [
    [chat(user(), ("weather", {"city": "Oslo"}, "Error"), tools=[WEATHER], model="m")],
    [{"messages": ANTHROPIC, "system": "Hi"}],
    [TAU2],
    claude_turn(1, "Read", {"a": 1}, "x") * 2,
    MESSAGES,
    codex_lines(1, 2),
    [GEMINI_SESSION],
    [ATIF],
    [GEMINI_REQUEST],
]
ODD = [
    None,
    True,
    -1,
    10**400,
    1.5,
    float("nan"),
    "",
    "\ud83d",
    "<b>\x1b[2J",
    [],
    [1],
    [{}],
    {},
    {"type": []},
]


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(SAMPLES), st.integers(0, 200), st.sampled_from(ODD))
def test_no_wrong_field_is_fatal(tmp_path, sample, place, odd):
    records = json.loads(json.dumps(sample))
    found = list(slots(records))
    holder, key = found[place % len(found)]
    holder[key] = odd
    write_lines(tmp_path / "good.jsonl", EPISODE)
    write_lines(tmp_path / "odd.jsonl", *records)
    result = audit(tmp_path)
    assert result.totals.calls >= 2
    assert result.totals.episodes > 1 or result.skipped
    assert (result.model_dump_json() + page(audit_document(result)) + starter_policy(result)).encode()
