"""What `result.json` says before any trial has run."""

import json
import shlex
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from abrun import __version__
from abrun.experiment.catalog import FROM_PYTHON
from abrun.experiment.plan import Plan
from abrun.provenance import Measured, this_machine
from abrun.record.results import Design, Route, RunResult
from abrun.record.store import RunFolder, relative
from abrun.settings import Experiment

_PACKAGES = {
    "google-genai": "abrun.models.gemini",
    "litellm": "abrun.models.any_provider",
    "xllamacpp": "abrun.models.local.model",
    "jsonschema-rs": "abrun.tools.toolbox",
}
"""The packages that can shape an episode, each with the module whose presence shows that it is in use."""
_FLAGS = (
    "trials",
    "seed",
    "max_turns",
    "pairing",
    "policy",
    "tool_timeout",
    "agent",
    "check",
    "agent_timeout",
)


def new_header(
    plan: Plan, routes: Mapping[str, Route], folder: RunFolder, workdir: Path, file: str | None
) -> RunResult:
    """`file` is the experiment's own file, if it has one."""
    endpoints = "; ".join(dict.fromkeys(f"{model} at {route.endpoint}" for model, route in routes.items()))
    sources = plan.sources()
    names_files = file or plan.experiment.agent or plan.catalog.code.sources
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
            instances={task: len(instances) or 1 for task, instances in plan.tasks.items()},
            routes=dict(routes),
            toolsets=plan.toolsets(),
            sources=sources,
        ),
        cassettes=relative(folder.cassettes, folder.path),
        workdir=relative(workdir, folder.path) if names_files else None,
        trials_planned=plan.experiment.trials * len(plan.models) * len(plan.tasks),
        path=folder.as_given,
    )


def _command(experiment: Experiment) -> str:
    changed = experiment.model_dump(mode="json", exclude_defaults=True)
    if FROM_PYTHON in json.dumps(changed):
        return "# No command reproduces this run: a Python program passed its own objects to abrun.inject."
    if max(len(experiment.models), len(experiment.tasks), len(experiment.injectors)) > 1:
        return shlex.join(["python", "-c", f"import abrun; abrun.run(abrun.Experiment(**{changed!r}))"])
    model, injector = experiment.models[0], experiment.injectors[0]
    options = {
        "model": model.name,
        **model.model_dump(exclude={"name", "price"}, exclude_none=True),
        "price": model.price
        and ",".join(json.dumps(rate) for rate in model.price.model_dump(exclude_none=True).values()),
        "task": None if experiment.agent else experiment.tasks[0],
        "injector": injector.name,
        **injector.model_dump(exclude={"name"}, exclude_defaults=True),
        "arms": ",".join(changed.get("arms", ())) or None,
        **{name: changed.get(name) for name in _FLAGS},
        "trials": experiment.trials,
        "until_decided": experiment.until_decided or None,
        "no_controls": not experiment.controls or None,
    }
    words = ["abrun", "inject"]
    for name, value in options.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)
