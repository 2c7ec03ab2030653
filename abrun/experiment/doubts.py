"""What a trial must still play, or ask the judge, before its symptoms are known."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from abrun.analysis.chance import MOST_RERUNS
from abrun.analysis.symptoms import Diagnosis
from abrun.analysis.trials import Twinned
from abrun.analysis.versions import disagree, falls_short, variation_in
from abrun.analysis.writes import Tools, Variation
from abrun.core.episode import VOID_OUTCOMES
from abrun.experiment.forks import Fork
from abrun.experiment.plan import Plan, PlannedTrial
from abrun.players.instance import TaskInstance
from abrun.record.figures.symptoms import severity
from abrun.record.trials import PLACEBO, RERUN, Condition, Play, is_fault
from abrun.settings import NO_FAULT
from abrun.tools.calls import Call

_RERUN_TRIALS = 3
"""Only this many trials rerun a clean episode to detect shared state, which shows early or hardly at all."""
_PLACEBOS_OF_A_WRITE = 5
"""How many placebos to play before an argument counts as wrong. Free text may match by chance in fewer."""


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
        """Compare a played episode with its twin. Call it again after each of the judge's readings."""
        twinned = Twinned(play, self._plays, tools, self._experiment.pairing)
        if play.condition not in self._twinned:
            twinned.teach(self._variation)
        self._twinned[play.condition] = twinned

    def diagnosis(self, condition: Condition) -> Diagnosis:
        return self._twinned[condition].comparison.diagnose(self._variation)

    def tie_breaker(self, tools: Tools) -> tuple[Fork, str] | None:
        """A placebo that must be played before any episode is judged, with its arm."""
        return None

    def question(self, condition: Condition) -> Call | None:
        """The call to ask the judge about."""
        return self.diagnosis(condition).question

    def forks(self) -> list[tuple[Fork, str]]:
        """The placebos and reruns to play next, each with its arm."""
        wanted: dict[Condition, Fork] = {}
        for condition, play in self._plays.items():
            twinned = self._twinned[condition]
            if twinned.twin and twinned.shared_turns is not None and is_fault(play.fault):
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


class GateDoubts(Doubts):
    """A gate sets one version against another, so it needs no placebo to measure chance.

    The versions' clean episodes are each other's twins. Where they disagree, nothing says which is right, so the old
    version plays again, and that placebo is the twin of both.
    """

    def __init__(self, plan: Plan, unit: PlannedTrial, plays: Mapping[Condition, Play]) -> None:
        super().__init__(plan, unit, plays)
        self._clean = [Condition(NO_FAULT, arm) for arm in plan.arms]
        self._standard: Condition | None = None
        """The placebo that settles a disagreement."""

    def tie_breaker(self, tools: Tools) -> tuple[Fork, str] | None:
        clean = [self._plays[condition] for condition in self._clean]
        if self._twinned or any(play.episode.outcome in VOID_OUTCOMES for play in clean):
            return None
        first = Condition(f"{PLACEBO}0", clean[0].arm)
        if self._standard is None and disagree(clean, tools):
            self._standard = first
        # With no check, a placebo that itself falls short would hide a loss, so a second one is played.
        elif (
            self._standard == first
            and not clean[0].episode.checked
            and falls_short(self._plays[first], clean, tools)
        ):
            self._standard = first._replace(fault=f"{first.fault}#2")
        else:
            return None
        return Fork(self._standard.fault, clean[0].max_turns, fresh_from=0), first.arm

    def add(self, play: Play, tools: Tools) -> None:
        if play.condition not in self._twinned:
            self._variation = variation_in(list(self._plays.values()), tools)
        if play.fault == NO_FAULT:
            play.twin = self._standard or self._clean[play.condition == self._clean[0]]
        elif is_fault(play.fault) and not play.episode.checked:
            play.twin = self._standard
        self._twinned[play.condition] = Twinned(play, self._plays, tools, self._experiment.pairing)

    def question(self, condition: Condition) -> Call | None:
        return None if condition.fault.startswith((PLACEBO, RERUN)) else super().question(condition)

    def forks(self) -> list[tuple[Fork, str]]:
        judged = [play for play in self._plays.values() if play.fault == NO_FAULT or is_fault(play.fault)]
        found = [self.diagnosis(play.condition) for play in judged]
        cap, old = max(play.max_turns for play in judged), self._clean[0].arm
        wanted = []
        if any(each.needs_placebo for each in found) and (f"{PLACEBO}0", old) not in self._plays:
            wanted.append((Fork(f"{PLACEBO}0", cap, fresh_from=0), old))
        # Rerun only an arm that completed. One that failed would fail again even with no shared state.
        arm = next((each.arm for each in self._clean if self._plays[each].episode.completed), None)
        broke = any(severity(each.symptom, play.lasting) for each, play in zip(found, judged, strict=True))
        if broke and self._reruns and arm and (label := self._next_rerun(arm)):
            wanted.append((Fork(label, cap), arm))
        return wanted
