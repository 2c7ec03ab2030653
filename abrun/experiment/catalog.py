"""From a name to a task, an injector or an arm: built in, in a user's file, or passed in from Python."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from abrun.core.injector import Injector
from abrun.core.middleware import Middleware
from abrun.core.task import Task
from abrun.errors import UsageError, unknown
from abrun.experiment.usercode import UserCode
from abrun.fixes.arms import ARMS, Arm
from abrun.players.base import digest
from abrun.references import FROM_PYTHON, label, plain, split_reference
from abrun.settings import NO_FAULT
from abrun.tools.policy import Policy

TASKS = ("airline", "airline-varied", "warehouse", "support", "bfcl")


def built_in_injectors() -> Mapping[str, type[Injector]]:
    injectors: Mapping[str, type[Injector]] = import_module("abrun.injectors").INJECTORS
    return injectors


def listing() -> dict[str, dict[str, str]]:
    """The built-in names, each with a line about it."""
    described: dict[str, Mapping[str, object]] = {
        "injectors": built_in_injectors(),
        "tasks": {name: _task_module(name) for name in TASKS},
    }
    lines = {
        kind: {name: (item.__doc__ or "").splitlines()[0] for name, item in items.items()}
        for kind, items in described.items()
    }
    lines["injectors"][NO_FAULT] = "No fault: compare the arms on clean runs."
    lines["injectors"]["all"] = "Every built-in fault."
    return lines | {"arms": {name: arm.description for name, arm in ARMS.items()}}


class Catalog:
    def __init__(self, code: UserCode, objects: Mapping[str, object]) -> None:
        """`objects` holds what the Python API was given, by references that start with FROM_PYTHON."""
        self.code = code
        self._objects = dict(objects)
        self._policies: dict[str, Policy] = {}

    def instances(self, reference: str) -> list[Task[Any]]:
        value = self.own(reference, "task", "tasks")
        if value is None:
            name, _, part = reference.partition(":")
            if plain(name) not in TASKS:
                raise unknown("task", reference, [*TASKS, "FILE.py"])
            module = _task_module(plain(name))
            if hasattr(module, "suite"):
                value = module.suite(part.strip() or "base")
            elif part:
                raise unknown("task", reference, TASKS)
            else:
                value = getattr(module, "tasks", None) or module.task
        instances: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
        if not instances or not all(isinstance(instance, Task) for instance in instances):
            raise UsageError(f"{reference} must give a Task, or a list of them.")
        names = [instance.name or str(number) for number, instance in enumerate(instances, 1)]
        if len(set(names)) < len(names):
            raise UsageError(f"Two instances in {reference} have the same name. Statistics cluster by name.")
        folder = Path((split_reference(reference) or [""])[0]).parent
        return [
            replace(instance, name=name, policy=self.policy(instance.policy, folder))
            for name, instance in zip(names, instances, strict=True)
        ]

    def injector(self, reference: str) -> type[Injector] | None:
        value = self.own(reference, "injector")
        if value is None:
            known = {**built_in_injectors(), NO_FAULT: None}
            if plain(reference) not in known:
                raise unknown("injector", reference, [*known, "FILE.py:NAME"])
            return known[plain(reference)]
        if not (isinstance(value, type) and issubclass(value, Injector)):
            raise UsageError(f"{reference} must be a subclass of abrun.Injector.")
        return value

    def arm(self, reference: str) -> Arm:
        value = self.own(reference, "arm")
        if value is None:
            if plain(reference) not in ARMS:
                raise unknown("arm", reference, [*ARMS, "FILE.py:NAME"])
            return ARMS[plain(reference)]
        if isinstance(value, type) and issubclass(value, Middleware):
            value = Arm(middleware=[value])
        if not isinstance(value, Arm):
            raise UsageError(f"{reference} must be an abrun.Arm, or a subclass of abrun.Middleware.")
        return replace(value, name=value.name or label(reference))

    def policy(self, policy: Policy | Path | str | None, folder: Path = Path()) -> Policy | None:
        if policy is None or isinstance(policy, Policy):
            return policy
        if isinstance(given := self._objects.get(str(policy)), Policy):
            self.code.sources[str(policy)] = digest(given.model_dump(mode="json"))
            return given
        file = (folder / policy).as_posix()
        if file not in self._policies:  # Every instance of a task may name the same one.
            path = self.code.locate(file)
            self._policies[file] = Policy.load(path)
            self.code.note(file, path)
        return self._policies[file]

    def keep(self, value: object) -> str:
        """A reference for an object that a task brings with it."""
        for number in count(1):
            name = f"{FROM_PYTHON}{type(value).__name__}-{number}"
            if self._objects.setdefault(name, value) is value:
                break
        return name

    def own(self, reference: str, *default_names: str) -> object:
        """The user's own object, or None for a built-in name."""
        if reference.startswith(FROM_PYTHON):
            if reference not in self._objects:
                raise UsageError(
                    f"This run was given '{label(reference)}' as a Python object. Pass it again, as in "
                    "abrun.resume(RUN, objects=[...])."
                )
            return self._objects[reference]
        found = split_reference(reference)
        return found and self.code.value(found[0], *([found[1]] if found[1] else default_names))


def _task_module(name: str) -> Any:
    return import_module(f"abrun.tasks.{name.replace('-', '_')}")
