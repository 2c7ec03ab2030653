"""Making an experiment's plan, and refusing a wrong one before any money is spent."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from abrun.analysis.gate import NOTHING_TO_JUDGE, fewest_trials
from abrun.core.injector import Injector
from abrun.errors import UsageError, unknown
from abrun.experiment.catalog import Catalog, built_in_injectors
from abrun.experiment.instances import by_key, cases, shuffled, task_instances
from abrun.experiment.plan import Fault, Plan
from abrun.fixes.arms import Arm
from abrun.models.routes import checked_url
from abrun.models.settings import ModelSettings
from abrun.players.instance import Instance, TaskInstance
from abrun.references import FROM_PYTHON, label, labels
from abrun.settings import (
    DEFAULT_TRIALS_OF_A_GATE,
    DEFAULT_TRIALS_OF_A_SCAN,
    DEFAULT_TRIALS_UNTIL_DECIDED,
    Experiment,
    InjectorSettings,
    ProgramSettings,
)
from abrun.tools.policy import Policy
from abrun.tools.spec import WRITES
from abrun.tools.toolbox import Toolbox

AGENT_TASK = "agent"


async def make_plan(experiment: Experiment, catalog: Catalog) -> Plan:
    arms = _arms(experiment, catalog)
    programs = _check_players(experiment, arms)
    old = None
    if experiment.base is not None:
        from abrun.experiment.old_version import OldVersion

        old = OldVersion(experiment, arms, catalog.code.workdir)
        # A resume or a replay must find the same version, wherever the branch has moved.
        experiment, arms = experiment.model_copy(update={"base": old.commit}), old.arms
    faults = _faults(experiment, catalog, programs)
    policy = catalog.policy(experiment.policy)
    tasks: dict[str, Sequence[Instance]]
    if programs:
        tasks = {AGENT_TASK: cases(experiment.cases, catalog.code)}
        catalog.code.note_programs(experiment, arms)
    else:
        found = [
            await task_instances(catalog.instances(name), policy, experiment) for name in experiment.tasks
        ]
        named = dict(zip(labels([label(name) for name in experiment.tasks]), found, strict=True))
        _check_against_tools(faults, named, policy)
        if experiment.margin is not None and not all(map(_can_be_judged, named.values())):
            raise UsageError(NOTHING_TO_JUDGE)
        tasks = dict(named)
    keyed = {task: by_key(instances) for task, instances in tasks.items()}
    if not experiment.in_order:
        keyed = {task: shuffled(own, experiment.seed) for task, own in keyed.items()}
    plan = Plan(
        _with_trials(experiment, max(map(len, tasks.values()))),
        catalog,
        dict(
            zip(labels([_model_label(model) for model in experiment.models]), experiment.models, strict=True)
        ),
        {task: list(own.values()) for task, own in keyed.items()},
        dict(zip(labels([_fault_label(fault.settings, faults) for fault in faults]), faults, strict=True)),
        dict(zip(labels([arm.name for arm in arms]), arms, strict=True)),
        policy,
        {task: list(own) for task, own in keyed.items()},
        old,
    )
    for settings in plan.all_models().values():
        if settings.base_url:
            checked_url(settings.base_url)
    return plan


def _with_trials(experiment: Experiment, instances: int) -> Experiment:
    """Unless `trials` is set, a gate, a scan or `cases` may reach every instance."""
    if "trials" in experiment.model_fields_set:
        return experiment
    trials = experiment.trials
    if experiment.scan:
        trials = max(instances, DEFAULT_TRIALS_OF_A_SCAN)
    elif experiment.gate and experiment.margin:
        trials = max(DEFAULT_TRIALS_OF_A_GATE, instances, 2 * fewest_trials(experiment.margin))
    elif instances > 1 and (experiment.cases or experiment.margin):
        trials = instances
    elif experiment.until_decided:
        needed = fewest_trials(experiment.margin) if experiment.margin else 0
        trials = max(2 * needed, DEFAULT_TRIALS_UNTIL_DECIDED)
    elif experiment.margin:
        trials = fewest_trials(experiment.margin)
    return experiment.model_copy(update={"trials": trials})


def _check_players(experiment: Experiment, arms: Sequence[Arm]) -> bool:
    """Whether the arms are programs. A program and abrun's loop have no task in common, so they can't be paired."""
    looped = [arm.name for arm in arms if arm.agent is None]
    programs = len(looped) < len(arms)
    if programs and looped:
        raise UsageError(
            f"Some arms run a program, but {looped[0]} names none. Give it one, or a top-level `agent`."
        )
    if programs and experiment.tasks != ["airline"]:
        raise UsageError("`agent` brings its own task, so leave `tasks` out.")
    if experiment.base is not None and not programs:
        raise UsageError(
            "--base needs --agent. A task runs inside abrun, which can't load two versions of its code and keep them "
            "apart. Compare prompts, models or middleware with --arms, or run the agent as a program."
        )
    for key in () if programs else ("check", "cases", "service", "server", "reset", "share", "fault_at"):
        if getattr(experiment, key) != Experiment.model_fields[key].default:
            raise UsageError(
                f"`{key}` and `agent` go together. A task brings its own check, instances and tools."
            )
    return programs


def _faults(experiment: Experiment, catalog: Catalog, programs: bool) -> list[Fault]:
    def possible(injector: type[Injector]) -> bool:
        return bool(experiment.service) if injector.needs == "service" else programs or not injector.needs

    def can_strike(injector: type[Injector]) -> bool:
        return possible(injector) and not (experiment.fault_at == "wire" and injector.only_inside_tools())

    faults = []
    for settings in experiment.injectors:
        if settings.label == "all":
            every = {
                name: injector for name, injector in built_in_injectors().items() if can_strike(injector)
            }
            faults += [Fault(settings.model_copy(update={"name": name}), every[name]) for name in every]
            continue
        injector = catalog.injector(settings.name)
        if injector and not possible(injector):
            needed = "--service" if injector.needs == "service" else "--agent"
            raise UsageError(
                f"{settings.name} can't happen in abrun's own loop or tools, so it needs {needed}."
            )
        if injector is None and experiment.scan:
            raise UsageError("A scan plays clean episodes anyway. Name faults in --injectors, not `none`.")
        faults.append(Fault(settings, injector))
    return faults


def _arms(experiment: Experiment, catalog: Catalog) -> list[Arm]:
    commands = [arm.agent for arm in experiment.arms if isinstance(arm, ProgramSettings)]
    arms = []
    for position, arm in enumerate(experiment.arms, 1):
        if isinstance(arm, str):
            named = catalog.arm(arm)
            arms.append(
                replace(
                    named, agent=named.agent or experiment.agent, server=named.server or experiment.server
                )
            )
            continue
        fix, name = (
            catalog.arm(arm.fix),
            arm.name or _program_name(arm.agent, commands) or f"agent-{position}",
        )
        description = "" if arm.fix == "baseline" else fix.description
        own = arm.model.name if arm.model and arm.model.model_fields_set == {"name"} else arm.model
        arms.append(
            replace(
                fix,
                name=name,
                description=description,
                agent=arm.agent,
                server=experiment.server,
                env={**fix.env, **arm.env},
                model=own or fix.model,
            )
        )
    for arm_ in arms:
        if arm_.agent is not None and (arm_.prompt or arm_.system):
            raise UsageError(f"The arm {arm_.name} changes the prompt, but an --agent writes its own.")
    return arms


def _program_name(command: str, commands: Sequence[str]) -> str | None:
    """The script that only this command names. Any other word might be a secret."""
    others = [other for other in commands if other != command]
    for word in command.split():
        path = PurePath(word.strip("'\""))
        if "=" not in word and path.suffix in (".py", ".js", ".mjs", ".ts", ".sh", ".rb", ".go", ".jar"):
            names = (name for name in (path.stem, path.parent.name) if name)
            return next((name for name in names if not any(name in other for other in others)), None)
    return None


def _check_against_tools(
    faults: list[Fault], tasks: dict[str, list[TaskInstance]], policy: Policy | None
) -> None:
    for name, instances in tasks.items():
        tools = {spec.name: spec for instance in instances for spec in instance.tools}
        for target in [
            *(fault.settings.target for fault in faults),
            *(each.task.target for each in instances),
        ]:
            if target is not None and target not in tools:
                raise unknown(f"target in task {name}:", target, tools)
    if policy:  # A misspelt rule would deny nothing.
        everything = {spec.name: spec for each in tasks.values() for i in each for spec in i.tools}
        Toolbox(everything.values(), policy).check_policy()


def _can_be_judged(instances: Sequence[TaskInstance]) -> bool:
    return any(each.task.completed or any(spec.effect in WRITES for spec in each.tools) for each in instances)


def _model_label(model: ModelSettings) -> str:
    """A model's name in results. A user's own model file goes without its folders, which are private."""
    if model.name.startswith("local/"):
        return f"local/{model.name.rpartition('/')[2]}"
    return model.name.removeprefix(FROM_PYTHON)


def _fault_label(settings: InjectorSettings, faults: list[Fault]) -> str:
    """The injector's name, with whatever tells this use of it from the others."""
    uses = [fault.settings for fault in faults if fault.settings.name == settings.name]
    name = settings.label
    for key, form in (("target", "@{}"), ("at", ":{}"), ("rate", "~{:g}")):
        if (value := getattr(settings, key)) is not None and any(getattr(use, key) != value for use in uses):
            name += form.format(value)
    return name
