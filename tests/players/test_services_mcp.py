"""A remote MCP server as a service, between the official server and the official client."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager
from typing import Annotated

import pytest
import requests
import uvicorn
from aiohttp import web
from guard.rig import in_background
from mcp.client import Client
from mcp.client.sse import sse_client
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.types import ElicitResult
from players.rig import wait_for
from players.service_rig import front_of, fronted, serving
from players.shop import listening
from pydantic import BaseModel


class Receipt(BaseModel):
    ok: bool
    amount: float


class Approval(BaseModel):
    yes: bool


def approval() -> Elicit[Approval]:
    return Elicit("Go ahead?", Approval)


@contextmanager
def remote(old=False, **options):
    server, refunds = MCPServer("shop"), []

    @server.tool(annotations={"readOnlyHint": True})
    def prices() -> list[float]:
        return [10.5, 8.0]

    @server.tool(annotations={"readOnlyHint": True})
    async def slow_prices(context: Context) -> list[float]:
        await context.report_progress(1, 2)
        await asyncio.sleep(0.1)
        return [10.5, 8.0]

    @server.tool()
    def refund(amount: float) -> Receipt:
        if amount > 99:
            raise ValueError("Too much.")
        refunds.append(amount)
        return Receipt(ok=True, amount=amount)

    @server.tool()
    def close_account(approved: Annotated[Approval, Resolve(approval)]) -> str:
        refunds.append("closed")
        return "Closed."

    app = server.sse_app() if old else server.streamable_http_app(**options)
    runner = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if old else 'mcp'}"
        thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: runner.started)
        yield url, refunds
        runner.should_exit = True
        thread.join()


@pytest.fixture(scope="module", params=[("auto", False), ("legacy", False), ("legacy", True)], ids=str)
def running(request):
    """Today's protocol, and the one with sessions, whose replies are streams or plain JSON."""
    mode, plain = request.param
    with remote(json_response=plain) as (url, refunds):
        yield url, refunds, mode, plain


@pytest.fixture
def shop(running):
    url, refunds, mode, plain = running
    refunds.clear()

    def call(tool, arguments=None, **conditions):
        with fronted(url, **conditions) as seen:
            return asyncio.run(called(seen.url, mode, tool, arguments)), seen

    call.refunds, call.is_plain = refunds, plain
    return call


async def called(server, mode, tool, arguments=None):
    """The result, or else the exception that the client raised."""

    async def approve(*_):
        return ElicitResult(action="accept", content={"yes": True})

    async def progress(*_):
        pass

    try:
        async with Client(server, mode=mode, elicitation_callback=approve, read_timeout_seconds=3) as client:
            await client.list_tools()
            return await client.call_tool(tool, arguments or {}, progress_callback=progress)
    except Exception as error:
        return error


def test_its_tools_are_the_rows_and_nothing_else_is_recorded(shop):
    result, seen = shop("refund", {"amount": 5})
    assert result.structured_content == {"ok": True, "amount": 5}
    assert (seen.recorded, seen.effects) == ([("refund", {"amount": 5})], ["yes"])
    assert {tool.name: tool.effect for tool in seen.calls.tools}.items() >= {
        "refund": "write",
        "prices": "read",
    }.items()


def test_a_tools_own_error_took_no_effect(shop):
    result, seen = shop("refund", {"amount": 100})
    assert result.is_error and seen.effects == ["no"]


@pytest.mark.parametrize("tool", ["prices", "slow_prices"])
def test_an_empty_result_is_one_that_the_client_takes(shop, tool):
    result, _ = shop(tool, fault="empty", target=tool)
    assert (result.is_error, result.structured_content) == (False, {"result": []})


def test_a_fault_that_would_break_the_output_schema_does_not_fit(shop):
    result, seen = shop("refund", {"amount": 5}, fault="empty", target="refund")
    assert result.structured_content["ok"] and not any(step.marks for step in seen.episode.calls)


def test_a_soft_error_is_a_normal_result(shop):
    _, twin = shop("refund", {"amount": 5})
    result, _ = shop("refund", {"amount": 5}, fault="soft-error", target="refund", twin=twin)
    assert (result.is_error, result.structured_content["ok"], shop.refunds) == (False, False, [5])


@pytest.mark.parametrize(
    ("fault", "refunds"), [("error", []), ("html", []), ("lost-reply", [5]), ("late-write", [5])]
)
def test_a_failure_happens_in_http(shop, fault, refunds):
    result, seen = shop("refund", {"amount": 5}, fault=fault, target="refund")
    assert (
        isinstance(result, Exception) and shop.refunds == refunds and seen.effects == ["yes"] * len(refunds)
    )


@pytest.mark.parametrize("fault", [None, "lost-reply"])
def test_a_request_for_input_is_no_execution(shop, fault):
    if shop.is_plain:
        pytest.skip("with sessions a server asks inside a stream, and this one has none")
    result, seen = shop("close_account", fault=fault, target="close_account")
    assert isinstance(result, Exception) == bool(fault)
    assert (shop.refunds, seen.effects, len(list(seen.episode.calls))) == (["closed"], ["yes"], 1)


def test_a_server_that_listed_its_tools_before_the_episode(running):
    async def act(address, episode):
        async with Client(address, mode=running[2]) as client:
            await client.list_tools()
            with episode as seen:
                await client.call_tool("prices", {})
        return seen

    with in_background(front_of("SHOP_URL")) as front:
        seen = asyncio.run(act(front.variables({"SHOP_URL": running[0]})["SHOP_URL"], serving(front)))
    assert seen.recorded == [("prices", {})] and seen.calls.tools.get("prices").effect == "read"


@pytest.mark.parametrize("pause", [0, 0.02])
@pytest.mark.parametrize("fault", [None, "empty"])
def test_a_stream_is_read_wherever_it_is_split(fault, pause):
    notice = b'data: {"jsonrpc": "2.0", "method": "notifications/message"}\r\n\r\n'
    result = (
        b'data: {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "[7]"}]}}\n\n'
    )

    async def stream(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for piece in (notice + result[:20], result[20:]):
            await response.write(piece)
            time.sleep(pause)
        return response

    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "prices"}}
    with in_background(listening(stream)) as url, fronted(url, fault=fault) as seen:
        body = requests.post(seen.url, json=call).content
    assert seen.episode.executions[0].result.content == "[7]"
    if fault:
        assert json.loads(body.rpartition(b"data: ")[2])["result"]["content"][0]["text"] == "[]"
    else:
        assert body == notice + result


def test_the_older_transport_is_refused():
    with remote(old=True) as (url, _), fronted(url) as seen:
        asyncio.run(called(sse_client(seen.url), "legacy", "prices"))
    assert "HTTP+SSE" in str(seen.failures[0])
