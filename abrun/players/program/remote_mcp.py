"""An MCP server on Streamable HTTP, as a service. Its tools are the calls, and all else that it is sent passes."""

import json
from collections.abc import Iterable
from contextlib import suppress

from abrun.errors import UsageError
from abrun.players.program import mcp_results
from abrun.players.program.relay import Message, _announcement
from abrun.players.program.service_calls import ServiceCall
from abrun.proxy.hop import Caller, ServiceReply, ServiceRequest, decompressed
from abrun.proxy.server import EVENTS, JSON, MAX_REPLY_BYTES
from abrun.wires import sse

_OPENINGS = ("initialize", "server/discover", "tools/list", "tools/call")
_HEADERS = ("mcp-protocol-version", "mcp-session-id")


class RemoteServer:
    """What is known of a service as an MCP server. A long-lived agent lists its tools once, before any episode."""

    def __init__(self) -> None:
        self.tools: dict[str, Message] = {}
        self._paths: set[str] = set()

    def speaks(self, request: ServiceRequest, message: Message) -> bool:
        """Whether the request is one of MCP's. `message` is its body."""
        if "jsonrpc" in message and message.get("method") in _OPENINGS:
            self._paths.add(request.path)
        is_of_session = request.path in self._paths or any(name in request.headers for name in _HEADERS)
        return (
            is_of_session
            and ("jsonrpc" in message or not request.pieces)
            and "/.well-known/" not in request.path
        )

    def note_listing(self, response: Message | None) -> None:
        result = (response or {}).get("result")
        listed = result.get("tools") if isinstance(result, dict) else None
        for tool in listed if isinstance(listed, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                self.tools[tool["name"]] = _announcement(tool) | {"output": tool.get("outputSchema") or {}}

    def call_in(self, request: ServiceRequest, message: Message) -> ServiceCall | None:
        parameters = message.get("params")
        if message.get("method") != "tools/call" or "id" not in message or not isinstance(parameters, dict):
            return None
        name, arguments = str(parameters.get("name")), parameters.get("arguments")
        tool = self.tools.get(name) or _announcement({"name": name})
        arguments = arguments if isinstance(arguments, dict) else {}
        inside = ("params", "arguments")
        return ServiceCall(
            request, name, arguments, tool["effect"], inside=inside, mcp_tool=tool, mcp_id=message["id"]
        )


async def read_response(reply: ServiceReply, caller: Caller) -> Message | None:
    """Reads a reply as far as its response, which is held. None if it has none.

    What the server asks or reports meanwhile is passed on, since it may wait for the client's answer.
    """
    is_stream = reply.headers.get("content-type", "").startswith(EVENTS)
    splitter = sse.Splitter()
    if not is_stream or "content-encoding" in reply.headers or "content-length" in reply.headers:
        await reply.hold(None)
        body = decompressed(b"".join(reply.held), reply.headers.get("content-encoding", ""), MAX_REPLY_BYTES)
        if is_stream:
            return _response_among(map(_message, [*splitter.feed(body or b""), *splitter.rest()]))
        return _response_among([mcp_results.parsed(body or b"")])
    whole: list[bytes] = []
    piece = b"".join(reply.held)
    while True:
        events = splitter.feed(piece) + (splitter.rest() if reply.ended else [])
        messages = list(map(_message, events))
        if (response := _response_among(messages)) or reply.ended:
            return response
        whole += events
        if any(messages):
            reply.held, whole = whole, []
            with suppress(ConnectionError):
                await caller.pass_held(reply)
            reply.held = splitter.rest()
        piece = await reply.read()


async def read_result(reply: ServiceReply, caller: Caller) -> Message | None:
    """The response to a tool's call."""
    if reply.status == 202:
        raise UsageError(
            "The service speaks MCP's older HTTP+SSE transport, in which abrun can't follow a call."
            " Use the server's Streamable HTTP address, or start it as `abrun mcp-relay -- COMMAND`."
        )
    return await read_response(reply, caller)


async def answer(caller: Caller, call: ServiceCall, result: Message) -> None:
    """A result that is not the server's. The server's stream may have begun."""
    response = json.dumps({"jsonrpc": "2.0", "id": call.mcp_id, "result": result}).encode()
    if caller.has_begun:
        await caller.write(b"event: message\ndata: %b\n\n" % response)
    else:
        await caller.answer(200, [(b"Content-Type", JSON.encode())], response)


def _message(event: bytes) -> Message:
    with suppress(ValueError, AttributeError):
        return sse.parse(event).data
    return {}


def _response_among(messages: Iterable[object]) -> Message | None:
    objects = (message for message in messages if isinstance(message, dict))
    return next((each for each in objects if isinstance(each.get("error", each.get("result")), dict)), None)
