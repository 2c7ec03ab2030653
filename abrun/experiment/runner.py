"""Running the trials of a plan that its folder does not hold yet."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from abrun.analysis.episodes import summarise
from abrun.analysis.summary import with_figures
from abrun.analysis.trials import TrialSummary
from abrun.errors import UsageError
from abrun.experiment.estimate import Estimate
from abrun.experiment.interrupts import on_interrupt
from abrun.experiment.plan import Plan, PlannedTrial
from abrun.experiment.projection import Projector
from abrun.experiment.recorder import RunRecorder
from abrun.experiment.reuse import earlier_run
from abrun.experiment.schedule import Schedule
from abrun.experiment.worker import FinishedTrial, OnPlayed
from abrun.models.prices import retirement_warning
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.record.trials import CONTROL_FAULTS, Play, TrialRecord
from abrun.redaction import Redactor
from abrun.settings import NO_FAULT
from abrun.spending.ledger import OtherSpending
from abrun.spending.reservations import Stopped
from abrun.tools.spec import ToolSpec

_FAILED_TRIALS_IN_A_ROW = 8
_INTERRUPT_GRACE_SECONDS = 3.0
_INTERRUPTED = "Interrupted."
_REQUESTS_PER_EPISODE = 5
_SMALL_QUOTA = 20
"""Requests a day, as on Gemini's free tier."""


class Executor(Protocol):
    """Where trials are played: in this process, or on a cluster."""

    on_played: OnPlayed | None

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def play(self, unit: PlannedTrial, ledger: RunRecorder) -> FinishedTrial: ...


@dataclass(frozen=True)
class Progress:
    done: int
    planned: int
    requests: int
    finished: TrialSummary | None = None
    """The trial that has just finished, if that is the news."""
    played: tuple[PlannedTrial, list[Play]] | None = None
    """One fault's episodes in every arm, if they are the news. A cluster does not report these."""
    warning: str | None = None
    projection: Estimate | None = None
    """The whole run's, from its real clean episodes. The first comes before any fault, except on a cluster."""


OnProgress = Callable[[Progress], None]


class Runner:
    def __init__(
        self,
        plan: Plan,
        header: RunResult,
        folder: RunFolder,
        redact: Redactor,
        on_progress: OnProgress | None,
    ) -> None:
        self._plan = plan
        self._redact = redact
        self._header = header
        self._redact_header()
        self._folder = folder
        self._on_progress = on_progress
        self._schedule = Schedule(plan, self._header)
        self._projector = Projector(plan, header.design.routes)
        self._trials: list[TrialSummary] = []
        self._playing: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Event()
        """Set when a trial ends."""
        self._failure: Exception | None = None
        self._failed_in_a_row = 0
        self._requests_counted = 0
        self._replies_when_kept = 0

    async def run(self, executor: Executor, concurrency: int) -> RunResult:
        experiment, folder = self._plan.experiment, self._folder
        self._header.trials_played_again += folder.drop_void_trials()
        for record in folder.trials():
            self._count(record)
        earlier = earlier_run(folder, self._plan, self._header.design)
        folder.save(self._header)
        self._ledger = RunRecorder(
            folder, experiment, self._header.design.routes, self._plan.all_models(), earlier
        )
        if not self._plan.programs:  # A program may send many requests at once, and all must go.
            self._ledger.most_in_flight = concurrency
        if self._on_progress:
            executor.on_played = self._on_played
        self._ledger.on_warning = lambda warning: self._report(warning=warning)
        try:
            if not self._schedule.finished:
                for settings in self._plan.all_models().values():
                    if warning := retirement_warning(settings.name):
                        await self._ledger.warn(warning)
                await executor.open()
                with on_interrupt(self._interrupt):
                    await self._play_all(executor, concurrency)
        finally:
            await executor.close()
            self._ledger.close()
        return self._conclude(self._schedule.finished)

    async def _play_all(self, executor: Executor, concurrency: int) -> None:
        helpers = [asyncio.create_task(job) for job in (self._wind_down(), self._tick())]
        try:
            while self._playing or not (self._ledger.stop_reason or self._schedule.finished):
                width = 0 if self._ledger.stop_reason else self._width(concurrency)
                while len(self._playing) < width and (unit := self._schedule.take()):
                    task = asyncio.create_task(self._play(executor, unit))
                    task.add_done_callback(self._retire)
                    self._playing.add(task)
                self._ended.clear()
                with suppress(TimeoutError):  # The width can grow with any reply, so poll.
                    async with asyncio.timeout(0.02 if width < concurrency else 0.5):
                        await self._ended.wait()
        finally:
            for task in (*self._playing, *helpers):
                task.cancel()
            await asyncio.gather(*self._playing, *helpers, return_exceptions=True)

    def _width(self, concurrency: int) -> int:
        """How many trials to play at once. A small cap or quota spread over many trials would finish none."""
        experiment, ledger, spent = self._plan.experiment, self._ledger, self._ledger.spending
        requests = _REQUESTS_PER_EPISODE * (len(self._plan.faults) + len(self._plan.arms))
        each = max(1, self._requests_counted / len(self._trials) if self._trials else requests)
        widths: list[float] = [concurrency]
        replies = ledger.replies + len(spent.reused)
        # The quota is unknown, so start narrow in case it is small. Widen once it could finish no further trial.
        has_room = not self._replies_when_kept or self._replies_when_kept + each <= _SMALL_QUOTA
        if experiment.concurrency is None and replies < _SMALL_QUOTA and has_room:
            # A second trial shows whether a request that keeps failing is alone in that.
            widths.append(max((_SMALL_QUOTA - replies) / each, 2 if ledger.troubled else 1))
        if experiment.max_requests is not None:
            widths.append((experiment.max_requests - spent.requests) / each)
        if experiment.max_cost is not None and (spent.paid or not ledger.replies):
            cost = each * spent.paid / max(1, spent.requests - spent.unsettled)
            widths.append((experiment.max_cost - spent.paid) / cost if cost else 1)
        return max(1, int(min(widths)))

    async def _play(self, executor: Executor, unit: PlannedTrial) -> None:
        try:
            played = await executor.play(unit, self._ledger)
            # A cluster shows a trial's clean episodes only now.
            self._project(unit, played.record.plays, played.tools, OtherSpending())
            self._keep(played)
            self._replies_when_kept = self._ledger.replies
        except Stopped as stop:
            self._ledger.stop(str(stop))
        except asyncio.CancelledError:
            # Unless the run is stopping already, it would wait for this trial for ever.
            self._ledger.stop(f"Code that the experiment runs cancelled {unit.id}.")
            raise
        except Exception as error:
            self._fail(error)
        finally:
            self._ledger.end_trial(unit.id)

    def _retire(self, task: asyncio.Task[None]) -> None:
        self._playing.discard(task)
        self._ended.set()

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._ledger.stop(str(error) if isinstance(error, UsageError) else "abrun failed.")

    def _keep(self, played: FinishedTrial) -> None:
        record, toolsets = played.record, self._header.design.toolsets
        with self._ledger.writing():
            if record.toolset not in toolsets:  # An agent's tools are first seen on the wire.
                toolsets[record.toolset] = played.tools
                self._redact_header()
                self._folder.save(self._header)
            self._folder.append(played.line)
        self._report(finished=self._count(record))
        self._failed_in_a_row = self._failed_in_a_row + 1 if record.void else 0
        if self._failed_in_a_row >= _FAILED_TRIALS_IN_A_ROW:
            cause = next(play.episode.error for play in record.plays if play.episode.error)
            self._ledger.stop(
                f"{self._failed_in_a_row} trials in a row failed outside the arms. The last: {cause}"
            )

    def _redact_header(self) -> None:
        """Done more than once, since a program's requests can show that a word in its command is a key."""
        self._header = self._redact.model(self._header).model_copy(update={"path": self._header.path})

    def _count(self, record: TrialRecord) -> TrialSummary:
        summary = summarise(record, self._header)
        self._trials.append(summary)
        self._schedule.add(summary)
        episodes = (play.episode for play in record.plays if play.fault not in CONTROL_FAULTS)
        turns = (
            turn
            for episode in episodes
            for turn in (*episode.turns, *episode.user_turns, *episode.judge_turns)
        )
        self._requests_counted += len({turn.request for turn in turns})
        return summary

    def _on_played(self, unit: PlannedTrial, plays: list[Play], tools: Iterable[ToolSpec]) -> None:
        self._report(played=(unit, plays))
        self._project(unit, plays, tools, self._ledger.others[unit.id])

    def _project(
        self, unit: PlannedTrial, plays: list[Play], tools: Iterable[ToolSpec], others: OtherSpending
    ) -> None:
        clean = [play.episode for play in plays if play.fault == NO_FAULT]
        if self._on_progress and (projection := self._projector.add(unit, clean, tools, others)):
            projection.writes = {self._redact(tool): times for tool, times in projection.writes.items()}
            self._report(projection=projection)

    def _report(self, **news: Any) -> None:
        if self._on_progress:
            done, requests = len(self._trials), self._ledger.spending.requests
            with suppress(OSError):  # The terminal has been closed.
                self._on_progress(Progress(done, self._schedule.planned, requests, **news))

    async def _tick(self) -> None:
        try:
            while self._on_progress:
                self._report()
                await asyncio.sleep(0.5)
        except Exception as error:
            self._fail(error)

    async def _wind_down(self) -> None:
        """After a stop, replies in flight are still saved. Then whatever waits to retry is cut short."""
        await self._ledger.stopping.wait()
        await self._ledger.drained()
        await asyncio.sleep(2)
        self._cancel()

    def _interrupt(self) -> None:
        again = self._ledger.stop_reason == _INTERRUPTED
        self._ledger.stop(_INTERRUPTED)
        asyncio.get_running_loop().call_later(0 if again else _INTERRUPT_GRACE_SECONDS, self._cancel)

    def _cancel(self) -> None:
        for task in self._playing:
            if not task.cancelling():
                task.cancel()

    def _conclude(self, finished: bool) -> RunResult:
        reason = None if finished else self._redact(self._ledger.stop_reason or "")
        if self._failure and not isinstance(self._failure, UsageError):
            raise self._failure
        if reason and self._ledger.misconfigured and not any(self._folder.cassettes.iterdir()):
            raise UsageError(reason)
        self._redact_header()
        ended = {"state": "finished" if finished else "stopped", "stop_reason": reason}
        result = with_figures(self._header.model_copy(update=ended), self._folder, self._trials)
        try:
            self._folder.save(result)
        except OSError as error:
            result.state, result.stop_reason = (
                "stopped",
                f"Can't write in {self._folder.path}: {error.strerror}.",
            )
        if self._failure:
            raise self._failure
        return result
