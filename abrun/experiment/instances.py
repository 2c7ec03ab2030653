"""A task's instances, each with its tools; or a program's cases."""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from abrun.core.task import Task
from abrun.core.world import open_world
from abrun.errors import UsageError, describe
from abrun.experiment.usercode import UserCode
from abrun.players.base import digest, shown_digest
from abrun.players.instance import Case, Instance, TaskInstance
from abrun.redaction import Redactor
from abrun.settings import Experiment
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox


def cases(file: str | None, code: UserCode) -> list[Case]:
    if file is None:
        return [Case("1")]
    from abrun.players.program.cases import read_cases

    path = code.locate(file)
    rows = read_cases(path)
    code.note(file, path)
    return [Case(name, row) for name, row in rows]


async def task_instances(
    tasks: list[Task[Any]], policy: Policy | None, experiment: Experiment
) -> list[TaskInstance]:
    specs_by_world: dict[tuple[int, int], tuple[str, Sequence[ToolSpec]]] = {}
    alike: dict[tuple[str, str], TaskInstance] = {}
    policies: dict[str, tuple[Policy, dict[str, ToolSpec]]] = {}
    instances, redact = [], Redactor([experiment])
    for task in tasks:
        if (source := (id(task.world), id(task.tools))) not in specs_by_world:
            specs = await _specs(task, experiment.tool_timeout)
            specs_by_world[source] = toolset_digest(specs), specs
        toolset, specs = specs_by_world[source]
        assert task.policy is None or isinstance(task.policy, Policy)
        rules = task.policy.model_dump_json() if task.policy else ""
        if (
            kind := (toolset, rules)
        ) not in alike:  # Instances with the same tools share their compiled schemas.
            if task.policy:
                policies.setdefault(rules, (task.policy, {}))[1].update({spec.name: spec for spec in specs})
            tools = Toolbox(specs, task.policy | policy if task.policy and policy else task.policy or policy)
            shown = str([spec.to_openai() for spec in tools])
            if any(value in shown and redact(value) != value for value in os.environ.values()):
                raise UsageError(
                    "A tool's description or default holds a key, which would be sent to the model."
                )
            size = len(shown.encode())
            alike[kind] = TaskInstance(
                "", task, tools, toolset_digest(list(tools)), shown_digest(tools), size
            )
        instances.append(replace(alike[kind], name=task.name, task=task))
    for own, covered in policies.values():  # One policy may serve instances with different tools.
        Toolbox(covered.values(), own).check_policy()
    return instances


def by_key(instances: Sequence[Instance]) -> dict[str, Instance]:
    """Each under a key that stays the same when others are added, removed or moved.

    It comes from the instance's name. A name that is only a number may be its position, so then it comes from its text.
    """
    keyed: dict[str, Instance] = {}
    seen = Counter[str]()
    for each in instances:
        text = each.task.prompt if isinstance(each, TaskInstance) else each.row
        seen[key := digest(text if each.name.isdecimal() else each.name)] += 1
        keyed[digest([key, seen[key]])[:12]] = each
    return keyed


def shuffled(keyed: Mapping[str, Instance], seed: int) -> dict[str, Instance]:
    """In a random order, in which a new instance changes no other's place among the rest."""
    return {key: keyed[key] for key in sorted(keyed, key=lambda key: digest([seed, key]))}


def toolset_digest(specs: Sequence[ToolSpec]) -> str:
    # These fields affect only the analysis. Leaving them out keeps older runs resumable.
    judging = ("idempotent", "effect_declared")
    return digest([{key: v for key, v in vars(spec).items() if key not in judging} for spec in specs])[:16]


async def _specs(task: Task[Any], timeout: float) -> Sequence[ToolSpec]:
    try:
        async with asyncio.timeout(max(timeout, 60)), open_world(task) as world:
            return world.specs
    except Exception as error:
        raise UsageError(f"The task's world could not be set up: {describe(error)}") from None
