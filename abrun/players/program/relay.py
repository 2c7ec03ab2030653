"""`abrun mcp-relay`: stands between a program and its MCP server, so that faults happen in the server's tools."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import IO, Any

import psutil

from abrun.errors import UsageError
from abrun.injectables import ADDRESS_VARIABLE, Attempts, announce, land_late_writes

Message = dict[str, Any]
_SERVER_ENDED = {"code": -32000, "message": "The MCP server has ended."}


def relay(command: Sequence[str]) -> int:
    """The server's exit status. Outside a run, this process becomes the server."""
    address = os.environ.pop(ADDRESS_VARIABLE, None) or _address_of_an_ancestor()
    try:
        if address is None:
            os.execvp(command[0], list(command))
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        raise UsageError(f"Can't start the MCP server {command[0]}: {error.strerror}.") from None
    assert server.stdin and server.stdout
    announce(address, [])
    between = _McpRelay(address, server.stdin)
    # A file of its own: a thread that is blocked on sys.stdin would abort the interpreter's exit.
    client = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    threading.Thread(target=between.from_client, args=(client,), daemon=True).start()
    between.from_server(server.stdout)
    return server.wait()


def _address_of_an_ancestor() -> str | None:
    """MCP clients strip their servers' environment, so the episode's first process has it as an argument."""
    prefix = f"{ADDRESS_VARIABLE}="
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            for word in ancestor.cmdline():
                if word.startswith(prefix):
                    return str(word.removeprefix(prefix))
    return None


class _McpRelay:
    def __init__(self, address: str, server: IO[bytes]) -> None:
        self._address = address
        self._server = _Output(server)
        self._client = _Output(sys.stdout.buffer)
        self._listings: set[str] = set()
        self._waiting: dict[str, SimpleQueue[Message]] = {}
        self._calls: list[threading.Thread] = []
        self._numbers = count(1)
        self._ended = False

    def from_client(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            message = _parse(line)
            method, parameters = message.get("method"), message.get("params")
            if method == "tools/call" and "id" in message and isinstance(parameters, dict):
                call = threading.Thread(target=self._call, args=(message,), daemon=True)
                call.start()
                self._calls = [*filter(threading.Thread.is_alive, self._calls), call]
                continue
            if method == "tools/list":
                self._listings.add(_id(message))
            self._server.write(line)
        self._join()
        land_late_writes(self._address)
        self._server.close()

    def from_server(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            message = _parse(line)
            if "method" not in message:
                if waiting := self._waiting.pop(_id(message), None):
                    waiting.put(message)
                    continue
                if _id(message) in self._listings and isinstance(result := message.get("result"), dict):
                    announce(self._address, [_announcement(tool) for tool in result.get("tools", ())])
            self._client.write(line)
        self._ended = True
        for waiting in list(self._waiting.values()):
            waiting.put({"jsonrpc": "2.0", "error": _SERVER_ENDED})
        self._join()

    def _join(self) -> None:
        for call in self._calls:
            call.join()

    def _call(self, request: Message) -> None:
        parameters = request["params"]
        arguments = parameters.get("arguments") or {}
        # The first attempt has the client's id, so that the client can cancel it.
        ids = [request["id"]]

        def run(changes: Message) -> Message:
            sent = request | {"id": ids.pop() if ids else f"abrun-{next(self._numbers)}"}
            if changes:
                sent["params"] = parameters | {"arguments": arguments | changes}
            self._waiting[_id(sent)] = answer = SimpleQueue[Message]()
            if self._ended:
                return {"jsonrpc": "2.0", "error": _SERVER_ENDED}
            self._server.write(_line(sent))
            return answer.get()

        attempts = Attempts(self._address, str(parameters.get("name")), arguments, run, _read)
        attempts.run_all(run)
        response, substitute = attempts.value, attempts.substitute()
        if substitute:
            result = (response or {}).get("result") or {}
            response = {
                "jsonrpc": "2.0",
                "result": _changed(result, substitute["give"], substitute["failed"]),
            }
        self._client.write(_line(response | {"id": request["id"]}))


class _Output:
    """A pipe that several threads write whole lines to, and whose reader may have gone."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def write(self, line: bytes) -> None:
        with self._lock, suppress(OSError, ValueError):
            self._pipe.write(line)
            self._pipe.flush()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._pipe.close()


def _announcement(tool: Message) -> Message:
    reads = (tool.get("annotations") or {}).get("readOnlyHint")
    return {
        "name": tool["name"],
        "description": tool.get("description"),
        "effect": "read" if reads else None,
        "parameters": tool.get("inputSchema"),
        "relayed": True,
    }


def _read(response: Message) -> tuple[str, bool | None]:
    if "error" in response:
        return json.dumps({"error": response["error"].get("message")}), True
    result = response["result"]
    text = "\n".join(block["text"] for block in result.get("content", ()) if block.get("type") == "text")
    if not text and result.get("structuredContent") is not None:
        text = json.dumps(result["structuredContent"], ensure_ascii=False)
    return text, bool(result.get("isError")) or None


def _changed(result: Message, text: str, failed: bool) -> Message:
    """Some clients read the structured copy of a result, so it must say the same as the text."""
    structured = result.pop("structuredContent", None)
    result |= {"content": [{"type": "text", "text": text}], "isError": failed, "resultType": "complete"}
    if failed or not isinstance(structured, dict):
        return result
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    if structured.keys() == {"result"}:  # The Python SDK wraps whatever is not an object.
        value = {"result": text if isinstance(structured["result"], str) else value}
    return result | {"structuredContent": value} if isinstance(value, dict) else result


def _parse(line: bytes) -> Message:
    """Empty for a line that is no message, which passes as it is."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _id(message: Message) -> str:
    return repr(message.get("id"))


def _line(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"
