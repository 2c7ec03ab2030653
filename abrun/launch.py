"""Putting a run together: its plan, routes, folder and executor."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

from abrun.analysis.summary import recompute
from abrun.errors import UsageError
from abrun.experiment.catalog import Catalog
from abrun.experiment.estimate import Estimate, estimate
from abrun.experiment.header import new_header
from abrun.experiment.plan import Plan, make_plan, settings_digest
from abrun.experiment.reuse import EarlierRun, sampling_digest
from abrun.experiment.runner import Executor, OnProgress, Runner
from abrun.experiment.usercode import UserCode
from abrun.experiment.worker import Worker
from abrun.models.base import Model
from abrun.models.routes import is_local, route
from abrun.record import spending
from abrun.record.results import Route, RunResult
from abrun.record.secrets import Redactor, redacting_errors, restored
from abrun.record.store import REQUESTS, RunFolder, relative
from abrun.references import FROM_PYTHON, label, split_reference
from abrun.replaying import rerun as play_again
from abrun.settings import Experiment, Limits, ProgramSettings
from abrun.traces.presets import PRESETS, preset

_AGENT_CONCURRENCY = 4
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
        with redacting_errors(Redactor([self.experiment])):
            return await make_plan(
                self.experiment, _catalog(self.experiment, UserCode(self.workdir), self.objects)
            )

    async def worker(self) -> Worker:
        """On a worker, whose copy of the user's files lies at the same path or in its own working folder."""
        plan = await (self if self.workdir.is_dir() else replace(self, workdir=Path.cwd())).plan()
        models = _models(plan)
        return Worker(plan, models, self.workdir, _concurrency(plan, models))


async def start(
    source: Source,
    out: Path | str | None,
    cassettes: Path | str | None,
    cluster: str | None,
    on_progress: OnProgress | None,
) -> RunResult:
    plan = await source.plan()
    redact = Redactor([plan.experiment, *plan.all_models().values()])
    with redacting_errors(redact):
        models = _models(plan)
        routes = _routes(plan, models)
        executor = _executor(source, plan, models, routes, cluster)
        folder = RunFolder.create(Path(out or _fresh_folder(plan)), Path(cassettes) if cassettes else None)
        try:
            with folder.locked():
                header = new_header(plan, routes, folder, source.workdir, source.file)
                _open_log(folder, plan, source.workdir)
                runner = Runner(plan, header, folder, redact, on_progress)
                result = await runner.run(
                    executor, _concurrency(plan, models), _earlier(folder, plan, header, redact)
                )
        except BaseException:
            if not any(folder.cassettes.iterdir()):
                folder.discard()
            raise
    return _with_gate(folder, result)


async def resume(
    folder: RunFolder,
    limits: Limits | None,
    objects: Mapping[str, object],
    cluster: str | None,
    on_progress: OnProgress | None,
) -> RunResult:
    stored = folder.result()  # Before the lock, so that none is left in a folder that is not a run.
    if stored.recorded_as != stored.format:
        if stored.state == "finished":
            return recompute(folder)
        raise UsageError(
            f"{folder.as_given} was begun in the format {stored.recorded_as}, whose trials have no clean episodes, "
            "so new trials can't be added to it. A new run can have its replies for free: "
            f"{stored.command} --reuse {shlex.quote(str(folder.as_given))}"
        )
    with folder.locked():
        stored = folder.result()
        source = Source(_limited(restored(stored.experiment), limits), _workdir(stored, folder), objects)
        plan = await source.plan()
        redact = Redactor([plan.experiment, *plan.all_models().values()])
        with redacting_errors(redact):
            _refuse_if_changed(stored, plan, source.workdir)
            if not folder.cassettes.is_dir():
                raise UsageError(
                    f"The run's cassettes are not in {folder.cassettes}. Name their folder with --cassettes."
                )
            models = _models(plan)
            executor = _executor(source, plan, models, stored.design.routes, cluster)
            blank = RunResult.model_construct().model_dump(include=_FIGURES)
            experiment = _limited(stored.experiment, limits)
            header = stored.model_copy(update={**blank, "state": "running", "experiment": experiment})
            runner = Runner(plan, header, folder, redact, on_progress)
            result = await runner.run(
                executor, _concurrency(plan, models), _earlier(folder, plan, header, redact)
            )
    return _with_gate(folder, result)


async def rerun(folder: RunFolder, named: Sequence[str], objects: Mapping[str, object]) -> RunResult:
    """Only the files in `named` are imported: a run's own references are a stranger's words."""
    stored = folder.result()
    experiment = stored.experiment
    if experiment.runs_programs:
        raise UsageError("An --agent run has no task to run again. Give --agent COMMAND in place of --task.")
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
    with redacting_errors(Redactor()):
        plan = await make_plan(experiment, _catalog(experiment, code, objects))
    plan.tasks = dict(zip(stored.design.tasks, plan.tasks.values(), strict=True))
    return await play_again(folder, plan, Path())


async def rerun_programs(folder: RunFolder, commands: Sequence[str]) -> RunResult:
    """Runs `commands` in place of the recorded programs, and the recorded check after each."""
    stored = folder.result()
    experiment = stored.experiment
    if not experiment.runs_programs:
        raise UsageError("This run has no program. Give --task in place of --agent.")
    if stored.recorded_as != stored.format:
        raise UsageError(
            f"A program can't be run against a recording in {stored.recorded_as}. Record it again."
        )
    recorded = [
        experiment.agent or "",
        *(arm.agent for arm in experiment.arms if isinstance(arm, ProgramSettings)),
    ]
    recorded = list(dict.fromkeys(filter(None, recorded)))
    if len(commands) == len(recorded) and set(commands) != set(recorded):
        given = dict(zip(recorded, commands, strict=True))
    elif set(commands) <= set(recorded):
        given = {command: command for command in commands}
    else:
        listed = "; ".join(recorded)
        raise UsageError(
            f"Give one --agent for each recorded program, in order, or one of them as it is: {listed}"
        )
    arms = [
        arm.model_copy(update={"agent": given.get(arm.agent, arm.agent)})
        if isinstance(arm, ProgramSettings)
        else arm
        for arm in experiment.arms
    ]
    # Nothing is sent, so the servers' addresses and keys are not needed.
    offline = {"base_url": "http://127.0.0.1", "api_key_env": None, "headers": {}}
    models = [model.model_copy(update=offline) for model in experiment.models]
    agent = experiment.agent and given.get(experiment.agent, experiment.agent)
    experiment = restored(experiment.model_copy(update={"agent": agent, "arms": arms, "models": models}))
    source = Source(experiment, _workdir(stored, folder) if stored.experiment_file else Path.cwd())
    plan = await source.plan()
    labelled = zip(stored.design.arms, plan.arms.values(), strict=True)  # A program's is its script's name.
    plan.arms = {name: replace(arm, name=name.partition("#")[0]) for name, arm in labelled}
    played = [name for name, arm in plan.arms.items() if arm.agent in commands]
    return await play_again(folder, plan, source.workdir, played)


async def dry_run(source: Source) -> Estimate:
    plan = await source.plan()
    return estimate(plan, {name: settings.known_price() for name, settings in plan.all_models().items()})


def _catalog(experiment: Experiment, code: UserCode, objects: Mapping[str, object]) -> Catalog:
    policy = experiment.policy
    presets = {policy: preset(policy)} if policy in PRESETS else {}
    return Catalog(code, {**presets, **objects})


def _limited(experiment: Experiment, limits: Limits | None) -> Experiment:
    return experiment.model_copy(update=limits.model_dump(exclude_unset=True)) if limits else experiment


def _models(plan: Plan) -> dict[str, Model]:
    """A program reaches its provider by itself, unless that is the local model."""
    models = {}
    for name, settings in plan.all_models().items():
        if plan.experiment.runs_programs and not is_local(settings.name):
            continue
        given = plan.catalog.own(settings.name) if settings.name.startswith(FROM_PYTHON) else None
        models[name] = given if isinstance(given, Model) else route(settings)
        for each in plan.task_instances():
            models[name].fit(each.task.system, each.task.prompt, each.tools)
    return models


def _routes(plan: Plan, models: Mapping[str, Model]) -> dict[str, Route]:
    return {
        name: Route(
            endpoint=models[name].endpoint if name in models else settings.base_url or "the agent's provider",
            price=settings.known_price(),
            max_tokens=settings.max_tokens,
        )
        for name, settings in plan.all_models().items()
    }


def _executor(
    source: Source, plan: Plan, models: Mapping[str, Model], routes: Mapping[str, Route], cluster: str | None
) -> Executor:
    for name, priced in routes.items():
        if plan.experiment.max_cost is not None and priced.price is None:
            raise UsageError(
                f"--max-cost needs a price for {name}. Give --price, or cap with --max-requests."
            )
    if cluster is None:
        return Worker(plan, models, source.workdir, _concurrency(plan, models))
    if _serial(plan):
        raise UsageError("This task's tools keep their state outside abrun, so it can't run on a cluster.")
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
    usual = min((model.concurrency for model in models.values()), default=_AGENT_CONCURRENCY)
    return 1 if _serial(plan) else plan.experiment.concurrency or usual


def _serial(plan: Plan) -> bool:
    return any(each.task.serial for each in plan.task_instances())


def _open_log(folder: RunFolder, plan: Plan, workdir: Path) -> None:
    earlier = None
    if reuse := plan.experiment.reuse:
        path = Path(reuse) if Path(reuse).exists() else workdir / reuse
        if path.resolve() == folder.path.resolve() or not path.exists():
            raise UsageError(f"--reuse: there is no earlier run in {reuse}.")
        earlier = relative(path, folder.path)
    sampling = {name: sampling_digest(settings) for name, settings in plan.all_models().items()}
    (folder.path / REQUESTS).write_text(spending.opening(sampling, earlier), newline="\n")


def _earlier(folder: RunFolder, plan: Plan, header: RunResult, redact: Redactor) -> EarlierRun | None:
    """None too if a resume finds it gone: what was taken from it is in this run's own cassettes."""
    earlier = spending.read(folder.path / REQUESTS).earlier
    if earlier is None or not (path := (folder.path / earlier).resolve()).exists():
        return None
    return EarlierRun(path, redact.model(header.design), plan.all_models())


def _with_gate(folder: RunFolder, result: RunResult) -> RunResult:
    if result.gate:
        from abrun.report.run.gate import write_gate

        write_gate(folder, result)
    return result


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
        now_says = now_says.model_copy(update={"reuse": stored.experiment.reuse})
        if "trials" not in now_says.model_fields_set:  # The plan chose them.
            now_says = now_says.model_copy(update={"trials": stored.experiment.trials})
        if settings_digest(now_says) != settings_digest(plan.experiment):
            changed.append(file.name)
    if changed:
        raise UsageError(
            f"The experiment has changed since this run began: {', '.join(changed)}. Trials of two experiments "
            "can't be pooled. Undo the change, or start a new run."
        )
