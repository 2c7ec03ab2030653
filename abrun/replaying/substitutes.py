"""A recorded experiment, with the code that the user names in place of the recorded references."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from abrun.errors import UsageError
from abrun.experiment.usercode import UserCode
from abrun.models.settings import ModelSettings
from abrun.record.results import RunResult
from abrun.record.store import relative
from abrun.redaction import restored
from abrun.references import FROM_PYTHON, split_reference
from abrun.settings import Experiment


def with_files(
    run: RunResult, code: UserCode, named: Sequence[str], objects: Mapping[str, object]
) -> Experiment:
    """`code` will import only the files in `named`, since the run may come from someone untrusted."""
    experiment = run.experiment
    if run.design.programs:
        raise UsageError("An --agent run has no task to run again. Give --agent COMMAND in place of --task.")
    files = [(split_reference(name) or [name])[0] for name in named]
    references = [
        *experiment.tasks,
        *map(str, experiment.arms),
        *(each.name for each in experiment.injectors),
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
    for found in filter(None, map(split_reference, references)):
        match = next((file for file in files if Path(file).name == Path(found[0]).name), None)
        if match is None:
            path = relative(code.locate(found[0]), Path.cwd())
            raise UsageError(f"This run also needs {found[0]}. If you trust it, add --code {path}.")
        code.moved[found[0]] = Path(match).resolve()
    return experiment


def with_programs(run: RunResult, commands: Sequence[str]) -> tuple[Experiment, dict[str, str]]:
    """`commands` stand for the recorded ones in order, or are some of them. Also gives which stands for which."""
    experiment = run.experiment
    if not (recorded := run.design.programs):
        raise UsageError("This run has no program. Give --task in place of --agent.")
    if not run.design.twins:
        raise UsageError(f"A program can't be run against a recording in {run.recorded_as}. Record it again.")
    given = dict(zip(recorded, recorded, strict=True))
    if len(commands) == len(recorded):
        given = dict(zip(recorded, commands, strict=True))
    elif not set(commands) <= set(recorded):
        raise UsageError(
            "Give one --agent for each recorded program, in order, or one of them as it is: "
            + "; ".join(recorded)
        )
    arms = [
        arm
        if isinstance(arm, str)
        else arm.model_copy(update={"agent": given[arm.agent], "model": arm.model and _offline(arm.model)})
        for arm in experiment.arms
    ]
    agent, models = experiment.agent and given.get(experiment.agent), list(map(_offline, experiment.models))
    return restored(experiment.model_copy(update={"agent": agent, "arms": arms, "models": models})), given


def _offline(model: ModelSettings) -> ModelSettings:
    """Nothing is sent, so the server's address and its secrets are not needed."""
    blanks: dict[str, object] = {"base_url": "http://127.0.0.1", "api_key_env": None, "headers": {}}
    return model.model_copy(update={name: blank for name, blank in blanks.items() if getattr(model, name)})
