"""Playing one trial: a clean episode in each arm, and then its forks, all on one tape."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from abrun.analysis.symptoms import answered_well, answers_after_fault
from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.core.middleware import MiddlewareFailure
from abrun.errors import UsageError, describe
from abrun.experiment.doubts import Doubts, GateDoubts
from abrun.experiment.forks import Fork, faults_of, forks, make_injector
from abrun.experiment.instances import toolset_digest
from abrun.experiment.judge import Judge
from abrun.experiment.plan import Plan, PlannedTrial
from abrun.fixes.arms import ARMS, Arm
from abrun.models.base import Model
from abrun.models.failures import ProviderError
from abrun.players.base import EpisodeContext, Player, digest
from abrun.players.instance import TaskInstance
from abrun.players.loop import LoopPlayer
from abrun.record import lines
from abrun.record.tape import Recorder, Tape
from abrun.record.trials import Condition, Play, TrialRecord
from abrun.redaction import Redactor, redacting_errors
from abrun.settings import NO_FAULT
from abrun.spending.reservations import PlayAgain, Stopped
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

_SPECS = TypeAdapter(list[ToolSpec], config={"defer_build": True})
OnPlayed = Callable[[PlannedTrial, list[Play], Toolbox], None]
_MOST_QUESTIONS = 3


@dataclass(frozen=True)
class FinishedTrial:
    """A finished trial, with its secrets redacted."""

    record: TrialRecord
    line: bytes
    tools: list[ToolSpec]


class Worker:
    """Plays trials in this process. `workdir` is the folder that the experiment's commands were written for."""

    def __init__(
        self, plan: Plan, models: Mapping[str, Model], workdir: Path, redact: Redactor, concurrency: int = 1
    ) -> None:
        self.plan = plan
        self.on_played: OnPlayed | None = None
        """Called with a trial's clean episodes, and then with each fault's, as soon as every arm has played."""
        self._redact = redact
        self._models = models
        self._slots = asyncio.Semaphore(concurrency)
        self._side_by_side = concurrency > 1
        self._loop = LoopPlayer(models)
        self._judge = Judge(plan, models)
        self._programs: Player | None = None
        if plan.programs:
            from abrun.players.program.player import ProgramPlayer

            faults = [(fault.settings, fault.injector) for fault in plan.faults.values() if fault.injector]
            self._programs = ProgramPlayer(plan.experiment, list(plan.arms.values()), faults, workdir, models)

    async def open(self) -> None:
        for model in self._models.values():
            await model.open()
        if self._programs:
            await self._programs.open()

    async def close(self) -> None:
        if self._programs:
            await self._programs.close()
        for model in self._models.values():
            await model.close()

    def _player(self, arm: Arm) -> Player:
        return self._programs if self._programs and arm.agent else self._loop

    async def play(self, unit: PlannedTrial, ledger: Recorder) -> FinishedTrial:
        """Raises Stopped if the trial can't be finished now."""
        while True:
            with suppress(PlayAgain):
                return await self._play(unit, ledger)

    async def _play(self, unit: PlannedTrial, ledger: Recorder) -> FinishedTrial:
        trial = await self._begin(unit, ledger)
        # So that no arm always meets a cold cache, or always a warm one.
        arms = list(self.plan.arms)[:: 1 if unit.trial % 2 else -1]
        clean = Fork(NO_FAULT, self.plan.max_turns(trial.instance))
        plays = await self._in_each_arm(unit, trial, clean, arms)
        twins = sorted(plays[: len(arms)], key=lambda play: list(self.plan.arms).index(play.arm))
        faulted = list(forks(self.plan, unit, [play.episode for play in twins], trial.tools))
        plays += await self._all(self._in_each_arm(unit, trial, fork, arms) for fork in faulted)
        while unsettled := trial.doubts.forks():
            plays += await self._all(self._alone(trial, fork, arm) for fork, arm in unsettled)
            for play in plays:  # A placebo may have shown that a write is missing after all.
                await trial.question(play, self._judge)
        return trial.record(plays)

    async def repeat(self, record: TrialRecord, ledger: Recorder) -> FinishedTrial:
        """Play a recorded trial's episodes again, each with its recorded fault, target and turn cap."""
        trial = await self._begin(PlannedTrial(record.id, record.model, record.task, record.trial), ledger)
        plays = []
        for was in record.plays:
            plays.append(
                await trial.play(Fork(was.fault, was.max_turns, was.target, was.at, was.fresh_from), was.arm)
            )
            plays[-1].twin = was.twin
            for reading in was.episode.readings:
                await trial.ask(self._judge, plays[-1], reading.call)
        return trial.record(plays)

    async def _all(self, jobs: Iterable[Awaitable[list[Play]]]) -> list[Play]:
        # A fork that has to stop must not take with it the replies that the others are waiting for.
        outcomes = (
            await asyncio.gather(*jobs, return_exceptions=True)
            if self._side_by_side
            else [await job for job in jobs]
        )
        plays = []
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            plays += outcome
        return plays

    async def _alone(self, trial: "_TrialUnderWay", fork: Fork, arm: str) -> list[Play]:
        async with self._slots:
            play = await trial.play(fork, arm)
            trial.doubts.add(play, trial.specs)
            await trial.question(play, self._judge)
        return [play]

    async def _in_each_arm(
        self, unit: PlannedTrial, trial: "_TrialUnderWay", fork: Fork, arms: list[str]
    ) -> list[Play]:
        async with self._slots:
            plays = [await trial.play(fork, arm) for arm in arms]
            while placebo := trial.doubts.tie_breaker(trial.specs):
                plays.append(await trial.play(*placebo))
            for play in plays:
                trial.doubts.add(play, trial.specs)
                await trial.question(play, self._judge)
        if self.on_played:
            shown = [replace(play, episode=self._fit_to_print(play.episode)) for play in plays[: len(arms)]]
            for play in shown:
                play.episode.completed = trial.doubts.diagnosis(play.condition).completed
            self.on_played(unit, shown, trial.tools)
        return plays

    def _fit_to_print(self, episode: Episode) -> Episode:
        shown = copy(episode)
        shown.events, shown.reason = episode.events.copy(), self._redact(episode.reason)
        shown.end(episode.outcome, self._redact(episode.error))
        return shown

    async def _begin(self, unit: PlannedTrial, ledger: Recorder) -> "_TrialUnderWay":
        timeout = self.plan.experiment.request_timeout
        tape = Tape(unit.id, await ledger.recorded(unit.id), ledger, timeout, self._redact)
        return _TrialUnderWay(self.plan, unit, tape, self._player)


class _TrialUnderWay:
    def __init__(self, plan: Plan, unit: PlannedTrial, tape: Tape, player: Callable[[Arm], Player]) -> None:
        self.instance = plan.instance(unit.task, unit.trial)
        self._plan = plan
        self._unit = unit
        self._tape = tape
        self._player = player
        self._seen: dict[str, ToolSpec] = {}
        self._plays: dict[Condition, Play] = {}
        self._contexts: dict[Condition, EpisodeContext] = {}
        self.doubts = (Doubts if plan.experiment.margin is None else GateDoubts)(plan, unit, self._plays)

    @property
    def specs(self) -> dict[str, ToolSpec]:
        return {spec.name: spec for spec in self.tools}

    @property
    def tools(self) -> Toolbox:
        """A program's are those that its episodes have shown so far."""
        if isinstance(self.instance, TaskInstance):
            return self.instance.tools
        return Toolbox(self._seen.values(), self._plan.policy)

    async def play(self, fork: Fork, arm_label: str) -> Play:
        plan, unit, experiment = self._plan, self._unit, self._plan.experiment
        arm, faults = plan.arms.get(arm_label) or ARMS[arm_label], faults_of(plan, fork)
        model, settings = plan.model_for(arm, unit.model)
        play = Play(fork.label, arm_label, model, Episode(), fork.max_turns, fork.target, fork.at)
        play.user_model = (plan.user_model(self.instance, unit.model) or [None])[0]
        play.judge_model = (plan.judge_model(unit.model) or [None])[0]
        play.fresh_from, play.lasting = fork.fresh_from, len(faults) > 1 or any(f.lasting for f in faults)
        play.episode.checked = plan.is_checked(self.instance)
        twin = self._plays[play.condition.twin].episode if play.condition.twin in self._plays else Episode()
        scope_at = partial(play.scope_at, pairing=experiment.pairing, trial=unit.trial)
        context = EpisodeContext(
            tape=self._tape,
            episode=play.episode,
            condition=f"{fork.label}/{arm_label}",
            instance=self.instance,
            arm=arm,
            model=model,
            settings=settings,
            user_model=play.user_model,
            scope_at=scope_at,
            injectors=[partial(make_injector, plan, unit, fault, twin) for fault in faults],
            policy=plan.policy,
            max_turns=fork.max_turns,
            tool_timeout=experiment.tool_timeout,
            # A placebo needs a seed of its own, or a seeded model would give it its twin's replies again.
            seed=int(digest([experiment.seed, plan.draw(unit), scope_at(fork.fresh_from or 0)])[:7], 16),
        )
        with redacting_errors(self._tape.secrets):
            episode = await self._episode(context)
        if not episode.checked:
            episode.completed = answered_well(episode)
        self._seen = {spec.name: spec for spec in context.tools or ()} | self._seen
        self._plays[play.condition], self._contexts[play.condition] = play, context
        return play

    async def question(self, play: Play, judge: Judge) -> None:
        """Ask the judge whatever the episode's events leave open."""
        for _ in range(_MOST_QUESTIONS):
            call = self.doubts.question(play.condition)
            if call is None or not await self.ask(judge, play, call):
                return
            self.doubts.add(play, self.specs)

    async def ask(self, judge: Judge, play: Play, call: Call) -> bool:
        """Whether a reading was added. None is if there is no judge or the answer is blank."""
        before, answer = len(play.episode.readings), answers_after_fault(play.episode)[1]
        with redacting_errors(self._tape.secrets):
            await judge.read(self._contexts[play.condition], self._unit.model, answer, call)
        return len(play.episode.readings) > before

    def record(self, plays: list[Play]) -> FinishedTrial:
        unit, instance, specs = self._unit, self.instance, list(self.tools)
        toolset = instance.toolset if isinstance(instance, TaskInstance) else toolset_digest(specs)
        record = TrialRecord(unit.id, unit.model, unit.task, unit.trial, instance.name, toolset, plays)
        line, record = lines.encode(record, self._tape.secrets)
        if not isinstance(instance, TaskInstance):  # A task's are in the header from the start.
            specs = _SPECS.validate_python(self._tape.secrets.json(_SPECS.dump_python(specs, mode="json")))
        return FinishedTrial(record, line, specs)

    async def _episode(self, context: EpisodeContext) -> Episode:
        episode = context.episode
        try:
            await self._player(context.arm).play(context)
        except ProviderError as error:
            episode.end("context_full" if error.kind == "context" else "provider_error", str(error))
        except MiddlewareFailure as failure:
            # A fix that crashes has failed the task. Voiding the pair would hide that.
            episode.end("task_error" if isinstance(failure.layer, Injector) else "crashed", str(failure))
        except (Stopped, UsageError):
            raise
        except (Exception, SystemExit) as error:
            episode.end("task_error", describe(error))
            episode.completed = False
        return episode
