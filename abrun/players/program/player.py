"""One episode of a user's program: a fresh folder, a gateway of its own, and then the check."""

import asyncio
import os
import re
from pathlib import Path

from abrun.core.episode import Episode
from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.players.base import EpisodeContext, digest
from abrun.players.program.gateway import EpisodeGateway, TurnCap
from abrun.players.program.program import Command, Folder, fresh_folder
from abrun.players.program.upstream import Upstream
from abrun.record.secrets import Redactor
from abrun.settings import Experiment

_SPELT_OUT_KEY = re.compile(r"""(?:api[_-]?key|auth[_-]?token)[= ]["']?[\w.-]{8,}""", re.IGNORECASE)
_CANNOT_RUN = (126, 127)


class AgentPlayer:
    """`home` is the folder that the experiment's commands were written for."""

    def __init__(self, experiment: Experiment, arms: list[Arm], home: Path) -> None:
        assert experiment.check is not None
        if os.name != "posix":
            raise UsageError("--agent needs Linux or macOS. On Windows, use WSL.")
        self._experiment = experiment
        self._home = home.resolve()
        self._secrets = Redactor(model.api_key_env for model in experiment.models)
        self._agents = {arm.agent: self._command("--agent", arm.agent or "") for arm in arms}
        self._check = self._command("--check", experiment.check)
        for model in experiment.models:
            Upstream(model)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def play(self, context: EpisodeContext, episode: Episode) -> None:
        agent, upstream = self._agents[context.arm.agent], Upstream(context.settings)
        gateway = EpisodeGateway(context, episode, upstream, self._secrets)
        # Arms that share replies have the same seed, and so the same path.
        name = digest([str(self._home), context.model, context.seed])[:10]
        with fresh_folder(name) as folder:
            async with gateway.serving() as url:
                with folder.lent(self._home, agent.inputs):
                    environment = self._environment() | upstream.keys() | _pointed_at(url)
                    status = await self._run_agent(agent, folder, environment, gateway)
            if isinstance(gateway.failure, TurnCap):
                episode.outcome = "turn_cap"
            elif gateway.failure:
                raise gateway.failure
            elif not gateway.asked:
                raise UsageError(self._never_called(status, folder, gateway))
            elif status != 0:
                episode.outcome, episode.error = "crashed", f"The agent {self._ended(status, folder)}"
            else:
                finish = gateway.last_reply.finish
                episode.outcome = "answered" if finish == "stop" else finish
            await self._run_check(folder, episode)
            gateway.misfits.settle(episode)

    async def _run_agent(
        self, agent: Command, folder: Folder, environment: dict[str, str], gateway: EpisodeGateway
    ) -> int | None:
        """The exit status, or None if the program had to be ended."""
        program = asyncio.create_task(folder.run(agent, environment))
        over = asyncio.create_task(gateway.over.wait())
        limit = self._experiment.agent_timeout
        try:
            try:
                while not (program.done() or over.done()) and (left := limit - gateway.own_seconds) > 0:
                    await asyncio.wait(
                        [program, over], timeout=max(left, 0.05), return_when="FIRST_COMPLETED"
                    )
            finally:
                over.cancel()
                program.cancel()
                await asyncio.wait([program])
            await gateway.settle()
        finally:
            gateway.abandon()
        return None if program.cancelled() else program.result()

    async def _run_check(self, folder: Folder, episode: Episode) -> None:
        environment = self._environment() | {"ABRUN_OUTPUT": str(folder.output)}
        limit = self._experiment.tool_timeout
        try:
            async with asyncio.timeout(limit):
                status = await folder.run(self._check, environment, checking=True)
        except TimeoutError:
            episode.outcome, episode.error = "task_error", f"The check did not end within {limit:g} s."
            return
        if status in _CANNOT_RUN:
            raise UsageError(f"The check can't be run: it {self._ended(status, folder)}")
        episode.completed = status == 0
        if status and not episode.error:
            episode.error = f"The check {self._ended(status, folder)}"

    def _command(self, option: str, text: str) -> Command:
        if not text.strip():
            raise UsageError(f"{option} needs a command.")
        if _SPELT_OUT_KEY.search(text) or self._secrets(text) != text:
            raise UsageError(
                f"The {option} command is recorded, so it can't hold a key. Export the key instead."
            )
        return Command(text, self._home)

    def _environment(self) -> dict[str, str]:
        modules = os.pathsep.join(filter(None, (str(self._home), os.environ.get("PYTHONPATH"))))
        return {**os.environ, "ABRUN_PROJECT": str(self._home), "PYTHONPATH": modules}

    def _ended(self, status: int | None, folder: Folder) -> str:
        how = (
            f"did not end within {self._experiment.agent_timeout:g} s"
            if status is None
            else f"exited with status {status}"
        )
        words = self._secrets(folder.last_words())
        return f"{how}: {words}" if words else f"{how}."

    def _never_called(self, status: int | None, folder: Folder, gateway: EpisodeGateway) -> str:
        refused = f"\nIt was refused by {self._secrets(gateway.refusal)}" if gateway.refusal else ""
        return (
            "The agent never called the gateway, so no fault could reach it. It must take its base URL from"
            " OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and reach its own files through $ABRUN_PROJECT."
            f"\nIt {self._ended(status, folder)}{refused}"
        )


def _pointed_at(url: str) -> dict[str, str]:
    direct = ",".join(filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1")))
    return {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ABRUN_GATEWAY_URL"), url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
    }
