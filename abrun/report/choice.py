"""Which of a run's pairs to show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from abrun.analysis.stats.pairs import counts
from abrun.errors import UsageError, unknown
from abrun.record.results import Comparison, Control, EpisodeSummary, Pair, RunResult
from abrun.record.trials import TrialRecord
from abrun.report import finding
from abrun.report.sides import Room, Sides, side_by_side


@dataclass(frozen=True)
class Choice:
    title: str
    group: str
    record: str
    """The id of its trial."""
    model: str
    injector: str
    episodes: list[EpisodeSummary]
    options: list[str]
    """Those that make `abrun show` pick it."""

    def sides(self, record: TrialRecord, room: Room) -> Sides:
        arms = [episode.arm for episode in self.episodes]
        return side_by_side(arms, [record.play(self.injector, arm).episode for arm in arms], room)


def _of_pair(result: RunResult, c: Comparison, pair: Pair) -> Choice:
    design = result.design
    options = ["--trial", str(pair.trial), *_place(result, c)]
    options += ["--injector", c.injector] * (len(design.injectors) > 1)
    options += ["--arm", c.arms[1]] * (len(design.arms) > 2)
    instance = f" ({pair.instance})" if design.instances.get(c.task, 1) > 1 else ""
    status = ", void" if pair.void else "" if pair.fault_fired else ", fault not fired"
    title = f"{finding.label(result, c)}, trial {pair.trial:,}{instance}{status}"
    return Choice(title, finding.label(result, c), pair.id, c.model, c.injector, pair.episodes, options)


def _of_control(result: RunResult, control: Control) -> Choice:
    place = _place(result, control)
    title = " / ".join([f"{control.name} control", *place[1::2]]) + f", {control.status}"
    return Choice(
        title,
        "controls",
        control.id,
        control.model,
        control.name,
        control.episodes,
        ["--control", control.name, *place],
    )


def _place(result: RunResult, of: Comparison | Control) -> list[str]:
    design = result.design
    return ["--task", of.task] * (len(design.tasks) > 1) + ["--model", of.model] * (len(design.models) > 1)


def _kind(pair: Pair) -> tuple[object, ...]:
    first, second = pair.episodes
    return pair.void, pair.fault_fired, first.completed, second.completed, first.turns - second.turns


def typical(c: Comparison) -> Pair:
    """The first pair of the commonest kind, so that the default is no hand-picked success."""
    pairs = [pair for pair in c.trials if counts(pair)] or c.trials
    kinds = Counter(map(_kind, pairs))
    return max(pairs, key=lambda pair: kinds[_kind(pair)])


def count_pairs(result: RunResult) -> int:
    return sum(len(c.trials) for c in result.comparisons) + len(result.controls)


def most_telling(result: RunResult, most: int) -> list[tuple[int, Choice]]:
    """Each with its place in the run. One pair of every kind comes before a second of any, rare or not."""
    ranked = sorted(_ranked(result), key=lambda entry: entry[0])[:most]
    return [
        (rank[-1], _of_control(result, c) if isinstance(c, Control) else _of_pair(result, c, c.trials[index]))
        for rank, c, index in ranked
    ]


def _ranked(result: RunResult) -> Iterator[tuple[tuple[int, int, int], Comparison | Control, int]]:
    place = 0
    for c in result.comparisons:
        by_size = Counter(map(_kind, c.trials)).most_common()
        order = {kind: number for number, (kind, _) in enumerate(by_size)}
        seen: Counter[object] = Counter()
        for index, pair in enumerate(c.trials):
            kind = _kind(pair)
            yield (seen[kind], order[kind], place), c, index
            seen[kind] += 1
            place += 1
    for number, control in enumerate(result.controls, place):
        yield (0, 0 if control.status == "failed" else 2, number), control, 0


@dataclass(frozen=True)
class Wanted:
    trial: int | None = None
    injector: str | None = None
    arm: str | None = None
    model: str | None = None
    task: str | None = None
    control: str | None = None


def pick(result: RunResult, wanted: Wanted) -> Choice:
    design = result.design
    model, task = _known("model", wanted.model, design.models), _known("task", wanted.task, design.tasks)
    if wanted.control is not None:
        return _pick_control(result, wanted, model, task)
    injector = _known("injector", wanted.injector, design.injectors)
    arm = _known("arm", wanted.arm, design.arms)
    matching = [
        c
        for c in result.comparisons
        if model in (None, c.model) and task in (None, c.task) and injector in (None, c.injector)
        if c.trials and arm in (None, *c.arms)
    ]
    if not matching:
        raise UsageError("This run has no finished trial of that kind. Finish it with `abrun resume`.")
    if wanted.trial is None:
        c = next((c for c in matching if c.pairs), matching[0])
        return _of_pair(result, c, typical(c))
    for c in matching:
        for pair in c.trials:
            if pair.trial == wanted.trial:
                return _of_pair(result, c, pair)
    numbers = [pair.trial for c in matching for pair in c.trials]
    finished = f"Its finished trials lie between {min(numbers)} and {max(numbers)}."
    raise UsageError(f"This run has no trial {wanted.trial}. {finished}")


def _pick_control(result: RunResult, wanted: Wanted, model: str | None, task: str | None) -> Choice:
    if (wanted.trial, wanted.injector, wanted.arm) != (None, None, None):
        raise UsageError("A control is a pair of its own, so leave out --trial, --injector and --arm.")
    controls = [c for c in result.controls if model in (None, c.model) and task in (None, c.task)]
    if not controls:
        raise UsageError("This run has no controls.")
    name = _known("control", wanted.control, [c.name for c in controls])
    return _of_control(result, next(c for c in controls if c.name == name))


def _known(kind: str, name: str | None, names: list[str]) -> str | None:
    if name is None or name in names:
        return name
    if len(alike := {known for known in names if known.lower() == name.strip().lower()}) == 1:
        return alike.pop()
    raise unknown(kind, name, names)
