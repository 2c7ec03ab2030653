"""The Python API. The commands that run or replay an experiment call these functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import getfullargspec
from os import PathLike
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from abrun import launch
from abrun.core.injector import Injector
from abrun.core.middleware import Middleware
from abrun.core.task import Task
from abrun.errors import UsageError, nearest
from abrun.experiment.estimate import Estimate
from abrun.experiment.interrupts import wait
from abrun.experiment.runner import OnProgress
from abrun.fixes.arms import Arm
from abrun.models.base import Model
from abrun.models.settings import ModelSettings
from abrun.options import FLAGS, from_options
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, bundled_run, relative
from abrun.references import FROM_PYTHON
from abrun.replaying.bare import verify
from abrun.settings import Experiment, Limits
from abrun.tools.calls import Call
from abrun.tools.policy import Policy

Tasks = Task[Any] | Sequence[Task[Any]]
Object = Tasks | type[Middleware] | Arm | Model | Policy | Callable[[str, Call], object]
"""Something that was passed in place of a name."""
_OPTIONS = {key: FLAGS[key] for key in FLAGS if key not in ("models", "tasks", "injectors", "arms", "policy")}
"""Those that `inject` takes under their own keys, and lists in its help."""


def inject(
    *,
    model: str | ModelSettings | Model | None = None,
    task: str | Path | Tasks | None = None,
    injector: str | type[Injector] | Sequence[str | type[Injector]] = (),
    arms: Sequence[str | Arm | type[Middleware] | Mapping[str, Any]] | None = None,
    policy: str | Path | Policy | None = None,
    judge: str | Path | Callable[[str, Call], object] | None = None,
    out: Path | str | None = None,
    cassettes: Path | str | None = None,
    cluster: str | None = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> RunResult:
    """One paired experiment. Raises UsageError for wrong input; a stop is a result whose `state` says so.

    The first six keywords take objects as well as names. `options` are the command's other flags, such as
    `trials=20`, `target="refund"`, `agent="python agent.py"` or `max_cost=5`. Each is a field of `Experiment`,
    `ModelSettings` or `InjectorSettings`, and `help(abrun.inject)` lists them all.
    """
    source = "abrun." + next(filter(options.get, ("scan", "gate")), "inject")
    known = [*_OPTIONS, *getfullargspec(inject).kwonlyargs, "scan", "gate"]
    if wrong := next((key for key in options if key not in known), None):
        raise UsageError(f"{source}: unknown keyword '{wrong}'. {nearest(wrong, known)}")
    options = {key: _with_paths_as_text(value) for key, value in options.items() if value is not None}
    if isinstance(model, ModelSettings):
        options, model = model.model_dump() | options, model.name
    if not (judge is None or isinstance(judge, str | Path) or callable(judge)):
        raise UsageError(f"{source}: `judge` takes a model's name, 'FILE.py:NAME', 'none' or a function.")
    injectors = [injector] if isinstance(injector, str | type) else injector
    arms = arms.split(",") if isinstance(arms, str) else arms
    names = {
        "models": model and _name(model),
        "tasks": None if task is None else _name(task),
        "injectors": [_name(each) for each in injectors] or None,
        "arms": arms and [dict(arm) if isinstance(arm, Mapping) else _name(arm) for arm in arms],
        "policy": policy and _name(policy),
        "judge": None if judge is None else _name(judge),
    }
    experiment = from_options(source, options | names)
    objects = _by_name([model, task, *injectors, policy, judge, *(arms or ())])
    return wait(
        launch.start(launch.Source(experiment, objects=objects), out, cassettes, cluster, on_progress)
    )


inject.__doc__ = f"{inject.__doc__}\n" + "".join(
    f"    {key} ({flag.names[0]}): {flag.description}\n" for key, flag in _OPTIONS.items()
)


def scan(*, injectors: Sequence[str | type[Injector]] = (), **options: Any) -> RunResult:
    """Each fault at each tool, with repeats where episodes broke. It takes `inject`'s keywords."""
    return inject(**{"injector": injectors, **options, "scan": True})


def gate(*, injectors: Sequence[str | type[Injector]] = (), **options: Any) -> RunResult:
    """A new version against an old one, until `result.gate` has a verdict. It takes `inject`'s keywords."""
    return inject(**{"injector": injectors, **options, "gate": True})


def run(
    experiment: Experiment | Path | str,
    *,
    out: Path | str | None = None,
    cassettes: Path | str | None = None,
    limits: Limits | None = None,
    reuse: Path | str | None = None,
    cluster: str | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    """A matrix of models × tasks × injectors × arms. What `limits` sets overrides the experiment's own."""
    source = launch.Source.of(experiment, limits)
    if reuse is not None:  # As it was typed here, whereas a file's paths start at the file.
        path = relative(Path(reuse), source.workdir)
        source = replace(source, experiment=source.experiment.model_copy(update={"reuse": path}))
    return wait(launch.start(source, out, cassettes, cluster, on_progress))


def estimate(experiment: Experiment | Path | str) -> Estimate:
    """The requests and cost that `run` is likely to need. It needs no key and sends nothing."""
    return wait(launch.dry_run(launch.Source.of(experiment, None)))


def resume(
    run: Path | str,
    *,
    limits: Limits | None = None,
    objects: Sequence[Object] = (),
    cassettes: Path | str | None = None,
    cluster: str | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    """Finish a run. Its caps stand unless `limits` sets others. `objects` are those that `inject` was given."""
    return wait(launch.resume(RunFolder(run, cassettes), limits, _by_name(objects), cluster, on_progress))


def replay(
    run: Path | str | None = None,
    *,
    task: str | Path | Tasks | None = None,
    code: Sequence[str | Path | Object] = (),
    agent: str | Sequence[str] = (),
    cassettes: Path | str | None = None,
) -> RunResult:
    """Run a recording again, offline. `differences` is empty when it came out the same.

    With `task`, the tools, check, injectors and arms run again too. `code` names any other file or object that
    they need. No file is imported unless it is named here. With `agent`, these programs run against the
    recorded replies.
    """
    folder = RunFolder(run or bundled_run(), cassettes)
    if agent:
        if task or code:
            raise UsageError("A run has a task or an agent. Give --task or --agent, not both.")
        return wait(launch.rerun_programs(folder, [agent] if isinstance(agent, str) else agent))
    named = [*([] if task is None else [task]), *code]
    if not named:
        return verify(folder)
    files = [str(item) for item in named if isinstance(item, str | Path)]
    return wait(launch.rerun(folder, files, _by_name(named)))


def _with_paths_as_text(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_with_paths_as_text(each) for each in value]
    return str(value) if isinstance(value, PathLike) else value


def _name(value: object) -> str:
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, Arm):
        return FROM_PYTHON + (value.name or "arm")
    if isinstance(value, type | FunctionType | MethodType):
        return FROM_PYTHON + value.__name__
    return FROM_PYTHON + ("task" if isinstance(value, Task | Sequence) else type(value).__name__)


def _by_name(values: Sequence[object]) -> dict[str, object]:
    objects: dict[str, object] = {}
    for value in values:
        if value is None or isinstance(value, str | Path | ModelSettings | Mapping):
            continue
        if objects.setdefault(_name(value), value) is not value:
            raise UsageError(f"Two different objects are called '{_name(value)}'. Give each Arm a name.")
    return objects
