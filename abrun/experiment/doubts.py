"""What a trial must still play, or ask the judge, before its symptoms are known."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from abrun.analysis.chance import MOST_RERUNS
from abrun.analysis.symptoms import Diagnosis
from abrun.analysis.trials import Twinned
from abrun.analysis.writes import Tools, Variation
from abrun.experiment.forks import Fork
from abrun.experiment.plan import Plan, PlannedTrial
from abrun.players.instance import TaskInstance
from abrun.record.figures import severity
from abrun.record.trials import PLACEBO, RERUN, Condition, Play, is_fault

_RERUN_TRIALS = 3
"""Shared state shows at once or hardly at all, so only the first trials look for it."""
_PLACEBOS_OF_A_WRITE = 5
"""Free text may come out alike in one placebo, but hardly in this many."""


class Doubts:
    def __init__(self, plan: Plan, unit: PlannedTrial, plays: Mapping[Condition, Play]) -> None:
        """`plays` grows as the trial goes on."""
        self._experiment, self._round, self._plays = plan.experiment, unit.round, plays
        self._variation = deepcopy(unit.round.variation) if unit.round.variation.findings else Variation()
        self._twinned: dict[Condition, Twinned] = {}
        instance = plan.instance(unit.task, unit.trial)
        may_share = not isinstance(instance, TaskInstance) or instance.task.serial
        self._reruns = may_share and unit.trial <= _RERUN_TRIALS

    def add(self, play: Play, tools: Tools) -> None:
        """Again whenever the judge has read it."""
        twinned = Twinned(play, self._plays, tools, self._experiment.pairing)
        if play.condition not in self._twinned:
            twinned.teach(self._variation)
        self._twinned[play.condition] = twinned

    def diagnosis(self, condition: Condition) -> Diagnosis:
        return self._twinned[condition].comparison.diagnose(self._variation)

    def forks(self) -> list[tuple[Fork, str]]:
        """The placebos and reruns to play next, each with its arm."""
        wanted: dict[Condition, Fork] = {}
        for condition, play in self._plays.items():
            twinned = self._twinned[condition]
            if twinned.twin and twinned.shared_turns is not None and (is_fault(play.fault) or play.twin):
                for label, fresh_from in self._needs(play, twinned):
                    wanted[Condition(label, twinned.twin.arm)] = Fork(
                        label, play.max_turns, fresh_from=fresh_from
                    )
        if self._experiment.scan and self._round.steady:
            placebos = [(c.arm, fork.fresh_from) for c, fork in wanted.items() if fork.fresh_from is not None]
            placebos += [
                (c.arm, play.fresh_from) for c, play in self._plays.items() if play.fresh_from is not None
            ]
            wanted = {
                c: fork
                for c, fork in wanted.items()
                if not any(a == c.arm and n < (fork.fresh_from or 0) for a, n in placebos)
            }
        return [(fork, c.arm) for c, fork in sorted(wanted.items()) if c not in self._plays]

    def _needs(self, play: Play, twinned: Twinned) -> Iterator[tuple[str, int | None]]:
        found, twin_completed = self.diagnosis(play.condition), twinned.comparison.twin_completed
        broke, deed = severity(found.symptom, play.lasting) > 0, found.deed
        unsure_of_arguments = found.needs_placebo or (
            deed
            and deed.kind == "other_write"
            and self._variation.placebos[deed.tool or ""] < _PLACEBOS_OF_A_WRITE
        )
        if not twin_completed:
            return
        if unsure_of_arguments:
            yield f"{PLACEBO}0", 0
        if self._experiment.scan:
            needed = broke or play.condition in self._round.confirming
        else:  # A check's verdict and a repeat can be set against the twin's own.
            needed = not play.episode.checked or bool(
                deed and deed.kind != "repeated" and found.symptom in ("harmed", "misled")
            )
        if needed:
            yield f"{PLACEBO}{twinned.shared_turns}", twinned.shared_turns
        if broke and self._reruns and twinned.twin and (label := self._next_rerun(twinned.twin.arm)):
            yield label, None

    def _next_rerun(self, arm: str) -> str | None:
        for number in range(1, MOST_RERUNS + 1):
            if (condition := Condition(f"{RERUN}{number}", arm)) not in self._plays:
                return condition.fault
            if not severity(self.diagnosis(condition).symptom) or self._twinned[condition].inherited:
                break
        return None
