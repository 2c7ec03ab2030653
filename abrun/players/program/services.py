"""`--service`: the proxy in front of the HTTP services that a program's tools call."""

import asyncio
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from yarl import URL

from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.players.base import EpisodeContext
from abrun.players.program import remote_mcp
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.folders import Folder
from abrun.players.program.service import Service, named_service
from abrun.players.program.service_calls import parsed
from abrun.players.program.service_episode import KnownEndpoints, ServiceEpisode
from abrun.proxy import tunnels
from abrun.proxy.hop import Caller, Forwarder, NoReply, ServiceRequest
from abrun.proxy.routes import http_url
from abrun.proxy.server import MAX_REQUEST_BYTES, Proxy, Refusal, running
from abrun.settings import Experiment

_LOOPBACK = ("127.0.0.1", "localhost")
_CASES_WITHOUT_A_REQUEST = 3


class Services:
    """What a run's episodes share."""

    def __init__(self, experiment: Experiment, proxy: Proxy) -> None:
        self.experiment, self.proxy = experiment, proxy
        named = dict.fromkeys(map(named_service, experiment.service))
        self.variables = [each for each in named if isinstance(each, str)]
        self.origins = [each for each in named if isinstance(each, URL)]
        self.authority: tunnels.Authority | None = None
        self.known = KnownEndpoints()
        self.used: set[tuple[str, str]] = set()
        """Each arm and service for which a request has come."""
        self._clean_trials: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each arm, the trials whose clean episode has called a tool, with their cases."""
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self.experiment.service:
            self.forwarder = Forwarder()
            self._opened.push_async_callback(self.forwarder.close)
        if hosts := [origin.host or "" for origin in self.origins if origin.scheme == "https"]:
            folder = self._opened.enter_context(tempfile.TemporaryDirectory(prefix="abrun-roots-"))
            self.authority = tunnels.Authority(hosts, Path(folder, "roots.pem"))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    @asynccontextmanager
    async def fronted(self, arm: Arm) -> AsyncIterator["ServiceFront"]:
        """Addresses for one process: an episode's program, or a server that lives through many episodes."""
        async with AsyncExitStack() as opened:
            front = ServiceFront(self, arm)
            await front.open(opened)
            yield front

    def check_use(self, context: EpisodeContext, services: list[Service], offers_tools: bool) -> None:
        """Stop the run if a service gets no requests. A client that bypasses the proxy would seem to have no faults."""
        arm, turns = context.arm.name, context.episode.turns
        unused = [service for service in services if (arm, service.name) not in self.used]
        has_acted = any(turn.steps for turn in turns) or not offers_tools
        if not unused or context.injectors or not turns or not has_acted:
            return
        trials = self._clean_trials[arm]
        trials[context.tape.trial] = context.instance.name
        # Only some cases may need a service. Once each has been played twice, no other is still to come.
        is_last = len(trials) >= self.experiment.trials or min(Counter(trials.values()).values()) > 1
        is_hopeless = len(unused) == len(services) and len(trials) >= _CASES_WITHOUT_A_REQUEST
        if not self.experiment.cases or is_last or is_hopeless:
            raise UsageError(unused[0].why_unused())


class ServiceFront:
    """A port for each variable, and one that is the proxy for the URLs."""

    def __init__(self, run: Services, arm: Arm) -> None:
        self._run, self._arm = run, arm
        self._addresses: dict[str, str] = {}
        self._services: dict[str | URL, Service] = {
            origin: self._service(str(origin), origin) for origin in run.origins
        }
        self._inside: dict[URL, web.Server] = {}
        """The server for the requests inside each origin's tunnels."""
        self._proxy_url = ""
        self._episode: ServiceEpisode | None = None
        """The episode under way, or else the last one."""
        self._held_back: Exception | None = None
        self._tunnels: set[asyncio.Task[Any]] = set()
        # NO_PROXY can't be relied on to tell two ports apart, so abrun's own go by a name that no service has.
        taken = [origin.host for origin in run.origins if origin.scheme == "http"]
        self._own_host = next((host for host in _LOOPBACK if host not in taken), _LOOPBACK[0])

    async def open(self, opened: AsyncExitStack) -> None:
        listening = partial(self._run.proxy.listening, decompress=False)
        for name in self._run.variables:
            url = await opened.enter_async_context(listening(partial(self._answer, name)))
            self._addresses[name] = url.replace(_LOOPBACK[0], self._own_host)
        for origin in self._run.origins:
            runner = await opened.enter_async_context(
                running(partial(self._answer, origin), decompress=False)
            )
            assert runner.server
            self._inside[origin] = runner.server
        if self._run.origins:
            self._proxy_url = await opened.enter_async_context(listening(self._as_proxy))
        opened.push_async_callback(self._close_tunnels)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to change in a process's `environment` so that its calls to the services come here."""
        gateway = environment.get("ABRUN_GATEWAY_URL")
        changes: dict[str, str] = {}
        if self._run.origins:
            changes |= tunnels.proxy_variables(self._proxy_url, self._run.origins, _LOOPBACK, environment)
            changes |= self._run.authority.variables if self._run.authority else {}
            for name, value in environment.items():
                if gateway and f"{value}/".startswith(f"{gateway}/") and self._own_host != _LOOPBACK[0]:
                    changes[name] = value.replace(_LOOPBACK[0], self._own_host, 1)
        for name, address in self._addresses.items():
            value = environment.get(name, "").strip()
            if not (url := http_url(value)):
                state = "holds no URL that starts with http:// or https://" if value else "is not set"
                raise UsageError(
                    f"--service {name}: that variable {state}. Export it with the service's address."
                )
            if str(url.origin()) == gateway:
                raise UsageError(
                    f"--service {name}: that is the model's address. Name what the agent's tools call."
                )
            login, rest = re.split(r"[^/@?#]*(?=[/?#]|$)", value.partition("://")[2], maxsplit=1)
            changes[name] = f"http://{login}{address.removeprefix('http://')}{rest}"
            if name not in self._services:
                self._services[name] = self._service(name, url.origin(), url, address)
            if self._episode:
                self._episode.credentials.note_url(url)
        return changes

    @asynccontextmanager
    async def serving(
        self, calls: ProgramCalls, folder: Folder, fail: Callable[[Exception], None]
    ) -> AsyncIterator[None]:
        """Meanwhile, requests are this episode's. `fail` ends the episode."""
        experiment = self._run.experiment
        if not experiment.service:
            yield
            return
        if self._held_back:
            raise self._held_back
        folder.stand_ins |= _port_stand_ins(filter(None, (*self._addresses.values(), self._proxy_url)))
        targets = [fault.target for fault in experiment.injectors if fault.target]
        self._episode = episode = ServiceEpisode(calls, folder, fail, targets, self._run.known)
        for service in self._services.values():
            episode.announce(service.mcp.tools.values())
            episode.credentials.note_url(service.url or service.origin)
        try:
            yield
        finally:
            await episode.close(experiment.tool_timeout)
        try:
            for service in self._services.values():
                service.check_reached()
            self._run.check_use(episode.context, list(self._services.values()), bool(calls.tools.offered))
        except UsageError as error:
            fail(error)

    def _service(self, name: str, origin: URL, url: URL | None = None, address: str = "") -> Service:
        return Service(
            name, origin, self._run.forwarder, self._run.experiment.reset is not None, url, address
        )

    async def _answer(self, key: str | URL, request: web.BaseRequest) -> web.StreamResponse:
        service, episode = self._services[key], self._episode
        if episode and not episode.is_over:
            self._run.used.add((self._arm.name, service.name))
        caller = Caller(request, service.relinked if service.address else None, by_proxy=not service.address)
        if "websocket" in request.headers.get("upgrade", "").lower():
            return await self._upgrade(request, service.origin, caller)
        try:
            sent = await ServiceRequest.read(request, service.origin)
            await self._serve(service, episode, sent, caller)
        except (NoReply, ConnectionError):
            caller.drop()
        except Refusal as refusal:
            if refusal.status == 413 and episode:
                episode.fail(
                    UsageError(
                        f"A request to {service.name} is past the limit of {MAX_REQUEST_BYTES >> 20} MiB."
                    )
                )
            caller.drop()
        except Exception as error:
            if episode and not episode.is_over:
                episode.fail(error)
                await asyncio.Future()  # The program could act on an error before it is ended.
            self._held_back = error
            caller.drop()
        return caller

    async def _serve(
        self, service: Service, episode: ServiceEpisode | None, request: ServiceRequest, caller: Caller
    ) -> None:
        fields = episode.reader.fields(request) if episode else parsed(request.body)
        fields = fields if isinstance(fields, dict) else {}
        is_mcp = service.mcp.speaks(request, fields)
        if episode and (
            call := service.mcp.call_in(request, fields)
            if is_mcp
            else episode.reader.call(request, fields, service.base)
        ):
            if not episode.is_over:
                return await episode.answer(service, call, caller)
            episode.check_stray(service, call)
        if is_mcp and request.method == "DELETE" and episode and not episode.is_over:
            await episode.calls.land_late_writes()  # They could not once their session has ended.
        reply = await service.send(request)
        if is_mcp and fields.get("method") == "tools/list":
            service.mcp.note_listing(await remote_mcp.read_response(reply, caller))
            if episode and not episode.is_over:
                episode.announce(service.mcp.tools.values())
        return await caller.pass_on(reply)

    async def _as_proxy(self, request: web.BaseRequest) -> web.StreamResponse:
        """Only a named service's requests are read. Any other host's pass as they are."""
        caller, forwarder, is_connect = Caller(request), self._run.forwarder, request.method == "CONNECT"
        if not (url := http_url(f"https://{request.raw_path}" if is_connect else request.raw_path)):
            return web.Response(status=400, text="This is a proxy. Ask it for a whole URL.")
        same = (each for each in self._inside if (each.host, each.port) == (url.host, url.port))
        origin = next((each for each in same if is_connect or each.scheme == url.scheme), None)
        if is_connect:
            connection = tunnels.taken_over(request)
            if origin:
                self._services[origin].tunnels += 1
                authority = self._run.authority if origin.scheme == "https" else None
                self._start(tunnels.open_tunnel(connection, self._inside[origin], authority))
            else:
                self._start(tunnels.pass_tunnel(connection, url, forwarder.proxy_for(url)))
            return caller
        if origin:
            return await self._answer(origin, request)
        if "websocket" in request.headers.get("upgrade", "").lower():
            return await self._upgrade(request, url.origin(), caller)
        try:
            await caller.pass_on(await forwarder.send(await ServiceRequest.read(request, url.origin())))
        except (NoReply, ConnectionError):
            caller.drop()
        return caller

    async def _upgrade(self, request: web.BaseRequest, origin: URL, caller: Caller) -> Caller:
        forwarder = self._run.forwarder
        upgrade = tunnels.pass_upgrade(request, origin, forwarder.proxy_for(origin), forwarder.trusted)
        await asyncio.wait([self._start(upgrade)])
        caller.drop()
        return caller

    def _start(self, tunnel: Coroutine[None, None, None]) -> asyncio.Task[None]:
        async def quietly() -> None:
            with suppress(OSError):
                await tunnel

        self._tunnels.add(task := asyncio.create_task(quietly()))
        task.add_done_callback(self._tunnels.discard)
        return task

    async def _close_tunnels(self) -> None:
        for task in self._tunnels:
            task.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)


def _port_stand_ins(addresses: Iterable[str]) -> dict[str, str]:
    """A client's errors quote the port, which differs by episode. No real port has the stand-in's number."""
    forms = (*(f"{host}:" for host in _LOOPBACK), "port=", "port ", "ort: ")
    ports = (URL(address).port for address in addresses)
    return {f"{form}{port}": f"{form}{number}" for number, port in enumerate(ports, 99001) for form in forms}
