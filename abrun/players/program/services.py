"""`--service`: the proxy in front of the HTTP services that a program's tools call."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Self

from abrun.fixes.arms import Arm
from abrun.players.program.calls import ProgramCalls
from abrun.players.program.folders import Folder
from abrun.proxy.server import Proxy
from abrun.settings import Experiment


class Services:
    """What a run's episodes share."""

    def __init__(self, experiment: Experiment, proxy: Proxy) -> None:
        self._experiment, self._proxy = experiment, proxy

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    @asynccontextmanager
    async def fronted(self, arm: Arm) -> AsyncIterator["ServiceFront"]:
        """Addresses for one process: an episode's program, or a server that lives through many episodes."""
        yield ServiceFront()


class ServiceFront:
    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to change in a process's `environment` so that its calls to the services come here."""
        return {}

    @asynccontextmanager
    async def serving(
        self, calls: ProgramCalls, folder: Folder, fail: Callable[[Exception], None]
    ) -> AsyncIterator[None]:
        """Meanwhile, requests are this episode's. `fail` ends the episode."""
        yield
