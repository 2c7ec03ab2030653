"""The faulted episodes of a trial. Its clean episodes show where each fault can strike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from abrun.core.episode import Episode
from abrun.core.injector import Injector
from abrun.experiment.catalog import built_in_injectors
from abrun.experiment.plan import Fault, Plan, PlannedTrial
from abrun.players.instance import Instance, TaskInstance
from abrun.record.trials import CONTROL_FAULTS, EVERY_WRITE, is_fault
from abrun.references import split_cell
from abrun.settings import HEADROOM, REQUEST, THEN, InjectorSettings
from abrun.tools.spec import WRITES, ToolSpec
from abrun.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Fork:
    """What to play: a clean episode, a fault, a control, a placebo or a rerun."""

    label: str
    max_turns: int
    target: str | None = None
    at: int | None = None
    fresh_from: int | None = None
    """Of a placebo: how many replies it shares with its twin."""


def forks(plan: Plan, unit: PlannedTrial, clean: Sequence[Episode], tools: Toolbox) -> Iterator[Fork]:
    instance = plan.instance(unit.task, unit.trial)
    cap = plan.max_turns(instance, max(len(episode.turns) for episode in clean))
    faults = {name: fault for name, fault in plan.faults.items() if fault.injector}
    if not plan.experiment.scan:
        yield from (
            Fork(name, cap, at=_spread(plan, unit, fault, clean, tools)) for name, fault in faults.items()
        )
    elif any(episode.completed for episode in clean):
        cells = [
            f"{name}@{row}"
            for name, fault in faults.items()
            for row in _rows(plan, unit, fault, clean, tools)
        ]
        yield from (Fork(label, cap) for label in cells if label not in unit.round.settled)
        yield from (
            Fork(label, cap + HEADROOM * (not plan.experiment.max_turns))
            for label in unit.round.second_faults
        )
    else:  # A fault has nothing to break.
        return
    # An episode that failed may have stopped before the call that the task needs.
    best = max(clean, key=lambda episode: episode.completed)
    if plan.has_controls(unit.task, unit.trial) and (aim := _control_aim(plan, instance, best, tools)):
        target, needed = aim
        if best.checked:  # This control tests whether the check can fail.
            yield Fork("every-retry", cap, target if needed and best.completed else EVERY_WRITE)
        # This control is decided once its fault has struck, so it stops at that turn and needs no new request.
        calling = (n for n, t in enumerate(best.turns, 1) if any(s.call.name == target for s in t.steps))
        if turn := next(calling, None):  # The model never calls an endpoint by name.
            yield Fork("unrepairable", turn, target)


def faults_of(plan: Plan, fork: Fork) -> list[Fault]:
    """The fork's faults. A clean episode or a placebo has none, and some of a scan's cells have two."""
    if fork.label in CONTROL_FAULTS:
        # A fault in the model's call can't be aimed at an endpoint.
        at_endpoint = plan.experiment.service and fork.label == "every-retry"
        name = "error" if at_endpoint else CONTROL_FAULTS[fork.label]
        if fork.target == EVERY_WRITE:
            at_writes = type(name, (built_in_injectors()[name],), {"suits": staticmethod(_writes)})
            return [Fault(InjectorSettings(name=name, rate=1), at_writes)]
        settings = InjectorSettings(name=name, every_retry=fork.label == "every-retry")
        return [Fault(settings, plan.catalog.injector(settings.name)).aimed(fork.target, None)]
    if not is_fault(fork.label):
        return []
    if plan.experiment.scan:
        return [_of_cell(plan, label) for label in fork.label.split(THEN)]
    return [plan.faults[fork.label].aimed(None, fork.at)]


def _of_cell(plan: Plan, label: str) -> Fault:
    name, row = split_cell(label, plan.faults)
    number = row.removeprefix(f"{REQUEST} ")
    return (
        plan.faults[name].aimed(None, int(number)) if number.isdigit() else plan.faults[name].aimed(row, None)
    )


def make_injector(plan: Plan, unit: PlannedTrial, fault: Fault, twin: Episode, tools: Toolbox) -> Injector:
    """Seeded alike in every arm of a trial."""
    injector, settings = fault.injector, fault.settings
    assert injector
    name = settings.name.rpartition(":")[2]
    suggested = _suggested_target(plan.instance(unit.task, unit.trial))
    # A count or a rate is of all the calls, unless the user names a tool.
    anywhere = settings.at is not None or settings.rate is not None
    made = injector(
        tools,
        name=name,
        target=settings.target or (None if anywhere else injector.default_target(tools, suggested)),
        seed=f"{plan.experiment.seed}/{plan.draw(unit)}/{name}",
        probability=settings.probability,
        every_retry=settings.every_retry,
        at=settings.at,
        rate=settings.rate,
    )
    made.twin_calls = list(twin.calls)
    return made


def _spread(
    plan: Plan, unit: PlannedTrial, fault: Fault, clean: Sequence[Episode], tools: Toolbox
) -> int | None:
    """Draw the call that a fault with no target strikes, alike for all arms. It would otherwise be the first."""
    settings = fault.settings
    if settings.target or settings.at or settings.rate is not None or settings.probability < 1:
        return None
    if make_injector(plan, unit, fault, clean[0], tools).target is not None:
        return None
    fitting = min(_fitting(plan, unit, fault, episode, tools) for episode in clean)
    draw = Random(f"{plan.experiment.seed}/{plan.draw(unit)}/{settings.label}/at")
    return draw.randint(1, fitting) if fitting > 1 else None


def _rows(
    plan: Plan, unit: PlannedTrial, fault: Fault, clean: Sequence[Episode], tools: Toolbox
) -> Iterator[str]:
    """The tools, or the requests to the model, at which a scan aims this fault."""
    assert fault.injector
    if fault.injector.provider_status:
        injector = make_injector(plan, unit, fault, clean[0], tools)
        numbers = sorted({number for episode in clean for number in injector.fitting_requests(episode.turns)})
        yield from (f"{REQUEST} {number}" for number in numbers if fault.settings.at in (None, number))
    for name in dict.fromkeys(step.call.name for episode in clean for step in episode.calls):
        if (spec := tools.get(name)) and fault.fits(spec):
            aimed = fault.aimed(name, None)
            if any(_fitting(plan, unit, aimed, episode, tools) for episode in clean):
                yield name


def _fitting(plan: Plan, unit: PlannedTrial, fault: Fault, episode: Episode, tools: Toolbox) -> int:
    try:
        return make_injector(plan, unit, fault, episode, tools).fitting(episode.calls)
    except Exception:  # Its own episode will say what is wrong with the injector.
        return 1


def _control_aim(plan: Plan, instance: Instance, clean: Episode, tools: Toolbox) -> tuple[str, bool] | None:
    """A tool for the controls, and whether the check must depend on it. Of several writes, any one may be optional."""
    worked = [each.call.name for each in clean.executions if each.result and not each.result.is_error]
    aimed = [fault for fault in plan.faults.values() if fault.injector and fault.settings.target]
    writes = [name for name in worked if (spec := tools.get(name)) and _writes(spec)]
    corrupting = [
        f for f in plan.faults.values() if f.injector and f.injector.corrupt is not Injector.corrupt
    ]
    named = [fault.settings.target for fault in corrupting]
    if isinstance(instance, TaskInstance):
        named.append(
            _suggested_target(instance) if corrupting and not plan.experiment.scan else instance.task.target
        )
    targets = [*named, *reversed(writes), *(fault.settings.target for fault in aimed), *reversed(worked)]
    target = next((target for target in targets if target in worked), None)
    return (target, target in named or len(set(writes)) < 2) if target else None


def _writes(tool: ToolSpec) -> bool:
    return tool.effect in WRITES


def _suggested_target(instance: Instance) -> str | None:
    if not isinstance(instance, TaskInstance):
        return None
    return instance.task.target or next((spec.name for spec in instance.tools if spec.aliases), None)
