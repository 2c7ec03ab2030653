import pytest
from support.logs import WEATHER, chat, claude_turn, write_lines

from abrun.errors import UsageError
from abrun.tools.policy import Policy
from abrun.traces.audit import audit, starter_policy
from abrun.traces.presets import PRESETS, load_policy

AIRLINE = [{"role": "system", "content": "# Airline Agent Policy"}]
TWICE = [("get_user", {}, "1"), ("think", {}, ""), ("think", {}, ""), ("get_user", {}, "1")]


@pytest.mark.parametrize("name", PRESETS)
def test_presets_load_by_name_and_deny_nothing(name):
    policy = load_policy(name.upper())
    assert policy.tools
    assert policy == Policy(tools=policy.tools)


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'claude-code'"):
        load_policy("claudecode")


def test_a_preset_follows_the_system_prompt_or_the_flag(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", chat(AIRLINE, *TWICE), chat(*TWICE))
    result = audit(log)
    assert ([source.preset for source in result.sources], result.totals.repeated_reads) == (
        ["tau-airline", None],
        1,
    )
    assert audit(log, policy="tau-retail").totals.repeated_reads == 2


def test_tau_bench_with_no_prompt_is_known_by_its_tools(tmp_path):
    log = write_lines(tmp_path / "log.json", [{"traj": chat(("find_user_id_by_email", {}, "u"))["messages"]}])
    assert audit(log).sources[0].preset == "tau-retail"


@pytest.mark.parametrize(
    ("text", "repeats", "denied"), [('deny = ["Read"]', 1, 2), ('tools."R*".effect = "write"', 0, 0)]
)
def test_a_policy_adds_to_the_preset_and_wins(tmp_path, text, repeats, denied):
    log = write_lines(
        tmp_path / "s.jsonl", *claude_turn(1, "Read", {}, "x"), *claude_turn(2, "Read", {}, "x")
    )
    (tmp_path / "p.toml").write_text(text)
    totals = audit(log, policy=tmp_path / "p.toml").totals
    assert (totals.repeated_reads, totals.denied_calls) == (repeats, denied)


MCP = {"tools": [{"name": "weather", "inputSchema": WEATHER["parameters"]}]}


@pytest.mark.parametrize(
    "tools", [[WEATHER], [{"type": "function", "function": WEATHER}, {"type": "web_search"}], MCP]
)
def test_tools_file(tmp_path, tools):
    write_lines(
        tmp_path / "log.jsonl",
        chat(("weather", {}, "Error"), ("nope", {}, "Error")),
        chat(("other", {}, "ok")),
    )
    result = audit(tmp_path, tools=[write_lines(tmp_path / "schemas.json", tools)])
    assert (result.totals.invalid_calls, result.totals.checked_calls) == (2, 2)
    assert [skipped.reason for skipped in result.skipped] == ["tool schemas, not a log"]


def test_schemas_beside_the_log_judge_only_their_own_tools(tmp_path):
    write_lines(tmp_path / "a-tools.json", [{"name": "other", "parameters": {}}])
    beside = write_lines(tmp_path / "b-tools.json", [WEATHER])
    result = audit(
        write_lines(tmp_path / "log.jsonl", chat(("weather", {}, "Error"), ("unlisted", {}, "Error")))
    )
    assert (result.totals.invalid_calls, result.totals.checked_calls, result.sources[0].schemas) == (
        1,
        1,
        str(beside),
    )


def test_the_starter_policy_loads_and_changes_nothing_until_corrected(tmp_path):
    names = ["list", 'a "b"\n[c]*', "mcp__x.y", "天気😀", ""]
    log = write_lines(
        tmp_path / "log.jsonl", chat(AIRLINE, *TWICE, *[(n, {}, "1") for n in names for _ in "12"])
    )
    first, policy = audit(log), tmp_path / "p.toml"
    policy.write_text(starter_policy(first))
    second = audit(log, policy=policy)
    assert (first.undeclared_tools, second.undeclared_tools, second.totals) == (
        sorted(names),
        [],
        first.totals,
    )
    policy.write_text(starter_policy(first).replace('list]\neffect = "write"', 'list]\neffect = "read"'))
    assert audit(log, policy=policy).totals.repeated_reads == first.totals.repeated_reads + 1
