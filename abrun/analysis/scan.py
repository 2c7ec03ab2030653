"""A scan's grid, its weak spots, and what each fix does to them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from abrun.analysis.pairs import Matchup, clusters_of, completion_evidence, matchups, pair_of, pairs_of
from abrun.analysis.stats import ALPHA, holm, paired, rate_interval
from abrun.analysis.stats.search import Standing, Try, standings
from abrun.commands import command_for
from abrun.record.figures import Cell, Contrast, EpisodeSummary, Pair, Remedy, Scan
from abrun.record.results import RunResult
from abrun.record.trials import CONTROL_FAULTS, Condition, TrialSummary
from abrun.settings import FIXES, NO_FAULT, PROVIDER, InjectorSettings

_MISSES = 2
"""A fault that did not fire this many times, and never did, doesn't fit its tool, unless it strikes by chance."""
_CURED = 8
"""A fix has cured a weak spot if at most one episode in this many still breaks."""


class Search:
    """The tries of one model on one task. It must be given trials in order."""

    def __init__(self, run: RunResult, trials: Iterable[TrialSummary] = ()) -> None:
        self._run = run
        self.grids = len(run.design.models) * len(run.design.tasks)
        self.trials: list[TrialSummary] = []
        self.pairs: dict[Condition, dict[int, Pair]] = {}
        self._tries: dict[Condition, list[Try]] = {}
        self._misses: defaultdict[Condition, int] = defaultdict(int)
        for trial in trials:
            self.add(trial)

    @property
    def tries(self) -> dict[Condition, list[Try]]:
        return {cell: tries for cell, tries in self._tries.items() if tries or self._misses[cell] < _MISSES}

    def add(self, trial: TrialSummary) -> None:
        self.trials.append(trial)
        for cell in trial.episodes:
            if cell.fault == NO_FAULT or cell.fault in CONTROL_FAULTS:
                continue
            pair = pair_of(trial, Matchup("harms", cell, cell.twin))
            assert pair
            self.pairs.setdefault(cell, {})[trial.trial] = pair
            tries = self._tries.setdefault(cell, [])
            self._misses[cell] += not (pair.fault_fired or self._by_chance(cell.fault))
            if pair.counts and not pair.capped:
                faulted, twin = pair.episodes
                spared = faulted.completed and faulted.spared_a_write
                tries.append(Try(trial.trial, not twin.completed or spared, _damage(faulted) > 0))

    def _by_chance(self, fault: str) -> bool:
        about = self._run.design.fault(fault)
        unsure = (each.label for each in self._run.experiment.injectors if each.probability < 1)
        return about.rate is not None or not {about.injector, "all"}.isdisjoint(unsure)


class Grid:
    """One model's scan of one task."""

    def __init__(self, run: RunResult, model: str, task: str, trials: Sequence[TrialSummary]) -> None:
        self.model, self.task = model, task
        self._run = run
        self._search = Search(run, trials)
        self._tries = self._search.tries
        self._standings = standings(self._tries, self._search.grids)
        self._called = list(dict.fromkeys(tool for trial in trials for tool in trial.called))
        offered = (
            spec.name for key in dict.fromkeys(t.toolset for t in trials) for spec in run.design.toolsets[key]
        )
        self._faults = list(dict.fromkeys(cell.fault for cell in self._search.pairs))
        providers = [PROVIDER] if any(fault.endswith(f"@{PROVIDER}") for fault in self._faults) else []
        self.tools = list(dict.fromkeys([*self._called, *offered, *providers]))
        if all(aimed := [run.design.about_faults[fault].target for fault in run.design.injectors]):
            self.tools = [tool for tool in self.tools if tool in aimed]

    @property
    def settled(self) -> bool:
        return not any(standing.state == "confirming" for standing in self._standings.values())

    def samples(self) -> Iterator[tuple[Matchup, list[Pair]]]:
        """A picked cell is measured on the tries that came after its pick, and so are the fixes on it."""
        for matchup in matchups(self._faults, self._run.design.arms):
            trials = self._search.trials
            if picked := self._picked(matchup.first, matchup.second):
                kept = {each.trial for each in picked.measured}
                if matchup.kind != "harms":  # A harm's own verdict comes from the search.
                    kept &= {each.trial for each in picked.fresh or ()}
                trials = [trial for trial in trials if trial.trial in kept]
            yield matchup, pairs_of(trials, matchup)

    def judge(self, harm: Contrast) -> None:
        """The search's test allows for how cells were picked and when they stopped. A contrast's own does not.

        A weak spot is a claim about these instances, so each try counts, however few instances there are.
        """
        standing = self._standings.get(Condition(harm.fault, harm.arms[0]))
        pairs = [pair for pair in harm.trials if pair.counts]
        evidence = {
            "completion": [completion_evidence(pair) for pair in pairs],
            "repeated_writes": [int(bool(pair.episodes[0].repeated_writes)) for pair in pairs],
        }
        for key, differences in evidence.items():
            if delta := getattr(harm, f"{key}_delta"):
                delta.p_adjusted = 1.0
                if standing and standing.state == "confirmed":
                    delta.p_value = paired(differences, None, bound=1).p_value
                    delta.p_adjusted = max(delta.p_value, standing.p_adjusted or 0.0)
                setattr(harm, f"{key}_verdict", "difference" if delta.p_adjusted < ALPHA else "inconclusive")

    def cells(self) -> Iterator[Cell]:
        design = self._run.design
        for tool, injector, arm in product(self.tools, design.injectors, design.arms):
            condition = Condition(f"{injector}@{tool}", arm)
            cell = Cell(
                model=self.model,
                task=self.task,
                injector=design.about_faults[injector].injector,
                target=tool,
                fault=condition.fault,
                arm=arm,
                status="blank" if tool in self._called or tool == PROVIDER else "not_called",
            )
            if standing := self._standings.get(condition):
                self._measure(cell, condition, standing)
                if standing.state == "confirmed":
                    cell.fix_command = self._fix_command(injector, tool)
                if arm == design.arms[0] and any(self._is_confirmed(condition.fault, a) for a in design.arms):
                    cell.remedies = self._remedies(condition.fault)
            yield cell

    def _measure(self, cell: Cell, condition: Condition, standing: Standing) -> None:
        pairs = [
            self._search.pairs[condition][each.trial] for each in standing.measured if not each.clean_broke
        ]
        broken = [pair for pair in pairs if _damage(pair.episodes[0])]
        cell.tries, cell.broke = len(pairs), len(broken)
        cell.failed = sum(not pair.episodes[0].completed for pair in pairs)
        cell.repeated_writes = sum(bool(pair.episodes[0].repeated_writes) for pair in pairs)
        cell.screening_tries = len(self._tries[condition]) - len(standing.measured)
        ever = [each.trial for each in self._tries[condition] if each.broke and not each.clean_broke]
        cell.example = broken[0].trial if broken else next(iter(ever), None)
        if standing.state == "confirmed":
            cell.status = "weak"
        else:
            cell.status = "unconfirmed" if ever else "not_seen" if pairs else "untested"
        if pairs:
            cell.share = len(broken) / len(pairs)
            outcomes = [_damage(pair.episodes[0]) > 0 for pair in pairs]
            clusters = clusters_of(pairs, self._run.design.instances[self.task])
            cell.low, cell.high = rate_interval(outcomes, clusters)

    def _remedies(self, fault: str) -> list[Remedy]:
        first, *fixes = self._run.design.arms
        remedies, estimates = [], []
        for arm in fixes:
            sides = Condition(fault, first), Condition(fault, arm)
            picked = self._picked(*sides)
            since = min((each.trial for each in picked.fresh or ()), default=math.inf) if picked else 0
            # Where both fail with no fault, there is nothing to cure. Asking it of one arm would favour that arm.
            fresh = [
                trial
                for trial in self._search.trials
                if trial.trial >= since and any(trial.episodes[side.twin].completed for side in sides)
            ]
            if pairs := [
                p for p in pairs_of(fresh, Matchup("comparisons", *sides)) if p.counts and not p.capped
            ]:
                damage = [[_damage(episode) for episode in pair.episodes] for pair in pairs]
                estimates.append(paired([a - b for a, b in damage], None, bound=2, step=1))
                before, after = (sum(map(bool, side)) for side in zip(*damage, strict=True))
                remedies.append(
                    Remedy(
                        arm=arm, effect="no_effect_seen", tries=len(pairs), broke=after, first_broke=before
                    )
                )
        for remedy, found, p_value in zip(
            remedies, estimates, holm([e.p_value for e in estimates]), strict=True
        ):
            if p_value < ALPHA and found.mean < 0:
                remedy.effect = "worsens"
            elif p_value < ALPHA:
                remedy.effect = "cures" if remedy.broke <= remedy.tries // _CURED else "helps"
        return remedies

    def _fix_command(self, injector: str, tool: str) -> str | None:
        experiment, about = self._run.experiment, self._run.design.about_faults[injector]
        if any(not isinstance(arm, str) for arm in experiment.arms) or set(FIXES) <= set(experiment.arms):
            return None
        name = next((i.name for i in experiment.injectors if i.label == about.injector), about.injector)
        target = None if tool == PROVIDER else tool
        design = self._run.design
        changes = {
            "models": [experiment.models[design.models.index(self.model)]],
            "tasks": [experiment.tasks[design.tasks.index(self.task)]],
            "injectors": [InjectorSettings(name=name, target=target, at=about.at, rate=about.rate)],
            "arms": list(dict.fromkeys([experiment.arms[0], *FIXES])),
        }
        return command_for(experiment.model_copy(update=changes))

    def _picked(self, *cells: Condition) -> Standing | None:
        """The first of these cells that was picked."""
        found = (self._standings.get(cell) for cell in cells)
        return next((standing for standing in found if standing and standing.fresh is not None), None)

    def _is_confirmed(self, fault: str, arm: str) -> bool:
        return (
            standing := self._standings.get(Condition(fault, arm))
        ) is not None and standing.state == "confirmed"


def scan_of(grids: Sequence[Grid], first_arm: str) -> Scan:
    """A later arm's cell is a weak spot of its own only where the first arm's is not one."""
    cells = [cell for grid in grids for cell in grid.cells()]
    known = {(c.model, c.task, c.fault) for c in cells if c.status == "weak" and c.arm == first_arm}
    weak = [
        c
        for c in cells
        if c.status == "weak" and (c.arm == first_arm or (c.model, c.task, c.fault) not in known)
    ]
    weak.sort(key=lambda c: (c.arm != first_arm, -(c.share or 0), -c.repeated_writes / max(c.tries, 1)))
    tools: defaultdict[str, list[str]] = defaultdict(list)
    for grid in grids:
        tools[grid.task] += [tool for tool in grid.tools if tool not in tools[grid.task]]
    return Scan(tools=dict(tools), cells=cells, weak_spots=weak, settled=all(grid.settled for grid in grids))


def _damage(episode: EpisodeSummary) -> int:
    """One for a failed task, and one for a repeated write."""
    return (not episode.completed) + bool(episode.repeated_writes)
