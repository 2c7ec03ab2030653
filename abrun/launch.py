"""Putting a run together: its plan, routes, folder and executor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

from abrun.analysis.summary import recompute
from abrun.errors import UsageError
from abrun.experiment import reuse
from abrun.experiment.catalog import Catalog
from abrun.experiment.estimate import Estimate, estimate
from abrun.experiment.header import new_header
from abrun.experiment.judge import (
    RecordedReadings,
    judge_function,
    route_name,
    settings_for_judging,
)
from abrun.experiment.plan import Plan
from abrun.experiment.planning import make_plan
from abrun.experiment.resuming import refuse_another_server, refuse_if_changed, reopened, too_old, workdir_of
from abrun.experiment.runner import Executor, OnProgress, Runner
from abrun.experiment.usercode import UserCode
from abrun.experiment.worker import Worker
from abrun.models.base import Model
from abrun.models.keys import PROVIDERS
from abrun.models.prices import Price
from abrun.models.routes import route
from abrun.models.settings import ModelSettings, is_local
from abrun.players.instance import Case
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, without_contrasts
from abrun.redaction import Redactor, redacting_errors, restored
from abrun.references import FROM_PYTHON, label, names_a_function
from abrun.replaying.substitutes import with_files, with_programs
from abrun.replaying.with_code import rerun as play_again
from abrun.settings import Experiment, Limits
from abrun.spending.log import Route
from abrun.traces.presets import PRESETS, preset

_AGENT_CONCURRENCY = 4
_RECORDED_JUDGE = FROM_PYTHON + "the recorded readings"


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
        if self.experiment.judge is not None and not self.experiment.judge.strip():
            raise UsageError("--judge needs a model's name, FILE.py:NAME or none.")
        with redacting_errors(Redactor([self.experiment], self.workdir)):
            plan = await make_plan(
                self.experiment, _catalog(self.experiment, UserCode(self.workdir), self.objects)
            )
            # Load the judge now, so that a mistake costs nothing and a resume sees whether its file has changed.
            judge_function(plan)
            return plan

    async def worker(self) -> Worker:
        """Run on a cluster's worker, whose copy of the user's files lies at the same path or in its working folder."""
        source = self if self.workdir.is_dir() else replace(self, workdir=Path.cwd())
        plan = await source.plan()
        models = _models(plan)
        return Worker(plan, models, source.workdir, _redactor(plan), _concurrency(plan, models))


async def start(
    source: Source,
    out: Path | str | None,
    cassettes: Path | str | None,
    cluster: str | None,
    on_progress: OnProgress | None,
) -> RunResult:
    plan = await source.plan()
    with redacting_errors(redact := _redactor(plan)):
        models = _models(plan)
        routes = _routes(plan, models)
        executor = _executor(source, plan, models, routes, cluster, redact)
        folder = RunFolder.create(Path(out or _fresh_folder(plan)), Path(cassettes) if cassettes else None)
        try:
            with folder.locked():
                header = new_header(plan, routes, folder, source.workdir, source.file)
                reuse.begin_log(folder, plan, source.workdir)
                runner = Runner(plan, header, folder, redact, on_progress)
                return _with_gate(folder, await runner.run(executor, _concurrency(plan, models)))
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
    # Before the lock, so that none is left in a folder that is not a run.
    stored = without_contrasts(folder.result())
    if not stored.design.twins:
        if stored.state == "finished":
            return recompute(folder)
        raise too_old(stored, folder)
    with folder.locked():
        stored = without_contrasts(folder.result())
        experiment = _limited(stored.experiment, limits)
        source = Source(restored(experiment), workdir_of(stored, folder), objects)
        plan = await source.plan()
        with redacting_errors(redact := _redactor(plan)):
            refuse_if_changed(stored, folder, plan, source.workdir)
            models = _models(plan)
            refuse_another_server(stored, _routes(plan, models))
            executor = _executor(source, plan, models, stored.design.routes, cluster, redact)
            runner = Runner(plan, reopened(stored, experiment), folder, redact, on_progress)
            return _with_gate(folder, await runner.run(executor, _concurrency(plan, models)))


async def rerun(folder: RunFolder, named: Sequence[str], objects: Mapping[str, object]) -> RunResult:
    """Runs the task again, from the files in `named`."""
    stored = folder.result()
    code = UserCode(workdir_of(stored, folder))
    experiment, judge = _with_recorded_judge(with_files(stored, code, named, objects), folder)
    with redacting_errors(Redactor(folder=code.workdir)):
        plan = await make_plan(experiment, _catalog(experiment, code, {**objects, **judge}))
    plan.tasks = dict(zip(stored.design.tasks, plan.tasks.values(), strict=True))
    plan.keys = dict(zip(stored.design.tasks, plan.keys.values(), strict=True))
    plan.follow(stored.design)
    return await play_again(folder, Worker(plan, {}, Path(), _redactor(plan)), stored.design.arms)


async def rerun_programs(folder: RunFolder, commands: Sequence[str]) -> RunResult:
    """Runs `commands` in place of the recorded programs, and the recorded check after each."""
    stored = folder.result()
    workdir = workdir_of(stored, folder) if stored.experiment_file else Path.cwd()
    experiment, given = with_programs(stored, commands)
    experiment, judge = _with_recorded_judge(experiment, folder)
    plan = await Source(experiment, workdir, judge).plan()
    plan.follow(stored.design)
    # Each arm keeps its recorded name, though a program's name comes from its script's.
    plan.arms = {
        name: replace(arm, name=name.partition("#")[0], agent=given[about.agent or ""])
        for (name, about), arm in zip(stored.design.about_arms.items(), plan.arms.values(), strict=True)
    }
    played = [name for name, arm in plan.arms.items() if arm.agent in commands]
    return await play_again(folder, Worker(plan, {}, workdir, _redactor(plan)), played)


async def dry_run(source: Source) -> Estimate:
    plan = await source.plan()
    return estimate(plan, _prices(plan))


def _with_recorded_judge(experiment: Experiment, folder: RunFolder) -> tuple[Experiment, dict[str, object]]:
    """A model's readings are replayed from the cassettes, and a function's from the episodes."""
    if not names_a_function(experiment.judge):
        return experiment, {}
    plays = (play for record in folder.trials() for play in record.plays)
    judge = RecordedReadings(reading for play in plays for reading in play.episode.readings)
    return experiment.model_copy(update={"judge": _RECORDED_JUDGE}), {_RECORDED_JUDGE: judge}


def _catalog(experiment: Experiment, code: UserCode, objects: Mapping[str, object]) -> Catalog:
    policy = experiment.policy
    presets = {policy: preset(policy)} if policy in PRESETS else {}
    return Catalog(code, {**presets, **objects})


def _redactor(plan: Plan) -> Redactor:
    return Redactor([plan.experiment, *plan.all_models().values()], plan.catalog.code.workdir)


def _limited(experiment: Experiment, limits: Limits | None) -> Experiment:
    return experiment.model_copy(update=limits.model_dump(exclude_unset=True)) if limits else experiment


def _models(plan: Plan) -> dict[str, Model]:
    """The routes on which abrun itself sends requests, by label. A program's model has one only if it is local."""
    models, judges_alone = {}, _judges_alone(plan)
    for name, settings in plan.all_models().items():
        if name in judges_alone or (plan.programs and not is_local(settings.name)):
            continue
        given = plan.catalog.own(settings.name) if settings.name.startswith(FROM_PYTHON) else None
        models[name] = given if isinstance(given, Model) else route(settings)
        for each in plan.task_instances():
            models[name].fit(each.task.system, each.task.prompt, each.tools)
    return models | _judges_routes(plan, models)


def _judges_routes(plan: Plan, agents: Mapping[str, Model]) -> dict[str, Model]:
    """For each model that may judge, a route of its own, unless the agent's will do."""
    own = {name: settings for name, settings in plan.all_models().items() if name in agents}
    routes = {}
    for name, settings in (own if plan.experiment.judge is None else _named_judges(plan)).items():
        # A named judge inherits the program's server and settings, and the local model has no use for those.
        judging = (
            ModelSettings(name=settings.name) if is_local(settings.name) else settings_for_judging(settings)
        )
        has_one_route = is_local(settings.name) or settings.name.startswith(FROM_PYTHON)
        if name not in agents or not (has_one_route or judging == settings):
            routes[route_name(name)] = route(judging)
    return routes


def _named_judges(plan: Plan) -> dict[str, ModelSettings]:
    """The models that `--judge` names, by label."""
    return dict(filter(None, map(plan.judge_model, plan.models)))


def _judges_alone(plan: Plan) -> set[str]:
    """The labels of the models that judge and play no episode."""
    of_arms = {plan.model_for(arm, model)[0] for model in plan.models for arm in plan.arms.values()}
    return set(_named_judges(plan)) - set(plan.models) - of_arms


def _prices(plan: Plan) -> dict[str, Price | None]:
    """Each model's price, by label. A local judge is free, so that --max-cost needs no price for it."""
    free, judges_alone = Price(input=0, output=0), _judges_alone(plan)
    return {
        name: free if name in judges_alone and is_local(settings.name) else settings.known_price()
        for name, settings in plan.all_models().items()
    }


def _routes(plan: Plan, models: Mapping[str, Model]) -> dict[str, Route]:
    stand_ins = dict.fromkeys(filter(None, (issuer.stand_in for issuer in PROVIDERS.values())))
    programs = " or ".join(("the agent's provider", *stand_ins))  # Which API it speaks is not known yet.
    models = {**models, **{name: models[route_name(name)] for name in _judges_alone(plan)}}
    prices = _prices(plan)
    return {
        name: Route(
            endpoint=models[name].endpoint if name in models else settings.base_url or programs,
            price=prices[name],
            max_tokens=settings.max_tokens,
        )
        for name, settings in plan.all_models().items()
    }


def _executor(
    source: Source,
    plan: Plan,
    models: Mapping[str, Model],
    routes: Mapping[str, Route],
    cluster: str | None,
    redact: Redactor,
) -> Executor:
    for name, priced in routes.items():
        if plan.experiment.max_cost is not None and priced.price is None:
            fix = "Name a judge whose price is listed" if name in _judges_alone(plan) else "Give --price"
            raise UsageError(f"--max-cost needs a price for {name}. {fix}, or cap with --max-requests.")
    if plan.programs:
        _check_programs(plan)
    if cluster is None:
        return Worker(plan, models, source.workdir, redact, _concurrency(plan, models))
    if _serial(plan):
        raise UsageError("This run's episodes share state outside abrun, so it can't run on a cluster.")
    if any(is_local(settings.name) for settings in plan.all_models().values()):
        raise UsageError(
            "The local model runs on one machine. On a cluster, serve a model and give --base-url."
        )
    try:
        from abrun.experiment.cluster import Cluster
    except ImportError:
        raise UsageError("--cluster needs Dask. Install abrun with its `cluster` extra.") from None
    return Cluster(cluster, source.worker, plan.sources())


def _check_programs(plan: Plan) -> None:
    """Refuse settings with which a program can't run. A replay skips this, so that stored runs still replay."""
    from abrun.players.program.cases import refuse_shared_variables
    from abrun.players.program.upstream import refuse_own_server

    rows = (
        each.row for cases in plan.tasks.values() for each in cases if isinstance(each, Case) and each.row
    )
    refuse_shared_variables(rows, [*plan.programs, plan.experiment.check, plan.experiment.reset])
    for model in plan.models:
        for arm in plan.arms.values():
            refuse_own_server(arm, plan.model_for(arm, model)[1])


def _concurrency(plan: Plan, models: Mapping[str, Model]) -> int:
    players = (models[name] for name in plan.all_models() if name in models)  # A judge is seldom asked.
    usual = min((model.concurrency for model in players), default=_AGENT_CONCURRENCY)
    return 1 if _serial(plan) else plan.experiment.concurrency or usual


def _serial(plan: Plan) -> bool:
    return plan.experiment.reset is not None or any(each.task.serial for each in plan.task_instances())


def _with_gate(folder: RunFolder, result: RunResult) -> RunResult:
    if result.gate:
        from abrun.report.run.gate import write_gate

        try:
            write_gate(folder, result)
        except UsageError as error:  # Everything is paid for, and a resume only writes the files.
            cause = getattr(error.__context__, "strerror", error)
            result.state, result.stop_reason = "stopped", f"Can't write in {folder.path}: {cause}."
    return result


def _fresh_folder(plan: Plan) -> Path:
    what = next(iter(plan.faults)) if len(plan.faults) * len(plan.models) * len(plan.tasks) == 1 else "matrix"
    what = what if plan.experiment.command == "inject" else plan.experiment.command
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
