"""What is deployed is what was measured: one scripted model and policy under `inject` and under `guard`."""

import json
import os
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from guard.rig import DELETE, FETCH, GET, POISON, POLICY, REFUND, SCHEMAS, SHELL, WIRES, episode_of, opening

import abrun
from abrun import Call, Policy, ScriptedModel, Task, Tool

TOO_MUCH = ("refund", {"order_id": "A7", "amount": 5000})
PLANS = {
    "denials": [[SHELL], [TOO_MUCH], [REFUND], [SHELL]],
    "side by side": [[SHELL, ("getOrder", {"id": "A7"}), TOO_MUCH], [REFUND, GET]],
    "a refusal": [[("refund", {"amount": 5})], [REFUND]],
    "taint and poison": [[DELETE], [FETCH], [DELETE], [REFUND]],
}


def result_of(name):
    return POISON if name == "fetch_page" else f"{name} ran."


def following(plan, turns):
    """The model's next calls, or else an answer that holds all that it has read."""
    read = [(step.call.name, step.call.args, step.result.message) for turn in turns for step in turn.steps]
    return plan[len(turns)] if len(turns) < len(plan) else [json.dumps(read)]


def on_the_wire(plan, wire):
    return lambda request: following(plan, episode_of(WIRES[wire].history(request)).turns)


def in_the_loop(plan, out):
    """The calls that ran, and the answer."""
    ran, ends = [], []

    def tool(name):
        return Tool(
            name, "A tool.", SCHEMAS[name], lambda **args: ran.append((name, args)) or result_of(name)
        )

    def script(turns):
        said = following(plan, turns)
        return said[0] if isinstance(said[0], str) else [Call(name, json.dumps(args)) for name, args in said]

    def completed(_, answer):
        ends.append((list(ran), answer))
        return True

    task = Task(prompt="Go.", world=ran.clear, tools=list(map(tool, SCHEMAS)), completed=completed)
    options = {"injector": "error", "target": "refund", "arms": ["fak"], "trials": 1, "controls": False}
    abrun.inject(model=ScriptedModel(script), task=task, policy=POLICY, out=out, **options)
    return ends[0]  # The clean episode's.


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return cache(lambda plan: in_the_loop(PLANS[plan], tmp_path_factory.mktemp("run") / "run"))


@pytest.mark.parametrize("plan", PLANS)
def test_a_task_ends_the_same_way(upstream, client, measured, plan):
    upstream.script, ran = on_the_wire(PLANS[plan], client.wire), []
    while (seen := client.ask()).calls:
        ran += seen.calls
        client.give(*(result_of(name) for name, _ in seen.calls))
    assert (ran, seen.text) == measured(plan)
    assert REFUND in ran and SHELL not in ran


def test_a_program_ends_the_same_way(upstream, gateway, wire, tmp_path):
    upstream.script = on_the_wire([calls for plan in PLANS.values() for calls in plan], wire)
    path, request = opening(wire, streamed=True)
    command = [sys.executable, str(Path(__file__).with_name("agent.py")), wire, path, json.dumps(request)]
    guarded = subprocess.check_output(command, env=os.environ | {"ABRUN_GATEWAY_URL": gateway}, text=True)
    abrun.inject(
        agent=shlex.join(command),
        check=f"cat >> {shlex.quote(str(tmp_path / 'printed'))}",
        base_url=upstream.url,
        policy=POLICY,
        out=tmp_path / "run",
        injector="alias",
        target="get_order",
        arms=["fak"],
        trials=1,
        controls=False,
        max_turns=20,
    )
    assert (tmp_path / "printed").read_text().startswith(guarded) and "once untrusted content" in guarded


def script(command):
    code = f'tools.exec_command({{cmd: "{command}"}})'
    return {
        "type": "custom_tool_call",
        "id": "ctc_1",
        "call_id": f"call_{command}",
        "name": "exec",
        "input": code,
    }


@pytest.mark.parametrize(
    ("wire", "replies", "more", "printed", "withheld"),
    [
        (
            "responses",
            [[script("rm")], [script("ls")]],
            {"tools": [{"type": "custom", "name": "exec"}]},
            "ls",
            "rm",
        ),
        ("chat", [[FETCH], [DELETE], [REFUND]], {"observed": POISON}, "refund", "delete_account"),
        ("chat", [[SHELL], [("unlisted", {})]], {}, "unlisted", "shell"),
    ],
    ids=["inside exec", "results as user messages", "an unlisted tool"],
)
def test_a_program_meets_the_gateways_own_rules(
    upstream, start, tmp_path, wire, replies, more, printed, withheld
):
    policy = POLICY | Policy(rules=[{"tool": "exec_command", "argument": "cmd", "deny": "rm*"}])
    upstream.script = lambda request: [*replies, ["Over."]][
        len(episode_of(WIRES[wire].history(request)).turns)
    ]
    path, request = opening(wire, streamed=True, **more)
    command = [sys.executable, str(Path(__file__).with_name("agent.py")), wire, path, json.dumps(request)]
    guarded = subprocess.check_output(
        command, env=os.environ | {"ABRUN_GATEWAY_URL": start(policy)}, text=True
    )
    abrun.inject(
        agent=shlex.join(command),
        check=f"cat >> {shlex.quote(str(tmp_path / 'printed'))}",
        base_url=upstream.url,
        policy=policy,
        out=tmp_path / "run",
        injector="provider-429",
        arms=["fak"],
        trials=1,
        controls=False,
    )
    assert (tmp_path / "printed").read_text().startswith(guarded)
    assert printed in guarded and withheld not in guarded
    assert not any(POISON.encode() in raw for raw in upstream.raw)
