"""Faults in an MCP server's tools, as the official client meets them through `abrun mcp-relay`."""

import asyncio
import os
import sys
from functools import partial

import pytest
from mcp import StdioServerParameters, stdio_client, types
from mcp.client import Client
from mcp.shared.exceptions import ConnectionClosedError
from players.in_process import run_fixture  # noqa: F401
from players.rig import is_running
from support.cli import COMMAND

from abrun import Call, Toolbox
from abrun.core.call_site import CallSite
from abrun.core.middleware import Pipeline
from abrun.core.world import execute
from abrun.mcp import McpServer
from abrun.players.program import mcp_results

# Written by hand, since the SDK's server takes seconds to start.
SERVER = """
import json, os, sys
def shaped(value, *texts):
    return {"content": [{"type": "text", "text": t} for t in texts or [json.dumps(value)]], "structuredContent": value}
def closed(**kinds):
    properties = {key: {"type": kind} for key, kind in kinds.items()}
    return {"type": "object", "properties": properties, "required": [*kinds], "additionalProperties": False}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
TOOLS = {
    "prices": (closed(result="array"), shaped({"result": [10.5, 8.0]}, "10.5", "8.0")),
    "order": (closed(total="number"), shaped({"total": 18.5})),
    "read": (closed(content="string"), shaped({"content": "a few plain words"}, "a few plain words")),
    "pay": (closed(ok="boolean"), shaped({"ok": True})),
    "pid": (closed(pid="integer"), shaped({"pid": os.getpid()})),
}
for request in map(json.loads, sys.stdin):
    method, given = request["method"], request.get("params", {})
    if method == "server/discover":
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **UNCACHED}
    elif method == "tools/list":
        tools = [{"name": n, "inputSchema": {"type": "object"}, "outputSchema": t[0]} for n, t in TOOLS.items()]
        result = {"tools": tools, **UNCACHED}
    elif method != "tools/call":
        continue
    elif given["name"] == "read" and "asking" in sys.argv:
        question = {"message": "May I?", "requestedSchema": {"type": "object", "properties": {}}}
        asked = {"may": {"method": "elicitation/create", "params": question}}
        result = {"resultType": "input_required", "inputRequests": asked}
    elif given["name"] == "pay" and "requestState" not in given:
        result = {"resultType": "input_required", "requestState": "asked"}
    else:
        result = TOOLS[given["name"]][1]
    result = {"resultType": "complete"} | result
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def session(act):
    async def connected():
        words = [*COMMAND, "mcp-relay", "--", sys.executable, "-c", SERVER]
        server = StdioServerParameters(command=words[0], args=words[1:], env=dict(os.environ))
        async with Client(stdio_client(server)) as client:
            await client.list_tools()
            return await act(client)

    return asyncio.run(connected())


def called(*names):
    async def act(client):
        return [await client.call_tool(name, {}) for name in names]

    return session(act)


def test_an_empty_result_fits_its_output_schema_or_does_not_happen(run):
    episode = run("empty", rate=1)
    results = called("prices", "order", "read")
    assert [each.structured_content for each in results] == [{"result": []}, {"total": 18.5}, {"content": ""}]
    assert results[0].content == [] and not any(each.is_error for each in results)
    assert [step.has("fault") for step in episode.calls] == [True, False, True]


def test_both_copies_of_a_result_change_alike(run):
    run(("stale", {"target": "prices"}), ("huge", {"rate": 1}))
    prices, order, read = called("prices", "order", "read")
    assert (
        [float(block.text) for block in prices.content] == prices.structured_content["result"] != [10.5, 8.0]
    )
    assert order.structured_content == {"total": 18.5}
    assert (
        read.structured_content == {"content": read.content[0].text} and len(read.content[0].text) > 900_000
    )


def test_input_required_is_no_execution_and_a_soft_error_is_a_normal_result(run):
    twin = run()
    called("pay")
    assert [(step.failed, len(step.executions)) for step in twin.calls] == [(False, 1)]
    episode = run("soft-error", twin=twin)
    declined, paid = called("pay", "pay")
    assert (declined.structured_content, declined.is_error) == ({"ok": False}, False)
    assert paid.structured_content == {"ok": True}
    assert [each.took_effect for each in episode.events] == ["no", "yes"]


def test_in_abruns_own_loop_a_tool_that_asks_for_input_has_not_run():
    async def steps():
        async with McpServer(command=[sys.executable, "-c", SERVER, "asking"]).open() as world:
            run = partial(execute, world, Toolbox(world.specs), timeout=30)
            return [await Pipeline().arun(Call(name, "{}"), run) for name in ("pay", "read")]

    paid, asked = asyncio.run(steps())
    assert (len(paid.executions), asked.executed) == (1, False) and "needs input" in asked.result.message


def test_a_client_that_cancels_a_hung_call_goes_on(run):
    episode = run("hang")

    async def act(client):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.call_tool("order", {}), 0.3)
        return await client.call_tool("order", {})

    assert session(act).structured_content == {"total": 18.5} and len(episode.executions) == 1


def test_the_server_goes_away_and_can_be_started_again(run):
    episode = run("disconnect", target="order", arm="retry-all")

    async def act(client):
        pid = (await client.call_tool("pid", {})).structured_content["pid"]
        for name in ("order", "read"):
            with pytest.raises(ConnectionClosedError):
                await client.call_tool(name, {})
        return is_running(pid)

    assert session(act) is False
    assert called("order")[0].structured_content == {"total": 18.5}
    assert [(each.call.name, each.ran) for each in episode.events[1:]] == [("order", False), ("order", True)]


def test_before_the_tools_are_listed_no_key_comes_or_goes():
    response = {"result": {"content": [], "structuredContent": {"total": 18.5}}}
    site = CallSite(shape=mcp_results.report(response, None)["shape"])
    assert [site.takes(text) for text in ('{"total": 20}', "{}", '{"total": 1, "log": ""}')] == [
        True,
        False,
        False,
    ]


def test_a_picture_stays_beside_changed_text():
    picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    result = {"content": [{"type": "text", "text": "old"}, picture]}
    changed = mcp_results.changed(result, "new", False, mcp_results.report({"result": result}, {})["shape"])
    assert [block.type for block in types.CallToolResult.model_validate(changed).content] == ["text", "image"]
