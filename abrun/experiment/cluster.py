"""Trials on a Dask cluster.

Workers play; this process keeps the one ledger and the run's folder. A worker asks it before each
request and hands it each reply, through the scheduler's queues, so caps and resume work as on one machine.
"""

import asyncio
import logging
import pickle
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from itertools import count
from typing import Any

from distributed import Client, KilledWorker, Queue, get_client
from distributed.client import ClosedClientError, FutureCancelledError

from abrun.errors import UsageError
from abrun.experiment.plan import PlannedTrial
from abrun.experiment.recorder import RunRecorder
from abrun.experiment.worker import FinishedTrial, OnPlayed, Worker
from abrun.spending.reservations import Reservation, Stopped

_CONNECT_SECONDS = 10
_HEARTBEAT_SECONDS = 2
_SILENCE_SECONDS = 15
_SCHEDULER_LOST = (
    "The cluster's scheduler no longer answers. Start it again and resume, with or without --cluster."
)
# Dask logs a traceback for each attempt to reach a lost scheduler. The run's stop reason says it once.
_DASK_LOG = logging.getLogger("distributed.client")


@dataclass(frozen=True)
class _Job:
    name: str
    make_worker: Callable[[], Awaitable[Worker]]
    sources: dict[str, str]


class Cluster:
    def __init__(
        self, address: str, make_worker: Callable[[], Awaitable[Worker]], sources: dict[str, str]
    ) -> None:
        self.on_played: OnPlayed | None = None
        self._address = address
        self._job = _Job(f"abrun-{uuid.uuid4().hex}", make_worker, sources)
        self._client: Any = None
        self._background: list[asyncio.Task[Any]] = []
        self._outboxes: dict[str, Any] = {}
        self._calls: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._senders: dict[str, str] = {}
        """For each trial under way, the worker that plays it."""

    async def open(self) -> None:
        _DASK_LOG.addFilter(self._drop_log_record)
        try:
            self._client = await Client(
                self._address, asynchronous=True, timeout=_CONNECT_SECONDS, set_as_default=False
            )
            await self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise UsageError(f"No Dask scheduler with a worker answers at {self._address}: {error}") from None

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        with suppress(OSError):
            if self._client:
                await asyncio.wait_for(self._client.close(), _HEARTBEAT_SECONDS)
        _DASK_LOG.removeFilter(self._drop_log_record)

    async def play(self, unit: PlannedTrial, ledger: RunRecorder) -> FinishedTrial:
        if not self._background:
            self._background = [
                asyncio.create_task(job) for job in (self._watch(ledger), self._serve(ledger))
            ]
        watching, playing = self._background[0], asyncio.create_task(self._submit(unit))
        try:
            await asyncio.wait([watching, playing], return_when=asyncio.FIRST_COMPLETED)
            if not playing.done():
                raise Stopped(watching.result())
            return playing.result()
        finally:
            playing.cancel()
            self._forget(unit.id, ledger)

    async def _submit(self, unit: PlannedTrial) -> FinishedTrial:
        try:
            played: FinishedTrial = await self._client.submit(
                _play, self._job, unit, key=f"{self._job.name}-{unit.id}"
            )
        except KilledWorker:
            raise Stopped(f"Workers keep dying on {unit.id}.") from None
        except (OSError, FutureCancelledError, ClosedClientError):
            raise Stopped(_SCHEDULER_LOST) from None
        return played

    async def _serve(self, ledger: RunRecorder) -> None:
        inbox = await Queue(self._job.name, self._client)
        while True:
            sender, number, trial, method, arguments, keywords = pickle.loads(await inbox.get())
            if sender not in self._outboxes:
                self._outboxes[sender] = await Queue(sender, self._client)
            if method == "recorded":  # A trial starts, perhaps again because its worker died.
                self._forget(trial, ledger)
                self._senders[trial] = sender
            call = partial(getattr(ledger, method), *arguments, **keywords)
            task = asyncio.create_task(self._answer(sender, number, trial, call))
            task.add_done_callback(self._calls[trial].discard)
            self._calls[trial].add(task)

    async def _answer(self, sender: str, number: int, trial: str, call: Callable[[], object]) -> None:
        value: object = Stopped("A worker that was given up for dead came back.")
        try:
            if self._senders.get(trial) == sender:
                value = await value if isawaitable(value := call()) else value
        except (Stopped, UsageError) as error:
            value = error
        with suppress(OSError):  # `play` reports a lost cluster.
            await self._outboxes[sender].put(pickle.dumps((number, value)))

    async def _watch(self, ledger: RunRecorder) -> str:
        """Tell the workers that the run is alive, until the cluster can't go on. Returns why not."""
        last_had_workers = time.monotonic()
        while time.monotonic() - last_had_workers < _SILENCE_SECONDS:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    for outbox in list(self._outboxes.values()):
                        await outbox.put(pickle.dumps((None, None)))
                    workers = await self._client.nthreads()
            except (OSError, RuntimeError, AttributeError):  # A client that has given up has no scheduler.
                return _SCHEDULER_LOST
            if workers:
                last_had_workers = time.monotonic()
            else:
                await ledger.warn(f"The cluster has no worker. The run waits {_SILENCE_SECONDS} s for one.")
        return "The cluster has no worker left. Start one and resume, with or without --cluster."

    def _drop_log_record(self, record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    def _forget(self, trial: str, ledger: RunRecorder) -> None:
        for call in self._calls.pop(trial, ()):
            call.cancel()
        self._senders.pop(trial, None)
        ledger.end_trial(trial)


class _Link:
    """A worker's side of one run: a worker that its trials share, and the line to the ledger."""

    def __init__(self, name: str, worker: Worker, outbox: Any, inbox: Any) -> None:
        self.worker = worker
        self._outbox = outbox
        self._inbox = inbox
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._listening = asyncio.create_task(self._listen(name))

    async def call(self, trial: str, method: str, *arguments: object, **keywords: object) -> Any:
        number = next(self._numbers)
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        await self._outbox.put(pickle.dumps((self._inbox.name, number, trial, method, arguments, keywords)))
        await asyncio.wait([answer, self._listening], return_when=asyncio.FIRST_COMPLETED)
        value = answer.result() if answer.done() else Stopped("A worker lost touch with the run.")
        if isinstance(value, Exception):
            raise value
        return value

    async def _listen(self, name: str) -> None:
        """Silence means that the run has ended or was killed. Either way the worker lets go of it."""
        with suppress(OSError):
            while True:
                number, value = pickle.loads(await self._inbox.get(timeout=_SILENCE_SECONDS))
                if number in self._waiting:
                    self._waiting.pop(number).set_result(value)
        del _links[name]
        await self.worker.close()


@dataclass
class _RemoteRecorder:
    """Passes each call to the run's own recorder."""

    link: _Link
    trial: str
    offline: bool = False
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    _told: list[asyncio.Task[Any]] = field(default_factory=list)

    def __getattr__(self, method: str) -> Any:
        return partial(self.link.call, self.trial, method)

    async def keep(self, trial: str, line: bytes, reused_from: float | None) -> None:
        async with self._writing:  # Forks that run side by side must not change the order of the lines.
            await self.link.call(trial, "keep", trial, line, reused_from)

    def abandon(self, reservation: Reservation) -> None:
        self._told.append(asyncio.create_task(self.link.call(self.trial, "abandon", reservation)))


_links: dict[str, asyncio.Task[_Link]] = {}


async def _play(job: _Job, unit: PlannedTrial) -> FinishedTrial:
    if job.name not in _links:
        _links[job.name] = asyncio.create_task(_join(job))
    link = await asyncio.shield(_links[job.name])
    return await link.worker.play(unit, _RemoteRecorder(link, unit.id))


async def _join(job: _Job) -> _Link:
    try:
        worker = await job.make_worker()
    except UsageError as error:
        raise UsageError(f"On a worker: {error}") from None
    if differing := [name for name, sha in worker.plan.sources().items() if job.sources.get(name) != sha]:
        raise UsageError(f"A worker's copy of the experiment differs from this one: {', '.join(differing)}.")
    await worker.open()
    client = get_client()
    return _Link(job.name, worker, await Queue(job.name, client), await Queue(client=client))
