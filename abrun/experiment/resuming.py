"""Whether a stopped run can go on, and from what."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from abrun.commands import command_for, command_for_file
from abrun.errors import UsageError
from abrun.experiment.plan import SETTINGS, Plan, settings_digest
from abrun.experiment.reuse import same_server
from abrun.record.results import RunResult
from abrun.record.store import RunFolder, seal
from abrun.settings import Experiment, Limits
from abrun.spending.log import Route

_FIGURES = {
    "stop_reason",
    "harms",
    "comparisons",
    "clean",
    "clean_episodes",
    "controls",
    "curves",
    "scan",
    "gate",
    "flaws",
    "notes",
}


def reopened(stored: RunResult, experiment: Experiment) -> RunResult:
    """The header of a run that goes on, under the limits of `experiment`."""
    blank = {name: RunResult.model_fields[name].get_default() for name in _FIGURES}
    changes = {"state": "running", "recorded_as": stored.format, "experiment": experiment}
    if experiment != stored.experiment:  # Under its old cap, the command would stop where this run did.
        changes["command"] = _with_new_limits(stored, experiment)
    return stored.model_copy(update=blank | changes)


def _with_new_limits(stored: RunResult, experiment: Experiment) -> str:
    if stored.experiment_file:
        _abrun, _run, file, *_ = shlex.split(stored.command)
        return command_for_file(file, experiment, Limits())
    return command_for(experiment) or stored.command


def workdir_of(stored: RunResult, folder: RunFolder) -> Path:
    """Where the run's files were, seen from its folder; or here, if the run has moved away from them."""
    recorded = (folder.path / (stored.workdir or ".")).resolve()
    files = [name for name in stored.design.sources if name.endswith((".py", ".toml"))]
    return recorded if stored.workdir and all((recorded / file).exists() for file in files) else Path.cwd()


def too_old(stored: RunResult, folder: RunFolder) -> UsageError:
    return UsageError(
        f"{folder.as_given} is of a release whose trials have no clean episodes, "
        "so new trials can't be added to it. A new run can have its replies for free: "
        f"{stored.command} --reuse {shlex.quote(str(folder.as_given))}"
    )


def refuse_if_changed(stored: RunResult, folder: RunFolder, plan: Plan, workdir: Path) -> None:
    was, now = stored.design.sources, plan.sources()
    if stored.seal == seal(
        folder.stored()
    ):  # The stored settings are unedited, so only a secret can differ, and keys do get replaced.
        now[SETTINGS] = was[SETTINGS]
    changed = [name for name in was | now if was.get(name) != now.get(name)]
    file = stored.experiment_file and workdir / stored.experiment_file
    if file and file.exists():
        now_says = Experiment.load(file).model_copy(update={"reuse": stored.experiment.reuse})
        if "trials" not in now_says.model_fields_set:  # The plan chose them.
            now_says = now_says.model_copy(update={"trials": stored.experiment.trials})
        if settings_digest(now_says) != settings_digest(plan.experiment):
            changed.append(file.name)
    if changed:
        raise UsageError(
            f"The experiment has changed since this run began: {', '.join(changed)}. Trials of two experiments "
            "can't be pooled. Undo the change, or start a new run."
        )
    if not folder.cassettes.is_dir():
        raise UsageError(
            f"The run's cassettes are not in {folder.cassettes}. Name their folder with --cassettes."
        )


def refuse_another_server(stored: RunResult, routes: Mapping[str, Route]) -> None:
    """A variable can move a model to another server with no change to the settings."""
    for name, now in routes.items():
        if not same_server(was := stored.design.routes[name], now):
            raise UsageError(
                f"This run asked {name} at {was.endpoint}, and would now ask at {now.endpoint}. "
                "Set OPENAI_BASE_URL and the like as they were, or start a new run."
            )
