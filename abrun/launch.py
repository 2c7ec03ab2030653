"""Putting a run together: its plan, routes, folder and executor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

from abrun.errors import UsageError
from abrun.experiment.catalog import FROM_PYTHON, Catalog, label
from abrun.experiment.estimate import Estimate, estimate
from abrun.experiment.header import new_header
from abrun.experiment.plan import Plan, make_plan, settings_digest
from abrun.experiment.runner import Executor, OnProgress, Runner
from abrun.experiment.usercode import UserCode, split_reference
from abrun.experiment.worker import Worker
from abrun.models.base import Model, ModelSettings
from abrun.models.prices import Price, listed_price
from abrun.models.routes import is_local, route
from abrun.record.results import Route, RunResult
from abrun.record.store import RunFolder, relative
from abrun.replaying import rerun as play_again
from abrun.settings import Experiment, Limits
from abrun.traces.presets import PRESETS, preset

_AGENT_CONCURRENCY = 4
_REQUESTS_PER_EPISODE = 5
_FIGURES = {
    "stop_reason",
    "harms",
    "comparisons",
    "clean",
    "controls",
    "curves",
    "scan",
    "gate",
    "flaws",
    "notes",
    "seal",
}


@dataclass(frozen=True)
class Source:
    """An experiment, and all that is needed to resolve its names, here or on a worker."""

    experiment: Experiment
    workdir: Path = field(default_factory=Path.cwd)
    objects: Mapping[str, object] = field(default_factory=dict)
    file: str | None = None

    @staticmethod
    def of(experiment: Experiment | Path | str, limits: Limits | None) -> "Source":
        if isinstance(experiment, Experiment):
            return Source(_limited(experiment, limits))
        file = Path(experiment)
        return Source(_limited(Experiment.load(file), limits), file.resolve().parent, file=file.as_posix())

    async def plan(self) -> Plan:
        return await make_plan(
            self.experiment, _catalog(self.experiment, UserCode(self.workdir), self.objects)
        )

    async def worker(self) -> Worker:
        """On a worker, whose copy of the user's files lies at the same path or in its own working folder."""
        plan = await (self if self.workdir.is_dir() else replace(self, workdir=Path.cwd())).plan()
        return Worker(plan, _models(plan), self.workdir)


async def start(
    source: Source,
    out: Path | str | None,
    cassettes: Path | str | None,
    cluster: str | None,
    on_progress: OnProgress | None,
) -> RunResult:
    plan = await source.plan()
    models = _models(plan)
    routes = _routes(plan, models)
    executor = _executor(source, plan, models, routes, cluster)
    folder = RunFolder.create(Path(out or _fresh_folder(plan)), Path(cassettes) if cassettes else None)
    try:
        with folder.locked():
            header = new_header(plan, routes, folder, source.workdir, source.file)
            return await Runner(plan, header, folder, on_progress).run(executor, _concurrency(plan, models))
    except BaseException:
        if not any(folder.cassettes.iterdir()):
            folder.discard()
        raise


async def resume(
    folder: RunFolder,
    limits: Limits | None,
    objects: Mapping[str, object],
    cluster: str | None,
    on_progress: OnProgress | None,
) -> RunResult:
    folder.result()  # So that no lock file is left in a folder that is not a run.
    with folder.locked():
        stored = folder.result()
        source = Source(_limited(stored.experiment, limits), _workdir(stored, folder), objects)
        plan = await source.plan()
        _refuse_if_changed(stored, plan, source.workdir)
        if not folder.cassettes.is_dir():
            raise UsageError(
                f"The run's cassettes are not in {folder.cassettes}. Name their folder with --cassettes."
            )
        models = _models(plan)
        executor = _executor(source, plan, models, stored.design.routes, cluster)
        blank = RunResult.model_construct().model_dump(include=_FIGURES)
        header = stored.model_copy(update={**blank, "state": "running", "experiment": source.experiment})
        return await Runner(plan, header, folder, on_progress).run(executor, _concurrency(plan, models))


async def rerun(folder: RunFolder, named: Sequence[str], objects: Mapping[str, object]) -> RunResult:
    """Only the files in `named` are imported: a run's own references are a stranger's words."""
    stored = folder.result()
    experiment = stored.experiment
    if experiment.runs_programs:
        raise UsageError("An --agent run has no task to run again. Replay it without --task.")
    files = [(split_reference(name) or [name])[0] for name in named]
    references = [
        *experiment.tasks,
        *map(str, experiment.arms),
        *(injector.name for injector in experiment.injectors),
    ]
    if len(experiment.tasks) == 1:  # A lone task may have been renamed, or have moved from Python to a file.
        given = (
            FROM_PYTHON + "task"
            if FROM_PYTHON + "task" in objects
            else next(iter(named), experiment.tasks[0])
        )
        recorded = split_reference(experiment.tasks[0])
        if recorded and recorded[1] and given.endswith(".py"):
            given += f":{recorded[1]}"
        experiment, references[0] = experiment.model_copy(update={"tasks": [given]}), given
    code = UserCode(_workdir(stored, folder))
    for found in filter(None, map(split_reference, references)):
        match = next((file for file in files if Path(file).name == Path(found[0]).name), None)
        if match is None:
            path = relative(code.locate(found[0]), Path.cwd())
            raise UsageError(f"This run also needs {found[0]}. If you trust it, add --code {path}.")
        code.moved[found[0]] = Path(match).resolve()
    plan = await make_plan(experiment, _catalog(experiment, code, objects))
    plan.tasks = dict(zip(stored.design.tasks, plan.tasks.values(), strict=True))
    return await play_again(folder, plan)


async def dry_run(source: Source) -> Estimate:
    plan = await source.plan()
    return estimate(plan, {name: _price(settings) for name, settings in plan.all_models().items()})


def _catalog(experiment: Experiment, code: UserCode, objects: Mapping[str, object]) -> Catalog:
    policy = experiment.policy
    presets = {policy: preset(policy)} if policy in PRESETS else {}
    return Catalog(code, {**presets, **objects})


def _limited(experiment: Experiment, limits: Limits | None) -> Experiment:
    return experiment.model_copy(update=limits.model_dump(exclude_unset=True)) if limits else experiment


def _models(plan: Plan) -> dict[str, Model]:
    if plan.experiment.runs_programs:
        return {}
    models = {}
    for name, settings in plan.all_models().items():
        given = plan.catalog.own(settings.name) if settings.name.startswith(FROM_PYTHON) else None
        models[name] = given if isinstance(given, Model) else route(settings)
    return models


def _routes(plan: Plan, models: Mapping[str, Model]) -> dict[str, Route]:
    return {
        name: Route(
            endpoint=models[name].endpoint if name in models else settings.base_url or "the agent's provider",
            price=_price(settings),
            max_tokens=settings.max_tokens,
        )
        for name, settings in plan.all_models().items()
    }


def _price(settings: ModelSettings) -> Price | None:
    return settings.price or (None if is_local(settings.name) else listed_price(settings.name))


def _executor(
    source: Source, plan: Plan, models: Mapping[str, Model], routes: Mapping[str, Route], cluster: str | None
) -> Executor:
    for name, priced in routes.items():
        if plan.experiment.max_cost is not None and priced.price is None:
            raise UsageError(
                f"--max-cost needs a price for {name}. Give --price, or cap with --max-requests."
            )
    if cluster is None:
        return Worker(plan, models, source.workdir)
    if any(is_local(settings.name) for settings in plan.all_models().values()):
        raise UsageError(
            "The local model runs on one machine. On a cluster, serve a model and give --base-url."
        )
    try:
        from abrun.experiment.cluster import Cluster
    except ImportError:
        raise UsageError("--cluster needs Dask. Install abrun with its `cluster` extra.") from None
    return Cluster(cluster, source.worker, plan.sources())


def _concurrency(plan: Plan, models: Mapping[str, Model]) -> int:
    experiment = plan.experiment
    if experiment.concurrency:
        return experiment.concurrency
    usual = min((model.concurrency for model in models.values()), default=_AGENT_CONCURRENCY)
    if experiment.max_requests is None:
        return usual
    # A small budget spread over many trials would finish none of them.
    return max(
        1, min(usual, experiment.max_requests // (_REQUESTS_PER_EPISODE * len(plan.faults) * len(plan.arms)))
    )


def _fresh_folder(plan: Plan) -> Path:
    what = next(iter(plan.faults)) if len(plan.faults) * len(plan.models) * len(plan.tasks) == 1 else "matrix"
    what = "scan" if plan.experiment.scan else what
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9]+', '-', label(what))}"
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(
                f"Can't create {folder}: {error.strerror}. Choose a folder with --out."
            ) from None
        break
    return folder


def _workdir(stored: RunResult, folder: RunFolder) -> Path:
    """Where the run's files were, seen from its folder; or here, if the run has moved away from them."""
    recorded = (folder.path / (stored.workdir or ".")).resolve()
    files = [name for name in stored.design.sources if name.endswith((".py", ".toml"))]
    return recorded if stored.workdir and all((recorded / file).exists() for file in files) else Path.cwd()


def _refuse_if_changed(stored: RunResult, plan: Plan, workdir: Path) -> None:
    was, now = stored.design.sources, plan.sources()
    changed = [name for name in was | now if was.get(name) != now.get(name)]
    file = stored.experiment_file and workdir / stored.experiment_file
    if file and file.exists():
        now_says = Experiment.load(file)
        if "trials" not in now_says.model_fields_set:  # The plan chose them.
            now_says = now_says.model_copy(update={"trials": stored.experiment.trials})
        if settings_digest(now_says) != settings_digest(stored.experiment):
            changed.append(file.name)
    if changed:
        raise UsageError(
            f"The experiment has changed since this run began: {', '.join(changed)}. Trials of two experiments "
            "can't be pooled. Undo the change, or start a new run."
        )
