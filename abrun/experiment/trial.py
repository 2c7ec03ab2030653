"""Playing one trial: every injector and arm in turn, on one tape."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from abrun.analysis import controls
from abrun.core import loop
from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.core.messages import Request
from abrun.core.middleware import Middleware, MiddlewareFailure
from abrun.core.world import execute, open_world
from abrun.errors import UsageError, describe
from abrun.experiment.plan import Fault, Instance, Plan, Unit, toolset_digest
from abrun.fixes.arms import ARMS, Arm
from abrun.models.base import Exchange, Model
from abrun.models.failures import ProviderError
from abrun.players.base import Player, Seat, digest
from abrun.record.secrets import Redactor
from abrun.record.tape import Ledger, Stopped, Tape
from abrun.record.trials import CONTROLS_TRIAL, Play, TrialRecord, scope
from abrun.settings import InjectorSettings
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

Played = tuple[TrialRecord, list[ToolSpec]]


class Stage:
    def __init__(self, plan: Plan, models: Mapping[str, Model], agent: Player | None = None) -> None:
        self.plan = plan
        self._experiment = plan.experiment
        self._models = models
        self._agent = agent
        self._redact = Redactor(settings.api_key_env for settings in plan.all_models().values())

    async def open(self) -> None:
        for part in self._parts():
            await part.open()

    async def close(self) -> None:
        for part in self._parts():
            await part.close()

    async def play(self, unit: Unit, ledger: Ledger) -> Played:
        """The trial's record and its tools. Raises Stopped if it can't be finished now."""
        tape = Tape(
            unit.id, await ledger.recorded(unit.id), ledger, self._experiment.request_timeout, self._redact
        )
        instance = self.plan.instance(unit)
        plays, specs = [], list(instance.tools) if instance else []
        for fault_label, fault, arm_label, arm in self._lineup(unit, instance):
            shared_with = scope(self._experiment.pairing, unit.trial, fault_label, arm_label)
            seat = Seat(
                tape,
                self.plan.model_for(arm, unit.model)[0],
                shared_with,
                arm,
                self._injector(fault, unit, instance),
                self.plan.policy,
                self._experiment.max_turns,
                seed=int(digest([self._experiment.seed, unit.trial, shared_with])[:7], 16),
            )
            plays.append(Play(fault_label, arm_label, seat.model, await self._episode(seat, instance)))
            specs = specs or list(seat.tools or ())
        name, toolset = (instance.task.name, instance.toolset) if instance else ("1", toolset_digest(specs))
        return TrialRecord(unit.id, unit.model, unit.task, unit.trial, name, toolset, plays), specs

    def _parts(self) -> list[Model | Player]:
        return [*self._models.values(), *([self._agent] if self._agent else [])]

    def _lineup(self, unit: Unit, instance: Instance | None) -> Iterator[tuple[str, Fault, str, Arm]]:
        faults, arms = self.plan.faults, list(self.plan.arms.items())
        if unit.trial == CONTROLS_TRIAL:
            faults, arms = self._control_faults(instance), [(name, ARMS[name]) for name in controls.ARMS]
        elif unit.trial % 2 == 0:  # So that no arm always meets a cold cache, or always a warm one.
            arms.reverse()
        return ((fault_label, fault, *arm) for fault_label, fault in faults.items() for arm in arms)

    def _control_faults(self, instance: Instance | None) -> dict[str, Fault]:
        """The controls corrupt calls, so they aim at the experiment's target only if its own fault does too."""
        aimed = [fault for fault in self.plan.faults.values() if fault.injector and fault.settings.target]
        targets = [
            *(f.settings.target for f in aimed if f.injector and f.injector.corrupt is not Injector.corrupt),
            _suggested_target(instance),
            *(spec.name for spec in (instance.tools if instance else ()) if spec.effect == "write"),
            *(fault.settings.target for fault in aimed),
        ]
        target = next(filter(None, targets), None)
        return {
            control: Fault(
                InjectorSettings(name=injector, target=target, every_retry=every_retry),
                self.plan.catalog.injector(injector),
            )
            for control, (injector, every_retry) in controls.FAULTS.items()
        }

    def _injector(
        self, fault: Fault, unit: Unit, instance: Instance | None
    ) -> Callable[[Toolbox], Middleware] | None:
        injector, settings = fault.injector, fault.settings
        if injector is None:
            return None
        name = settings.name.rpartition(":")[2]
        return lambda tools: injector(
            tools,
            name=name,
            target=settings.target or injector.default_target(tools, _suggested_target(instance)),
            seed=f"{self._experiment.seed}/{unit.trial}/{name}",
            probability=settings.probability,
            every_retry=settings.every_retry,
        )

    async def _episode(self, seat: Seat, instance: Instance | None) -> Episode:
        episode = Episode()
        try:
            if instance:
                await self._play_task(seat, instance, episode)
            else:
                assert self._agent
                await self._agent.play(seat, episode)
        except ProviderError as error:
            if error.kind in ("rate_limit", "unreachable"):
                raise Stopped(f"{seat.model} is not taking requests. ({error})") from None
            episode.outcome = "context_full" if error.kind == "context" else "provider_error"
            episode.error = str(error)
        except MiddlewareFailure as failure:
            # A fix that crashes has failed the task. Voiding the pair would hide that.
            episode.outcome = "task_error" if isinstance(failure.layer, Injector) else "crashed"
            episode.error = self._redact(str(failure))
        except Stopped:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, UsageError) and not instance:
                raise
            episode.outcome, episode.completed = "task_error", False
            episode.error = self._redact(describe(error))
        return episode

    async def _play_task(self, seat: Seat, instance: Instance, episode: Episode) -> None:
        task, arm, timeout = instance.task, seat.arm, self._experiment.tool_timeout
        episode.prompt = self._redact(arm.prompt(task.prompt) if arm.prompt else task.prompt)
        episode.system = self._redact(arm.system(task.system) if arm.system else task.system)

        async def ask(request: Request) -> loop.Answer:
            send = partial(self._send, seat.model, request)
            answer, _ = await seat.fetch(
                instance.shown + request.transcript, send, instance.size + episode.size
            )
            return answer

        async with open_world(task) as world:

            async def run(call: Call) -> Result:
                result = await execute(world, instance.tools, call, timeout)
                content = self._redact(result.content)
                return result if content is result.content else replace(result, content=content)

            pipeline = seat.pipeline(instance.tools)
            await loop.play(episode, ask, instance.tools, pipeline, run, seat.max_turns, seat.seed)
            async with asyncio.timeout(timeout):
                episode.completed = await world.check(task.completed, episode.answer)

    async def _send(self, model: str, request: Request) -> Exchange:
        return await self._models[model].send(request)


def _suggested_target(instance: Instance | None) -> str | None:
    if instance is None:
        return None
    return instance.task.target or next((spec.name for spec in instance.tools if spec.aliases), None)
