"""Which of a run's pairs `abrun show` shows, and the command that picks a given one."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from abrun.analysis.pairs import ContrastKey, pair_of
from abrun.analysis.trials import TrialSummary
from abrun.errors import UsageError, unknown
from abrun.record.figures.episodes import Control, EpisodeSummary, Pair
from abrun.record.figures.symptoms import Symptom
from abrun.record.results import RunResult
from abrun.record.trials import PLACEBO, RERUN, Condition
from abrun.report.run.ranking import views
from abrun.report.run.views import View, cell_key, place
from abrun.settings import NO_FAULT, THEN


class Wanted(NamedTuple):
    """The options of `abrun show`."""

    trial: int | None = None
    injector: str | None = None
    arm: str | None = None
    model: str | None = None
    task: str | None = None
    control: str | None = None
    target: str | None = None
    twin: bool = False
    symptom: str | None = None
    case: str | None = None


class ShownPair(NamedTuple):
    title: str
    record: str
    """The id of its trial."""
    model: str
    names: list[str]
    episodes: list[EpisodeSummary]
    """From left to right."""


def of_pair(view: View, pair: Pair) -> ShownPair:
    c = view.contrast
    name = f"{view.title}, trial {pair.trial:,}"
    if view.result.design.instances[c.task] > 1:
        name += f" ({pair.instance})"
    if not pair.counts:
        name += ", void" if pair.void else ", fault not fired"
    return ShownPair(name, pair.id, c.model, side_names(view), list(view.left_and_right(pair.episodes)))


def extra_pairs(trials: Sequence[TrialSummary]) -> Iterator[tuple[Condition, TrialSummary, Pair]]:
    """Each placebo and each rerun, after the episode that it is set beside. Neither has a fault."""
    for trial in trials:
        for condition, twinned in trial.twinned.items():
            if condition.fault.startswith((PLACEBO, RERUN)):
                pair = pair_of(trial, ContrastKey("clean", twinned.twin or condition.twin, condition))
                yield from [(condition, trial, pair)] if pair else []


def extra_command(result: RunResult, condition: Condition, trial: TrialSummary) -> str:
    arm = ["--arm", condition.arm] if result.design.arms[1:] else []
    options = [*_place_options(result, trial.task, trial.model), "--injector", condition.fault, *arm]
    return shlex.join(["abrun", "show", "RUN", *options])


def side_names(view: View) -> list[str]:
    return ["clean twin", f"with {view.contrast.fault}"] if view.is_harm else list(view.names)


def of_control(result: RunResult, control: Control) -> ShownPair:
    name = " / ".join([f"{control.name} control", *place(result, control)])
    first, *others = control.episodes
    blamed = control.reason.replace(",", " ").split()
    episodes = [first, *sorted(others, key=lambda episode: episode.arm not in blamed)[:1]]
    return ShownPair(
        f"{name}, {control.status}", control.id, control.model, [e.arm for e in episodes], episodes
    )


def show_command(view: View, trial: int | None) -> str:
    c, design = view.contrast, view.result.design
    words = ["abrun", "show", "RUN", *_place_options(view.result, c.task, c.model)]
    if view.result.scan and c.target and c.fault.endswith(f"@{c.target}") and THEN not in c.fault:
        words += ["--injector", c.fault.removesuffix(f"@{c.target}"), "--target", c.target]
    elif view.result.scan or design.injectors != [c.fault]:
        words += ["--injector", c.fault]
    if len(design.arms) > (1 if view.is_harm else 2):
        words += ["--arm", view.right.arm]
    if view.is_harm and len(design.arms) > 1:
        words.append("--twin")
    return shlex.join(words if trial is None else [*words, "--trial", str(trial)])


def control_command(result: RunResult, control: Control) -> str:
    options = _place_options(result, control.task, control.model)
    return shlex.join(["abrun", "show", "RUN", "--control", control.name, *options])


def _place_options(result: RunResult, task: str, model: str) -> list[str]:
    words = ["--task", task] if len(result.design.tasks) > 1 else []
    return [*words, "--model", model] if len(result.design.models) > 1 else words


def alike(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """The pairs grouped by how they went, the commonest first, so that no example is picked by hand."""
    groups: defaultdict[tuple[object, ...], list[Pair]] = defaultdict(list)
    for pair in pairs:
        first, second = pair.episodes
        endings = ((e.completed, e.symptom) for e in pair.episodes)
        groups[pair.void, pair.fault_fired, first.turns - second.turns, *endings].append(pair)
    return sorted(groups.values(), key=len, reverse=True)


def typical(view: View, pairs: Sequence[Pair]) -> Pair:
    """The first of the commonest kind, among those that show what the contrast found."""
    counted = [pair for pair in pairs if pair.counts and (not view.cell or pair.trial in view.cell.trials)]
    if view.result.scan:
        found = (
            f
            for f in view.result.scan.findings
            if (f.model, f.task, f.faults[0], f.arm) == cell_key(view.contrast)
        )
        shown = next((f.trials for f in found), [])
        counted = [pair for pair in pairs if pair.trial in shown] or counted
    tag = view.main_tag if view.worst else ""
    return alike([pair for pair in counted if tag and tag in view.tags(pair)] or counted or pairs)[0][0]


def pick(result: RunResult, wanted: Wanted, trials: Sequence[TrialSummary] = ()) -> ShownPair:
    design = result.design
    model, task = _known("model", wanted.model, design.models), _known("task", wanted.task, design.tasks)
    if wanted.control is not None:
        return _pick_control(result, wanted, model, task)
    if is_extra(wanted):
        return _pick_extra(result, wanted._replace(model=model, task=task), trials)
    has_no_pair = wanted == Wanted(wanted.trial) and not any(view.contrast.trials for view in views(result))
    if trials and (has_no_pair or is_alone(result, wanted)):
        return _pick_alone(result, wanted._replace(model=model, task=task), trials)
    found = [
        v
        for v in _matching(result, wanted)
        if model in (None, v.contrast.model) and task in (None, v.contrast.task)
    ]
    pairs = [(view, pair) for view in found for pair, _ in view.every_pair(trials)]
    if wanted.target is not None:
        pairs = _struck_at(wanted.target, pairs)
    if wanted.case is not None:
        case = _known("case", wanted.case, list(dict.fromkeys(pair.instance for _, pair in pairs)))
        pairs = [(view, pair) for view, pair in pairs if pair.instance == case]
    if symptom := _known("symptom", wanted.symptom, list(get_args(Symptom))):
        pairs = [(view, pair) for view, pair in pairs if view.on_the_right(pair).symptom == symptom]
    if not pairs:
        finish = "" if result.state == "finished" else " Finish it with `abrun resume`."
        raise UsageError(f"This run has no finished pair of that kind.{finish}")
    if wanted.trial is None:
        view = pairs[0][0]
        return of_pair(view, typical(view, [pair for each, pair in pairs if each is view]))
    for view, pair in pairs:
        if pair.trial == wanted.trial:
            return of_pair(view, pair)
    numbers = [pair.trial for _, pair in pairs]
    finished = f"Its finished trials lie between {min(numbers)} and {max(numbers)}."
    raise UsageError(f"This run has no trial {wanted.trial} of that kind. {finished}")


def _matching(result: RunResult, wanted: Wanted) -> list[View]:
    """The contrasts that fit, the likeliest first: the worst symptom beside its twin, or else arm against arm."""
    if wanted.twin and not result.harms:
        raise UsageError("This run has no faulted episode with a clean twin, so leave out --twin.")
    harms, arms = views(result, "harms"), views(result, "comparisons", "clean")
    aimed = (wanted.injector, wanted.target, wanted.arm) != (None, None, None)
    broke = not result.gate and (result.scan or any(view.worst for view in harms[:1]))
    found = [*harms, *arms] if wanted.symptom or (broke and not aimed) else [*arms, *harms]
    found = harms if wanted.twin else found
    names = [name for view in found for name in (view.contrast.fault, view.contrast.injector)]
    if fault := _known("injector", wanted.injector, list(dict.fromkeys([*result.design.injectors, *names]))):
        exact = [view for view in found if view.contrast.fault in (fault, f"{fault}@{view.contrast.target}")]
        found = exact or [view for view in found if view.contrast.injector == fault]
    if arm := _known("arm", wanted.arm, result.design.arms):
        found = [view for view in found if arm in view.contrast.arms]
    return found


def _struck_at(target: str, pairs: list[tuple[View, Pair]]) -> list[tuple[View, Pair]]:
    """Looks at each pair, since a fault with no target of its own strikes other tools in other trials."""
    struck = [{view.contrast.target, *(e.struck for e in pair.episodes)} for view, pair in pairs]
    tools = sorted({tool for each in struck for tool in each if tool})
    tool = _known("target", target, tools) if tools else target
    return [entry for entry, each in zip(pairs, struck, strict=True) if tool in each]


def is_extra(wanted: Wanted) -> bool:
    return f"{(wanted.injector or '').strip().lower()}@".startswith((PLACEBO, RERUN))


def is_alone(result: RunResult, wanted: Wanted) -> bool:
    """With one arm, a clean episode has no other beside it."""
    return (wanted.injector or "").strip().lower() == NO_FAULT and len(result.design.arms) == 1


def _pick_extra(result: RunResult, wanted: Wanted, trials: Sequence[TrialSummary]) -> ShownPair:
    name, arm = (wanted.injector or "").strip().lower(), _known("arm", wanted.arm, result.design.arms)
    for condition, trial, pair in extra_pairs(trials):
        asked = (arm, wanted.trial, wanted.model, wanted.task, wanted.case, wanted.symptom)
        own = (condition.arm, trial.trial, trial.model, trial.task, trial.instance, pair.episodes[1].symptom)
        if f"{condition.fault}@".startswith(f"{name}@") and all(
            a in (None, b) for a, b in zip(asked, own, strict=True)
        ):
            title = f"{' / '.join(condition)}, trial {trial.trial:,}"
            return ShownPair(title, trial.id, trial.model, ["clean twin", condition.fault], pair.episodes)
    raise UsageError(f"This run has no {name} of that kind. One is played only where a finding needs it.")


def _pick_alone(result: RunResult, wanted: Wanted, trials: Sequence[TrialSummary]) -> ShownPair:
    """A clean episode by itself, such as in a scan where none completed."""
    arm = _known("arm", wanted.arm, result.design.arms)
    symptom = _known("symptom", wanted.symptom, list(get_args(Symptom)))
    asked = (wanted.trial, wanted.model, wanted.task, wanted.case, arm, symptom, wanted.target)
    for trial in trials:
        for episode in (each for each in trial.episodes.values() if each.fault == NO_FAULT):
            own = (trial.trial, trial.model, trial.task, trial.instance, episode.arm, episode.symptom, None)
            if all(a in (None, b) for a, b in zip(asked, own, strict=True)):
                title = f"The clean episode of trial {trial.trial:,}"
                return ShownPair(title, trial.id, trial.model, [episode.arm], [episode])
    raise UsageError("This run has no finished trial of that kind.")


def _pick_control(result: RunResult, wanted: Wanted, model: str | None, task: str | None) -> ShownPair:
    if wanted._replace(model=None, task=None, control=None) != Wanted():
        raise UsageError(
            "A control is a pair of its own, so leave out --trial and the other options that pick one."
        )
    controls = [c for c in result.controls if model in (None, c.model) and task in (None, c.task)]
    if not controls:
        raise UsageError("This run has no controls.")
    name = _known("control", wanted.control, [c.name for c in controls])
    control = next(c for c in controls if c.name == name)
    if not control.episodes:
        raise UsageError(f"The {name} control has no episode to show: {control.reason}")
    return of_control(result, control)


def _known(kind: str, name: str | None, names: list[str]) -> str | None:
    if name is None or name in names:
        return name
    if len(similar := {known for known in names if known.lower() == name.strip().lower()}) == 1:
        return similar.pop()
    raise unknown(kind, name, names)
