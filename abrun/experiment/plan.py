"""An experiment with its names resolved: what each trial plays, with which model, and for how long."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from abrun import __version__
from abrun.analysis.writes import Variation
from abrun.core.injector import Injector
from abrun.core.user import SimulatedUser
from abrun.errors import UsageError
from abrun.experiment.catalog import Catalog
from abrun.fixes.arms import Arm
from abrun.models.settings import ModelSettings
from abrun.players.base import digest
from abrun.players.instance import Instance, TaskInstance
from abrun.record.results import Design
from abrun.record.store import trial_id
from abrun.record.trials import Condition
from abrun.references import label, names_a_function, plain
from abrun.settings import (
    DEFAULT_MAX_TURNS,
    HEADROOM,
    NO_JUDGE,
    PROGRAMS_MODEL,
    Experiment,
    InjectorSettings,
    Limits,
)
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec

if TYPE_CHECKING:
    from abrun.experiment.old_version import OldVersion

SETTINGS = "the settings"
_RUNAWAY_TURNS = 1000
"""A program has its own idea of how long it may go on. This only ends one that has none."""


@dataclass(frozen=True)
class Fault:
    settings: InjectorSettings
    injector: type[Injector] | None

    @property
    def lasting(self) -> bool:
        return bool(self.injector and (self.injector.lasting or self.settings.every_retry))

    def fits(self, tool: ToolSpec) -> bool:
        """Whether a scan aims it at this tool."""
        if self.injector is None or self.injector.provider_status:
            return False
        return tool.name == self.settings.target if self.settings.target else self.injector.suits(tool)

    def aimed(self, target: str | None, at: int | None) -> "Fault":
        changes = {"target": target or self.settings.target, "at": at or self.settings.at}
        return Fault(self.settings.model_copy(update=changes), self.injector)


@dataclass(frozen=True, slots=True)
class ScanRound:
    """What a scan's earlier trials mean for the next ones."""

    settled: frozenset[str] = frozenset()
    """The cells that need no more tries."""
    second_faults: tuple[str, ...] = ()
    """The cells with two faults that need a try."""
    confirming: frozenset[Condition] = frozenset()
    """The cells whose every try needs a placebo."""
    steady: bool = True
    """Nothing has broken by chance so far, so the placebo that forks earliest can stand in for the others."""
    variation: Variation = field(default_factory=Variation)


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    """One trial of one model on one task: the unit of work, of sharing and of recording."""

    id: str
    model: str
    task: str
    trial: int
    round: ScanRound = field(default_factory=ScanRound)


@dataclass
class Plan:
    experiment: Experiment
    catalog: Catalog
    models: dict[str, ModelSettings]
    tasks: dict[str, Sequence[Instance]]
    faults: dict[str, Fault]
    arms: dict[str, Arm]
    policy: Policy | None
    keys: dict[str, list[str]]
    """For each task, its instances' keys from `by_key`, in the order of play."""
    old_version: "OldVersion | None" = None
    """With `--base`. Its folder lasts as long as it does."""

    @property
    def programs(self) -> list[str]:
        """The commands of the arms that are a user's program."""
        return list(dict.fromkeys(arm.agent for arm in self.arms.values() if arm.agent is not None))

    def unit(self, model: str, task: str, trial: int, round: ScanRound | None = None) -> PlannedTrial:
        name = trial_id(list(self.models), list(self.tasks), model, task, trial)
        return PlannedTrial(name, model, task, trial, round or ScanRound())

    def instance(self, task: str, trial: int) -> Instance:
        instances = self.tasks[task]
        return instances[max(trial - 1, 0) % len(instances)]

    def draw(self, unit: PlannedTrial) -> int | str:
        """The source of a trial's seeds: its instance and round, so that `--reuse` meets the same faults."""
        keys = self.keys[unit.task]
        if self.experiment.in_order or len(keys) == 1:
            return unit.trial
        rounds, position = divmod(unit.trial - 1, len(keys))
        return f"{keys[position]}/{rounds}"

    def follow(self, design: Design) -> None:
        """Give each trial of a recording the instance that it had, whatever has been added or moved since."""
        for task, order in design.order.items():
            now = self.tasks[task]
            found = dict(zip(self.keys[task], now, strict=True))
            named = {each.name: each for each in now}
            unplayed = design.instances[task] - len(order)  # They set the length of a round.
            self.keys[task] = [*order.values(), *[""] * unplayed]
            self.tasks[task] = [
                found.get(key) or named.get(name) or now[position % len(now)]
                for position, (name, key) in enumerate(order.items())
            ]

    def is_checked(self, instance: Instance) -> bool:
        return (
            instance.task.completed if isinstance(instance, TaskInstance) else self.experiment.check
        ) is not None

    def has_controls(self, task: str, trial: int) -> bool:
        """Whether this trial plays the controls. Up to three trials do, each on another instance."""
        experiment = self.experiment
        sure = 2 if experiment.scan or experiment.until_decided else experiment.trials
        # Skip trial 1 if a second is sure to be played, so that a small quota can finish the first.
        return experiment.controls and min(2, sure) <= trial <= min(1 + min(len(self.tasks[task]), 3), sure)

    def max_turns(self, instance: Instance, clean_turns: int | None = None) -> int:
        """The cap of a clean episode or, given its twin's turns, of a faulted one."""
        if self.experiment.max_turns:
            return self.experiment.max_turns
        past_twin = clean_turns + HEADROOM if clean_turns else 0
        if isinstance(instance, TaskInstance):
            return max(instance.task.turn_cap(DEFAULT_MAX_TURNS), past_twin)
        # A program may start its work over after a failure, and so take twice as many turns.
        return _RUNAWAY_TURNS if clean_turns is None else max(DEFAULT_MAX_TURNS, past_twin, 2 * clean_turns)

    def model_for(self, arm: Arm, model: str) -> tuple[str, ModelSettings]:
        """The label and settings of the model that plays `arm` in `model`'s trials."""
        return self._own_model(arm.model, arm.name, model)

    def user_model(self, instance: Instance, model: str) -> tuple[str, ModelSettings] | None:
        """A simulated user's. It is the same in every arm, whatever model the arm has."""
        user = instance.task.user if isinstance(instance, TaskInstance) else None
        if not isinstance(user, SimulatedUser):
            return None
        if user.model is None or isinstance(user.model, str | ModelSettings):
            return self._own_model(user.model, "user", model)
        name = self.catalog.keep(user.model)
        return f"{label(name)} (user)", ModelSettings(name=name)

    def judge_model(self, model: str) -> tuple[str, ModelSettings] | None:
        """The model that `--judge` names, if it names one."""
        judge = self.experiment.judge
        if judge is None or plain(judge) == NO_JUDGE or names_a_function(judge):
            return None
        name, settings = self._own_model(judge, "judge", model)
        if name != model and self.models[model].name == PROGRAMS_MODEL and not settings.base_url:
            # They are for the program's provider, which may not be the judge's.
            settings = settings.model_copy(update={"api_key_env": None, "headers": {}})
        return name, settings

    def all_models(self) -> dict[str, ModelSettings]:
        arms = (self.model_for(arm, model) for model in self.models for arm in self.arms.values())
        users = (
            self.user_model(instance, model) for model in self.models for instance in self.task_instances()
        )
        models = dict(self.models)
        for name, settings in (*arms, *filter(None, (*users, *map(self.judge_model, self.models)))):
            if models.setdefault(name, settings) != settings:  # The label is what replies are shared by.
                raise UsageError(
                    f"Two models with different settings are both called '{name}'. "
                    "Give each arm a name of its own, and simulated users of one model the same settings."
                )
        return models

    def task_instances(self) -> list[TaskInstance]:
        return [
            each for instances in self.tasks.values() for each in instances if isinstance(each, TaskInstance)
        ]

    def toolsets(self) -> dict[str, list[ToolSpec]]:
        return {each.toolset: list(each.tools) for each in self.task_instances()}

    def sources(self) -> dict[str, str]:
        prompts = [(each.task.fingerprint, each.toolset) for each in self.task_instances()]
        return {
            # A patch release changes no episode, so it may finish what another began.
            "abrun's version": __version__.rpartition(".")[0],
            SETTINGS: settings_digest(self.experiment),
            "the prompts or tools": digest(prompts),
            **self.catalog.code.sources,
        }

    def _own_model(
        self, own: str | ModelSettings | None, whose: str, model: str
    ) -> tuple[str, ModelSettings]:
        usual = self.models[model]
        if own is None or own == usual.name:
            return model, usual
        if isinstance(own, str):  # A server and its key serve one provider.
            alike = usual.name == PROGRAMS_MODEL or _provider(own) == _provider(usual.name)
            own = usual.model_copy(update={"name": own, "price": None}) if alike else ModelSettings(name=own)
        return f"{own.name} ({whose})" + (f" for {model}" if len(self.models) > 1 else ""), own


def settings_digest(experiment: Experiment) -> str:
    # A resume takes `base` and `in_order` from the run, since the branch may have moved or the default changed.
    apart = {*Limits.model_fields, "base", "in_order"}
    return digest(experiment.model_dump(mode="json", exclude=apart, exclude_defaults=True))


def _provider(name: str) -> str:
    return name.partition("/")[0] if "/" in name else name.partition("-")[0]
