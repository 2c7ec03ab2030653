"""An experiment with its names resolved and checked, before any money is spent."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from abrun import __version__
from abrun.core.injector import Injector
from abrun.core.task import Task
from abrun.core.world import open_world
from abrun.errors import UsageError, describe, unknown
from abrun.experiment.catalog import FROM_PYTHON, Catalog, label
from abrun.fixes.arms import Arm
from abrun.models.base import ModelSettings
from abrun.models.routes import checked_url
from abrun.players.base import digest, shown_digest
from abrun.record.secrets import Redactor
from abrun.record.trials import CONTROLS_TRIAL
from abrun.settings import Experiment, InjectorSettings, Limits, labels
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox

AGENT_TASK = "agent"
SETTINGS = "the settings"


@dataclass(frozen=True)
class Instance:
    task: Task[Any]
    tools: Toolbox
    toolset: str
    shown: str
    size: int
    """The bytes that the tools add to every request."""


@dataclass(frozen=True)
class Fault:
    settings: InjectorSettings
    injector: type[Injector] | None


@dataclass(frozen=True, slots=True)
class Unit:
    """One trial of one model on one task: the unit of work, of sharing and of recording."""

    id: str
    model: str
    task: str
    trial: int


@dataclass
class Plan:
    experiment: Experiment
    catalog: Catalog
    models: dict[str, ModelSettings]
    tasks: dict[str, list[Instance]]
    """With an agent, one task with no instance: the program brings its own."""
    faults: dict[str, Fault]
    arms: dict[str, Arm]
    policy: Policy | None

    def units(self) -> Iterator[Unit]:
        """Trial by trial across the matrix, so that a run that stops early has covered all of it."""
        trials = [
            *range(1, self.experiment.trials + 1),
            *([CONTROLS_TRIAL] if self.experiment.controls else []),
        ]
        for trial in trials:
            for m, model in enumerate(self.models, 1):
                for t, task in enumerate(self.tasks, 1):
                    cell = f"m{m}-t{t}-" if len(self.models) * len(self.tasks) > 1 else ""
                    yield Unit(cell + (f"trial-{trial:04}" if trial else "controls"), model, task, trial)

    def instance(self, unit: Unit) -> Instance | None:
        instances = self.tasks[unit.task]
        return instances[max(unit.trial - 1, 0) % len(instances)] if instances else None

    def model_for(self, arm: Arm, model: str) -> tuple[str, ModelSettings]:
        """The label and settings of the model that plays `arm` in `model`'s trials."""
        usual = self.models[model]
        if arm.model is None or arm.model == usual.name:
            return model, usual
        own = arm.model
        if isinstance(own, str):
            same_provider = _provider(own) == _provider(usual.name)
            own = (
                usual.model_copy(update={"name": own, "price": None})
                if same_provider
                else ModelSettings(name=own)
            )
        return f"{own.name} ({arm.name})" + (f" for {model}" if len(self.models) > 1 else ""), own

    def all_models(self) -> dict[str, ModelSettings]:
        own = (self.model_for(arm, model) for model in self.models for arm in self.arms.values())
        return self.models | dict(own)

    def toolsets(self) -> dict[str, list[ToolSpec]]:
        return {each.toolset: list(each.tools) for instances in self.tasks.values() for each in instances}

    def sources(self) -> dict[str, str]:
        prompts = [
            (i.task.system, i.task.prompt, i.toolset) for instances in self.tasks.values() for i in instances
        ]
        return {
            "abrun's version": __version__,
            SETTINGS: settings_digest(self.experiment),
            "the prompts or tools": digest(prompts),
            **self.catalog.code.sources,
        }


async def make_plan(experiment: Experiment, catalog: Catalog) -> Plan:
    for settings in experiment.models:
        if settings.base_url:
            checked_url(settings.base_url)
    arms = [catalog.arm(reference) for reference in experiment.arms]
    faults = [Fault(settings, catalog.injector(settings.name)) for settings in experiment.injectors]
    policy = catalog.policy(experiment.policy)
    tasks: dict[str, list[Instance]] = {AGENT_TASK: []}
    if not experiment.agent:
        instances = [
            await _instances(catalog.instances(name), policy, experiment) for name in experiment.tasks
        ]
        tasks = dict(zip(labels([label(name) for name in experiment.tasks]), instances, strict=True))
        _check_targets(faults, tasks)
        if policy:  # A misspelt rule would deny nothing.
            Toolbox(
                {spec.name: spec for each in instances for i in each for spec in i.tools}.values(), policy
            ).check_policy()
    return Plan(
        experiment,
        catalog,
        dict(
            zip(labels([_model_label(model) for model in experiment.models]), experiment.models, strict=True)
        ),
        tasks,
        dict(zip(labels([_fault_label(fault.settings, faults) for fault in faults]), faults, strict=True)),
        dict(zip(labels([arm.name for arm in arms]), arms, strict=True)),
        policy,
    )


def settings_digest(experiment: Experiment) -> str:
    return digest(experiment.model_dump(mode="json", exclude=set(Limits.model_fields), exclude_defaults=True))


def toolset_digest(specs: Sequence[ToolSpec]) -> str:
    return digest([asdict(spec) for spec in specs])[:16]


async def _instances(tasks: list[Task[Any]], policy: Policy | None, experiment: Experiment) -> list[Instance]:
    specs_by_world: dict[int, Sequence[ToolSpec]] = {}
    alike: dict[tuple[object, ...], Instance] = {}
    instances = []
    for task in tasks:
        if id(task.world) not in specs_by_world:
            specs_by_world[id(task.world)] = await _specs(task, experiment.tool_timeout)
        specs = specs_by_world[id(task.world)]
        assert task.policy is None or isinstance(task.policy, Policy)
        kind = (*map(id, specs), task.policy and task.policy.model_dump_json())
        if kind not in alike:  # Instances with the same tools share their compiled schemas.
            Toolbox(specs, task.policy).check_policy()
            tools = Toolbox(specs, task.policy | policy if task.policy and policy else task.policy or policy)
            shown = str([spec.to_openai() for spec in tools])
            if Redactor(model.api_key_env for model in experiment.models)(shown) != shown:
                raise UsageError(
                    "A tool's description or default holds a key, which would be sent and recorded."
                )
            size = len(shown.encode())
            alike[kind] = Instance(task, tools, toolset_digest(list(tools)), shown_digest(tools), size)
        first = alike[kind]
        instances.append(Instance(task, first.tools, first.toolset, first.shown, first.size))
    return instances


async def _specs(task: Task[Any], timeout: float) -> Sequence[ToolSpec]:
    try:
        async with asyncio.timeout(max(timeout, 60)), open_world(task) as world:
            return world.specs
    except Exception as error:
        raise UsageError(f"The task's world could not be set up: {describe(error)}") from None


def _check_targets(faults: list[Fault], tasks: dict[str, list[Instance]]) -> None:
    for name, instances in tasks.items():
        tools = {spec.name: spec for instance in instances for spec in instance.tools}
        for target in [
            *(fault.settings.target for fault in faults),
            *(each.task.target for each in instances),
        ]:
            if target is not None and target not in tools:
                raise unknown(f"target in task {name}:", target, tools)


def _model_label(model: ModelSettings) -> str:
    """Without the folders of a user's own model file, which are no one else's business."""
    return (
        f"local/{model.name.rpartition('/')[2]}"
        if model.name.startswith("local/")
        else model.name.removeprefix(FROM_PYTHON)
    )


def _fault_label(settings: InjectorSettings, faults: list[Fault]) -> str:
    twice = sum(fault.settings.name == settings.name for fault in faults) > 1
    return label(settings.name) + (f"@{settings.target}" if twice and settings.target else "")


def _provider(name: str) -> str:
    return name.partition("/")[0] if "/" in name else name.partition("-")[0]
