"""`--server`: an agent that lives through many episodes, and serves one at a time."""

import asyncio
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

import psutil

from abrun.core.episode import Episode
from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.injectables import ADDRESS_VARIABLE
from abrun.players.base import EpisodeContext
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.commands import running
from abrun.players.program.folders import Folder, Folders
from abrun.players.program.gateway import EpisodeGateway
from abrun.players.program.services import Services
from abrun.players.program.switchboard import Switchboard
from abrun.players.program.tool_server import serving_tools
from abrun.players.program.upstream import Upstream, pointed_at
from abrun.proxy.server import Proxy
from abrun.settings import Experiment

_NAMES_PORT = re.compile(r"\$\{?PORT\b")
_POLL_SECONDS = 0.05
_SETTLED_SECONDS = 0.3
"""A server that has used no CPU for this long has opened all its ports."""
_MAX_SETTLING_SECONDS = 10.0
_LINGER_SECONDS = 0.05
"""How long an episode waits for work that follows the server's answer, such as a title for the chat."""
_Address = tuple[str, int]


@dataclass
class ServerSetup:
    """The parts of the run that each server uses."""

    experiment: Experiment
    folders: Folders
    proxy: Proxy
    services: Services
    gateway: Callable[[EpisodeContext, ProgramCalls, Folder], EpisodeGateway]


class Servers:
    """A run's servers. Those that can't be given a port of their own take turns."""

    def __init__(self, setup: ServerSetup) -> None:
        self._setup = setup
        self._locks: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: dict[object, Server] = {}

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for server in self._running.values():
                closing.push_async_callback(server.close)

    @asynccontextmanager
    async def ready(self, context: EpisodeContext) -> AsyncIterator["Server"]:
        """The arm's server, for this episode alone."""
        arm = context.arm
        slot = (arm.name, _program(arm)) if _takes_a_port(arm) else arm.env.get("PORT")
        async with self._locks[slot]:
            server = self._running.get(slot)
            if server and not (_program(server.arm) == _program(arm) and await server.is_fit()):
                await server.close()
                server = None
            if server is None:
                server = self._running[slot] = Server(arm, self._setup)
                await server.open(context)
            server.begin_episode()
            try:
                yield server
            finally:
                if not server.is_finished:  # It must not act while another arm's episode runs.
                    await server.close()


def _program(arm: Arm) -> tuple[object, ...]:
    """An arm's fixes run in abrun, so arms that differ only in those can use the same server."""
    return arm.server, arm.folder, *sorted(arm.env.items())


def _takes_a_port(arm: Arm) -> bool:
    """Whether to set PORT. Only if a command names it: otherwise the server may move from its client's port."""
    return bool(_NAMES_PORT.search(f"{arm.server} {arm.agent}")) and "PORT" not in {*os.environ, *arm.env}


class Server:
    """One server, with the folder that it shares with its episodes' commands."""

    def __init__(self, arm: Arm, setup: ServerSetup) -> None:
        self.arm = arm
        self.port = {"PORT": str(_free_port())} if _takes_a_port(arm) else {}
        """The variable that all the arm's commands get, if any."""
        self.is_finished = False
        """True once the server is known to have no work left from its last episode."""
        self._setup = setup
        self._addresses: set[_Address] = set()
        self._opened, self._life = AsyncExitStack(), AsyncExitStack()

    async def open(self, context: EpisodeContext) -> None:
        setup, enter = self._setup, self._opened.enter_async_context
        self._secrets = context.secrets
        self.folder = await enter(setup.folders.fresh(self.arm))
        outside = replace(context, episode=Episode(), arm=Arm(), injectors=[])
        calls = ProgramCalls(outside, at_wire=False)
        self._idle_gateway = gateway = setup.gateway(outside, calls, self.folder)
        tools = await enter(serving_tools(calls, self.folder, gateway.fail))
        self.switchboard = board = Switchboard(gateway.answer, tools)
        await enter(board.listening(setup.proxy))
        self.front = await enter(setup.services.fronted(self.arm))
        own = {**Upstream(context.settings, offline=context.offline).placeholders(), **self.arm.env}
        own |= pointed_at(board.url) | self.port | {ADDRESS_VARIABLE: board.tools_address}
        self._environment = self.folder.environment(own)
        self._environment |= self.front.variables(self._environment)
        if problem := await self.start():
            raise UsageError(problem)

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            await self._opened.aclose()

    async def start(self) -> str | None:
        """Start the server and wait until it is ready. Returns None, or a message that says why it never was."""
        assert self.arm.server
        self.command = await self._life.enter_async_context(
            running("server", self.arm.server, self.folder, self._environment)
        )
        wanted, limit = self._environment.get("PORT"), self._setup.experiment.agent_timeout
        started = unopened_at = busy_at = time.monotonic()
        cpu, found = 0.0, set[_Address]()
        while (status := await self.command.status(_POLL_SECONDS)) is None:
            if self._idle_gateway.failure:  # As when a cap stops its embeddings.
                raise self._idle_gateway.failure
            before, (cpu, found) = cpu, await asyncio.to_thread(_look_at, self.command.process.pid)
            now = time.monotonic()
            busy_at, unopened_at = now if cpu != before else busy_at, unopened_at if found else now
            is_overdue = now - unopened_at > _MAX_SETTLING_SECONDS
            is_settled = found and not self.port and (now - busy_at > _SETTLED_SECONDS or is_overdue)
            if addresses := {each for each in found if str(each[1]) == wanted} or (is_settled and found):
                self._addresses = addresses
                return None
            if now - started > limit or (is_overdue and now - busy_at > _MAX_SETTLING_SECONDS):
                break
        if status is not None:
            ending = self.command.ending(status, limit, self._secrets)
            return f"--server must keep running. Before it listened on a port, it {ending}"
        if found:
            return f"The server listens on {_ports(found)}, and not on $PORT. Give it $PORT, or use its own port."
        words = self.command.last_words(self._secrets)
        return f"The server listened on no TCP port within {limit:g} s (--agent-timeout). {words}".strip()

    async def stop(self) -> None:
        await self._life.aclose()
        # The port is free only once the process has wholly gone.
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                while await self._accepts():
                    await asyncio.sleep(0.01)
        self._addresses, self.is_finished = set(), False

    def begin_episode(self) -> None:
        self.is_finished = False
        self.folder.begin_episode()
        self.command.log.write_bytes(b"")

    async def finish(self, episode: Episode, over: asyncio.Event) -> None:
        """After the client has exited, the server's remaining work still belongs to that episode."""
        deadline = time.monotonic() + self._setup.experiment.tool_timeout
        while not (over.is_set() or self.is_finished) and time.monotonic() < deadline:
            await asyncio.sleep(_LINGER_SECONDS)
            self.is_finished = self.switchboard.is_quiet(_LINGER_SECONDS) and not over.is_set()
        # A client that gave up on a hung call leaves the server waiting, to go on in the next episode.
        self.is_finished &= not any(step.has("hang") for step in episode.calls)

    async def is_fit(self) -> bool:
        if not self.is_finished or self.switchboard.has_strayed or self._idle_gateway.failure:
            return False
        return await self.crash() is None

    async def crash(self) -> str | None:
        """How the server ended, if it has. Its client may well exit first, as soon as the port closes."""
        if self.command.process.returncode is None and await self._accepts():
            return None
        status, secrets = await self.command.status(2), self._secrets
        if status is None:
            return f"The server stopped listening. {self.command.last_words(secrets)}".strip()
        return f"The server {self.command.ending(status, 0, secrets)}"

    def described(self) -> str:
        """For a message about a client that failed."""
        words = self.command.last_words(self._secrets)
        return f"The server listens on {_ports(self._addresses)}." + (
            f" Its log ends: {words}" if words else ""
        )

    async def _accepts(self) -> bool:
        for host, port in self._addresses:
            with suppress(OSError):
                host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
                _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 5)
                writer.close()
                return True
        return False


def _look_at(pid: int) -> tuple[float, set[_Address]]:
    """The CPU time of a command's processes, and where they listen. Another program's port can't pass for theirs."""
    cpu, addresses = 0.0, set[_Address]()
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                sockets = process.net_connections("tcp")
                addresses |= {(s.laddr[0], s.laddr[1]) for s in sockets if s.laddr and s.status == "LISTEN"}
    return cpu, addresses


def _ports(addresses: set[_Address]) -> str:
    return "port " + " and ".join(map(str, sorted({port for _, port in addresses})))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
