"""A real MCP server for a shop, two tools to a page. `http` serves on loopback and prints its port.

The other arguments are ways to misbehave.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

MODES = sys.argv[1:]
if "PIDS" in os.environ:
    Path(os.environ["PIDS"], str(os.getpid())).touch()
if "child" in MODES:
    child = subprocess.Popen(["sleep", "120"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    Path(os.environ["PIDS"], str(child.pid)).touch()
if "stubborn" in MODES:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "crash" in MODES:
    sys.exit(f"cannot log in with {os.environ['SHOP_TOKEN']}")
if "mute" in MODES:
    time.sleep(120)
if "banner" in MODES:
    print("Welcome to the shop!", flush=True)

import anyio  # noqa: E402
import uvicorn  # noqa: E402
from mcp import types  # noqa: E402
from mcp.server import Server  # noqa: E402
from mcp.server.stdio import stdio_server  # noqa: E402
from mcp.shared.exceptions import MCPError  # noqa: E402

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [
    types.Tool(name=name, input_schema=schema or {"type": "object"}, annotations=hints)
    for name, schema, hints in [
        ("get_order", ORDER, {"read_only_hint": True, "open_world_hint": False}),
        ("refund", ORDER, {"destructive_hint": False, "open_world_hint": False}),
        ("refunds", None, {"read_only_hint": True, "idempotent_hint": True}),
        ("reset", None, {"read_only_hint": False}),
        ("where", None, {"title": "Only a title"}),
        *((name, None, None) for name in ("picture", "refuse", "hang", "freeze", "die", "environment")),
    ]
]
refunded = []


def said(text, **more):
    return types.CallToolResult(content=[types.TextContent(text=text)], **more)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    following = str(start + 2) if start + 2 < len(TOOLS) else "0" if "endless" in MODES else None
    return types.ListToolsResult(tools=TOOLS[start : start + 2], next_cursor=following)


async def call_tool(context, params):
    order = (params.arguments or {}).get("order_id")
    match params.name:
        case "get_order" if order == "A7":
            return types.CallToolResult(content=[], structured_content={"total": 18.5, "note": "café"})
        case "get_order":
            return said(f"No order {order}.", is_error=True)
        case "refund":
            refunded.append(order)
            with Path("ledger.txt").open("a") as ledger:
                ledger.write(order)
            return said("refunded")
        case "refunds":
            return said(json.dumps(refunded), structured_content={"result": refunded})
        case "reset":
            refunded.clear()
            return said("")
        case "where":
            return said(str(Path("ledger.txt").absolute()))
        case "environment":
            return said(" ".join(os.environ))
        case "picture":
            note = types.TextResourceContents(uri="shop://note", text="a receipt")
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[image, types.EmbeddedResource(resource=note)])
        case "hang":
            await anyio.sleep(120)
        case "freeze":
            time.sleep(120)
        case "die":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(1)
    raise MCPError(types.INVALID_PARAMS, "Not today.")


INSTRUCTIONS = "Look an order up before you refund it."
server = Server("shop", instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer made-up-key") in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if "http" in MODES:
    serve_http()
else:
    anyio.run(serve_stdio)
