"""The Python API. The commands `inject`, `run`, `resume` and `replay` are these functions."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar

from abrun import launch
from abrun.core.injector import Injector
from abrun.core.middleware import Middleware
from abrun.core.task import Task
from abrun.errors import UsageError
from abrun.experiment.catalog import FROM_PYTHON
from abrun.experiment.estimate import Estimate
from abrun.experiment.runner import OnProgress
from abrun.files import validated
from abrun.fixes.arms import Arm
from abrun.models.base import Model, ModelSettings
from abrun.models.prices import Price
from abrun.record.bundled import bundled_run
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.replaying import verify
from abrun.settings import Experiment, Limits, default_model, given
from abrun.tools.policy import Policy

Value = TypeVar("Value")
Tasks = Task[Any] | Sequence[Task[Any]]
Object = Tasks | type[Middleware] | Arm | Model | Policy
"""Something that was passed in place of a name."""


def inject(
    *,
    model: str | ModelSettings | Model | None = None,
    base_url: str | None = None,
    price: Price | Mapping[str, float] | None = None,
    task: str | Path | Tasks = "airline",
    injector: str | type[Injector] = "alias",
    target: str | None = None,
    probability: float = 1.0,
    every_retry: bool = False,
    arms: Sequence[str | Arm | type[Middleware]] = ("baseline", "fak"),
    trials: int | None = None,
    seed: int = 0,
    max_turns: int = 12,
    pairing: Literal["shared", "independent"] = "shared",
    controls: bool = True,
    until_decided: bool = False,
    policy: str | Path | Policy | None = None,
    tool_timeout: float = 60.0,
    agent: str | None = None,
    check: str | None = None,
    concurrency: int | None = None,
    max_requests: int | None = None,
    max_cost: float | None = None,
    out: Path | str | None = None,
    cassettes: Path | str | None = None,
    cluster: str | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    """One paired experiment. Raises UsageError for wrong input; a stop is a result whose `state` says so."""
    settings = (
        model.model_dump()
        if isinstance(model, ModelSettings)
        else {"name": _name(model or default_model(agent))}
    )
    values = {
        "models": settings | given(base_url=base_url, price=price),
        "tasks": _name(task),
        "injectors": {
            "name": _name(injector),
            "target": target,
            "probability": probability,
            "every_retry": every_retry,
        },
        "arms": [_name(arm) for arm in arms],
        "policy": policy and _name(policy),
    } | given(
        trials=trials,
        seed=seed,
        max_turns=max_turns,
        pairing=pairing,
        controls=controls,
        until_decided=until_decided,
        tool_timeout=tool_timeout,
        agent=agent,
        check=check,
        concurrency=concurrency,
        max_requests=max_requests,
        max_cost=max_cost,
    )
    experiment = validated(Experiment, values, "abrun.inject")
    objects = _by_name([model, task, injector, policy, *arms])
    return _wait(
        launch.start(launch.Source(experiment, objects=objects), out, cassettes, cluster, on_progress)
    )


def run(
    experiment: Experiment | Path | str,
    *,
    out: Path | str | None = None,
    cassettes: Path | str | None = None,
    limits: Limits | None = None,
    cluster: str | None = None,
    on_progress: OnProgress | None = None,
) -> RunResult:
    """A matrix of models × tasks × injectors × arms. What `limits` sets overrides the experiment's own."""
    return _wait(launch.start(launch.Source.of(experiment, limits), out, cassettes, cluster, on_progress))


def estimate(experiment: Experiment | Path | str) -> Estimate:
    """The requests and cost that `run` is likely to need. It needs no key and sends nothing."""
    return _wait(launch.dry_run(launch.Source.of(experiment, None)))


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
    return _wait(launch.resume(RunFolder(run, cassettes), limits, _by_name(objects), cluster, on_progress))


def replay(
    run: Path | str | None = None,
    *,
    task: str | Path | Tasks | None = None,
    code: Sequence[str | Path | Object] = (),
    cassettes: Path | str | None = None,
) -> RunResult:
    """Run a recording again, offline. `differences` is empty when it came out the same.

    With `task`, the tools, check, injectors and arms run again too. `code` names any other file or object that
    they need. No file is imported unless it is named here.
    """
    folder = RunFolder(run or bundled_run(), cassettes)
    named = [*([] if task is None else [task]), *code]
    if not named:
        return verify(folder)
    files = [str(item) for item in named if isinstance(item, str | Path)]
    return _wait(launch.rerun(folder, files, _by_name(named)))


def _name(value: object) -> str:
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, Arm):
        return FROM_PYTHON + (value.name or "arm")
    if isinstance(value, type):
        return FROM_PYTHON + value.__name__
    return FROM_PYTHON + ("task" if isinstance(value, Task | Sequence) else type(value).__name__)


def _by_name(values: Sequence[object]) -> dict[str, object]:
    objects: dict[str, object] = {}
    for value in values:
        if value is None or isinstance(value, str | Path | ModelSettings):
            continue
        if objects.setdefault(_name(value), value) is not value:
            raise UsageError(f"Two different objects are called '{_name(value)}'. Give each Arm a name.")
    return objects


def _wait(work: Coroutine[Any, Any, Value]) -> Value:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's own loop is running in this thread.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, work).result()
    return asyncio.run(work)
