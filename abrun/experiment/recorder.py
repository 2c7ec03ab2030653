"""The run's ledger together with its cassettes: all that a trial reads and writes while it plays."""

from collections.abc import Mapping

from abrun.experiment.reuse import EarlierRun
from abrun.models.settings import ModelSettings
from abrun.record import cassette
from abrun.record.store import REQUESTS, RunFolder
from abrun.record.tape import Recorded
from abrun.settings import Limits
from abrun.spending import log
from abrun.spending.ledger import RunLedger
from abrun.spending.reservations import SIGNED_COPIES, Stopped


class RunRecorder(RunLedger):
    offline = False

    def __init__(
        self,
        folder: RunFolder,
        limits: Limits,
        routes: Mapping[str, log.Route],
        models: Mapping[str, ModelSettings],
        earlier: EarlierRun | None = None,
    ) -> None:
        has_replies = earlier is not None or any(folder.cassettes.iterdir())
        super().__init__(folder.path / REQUESTS, limits, routes, models, has_replies)
        self._run = folder
        self._earlier = earlier
        self._cassettes: dict[str, cassette.Appender] = {}
        # A reused reply answers a history that was written in the earlier run's forms.
        for model, forms in earlier.forms.items() if earlier else ():
            self._settle(model, forms)

    async def recorded(self, trial: str) -> Recorded:
        with self.writing():
            path = self._run.cassette_path(trial)
            own, self._cassettes[trial] = cassette.recover(path), cassette.Appender(path)
        strict = frozenset(model for model, forms in self.spending.forms.items() if SIGNED_COPIES in forms)
        return self._earlier.beside(trial, Recorded(own, strict)) if self._earlier else Recorded(own, strict)

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        # Once a line is lost no more are taken, since they may refer to it.
        if not (appender := self._cassettes.pop(trial, None)):
            raise Stopped
        with self.writing():
            appender.append(line)
        self._cassettes[trial] = appender
        if reused_from is not None:
            self._note(log.reused(reused_from))

    def end_trial(self, trial: str) -> None:
        self._cassettes.pop(trial, None)
        super().end_trial(trial)
