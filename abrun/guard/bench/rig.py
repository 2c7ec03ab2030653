"""A scripted upstream, a gateway in a process of its own, and the requests that are timed."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from random import Random

from aiohttp import web

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.errors import UsageError
from abrun.models.scripted import SCRIPTED
from abrun.proxy.server import MAX_REQUEST_BYTES
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec
from abrun.wires.chat import reply as chat_reply
from abrun.wires.document import Json, dump

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_SAMPLE = (
    "order parcel left the depot on time and was signed for at a front desk; 2 items, 18.50 EUR, by card."
    ' The customer wrote: "please ring first".\nRefunds take 5 days'
)
_ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = (ToolSpec("get_order", "Look up an order.", _ORDER), ToolSpec("refund", "Refund an order.", _ORDER))
NEXT_CALL = Call("refund", '{"order_id": "A7"}', "call_next")


@dataclass(frozen=True)
class GatewayProcess:
    url: str
    pid: int


@asynccontextmanager
async def loopback(handler: Handler) -> AsyncIterator[str]:
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def one_call(request: web.Request) -> web.Response:
    """Answers at once, with a call for the gateway to judge."""
    await request.read()
    completion = chat_reply.completion(Reply(calls=[NEXT_CALL], usage=Usage(1, 1), served_model=SCRIPTED))
    return web.json_response({"id": "chatcmpl-1", "created": 1, **completion})


@asynccontextmanager
async def spawned_gateway(upstream: str) -> AsyncIterator[GatewayProcess]:
    """In the timing process, the gateway would share an event loop with its client."""
    command = (sys.executable, "-P", "-m", "abrun", "guard", "--upstream", upstream, "--port", "0")
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    assert process.stderr
    try:
        line = (await process.stderr.readline()).decode(errors="replace")
        if not (listening := re.match(r"Listening on ([^,]+)", line)):
            raise UsageError(f"The gateway did not start: {line.strip()}")
        yield GatewayProcess(listening[1], process.pid)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


def prose(characters: int, seed: object) -> str:
    words = Random(str(seed)).choices(_SAMPLE.split(" "), k=characters // 3 + 1)
    return " ".join(words)[:characters]


def chat_request(results: list[str], model: str = SCRIPTED, system: str = "You handle refunds.") -> Json:
    messages: list[Json] = [
        {"role": "system", "content": system},
        {"role": "user", "content": "Refund order A7."},
    ]
    for number, result in enumerate(results):
        function = {"name": "get_order", "arguments": dump({"order_id": f"A{number}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return {"model": model, "messages": messages, "tools": [tool.to_openai() for tool in TOOLS]}


def messages_request(result: str) -> Json:
    call = {"type": "tool_use", "id": "toolu_0", "name": "get_order", "input": {"order_id": "A7"}}
    messages = [
        {"role": "user", "content": "Refund order A7."},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_0", "content": result}]},
    ]
    tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in TOOLS]
    return {"model": SCRIPTED, "max_tokens": 64, "messages": messages, "tools": tools}
