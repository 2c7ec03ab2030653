"""One episode of a user's program: a fresh folder, a gateway of its own, and then the check."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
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
from abrun.players.program.cases import as_variable
from abrun.players.program.commands import ShellCommand
from abrun.players.program.conversation import Conversation
from abrun.players.program.folders import Folder, Folders
from abrun.players.program.gateway import EpisodeGateway
from abrun.players.program.reach import Faults, Reach
from abrun.players.program.services import Services
from abrun.players.program.tool_server import serving_tools
from abrun.players.program.upstream import Upstream, pointed_at
from abrun.proxy.server import Proxy
from abrun.settings import Experiment

if TYPE_CHECKING:
    from abrun.models.local.model import LocalModel

_CANNOT_RUN = (126, 127)
_LAST_WORDS = 600
# Of a stack trace, Python's or Node's, only the exception is kept.
_TRACEBACK = "Traceback (most recent call last):"
_FRAMES = re.compile(r"\A\n(?:  .*\n)+|^ +at .*$", re.MULTILINE)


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
        self._experiment = experiment
        self._project = project.resolve()
        self._models = models
        self._reach = Reach(experiment, faults)
        self._agents = {arm.agent: self._command("--agent", arm.agent) for arm in arms}
        self._check = None if experiment.check is None else self._command("--check", experiment.check)
        self._have_called: set[ShellCommand] = set()
        self._opened = AsyncExitStack()

    async def open(self) -> None:
        self._folders = Folders()
        self._opened.callback(self._folders.close)
        self._proxy = Proxy()
        self._opened.push_async_callback(self._proxy.close)
        self._services = await self._opened.enter_async_context(Services(self._experiment, self._proxy))

    async def close(self) -> None:
        await self._opened.aclose()

    async def play(self, context: EpisodeContext) -> None:
        calls = ProgramCalls(context, at_wire=self._experiment.fault_at == "wire")
        with self._folders.fresh() as folder:
            await self._play_agent(context, calls, folder)
            if context.episode.turns:
                self._reach.check_end(calls)
            if self._check:
                await self._run_check(self._check, context, folder)

    async def _play_agent(self, context: EpisodeContext, calls: ProgramCalls, folder: Folder) -> None:
        episode, agent = context.episode, self._agents[context.arm.agent]
        upstream = Upstream(context.settings, offline=context.offline)
        conversation = Conversation(context, calls, upstream, folder, self._reach)
        local = cast("LocalModel | None", self._models.get(context.model))
        capped = self._experiment.max_cost is not None and upstream.is_reachable
        gateway = EpisodeGateway(self._proxy, conversation, local, capped)
        async with (
            self._proxy.listening(gateway.answer) as url,
            serving_tools(calls, folder, gateway.fail) as address,
            self._services.fronted(context.arm) as front,
            front.serving(calls, folder, gateway.fail),
        ):
            conversation.gateway_url = url
            own = {**upstream.placeholders(), **context.arm.env, **pointed_at(url), ADDRESS_VARIABLE: address}
            own |= front.variables(os.environ | own)
            with folder.lent(self._project, agent.inputs):
                status = await self._run_agent(
                    agent, folder, self._environment(context, folder) | own, gateway, calls
                )
        calls.settle()
        episode.add(Answer(conversation.portless(folder.printed())))
        episode.seconds = round(gateway.own_seconds + sum(turn.seconds for turn in episode.turns), 4)
        if conversation.requests:
            self._have_called.add(agent)
        if isinstance(gateway.failure, EpisodeOver):
            episode.end(gateway.failure.outcome, gateway.failure.error)
        elif gateway.failure:
            raise gateway.failure
        # One case may well crash a program before it asks its model.
        elif agent not in self._have_called and (status in (0, *_CANNOT_RUN) or not self._experiment.cases):
            raise UsageError(self._never_called(status, _last_words(context, folder), gateway))
        elif status != 0:
            episode.end("crashed", f"The agent {self._ended(status, _last_words(context, folder))}")
        else:
            finish = conversation.last_reply.finish
            episode.end("answered" if finish == "stop" else finish)

    async def _run_agent(
        self,
        agent: ShellCommand,
        folder: Folder,
        environment: dict[str, str],
        gateway: EpisodeGateway,
        calls: ProgramCalls,
    ) -> int | None:
        """The exit status, or None if the program had to be ended."""
        try:
            async with folder.running(agent, environment) as process:
                await _either(process, gateway, self._experiment.agent_timeout)
                status = process.returncode
                gateway.over.set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(calls.land_late_writes(), self._experiment.tool_timeout)
            await gateway.settle()
        finally:
            gateway.abandon()
        return status

    async def _run_check(self, check: ShellCommand, context: EpisodeContext, folder: Folder) -> None:
        episode = context.episode
        environment = self._environment(context, folder) | {"ABRUN_OUTPUT": str(folder.output)}
        limit = self._experiment.tool_timeout
        async with folder.running(check, environment, checking=True) as process:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), limit)
            status = process.returncode
        if status in _CANNOT_RUN:
            raise UsageError(
                f"The check can't be run: it {self._ended(status, _last_words(context, folder))}"
            )
        episode.completed = status == 0
        if status is None:
            episode.reason = f"The check did not end within {limit:g} s."
        elif status:
            episode.reason = _last_words(context, folder) or f"The check exited with status {status}."

    def _command(self, option: str, text: str | None) -> ShellCommand:
        if not (text and text.strip()):
            raise UsageError(f"{option} needs a command.")
        return ShellCommand(text, self._project)

    def _environment(self, context: EpisodeContext, folder: Folder) -> dict[str, str]:
        """What the agent and the check both get."""
        modules = os.pathsep.join(filter(None, (str(self._project), os.environ.get("PYTHONPATH"))))
        environment = {
            **os.environ,
            **folder.variables,
            "ABRUN_PROJECT": str(self._project),
            "PYTHONPATH": modules,
        }
        environment.pop(ADDRESS_VARIABLE, None)
        if isinstance(context.instance, Case) and context.instance.row is not None:
            environment["ABRUN_CASE"] = as_variable(context.instance.row)
        return environment

    def _ended(self, status: int | None, words: str) -> str:
        limit = self._experiment.agent_timeout
        how = f"did not end within {limit:g} s" if status is None else f"exited with status {status}"
        return f"{how}: {words}" if words else f"{how}."

    def _never_called(self, status: int | None, words: str, gateway: EpisodeGateway) -> str:
        refused = f"\nIt was refused by {gateway.refusal}" if gateway.refusal else ""
        return (
            "The agent never called the gateway, so no fault could reach it. It must take its base URL from"
            " OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, and reach its own files through"
            f" $ABRUN_PROJECT.\nIt {self._ended(status, words)}{refused}"
        )


def _last_words(context: EpisodeContext, folder: Folder) -> str:
    """The end of the command's log. It is redacted before it is cut, since half a key would not be recognised."""
    log = context.secrets(folder.log_tail())
    text = " ".join(_FRAMES.sub("", log.rpartition(_TRACEBACK)[2]).split())
    return text if len(text) <= _LAST_WORDS else f"… {text[-_LAST_WORDS:].split(' ', 1)[-1]}"


async def _either(process: asyncio.subprocess.Process, gateway: EpisodeGateway, limit: float) -> None:
    """Wait until the program ends, the gateway ends the episode, or the program's own time is up."""
    waits = [asyncio.create_task(process.wait()), asyncio.create_task(gateway.over.wait())]
    try:
        while not any(wait.done() for wait in waits) and (left := limit - gateway.own_seconds) > 0:
            await asyncio.wait(waits, timeout=max(left, 0.05), return_when="FIRST_COMPLETED")
    finally:
        for wait in waits:
            wait.cancel()
