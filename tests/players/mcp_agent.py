"""An agent whose tools are an MCP server's: mcp_agent.py COMMAND.... With `serve`, that server."""

import asyncio
import json
import os
import sys
import urllib.request


def serve():
    from mcp.server import MCPServer

    server = MCPServer("shop")

    @server.tool(annotations={"readOnlyHint": True})
    def get_order(order_id: str) -> dict[str, float]:
        return {"total": 18.5}

    @server.tool(
        annotations={"idempotentHint": "idempotent" in sys.argv, "destructiveHint": "destructive" in sys.argv}
    )
    def refund(order_id: str, amount: float) -> str:
        with open("refunds.jsonl", "a") as refunds:  # noqa: PTH123
            print(order_id, file=refunds)
        return "refund worked."

    server.run()


async def act(command, *arguments):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    # The SDK gives its server none of abrun's variables.
    server = StdioServerParameters(command=command, args=list(arguments))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        listed = (await session.list_tools()).tools
        tools = [{"name": f"mcp__shop__{tool.name}", "input_schema": tool.input_schema} for tool in listed]
        history = [{"role": "user", "content": "Refund order A7."}]
        while True:
            body = json.dumps({"model": "m", "messages": history, "tools": tools}).encode()
            with urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body) as reply:
                (block,) = json.load(reply)["content"]
            if block["type"] != "tool_use":
                return
            result = await session.call_tool(block["name"].removeprefix("mcp__shop__"), block["input"])
            text = (
                f"error: {result.content[0].text}"
                if result.is_error
                else json.dumps(result.structured_content)
            )
            given = {"type": "tool_result", "tool_use_id": block["id"], "content": text}
            history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [given]}]


if sys.argv[1] == "serve":
    serve()
else:
    asyncio.run(act(*sys.argv[1:]))
