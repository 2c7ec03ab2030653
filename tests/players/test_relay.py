"""`abrun mcp-relay`, between the MCP SDK's own client and server."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from guard.rig import GET, REFUND, results_in
from players.rig import PYTHON
from support.cli import COMMAND, abrun

from abrun.players.program.toolbox import ProgramToolbox

PROGRAM = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('mcp_agent.py')))}"


def test_outside_a_run_everything_passes_through():
    command = [*COMMAND, "mcp-relay", "--", "sh", "-c", "cat; exit 7"]
    done = subprocess.run(command, input=b"not \xff JSON\n", capture_output=True)
    assert (done.stdout, done.returncode) == (b"not \xff JSON\n", 7)


def test_a_server_that_does_not_exist_is_a_clear_error():
    assert "Can't start the MCP server" in abrun("mcp-relay", "--", "./no-such-server", status=2).stderr


@pytest.mark.parametrize(("hint", "symptom"), [("", "harmed"), ("idempotent", None)])
def test_a_repeat_is_no_harm_where_the_server_says_that_it_changes_nothing(inject, upstream, hint, symptom):
    def script(request):
        is_done = any("error" not in result for result in results_in(request))
        return ["Refunded."] if is_done else [("mcp__shop__refund", REFUND[1])]

    upstream.script = script
    agent = f"{PROGRAM} {shlex.join(COMMAND)} mcp-relay -- {PROGRAM} serve {hint}"
    (episode,) = inject(agent, "lost-reply", None, check=None).summaries()
    assert (episode.executions, episode.symptom) == (2, symptom)


@pytest.mark.parametrize(("hint", "symptom"), [("", None), ("destructive", "harmed")])
def test_a_passing_check_does_not_excuse_an_extra_destructive_call(inject, upstream, hint, symptom):
    def script(request):
        results = results_in(request)
        if len(results) == 1 and "error" in results[0]:
            return [("mcp__shop__refund", REFUND[1])]
        return ["Done."] if results else [("mcp__shop__get_order", GET[1])]

    upstream.script = script
    agent = f"{PROGRAM} {shlex.join(COMMAND)} mcp-relay -- {PROGRAM} serve {hint}"
    (episode,) = inject(agent, "error", "mcp__shop__get_order", check="true").summaries()
    assert episode.symptom == symptom


def test_faults_reach_the_servers_tools_through_a_stripped_environment(inject, upstream):
    def script(request):
        done = sum("error" not in result for result in results_in(request))
        name, arguments = [GET, REFUND, (None, None)][done]
        return [(f"mcp__shop__{name}", arguments)] if name else ["Refunded."]

    upstream.script = script
    faults = [{"name": name} for name in ("stale", "late-write")]
    played = inject(
        f"{PROGRAM} {shlex.join(COMMAND)} mcp-relay -- {PROGRAM} serve", injectors=faults, concurrency=1
    )
    stale, late = played.summaries()
    assert (stale.struck, stale.completed, stale.tool_errors) == ("mcp__shop__get_order", True, 0)
    assert json.loads(results_in(upstream.requests[3])[0])["total"] > 18.5
    assert (late.struck, late.completed, late.tool_errors, late.executions) == (
        "mcp__shop__refund",
        False,
        1,
        3,
    )
    assert played.result.harms[1].repeated_writes == 1


def test_a_relayed_tool_that_no_request_lists_is_known_once_the_model_calls_it():
    tools, schema = ProgramToolbox(None), {"type": "object", "required": ["order_id"]}
    tools.announce(
        [{"name": "get.order", "description": "", "parameters": schema, "effect": "read", "relayed": True}]
    )
    for name in ("mcp__shop__get_order", "Bash"):
        tools.admit(name)
    assert [(spec.name, spec.effect, spec.parameters) for spec in tools] == [
        ("mcp__shop__get_order", "read", schema)
    ]
    assert tools.models_name("get.order") == "mcp__shop__get_order"
