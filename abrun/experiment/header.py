"""What `result.json` says before any trial has run."""

import inspect
import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from abrun import __version__
from abrun.experiment.catalog import FROM_PYTHON, label
from abrun.experiment.plan import Fault, Plan
from abrun.fixes.arms import Arm
from abrun.players.instance import Instance, TaskInstance
from abrun.provenance import Measured, this_machine
from abrun.record.results import ArmDesign, Design, FaultDesign, Route, RunResult, TaskDesign
from abrun.record.store import RunFolder, relative
from abrun.settings import PROGRAMS_MODEL, Experiment

_PACKAGES = {
    "google-genai": "abrun.models.gemini",
    "litellm": "abrun.models.any_provider",
    "xllamacpp": "abrun.models.local.model",
    "jsonschema-rs": "abrun.tools.toolbox",
}
"""The packages that can shape an episode, each with the module whose presence shows that it is in use."""
_FLAGS = (
    "seed",
    "max_turns",
    "pairing",
    "margin",
    "policy",
    "tool_timeout",
    "check",
    "cases",
    "fault_at",
    "agent_timeout",
    "until_decided",
)


def new_header(
    plan: Plan, routes: Mapping[str, Route], folder: RunFolder, workdir: Path, file: str | None
) -> RunResult:
    """`file` is the experiment's own file, if it has one."""
    endpoints = "; ".join(dict.fromkeys(f"{model} at {route.endpoint}" for model, route in routes.items()))
    sources = plan.sources()
    names_files = file or plan.experiment.runs_programs or plan.catalog.code.sources
    return RunResult(
        source="live",
        state="running",
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=shlex.join(["abrun", "run", file]) if file else _command(plan.experiment),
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
            routes=dict(routes),
            toolsets=plan.toolsets(),
            sources=sources,
            about_faults={name: _about_fault(fault) for name, fault in plan.faults.items()},
            about_arms={
                name: _about_arm(arm, next(iter(plan.arms.values()))) for name, arm in plan.arms.items()
            },
            about_tasks={name: _about_task(plan, instances) for name, instances in plan.tasks.items()},
        ),
        cassettes=relative(folder.cassettes, folder.path),
        workdir=relative(workdir, folder.path) if names_files else None,
        trials_planned=plan.experiment.trials * len(plan.models) * len(plan.tasks),
        path=folder.as_given,
    )


def _about_fault(fault: Fault) -> FaultDesign:
    settings = fault.settings
    return FaultDesign(
        injector=label(settings.name),
        target=settings.target,
        at=settings.at,
        rate=settings.rate,
        phrase=fault.injector.phrase if fault.injector else "",
    )


def _about_arm(arm: Arm, first: Arm) -> ArmDesign:
    alike = all(
        getattr(arm, part) == getattr(first, part) for part in ("prompt", "system", "model", "agent", "env")
    )
    return ArmDesign(description=arm.description, agent=arm.agent, like_first=alike)


def _about_task(plan: Plan, instances: Sequence[Instance]) -> TaskDesign:
    about = TaskDesign(
        max_turns=max(plan.max_turns(each, plan.max_turns(each)) for each in instances),
        check=plan.experiment.check or "",
    )
    if isinstance(first := instances[0], TaskInstance):
        check = getattr(first.task.completed, "func", first.task.completed)
        about.check = " ".join((check.__doc__ or "").split()) if inspect.isroutine(check) else ""
        about.credit = getattr(first.task, "credit", "")
    return about


def _command(experiment: Experiment) -> str:
    changed = experiment.model_dump(mode="json", exclude_defaults=True)
    if FROM_PYTHON in json.dumps(changed):
        return "# No command reproduces this run: a Python program passed its own objects to abrun.inject."
    if (options := _options(experiment, changed)) is None:
        return shlex.join(["python", "-c", f"import abrun; abrun.run(abrun.Experiment(**{changed!r}))"])
    words = ["abrun", "scan" if experiment.scan else "inject"]
    for name, values in options.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)


def _options(experiment: Experiment, changed: dict[str, Any]) -> dict[str, Any] | None:
    """The flags of `inject` or `scan`, unless the experiment takes a file to say."""
    names = list(dict.fromkeys(injector.name for injector in experiment.injectors))
    rates = list(dict.fromkeys(injector.rate for injector in experiment.injectors))
    strikes = [i.model_dump(exclude={"name", "rate"}, exclude_defaults=True) for i in experiment.injectors]
    programs = [arm for arm in changed.get("arms", ()) if isinstance(arm, dict)]
    if (
        max(len(experiment.models), len(experiment.tasks)) > 1
        or len(names) * len(rates) != len(strikes)
        or (len(rates) > 1 and None in rates)
        or any(strike != strikes[0] for strike in strikes)
        or (programs and (len(programs) < 2 or experiment.agent or any(len(arm) > 1 for arm in programs)))
    ):
        return None
    model = experiment.models[0].model_dump(mode="json", exclude_defaults=True)
    name, price = model.pop("name"), model.pop("price", None)
    return {
        "model": None if name == PROGRAMS_MODEL else name,
        "param": [f"{key}={json.dumps(value)}" for key, value in model.pop("params", {}).items()],
        "header": [f"{key}: {value}" for key, value in model.pop("headers", {}).items()],
        **model,
        "price": price and ",".join(json.dumps(rate) for rate in price.values() if isinstance(rate, float)),
        "task": None if experiment.runs_programs else experiment.tasks[0],
        "agent": [arm["agent"] for arm in programs] or experiment.agent,
        "injectors" if experiment.scan else "injector": ",".join(names),
        **strikes[0],
        "rate": ",".join(str(rate) for rate in rates if rate is not None) or None,
        "arms": None
        if programs
        else ",".join(map(str, experiment.arms))
        if experiment.scan or "arms" in changed
        else None,
        "trials": experiment.trials,
        **{name: changed.get(name) for name in _FLAGS},
        "no_controls": not experiment.controls or None,
    }
