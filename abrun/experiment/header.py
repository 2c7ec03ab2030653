"""What `result.json` says before any trial has run."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from abrun import __version__
from abrun.commands import command_for, command_for_file
from abrun.experiment.plan import Fault, Plan
from abrun.fixes.arms import Arm
from abrun.models.scripted import ScriptedModel
from abrun.players.instance import Instance, TaskInstance
from abrun.provenance import Measured, this_machine
from abrun.record.results import ArmDesign, Design, FaultDesign, RunResult, TaskDesign
from abrun.record.store import RunFolder, relative
from abrun.redaction import Redactor
from abrun.settings import Experiment
from abrun.spending.log import Route

_NO_COMMAND = "# No command reproduces this run: a Python program passed its own objects to abrun."
_PACKAGES = {
    "google-genai": "abrun.models.gemini",
    "litellm": "abrun.models.any_provider",
    "xllamacpp": "abrun.models.local.model",
    "jsonschema-rs": "abrun.tools.toolbox",
}
"""The packages that can shape an episode, each with the module whose presence shows that it is in use."""


def new_header(
    plan: Plan, routes: Mapping[str, Route], folder: RunFolder, workdir: Path, file: str | None
) -> RunResult:
    """`file` is the experiment's own file, if it has one."""
    endpoints = "; ".join(dict.fromkeys(f"{model} at {route.endpoint}" for model, route in routes.items()))
    sources = plan.sources()
    names_files = file or plan.programs or plan.catalog.code.sources
    return RunResult(
        source="scripted" if any(r.endpoint == ScriptedModel.endpoint for r in routes.values()) else "live",
        state="running",
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=_command(plan.experiment, workdir, file),
        provenance=Measured(disclosure=f"{endpoints}. Run from {this_machine()}."),
        versions={"abrun": __version__}
        | {name: version(name) for name, used_by in _PACKAGES.items() if used_by in sys.modules},
        experiment=plan.experiment,
        experiment_file=file and Path(file).name,
        design=Design(
            models=list(plan.models),
            tasks=list(plan.tasks),
            injectors=list(plan.faults),
            arms=list(plan.arms),
            instances={task: len(instances) for task, instances in plan.tasks.items()},
            order={task: _order(plan, task) for task in plan.tasks},
            routes=dict(routes),
            toolsets=plan.toolsets(),
            sources=sources,
            about_faults={name: _about_fault(fault) for name, fault in plan.faults.items()},
            about_arms={
                name: _about_arm(arm, next(iter(plan.arms.values()))) for name, arm in plan.arms.items()
            },
            about_tasks={name: _about_task(plan, instances) for name, instances in plan.tasks.items()},
            caveats=plan.old_version.caveats if plan.old_version else {},
        ),
        cassettes=relative(folder.cassettes, folder.path),
        workdir=relative(workdir, folder.path) if names_files else None,
        trials_planned=plan.experiment.trials * len(plan.models) * len(plan.tasks),
        path=folder.as_given,
    )


def _command(experiment: Experiment, workdir: Path, file: str | None) -> str:
    if file:
        return command_for_file(file, experiment, Experiment.load(file))
    # Redacted first, since quoting for the shell can change how a secret is spelled.
    redacted = Redactor([experiment], workdir).model(experiment)
    changed = {key: value for key, value in redacted if value != getattr(experiment, key)}
    return command_for(experiment.model_copy(update=changed)) or _NO_COMMAND


def _order(plan: Plan, task: str) -> dict[str, str]:
    names = (each.name for each in plan.tasks[task][: plan.experiment.trials])
    return dict(zip(names, plan.keys[task], strict=False))


def _about_fault(fault: Fault) -> FaultDesign:
    settings = fault.settings
    return FaultDesign(
        injector=settings.label,
        target=settings.target,
        at=settings.at,
        rate=settings.rate,
        phrase=fault.injector.phrase if fault.injector else "",
    )


def _about_arm(arm: Arm, first: Arm) -> ArmDesign:
    parts = ("prompt", "system", "model", "agent", "server", "folder", "env")
    alike = all(getattr(arm, part) == getattr(first, part) for part in parts)
    return ArmDesign(description=arm.description, agent=arm.agent, like_first=alike)


def _about_task(plan: Plan, instances: Sequence[Instance]) -> TaskDesign:
    about = TaskDesign(
        max_turns=max(plan.max_turns(each, plan.max_turns(each)) for each in instances),
        check=plan.experiment.check or "",
    )
    if isinstance(first := instances[0], TaskInstance):
        check = getattr(first.task.completed, "func", first.task.completed)
        about.check = " ".join((check.__doc__ or "").split()) if inspect.isroutine(check) else ""
        about.credit = first.task.credit
    return about
