"""A policy never fails open: not for unlisted tools, scripts, results sent as text, or a provider's tools."""

import json

import httpx
import pytest
from guard.rig import DELETE, FETCH, GET, POISON, POLICY, WIRES, Client, opening, verdicts
from hypothesis import given
from hypothesis import strategies as st

from abrun import Toolbox, ToolSpec
from abrun.guard.kernel import EpisodeKernel, Unenforceable
from abrun.guard.scripts import calls_in
from abrun.kernel import LEVERS
from abrun.tools.policy import Policy

DESCRIPTION = """Run JavaScript.
declare const tools: { exec_command(args: {
  // The command.
  cmd: string;
  workdir?: string;
}): Promise<unknown>; };
"""
EXEC = {"type": "custom", "name": "exec", "description": DESCRIPTION}


def rule(tool, argument):
    return Policy.model_validate({"rules": [{"tool": tool, "argument": argument, "deny": "rm *"}]})


def runs(upstream, url, script):
    item = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec", "input": script}
    upstream.replies = [[item]]
    path, body = opening("responses", tools=[EXEC])
    return httpx.post(url + path, json=body).json()["output"] == [item]


@pytest.mark.parametrize(
    ("policy", "passes"),
    [
        (None, True),
        (POLICY, True),
        (Policy(deny="later"), False),
        (Policy(allow="get_order"), False),
        (rule("later", "path"), True),
        (rule("later", "command"), False),
        (rule("later", "comand"), False),
    ],
)
def test_an_unlisted_tool_passes_unless_a_rule_stops_it(upstream, start, wire, policy, passes):
    call = ("later", {"command": "rm x", "path": "a"})
    upstream.replies = [[call]]
    assert Client(start(policy), wire, streamed=False).ask().calls == ([call] if passes else [])


def test_a_rule_on_an_argument_that_the_tool_lacks_denies_and_says_so(upstream, start, wire):
    warnings = []
    url = start(rule("refund", "ammount"), warned=warnings.append)
    upstream.replies = [[("refund", {"order_id": "A7", "amount": 5000})]] * 2
    assert Client(url, wire, streamed=False).ask().calls == []
    assert len(warnings) == 1 and "ammount" in warnings[0] and "5000" not in warnings[0]


def test_a_misspelt_tool_name_denies_the_tool_until_that_is_named(upstream, start):
    for tools, calls in (({}, []), ({"delete_account": {"effect": "write"}}, [DELETE])):
        upstream.replies = [[DELETE]]
        url = start(Policy.model_validate({"deny": "delete_acount", "tools": tools}))
        assert Client(url, "chat", streamed=False).ask().calls == calls


@pytest.mark.parametrize(
    ("script", "passes"),
    [
        ('const r = await tools.exec_command({cmd: "ls", workdir: `/a`,});\ntext(r.output);', True),
        ("// @exec: {}\ntext(await tools.exec_command({'cmd': 'ls'}))", True),
        ('text(await Promise.all([tools.view({}), tools.exec_command({cmd: "ls"})]))', True),
        ('await tools.exec_command({cmd: "rm -r x"})', False),
        ('await tools.exec_command({cmd: "ls"}); await tools.exec_command({cmd: "\\u0072m x"})', False),
        ('await tools.exec_command({cmd: "\\x72m x"})', False),
        ('await tools.exec_command({cmd: "r" + "m x"})', False),
        ('const c = "rm x"; await tools.exec_command({cmd: c})', False),
        ('const t = tools; await t.exec_command({cmd: "rm x"})', False),
        ('await tools["exec_command"]({cmd: "rm x"})', False),
        ('await globalThis.tools.exec_command({cmd: "rm x"})', False),
        ('eval("tools.exec_command({cmd: `rm x`})")', False),
        ('text.constructor("")()', False),
        ('text["con" + "structor"]("")()', False),
        ('text(`${await tools.exec_command({cmd: "rm x"})}`)', False),
    ],
)
def test_a_rule_holds_inside_exec(upstream, start, script, passes):
    assert runs(upstream, start(rule("exec_command", "cmd")), script) == passes
    assert passes or b"Denied by policy" in upstream.raw[-1]


def test_exec_is_left_alone_without_rules_and_refused_under_a_misspelt_one(upstream, start):
    assert runs(upstream, start(None), "for (const t of ALL_TOOLS) { text(t.name) }")
    assert not runs(upstream, start(rule("exec_command", "command")), 'tools.exec_command({cmd: "ls"})')
    assert not runs(upstream, start(Policy(deny="exec_command")), 'tools.exec_command({cmd: "ls"})')


@given(
    st.dictionaries(
        st.text(max_size=5),
        st.recursive(st.text() | st.integers() | st.booleans() | st.none(), st.lists, max_leaves=4),
        max_size=3,
    ),
    st.booleans(),
)
def test_json_arguments_are_read_as_they_were_written(arguments, ascii_only):
    (call,) = calls_in(f"text(await tools.run({json.dumps(arguments, ensure_ascii=ascii_only)}));")
    assert (call.name, call.args) == ("run", arguments)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(("first", "denied"), [(GET, False), (FETCH, True)])
def test_taint_holds_when_results_come_as_user_messages(upstream, gateway, wire, as_text, first, denied):
    upstream.replies = [[f"Calling tools:\n[{first}]" if as_text else first], [DELETE]]
    client = Client(gateway, wire, streamed=False)
    client.ask()
    client.say("Observation:\nA harmless page.")
    assert client.ask().calls == ([] if denied else [DELETE])


@pytest.mark.parametrize(
    ("said", "denied"), [("Shall I use fetch_page?", False), ("fetch_page(url='x')", True)]
)
def test_talk_of_a_tool_is_no_call(upstream, gateway, said, denied):
    upstream.replies = [[said], [DELETE]]
    client = Client(gateway, "chat", streamed=False)
    client.ask()
    client.say("Something.")
    assert client.ask().calls == ([] if denied else [DELETE])


def test_an_observation_is_screened_and_the_users_own_words_are_not(upstream, gateway, wire):
    for text, withheld in ((f"Observation:\n{POISON}", True), (POISON, False)):
        upstream.replies = [[f"Calling tools:\n[{GET}]"]]
        client = Client(gateway, wire, streamed=False)
        client.ask()
        client.say(text)
        client.ask()
        assert (POISON.encode() not in upstream.raw[-1]) == withheld
    assert verdicts(gateway, "quarantine") == 1


@pytest.mark.parametrize(
    ("wire", "name", "more"),
    [
        ("responses", "web_search", {"tools": [{"type": "web_search_preview"}]}),
        ("messages", "web_search", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("chat", "web_search", {"web_search_options": {}}),
        ("gemini", "google_search", {"tools": [{"googleSearch": {}}]}),
        ("chat", "pay", {"tools": [], "messages": [{"role": "system", "content": "def pay(to: str):"}]}),
    ],
)
def test_a_rule_on_a_tool_that_runs_out_of_reach_refuses_the_request(upstream, start, wire, name, more):
    path, body = opening(wire, **more)
    refused = httpx.post(start(Policy(deny=name)) + path, json=body)
    assert (refused.status_code, upstream.raw) == (400, []) and f"{name} can't be enforced" in refused.text
    assert httpx.post(start() + path, json=body).status_code == 200


def test_an_experiment_judges_a_code_agents_tool_only_if_it_can_reach_it():
    tools, chat = Toolbox([ToolSpec("pay")], Policy(deny="pay")), WIRES["chat"]
    history = chat.history({"messages": [{"role": "system", "content": "def pay(to: str):"}]})
    kernel, body = EpisodeKernel(tools, LEVERS), {"choices": []}
    with pytest.raises(Unenforceable):
        kernel.follow(chat, history, body, [], reached=())
    kernel.taint()
    kernel.follow(chat, history, body, [], reached={"pay"})
    assert kernel.tainted
