"""The run that `--reuse` names: which of its replies may stand in for a new run's."""

import re
from collections.abc import Mapping, Sequence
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
        self._old, self._new = old.design, design
        # A trial's id holds the places of its model and task, which may have moved.
        self._series = {_prefix(design, m, t): (m, t) for m in design.models for t in design.tasks}
        self._first = {task: self._first_trials(task) for task in design.tasks}

    def _first_trials(self, task: str) -> list[int | None]:
        """For each of the new run's instances, the earlier run's first trial of it."""
        was, now = _same(task, self._old.tasks), self._new.order.get(task, {})
        order, count = self._old.order.get(was, {}), self._old.instances[was]
        if not now or count == 1 == self._new.instances[task]:
            return [*range(1, self._new.instances[task] + 1)]
        by_key = {key: number for number, key in enumerate(order.values(), 1)}
        by_name = {name: number for number, name in enumerate(order, 1)}
        if not order:  # An older release wrote none down.
            trials = (each for each in self._folder.trials() if each.task == was and 0 < each.trial <= count)
            by_name = {each.instance: each.trial for each in trials}
        # Match by name only where no key matches, as when a column was added. A row's number may now be another's.
        kept = {by_key.get(key) for key in now.values()}
        by_name = {name: number for name, number in by_name.items() if number not in kept}
        return [by_key.get(key) or by_name.get(name) for name, key in now.items()]

    def _match(self, trial: str) -> str | None:
        """The id of the earlier run's trial of the same instance, in the same round."""
        prefix, _, number = trial.rpartition("trial-")
        (model, task), old = self._series[prefix], self._old
        rounds, position = divmod(int(number) - 1, self._new.instances[task])
        if (first := self._first[task][position]) is None:
            return None
        model, task = _same(model, old.models), _same(task, old.tasks)
        return trial_id(old.models, old.tasks, model, task, first + rounds * old.instances[task])

    def beside(self, trial: str, own: Recorded) -> Recorded:
        if (earlier := self._match(trial)) is None:
            return own
        path = self._folder.cassette_path(earlier)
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


def _same(name: str, earlier: Sequence[str]) -> str:
    """A model or task that the earlier run lacks may only have been renamed. A reply must fit its request anyway."""
    return name if name in earlier else earlier[0]


def _prefix(design: Design, model: str, task: str) -> str:
    return trial_id(design.models, design.tasks, model, task, 1).rpartition("trial-")[0]
