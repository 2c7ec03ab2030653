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
from typing import IO, Any, NoReturn

import psutil

from abrun.errors import UsageError
from abrun.injectables import ADDRESS_VARIABLE, Attempts, announce, land_late_writes
from abrun.players.program import mcp_results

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
    between = _McpRelay(address, server.stdin, server.pid)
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
    def __init__(self, address: str, server: IO[bytes], pid: int) -> None:
        self._pid = pid
        self._address = address
        self._server = _Output(server)
        self._client = _Output(sys.stdout.buffer)
        self._listings: set[str] = set()
        self._outputs: dict[str, Message] = {}
        """The output schema of each tool that the server has listed."""
        self._given_up: set[str] = set()
        """The ids of the requests that the client has cancelled."""
        self._hung: dict[str, Attempts] = {}
        self._closing = False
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
            elif method == "notifications/cancelled" and isinstance(parameters, dict):
                self._given_up.add(repr(parameters.get("requestId")))
                self._end_hung()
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
                    tools = result.get("tools", ())
                    self._outputs |= {tool["name"]: tool.get("outputSchema") or {} for tool in tools}
                    announce(self._address, [_announcement(tool) for tool in tools])
            self._client.write(line)
        self._ended = True
        for waiting in list(self._waiting.values()):
            waiting.put({"jsonrpc": "2.0", "error": _SERVER_ENDED})
        self._join()

    def _join(self) -> None:
        self._closing = True
        self._end_hung()
        for call in self._calls:
            call.join()

    def _end_hung(self) -> None:
        for request_id, attempts in list(self._hung.items()):
            if self._closing or request_id in self._given_up:
                attempts.link.hang_up()

    def _go_away(self) -> NoReturn:
        """End without a word to the client. The server goes first, so that a new one finds its files and ports free."""
        self._client.silence()
        with suppress(psutil.Error):
            server = psutil.Process(self._pid)
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.Error):
                    process.kill()
            server.wait()
        os._exit(1)

    def _call(self, request: Message) -> None:
        parameters = request["params"]
        name, arguments = str(parameters.get("name")), parameters.get("arguments") or {}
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

        def read(response: Message) -> Message:
            return mcp_results.report(response, self._outputs.get(name))

        attempts = Attempts(self._address, name, arguments, run, read, ["soft-error", "hang", "disconnect"])
        attempts.run_all(run)
        if attempts.order.get("disconnect"):
            self._go_away()
        if attempts.order.get("hang"):
            self._hung[_id(request)] = attempts
            self._end_hung()  # The client may have given up already.
            attempts.link.wait()
            return
        response, substitute = attempts.value, attempts.substitute()
        if substitute:
            own, shape = (response or {}).get("result") or {}, substitute.get("shape")
            # A client that expects a structured copy takes a result without one only as an error.
            failed = substitute["raise"] or (
                not shape and bool(substitute["failed"] or self._outputs.get(name))
            )
            response = {
                "jsonrpc": "2.0",
                "result": mcp_results.changed(own, substitute["give"], failed, shape),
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

    def silence(self) -> None:
        """Nothing more is written, and the reader sees the end only when this process exits."""
        self._lock.acquire()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._pipe.close()


def _announcement(tool: Message) -> Message:
    hints = tool.get("annotations") or {}
    return {
        "name": tool["name"],
        "description": tool.get("description"),
        "effect": "read"
        if hints.get("readOnlyHint")
        else "destructive"
        if hints.get("destructiveHint")
        else None,
        "idempotent": hints.get("idempotentHint"),
        "parameters": tool.get("inputSchema"),
        "relayed": True,
    }


def _parse(line: bytes) -> Message:
    """Empty for a line that is no message, which passes as it is."""
    return message if isinstance(message := mcp_results.parsed(line), dict) else {}


def _id(message: Message) -> str:
    return repr(message.get("id"))


def _line(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"
