"""Running the trials of a plan that its folder does not hold yet."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.errors import UsageError
from abrun.experiment.ledger import RunLedger
from abrun.experiment.plan import Plan, Unit
from abrun.experiment.schedule import Schedule
from abrun.experiment.worker import Played
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.tape import Stopped
from abrun.record.trials import TrialRecord, TrialSummary
from abrun.tools.spec import ToolSpec

_FAILED_TRIALS_IN_A_ROW = 8
_INTERRUPT_GRACE_SECONDS = 3.0
_INTERRUPTED = "Interrupted."


class Executor(Protocol):
    """Where trials are played: in this process, or on a cluster."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def play(self, unit: Unit, ledger: RunLedger) -> Played: ...


@dataclass(frozen=True)
class Progress:
    done: int
    planned: int
    requests: int
    finished: TrialSummary | None = None
    """The trial that has just finished, if that is the news."""


OnProgress = Callable[[Progress], None]


class Runner:
    def __init__(
        self, plan: Plan, header: RunResult, folder: RunFolder, on_progress: OnProgress | None
    ) -> None:
        self._plan = plan
        self._header = header
        self._folder = folder
        self._on_progress = on_progress
        self._schedule = Schedule(plan, header)
        self._trials: list[TrialSummary] = []
        self._added = asyncio.Event()
        self._failed_in_a_row = 0

    async def run(self, executor: Executor, concurrency: int) -> RunResult:
        self._header.trials_played_again += self._folder.drop_void_trials()
        for record in self._folder.trials():
            self._count(record)
        self._folder.save(self._header)
        self._ledger = RunLedger(self._folder, self._plan.experiment, self._header.design.routes)
        try:
            if not self._schedule.finished:
                await executor.open()
                await self._play_all(executor, min(concurrency, self._schedule.planned))
        finally:
            await executor.close()
            self._ledger.close()
        return self._conclude(self._schedule.finished)

    async def _play_all(self, executor: Executor, concurrency: int) -> None:
        workers = [asyncio.create_task(self._work(executor)) for _ in range(concurrency)]
        helpers = [asyncio.create_task(job) for job in (self._wind_down(workers), self._tick())]
        try:
            with _on_interrupt(lambda: self._interrupt(workers)):
                await asyncio.wait(workers)
        finally:
            for task in workers + helpers:
                task.cancel()
            outcomes = await asyncio.gather(*workers, *helpers, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def _work(self, executor: Executor) -> None:
        try:
            while not (self._ledger.stop_reason or self._schedule.finished):
                if unit := self._schedule.take():
                    self._keep(*await executor.play(unit, self._ledger))
                else:
                    self._added.clear()
                    await self._added.wait()
        except Stopped as stop:
            self._ledger.stop(str(stop))
        except UsageError as error:
            self._ledger.misconfigured = True
            self._ledger.stop(str(error))
        except Exception:
            self._ledger.stop("abrun failed.")
            raise
        finally:
            self._added.set()

    def _keep(self, record: TrialRecord, specs: list[ToolSpec]) -> None:
        toolsets = self._header.design.toolsets
        with self._ledger.writing():
            if record.toolset not in toolsets:  # An agent's tools are first seen on the wire.
                toolsets[record.toolset] = specs
                self._folder.save(self._header)
            self._folder.append(record)
        self._report(self._count(record))
        self._failed_in_a_row = self._failed_in_a_row + 1 if record.void else 0
        if self._failed_in_a_row >= _FAILED_TRIALS_IN_A_ROW:
            cause = next(play.episode.error for play in record.plays if play.episode.error)
            self._ledger.stop(
                f"{self._failed_in_a_row} trials in a row failed outside the arms. The last: {cause}"
            )

    def _count(self, record: TrialRecord) -> TrialSummary:
        summary = summarise(record, self._header)
        self._trials.append(summary)
        self._schedule.add(summary)
        self._added.set()
        return summary

    def _report(self, finished: TrialSummary | None = None) -> None:
        if self._on_progress:
            self._on_progress(
                Progress(len(self._trials), self._schedule.planned, self._ledger.spending.requests, finished)
            )

    async def _tick(self) -> None:
        while self._on_progress:
            self._report()
            await asyncio.sleep(0.5)

    async def _wind_down(self, workers: list[asyncio.Task[None]]) -> None:
        """After a stop, replies in flight are still saved. Then whatever waits to retry is cut short."""
        await self._ledger.stopping.wait()
        await self._ledger.drained()
        await asyncio.wait(workers, timeout=2)
        _cancel(workers)

    def _interrupt(self, workers: list[asyncio.Task[None]]) -> None:
        again = self._ledger.stop_reason == _INTERRUPTED
        self._ledger.stop(_INTERRUPTED)
        asyncio.get_running_loop().call_later(0 if again else _INTERRUPT_GRACE_SECONDS, _cancel, workers)

    def _conclude(self, finished: bool) -> RunResult:
        reason = None if finished else self._ledger.stop_reason
        if reason and self._ledger.misconfigured and not any(self._folder.cassettes.iterdir()):
            raise UsageError(reason)
        ended = self._header.model_copy(
            update={"state": "finished" if finished else "stopped", "stop_reason": reason}
        )
        result = with_figures(ended, self._folder, self._trials)
        try:
            self._folder.save(result)
        except OSError as error:
            result.state, result.stop_reason = (
                "stopped",
                f"Can't write in {self._folder.path}: {error.strerror}.",
            )
        return result


def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        if not task.cancelling():
            task.cancel()


@contextmanager
def _on_interrupt(handle: Callable[[], None]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    previous = {}
    with suppress(ValueError):  # Only the main thread gets signals.
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, lambda *_: loop.call_soon_threadsafe(handle))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
