"""One episode of a user's program: a folder of its own, the reset, the program behind a gateway, and the check."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from abrun.core.episode import Answer, EpisodeOver
from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.injectables import ADDRESS_VARIABLE
from abrun.models.base import Model
from abrun.players.base import EpisodeContext, Player
from abrun.players.instance import Case
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.cases import variables
from abrun.players.program.commands import CANNOT_RUN, Command, running
from abrun.players.program.conversation import Conversation
from abrun.players.program.folders import Folder, Folders
from abrun.players.program.gateway import EpisodeGateway
from abrun.players.program.reach import Faults, Reach
from abrun.players.program.servers import Server, Servers, ServerSetup
from abrun.players.program.services import Services
from abrun.players.program.tool_server import serving_tools
from abrun.players.program.upstream import Destinations, Upstream, pointed_at
from abrun.proxy.server import Proxy, Refusal
from abrun.settings import Experiment
from abrun.spending.reservations import Stopped
from abrun.tools.calls import Step

if TYPE_CHECKING:
    from abrun.models.local.model import LocalModel

_MAX_RESTARTS = 5
_RESET_OUTLASTS_ITS_FILES = (
    "--reset starts something in the background, and names a file that differs between the versions, so abrun can't "
    "tell which one it reads. Name the working folder's copy, as in $ABRUN_PROJECT/shop.py."
)
_NEVER_CALLED = (
    "The agent never called the gateway, so no fault could reach it. It must take its base URL from"
    " OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL."
)
_ELSEWHERE = (
    "It runs in a copy of your folder, with a HOME of its own. Write `..` as $ABRUN_PROJECT/.., and name what it"
    " needs of your HOME with --share."
)


@dataclass
class _Playing:
    """An episode under way."""

    context: EpisodeContext
    folder: Folder
    server: Server | None
    calls: ProgramCalls

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """What the reset, the agent and the check all get, with a command's `own`."""
        shared = {"ABRUN_EPISODE": self.folder.episode_id, **(self.server.port if self.server else {})}
        if isinstance(case := self.context.instance, Case) and case.row is not None:
            shared |= variables(case.row)
        return self.folder.environment({**shared, **own})


class ProgramPlayer(Player):
    """`project` is the folder that the commands were written for. `models` holds the local ones."""

    def __init__(
        self,
        experiment: Experiment,
        arms: Sequence[Arm],
        faults: Faults,
        project: Path,
        models: Mapping[str, Model],
    ) -> None:
        if os.name != "posix":
            raise UsageError("--agent needs Linux or macOS. On Windows, use WSL.")
        commands = [("--check", experiment.check), ("--reset", experiment.reset)]
        commands += [each for arm in arms for each in (("--agent", arm.agent), ("--server", arm.server))]
        for option, command in commands:
            if command is not None and not command.strip():
                raise UsageError(f"{option} needs a command.")
        self._experiment, self._arms, self._project, self._models = experiment, arms, project, models
        self._of_run = {"ABRUN_PROJECT": str(project.resolve())}
        """The reset and the check belong to the experiment, whichever version's folder an arm has."""
        self._reach = Reach(experiment, faults)
        self._have_called: set[tuple[object, ...]] = set()
        self._one_at_a_time = nullcontext() if experiment.reset is None else asyncio.Lock()
        self._opened = AsyncExitStack()

    async def open(self) -> None:
        self._folders = Folders(self._experiment, self._arms, self._project)
        self._opened.callback(self._folders.close)
        self._destinations = Destinations.of(self._project, self._arms)
        self._proxy = Proxy()
        self._opened.push_async_callback(self._proxy.close)
        self._services = await self._opened.enter_async_context(Services(self._experiment, self._proxy))
        setup = ServerSetup(self._experiment, self._folders, self._proxy, self._services, self._idle_gateway)
        self._servers = Servers(setup)
        self._opened.push_async_callback(self._servers.close)

    async def close(self) -> None:
        await self._opened.aclose()

    async def play(self, context: EpisodeContext) -> None:
        stop = UsageError if context.offline else Stopped  # A replay has nothing to resume.
        async with self._one_at_a_time, self._folders.stopping_if_full(stop), AsyncExitStack() as opened:
            enter = opened.enter_async_context
            server = await enter(self._servers.ready(context)) if context.arm.server else None
            folder = server.folder if server else await enter(self._folders.fresh(context.arm))
            calls = ProgramCalls(context, at_wire=self._experiment.fault_at == "wire")
            playing = _Playing(context, folder, server, calls)
            await enter(self._reset(playing))
            await self._play_agent(playing)
            if context.episode.turns:
                self._reach.check_end(calls)
            await self._check(playing)
            self._folders.heed(f"{context.episode.error} {context.episode.reason}")

    @asynccontextmanager
    async def _reset(self, playing: _Playing) -> AsyncIterator[None]:
        """What the reset starts in the background, such as a mock service, lasts as long as the episode."""
        if self._experiment.reset is None:
            yield
            return
        limit = self._experiment.agent_timeout
        command = running("reset", self._experiment.reset, playing.folder, playing.environment(self._of_run))
        async with AsyncExitStack() as opened:
            with playing.folder.judging() as has_exchanged:
                reset = await opened.enter_async_context(command)
                if (status := await reset.status(limit)) != 0:
                    raise UsageError(f"--reset {reset.ending(status, limit, playing.context.secrets)}")
                if has_exchanged and reset.has_background():
                    raise UsageError(_RESET_OUTLASTS_ITS_FILES)
            yield

    def _gateway(
        self, context: EpisodeContext, calls: ProgramCalls, folder: Folder
    ) -> tuple[Conversation, EpisodeGateway]:
        upstream = Upstream(context.settings, self._destinations, offline=context.offline)
        conversation = Conversation(context, calls, upstream, folder, self._reach)
        local = cast("LocalModel | None", self._models.get(context.model))
        capped = self._experiment.max_cost is not None and upstream.is_reachable
        return conversation, EpisodeGateway(self._proxy, conversation, local, capped)

    def _idle_gateway(self, context: EpisodeContext, calls: ProgramCalls, folder: Folder) -> EpisodeGateway:
        return self._gateway(context, calls, folder)[1]

    @asynccontextmanager
    async def _connected(
        self, playing: _Playing, conversation: Conversation, gateway: EpisodeGateway
    ) -> AsyncIterator[dict[str, str]]:
        """Meanwhile, the program's model, tools and services are this episode's. Yields the agent's environment."""
        arm, folder, server = playing.context.arm, playing.folder, playing.server
        async with AsyncExitStack() as opened:
            enter = opened.enter_async_context
            tools = await enter(serving_tools(playing.calls, folder, gateway.fail))
            if server:
                await enter(server.switchboard.leading_to(gateway.answer, tools))
                url, front = server.switchboard.url, server.front
            else:
                url = await enter(self._proxy.listening(gateway.answer))
                front = await enter(self._services.fronted(arm))
            await enter(front.serving(playing.calls, folder, gateway.fail))
            conversation.gateway_url = url
            environment = playing.environment(
                {**conversation.upstream.placeholders(), **arm.env, **pointed_at(url)}
            )
            if not server:  # A server's client has no tools.
                environment |= front.variables(environment) | {ADDRESS_VARIABLE: tools}
            yield environment

    async def _play_agent(self, playing: _Playing) -> None:
        context, episode = playing.context, playing.context.episode
        conversation, gateway = self._gateway(context, playing.calls, playing.folder)
        async with self._connected(playing, conversation, gateway) as environment:
            try:
                agent, status = await self._run_agent(playing, environment, gateway)
                await gateway.settle()
            finally:
                gateway.abandon()
        playing.calls.settle()
        episode.add(Answer(conversation.portless(playing.folder.printed())))
        episode.seconds = round(gateway.own_seconds + sum(turn.seconds for turn in episode.turns), 4)
        if conversation.requests:
            self._have_called.add(_program(context.arm))
        if isinstance(gateway.failure, EpisodeOver):
            episode.end(gateway.failure.outcome, gateway.failure.error)
        elif gateway.failure:
            raise gateway.failure
        elif failure := await self._failure(playing, agent, status, gateway.refusal):
            _stop_if_unserved(context, gateway.unserved, failure)
            episode.end("crashed", failure)
        else:
            finish = conversation.finish(episode.answer)
            episode.end("answered" if finish == "stop" else finish)

    async def _failure(
        self, playing: _Playing, agent: Command, status: int | None, refusal: str
    ) -> str | None:
        """How the program or its server failed, if either did."""
        context, server = playing.context, playing.server
        crash = await server.crash() if server else None
        ending = f"The agent {agent.ending(status, self._experiment.agent_timeout, context.secrets)}"
        # One case may well crash a program before it asks its model.
        is_hopeless = status in (0, *CANNOT_RUN) or not self._experiment.cases
        if is_hopeless and _program(context.arm) not in self._have_called:
            refused = refusal and f"It was refused by {refusal}"
            lines = (_NEVER_CALLED, status and _ELSEWHERE, ending, crash or (server and server.described()))
            raise UsageError("\n".join(line for line in (*lines, refused) if line))
        if crash or status == 0:
            return crash
        words = server and server.command.last_words(context.secrets)
        return f"{ending} The server's log ends: {words}" if words else ending

    async def _run_agent(
        self, playing: _Playing, environment: dict[str, str], gateway: EpisodeGateway
    ) -> tuple[Command, int | None]:
        """The agent's last run, with its exit status, or None if it had to be ended."""
        server, text, kills = playing.server, playing.context.arm.agent, 0
        assert text

        async def kill_if_marked(step: Step) -> None:
            nonlocal kills
            if step.has("kill"):
                kills += 1
                for command in (agent, server.command) if server else (agent,):
                    command.kill()

        playing.calls.before_returning.append(kill_if_marked)
        while True:
            earlier_kills = kills
            async with running("agent", text, playing.folder, environment) as agent:
                await _wait_for_an_end(agent, server, gateway, self._experiment.agent_timeout)
                status = agent.process.returncode
                if server and status is not None:
                    await server.finish(playing.context.episode, gateway.over)
                if kills == earlier_kills or gateway.over.is_set():
                    gateway.over.set()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(
                            playing.calls.land_late_writes(), self._experiment.tool_timeout
                        )
                    return agent, status
            if kills > _MAX_RESTARTS:
                gateway.fail(
                    EpisodeOver("crashed", f"The agent was killed {kills} times, and never finished.")
                )
            elif server:
                await server.stop()
                if problem := await server.start():
                    gateway.fail(EpisodeOver("crashed", f"The server didn't start again. {problem}"))
            if gateway.over.is_set():
                return agent, None

    async def _check(self, playing: _Playing) -> None:
        if self._experiment.check is None:
            return
        episode, secrets = playing.context.episode, playing.context.secrets
        limit = self._experiment.tool_timeout
        environment = playing.environment({**self._of_run, "ABRUN_OUTPUT": str(playing.folder.output)})
        with playing.folder.judging():
            async with running("check", self._experiment.check, playing.folder, environment) as check:
                status = await check.status(limit)
        if status in CANNOT_RUN:
            raise UsageError(f"The check can't be run: it {check.ending(status, limit, secrets)}")
        episode.completed = status == 0
        if status is None:
            episode.reason = f"The check did not end within {limit:g} s."
        elif status:
            episode.reason = check.last_words(secrets) or f"The check exited with status {status}."


def _stop_if_unserved(context: EpisodeContext, refusal: Refusal | None, failure: str) -> None:
    """A crash on abrun's own refusal is not the agent's.

    A program may ignore a refusal, as of its telemetry. So under a fault, its error must also name the refusal.
    """
    if refusal is None or context.offline:
        return
    if not context.injectors or re.search(rf"\b{refusal.status}\b|abrun guard", failure):
        raise UsageError(
            f"The agent failed after a request that was refused by {refusal}\n"
            f"Give the client that makes it its own base URL.\n{failure}"
        )


def _program(arm: Arm) -> tuple[object, ...]:
    return arm.agent, arm.server, arm.folder


async def _wait_for_an_end(
    agent: Command, server: Server | None, gateway: EpisodeGateway, limit: float
) -> None:
    """Until the program or its server ends, the gateway ends the episode, or the program's own time is up."""
    ends = [agent.process.wait(), gateway.over.wait(), *([server.command.process.wait()] if server else [])]
    waits = [asyncio.create_task(end) for end in ends]
    try:
        while not any(wait.done() for wait in waits) and (left := limit - gateway.own_seconds) > 0:
            await asyncio.wait(waits, timeout=max(left, 0.05), return_when="FIRST_COMPLETED")
    finally:
        for wait in waits:
            wait.cancel()
    if server and server.command.process.returncode is not None:
        await agent.status(1)  # What the client makes of that is its user's answer.
