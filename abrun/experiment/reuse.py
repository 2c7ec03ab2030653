"""The run that `--reuse` names: which of its replies may stand in for a new run's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from abrun.errors import UsageError
from abrun.experiment.plan import Plan
from abrun.models.settings import ModelSettings
from abrun.players.base import digest
from abrun.record import cassette
from abrun.record.results import Design
from abrun.record.store import REQUESTS, RunFolder, relative, trial_id
from abrun.record.tape import Recorded
from abrun.redaction import same_but_for_secrets
from abrun.spending import log as spending
from abrun.spending.log import Route

_SHAPES_NO_REPLY = {"base_url", "api_key_env", "price", "headers"}


def _sampling(settings: ModelSettings) -> str:
    """A digest of the settings that shape a model's replies."""
    return digest(settings.model_dump(mode="json", exclude=_SHAPES_NO_REPLY, exclude_defaults=True))[:16]


def begin_log(folder: RunFolder, plan: Plan, workdir: Path) -> None:
    """Write down for a resume where the reused run is, and for later runs how this one's models were asked."""
    earlier = None
    if reuse := plan.experiment.reuse:
        path = Path(reuse) if Path(reuse).exists() else workdir / reuse
        if path.resolve() == folder.path.resolve() or not path.exists():
            raise UsageError(f"--reuse: there is no earlier run in {reuse}.")
        earlier = relative(path, folder.path)
    sampling = {name: _sampling(settings) for name, settings in plan.all_models().items()}
    (folder.path / REQUESTS).write_text(spending.opening(sampling, earlier), newline="\n")


def earlier_run(folder: RunFolder, plan: Plan, design: Design) -> "EarlierRun | None":
    """None too if a resume finds it gone: what was taken from it is in this run's own cassettes."""
    earlier = plan.experiment.reuse and spending.read(folder.path / REQUESTS).earlier
    if not earlier or not (path := (folder.path / earlier).resolve()).exists():
        return None
    return EarlierRun(path, design, plan.all_models())


class EarlierRun:
    def __init__(self, path: Path, design: Design, models: Mapping[str, ModelSettings]) -> None:
        """`design` and `models` are the new run's."""
        self._folder = RunFolder(path)
        try:
            old = self._folder.result()
        except UsageError as error:
            raise UsageError(f"--reuse: {error}") from None
        if not self._folder.cassettes.is_dir():
            raise UsageError(f"--reuse: the cassettes of {path} are not in {self._folder.cassettes}.")
        self._started = datetime.fromisoformat(old.started).timestamp()
        # Where the log doesn't say how a model was asked, the experiment's own settings do.
        sampling = dict(zip(old.design.models, map(_sampling, old.experiment.models), strict=True))
        sampling |= spending.read(self._folder.path / REQUESTS).sampling
        self._models = frozenset(
            name
            for name, settings in models.items()
            if sampling.get(name) == _sampling(settings)
            and same_server(old.design.routes[name], design.routes[name])
        )
        self.forms = {model: forms for model, forms in old.forms.items() if model in self._models}
        # A trial's id holds the places of its model and task, which may have moved.
        self._prefixes = {
            _prefix(design, model, task): _prefix(old.design, model, task)
            for model in set(design.models) & set(old.design.models)
            for task in set(design.tasks) & set(old.design.tasks)
        }

    def beside(self, trial: str, own: Recorded) -> Recorded:
        prefix, _, number = trial.rpartition("trial-")
        path = self._folder.cassette_path(f"{self._prefixes.get(prefix, prefix)}trial-{number}")
        try:
            return replace(
                own, earlier=cassette.load(path), earlier_models=self._models, earlier_start=self._started
            )
        except OSError as error:
            raise UsageError(f"--reuse: can't read {path}: {error.strerror}.") from None


def same_server(one: Route, other: Route) -> bool:
    """A server on this machine gets another port each time."""
    here = r"//(localhost|127\.0\.0\.1|\[::1\]):\d+"
    return same_but_for_secrets(*(re.sub(here, "//localhost", route.endpoint) for route in (one, other)))


def _prefix(design: Design, model: str, task: str) -> str:
    return trial_id(design.models, design.tasks, model, task, 1).rpartition("trial-")[0]
