"""A finished trial as the analysis keeps it, and the symptoms of its episodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from abrun.analysis.symptoms import Comparison, Diagnosis, turns_before_fault
from abrun.analysis.versions import Versions
from abrun.analysis.writes import Tools, Variation
from abrun.record.figures.episodes import Control, EpisodeSummary
from abrun.record.trials import Condition, Play, TrialHeader
from abrun.settings import NO_FAULT


class Twinned:
    """An episode's comparison with its twin."""

    def __init__(self, play: Play, plays: Mapping[Condition, Play], tools: Tools, pairing: str) -> None:
        twin = plays.get(play.twin or play.condition.twin)
        twin = None if twin is play else twin
        self.twin = twin.condition if twin else None
        self.is_placebo = play.fresh_from is not None
        self.comparison = Comparison(
            play.episode, twin.episode if twin else None, tools, is_placebo=self.is_placebo
        )
        self.shared_turns = play.fresh_from if self.is_placebo else turns_before_fault(play.episode)
        """The replies before its fault or, for a placebo, before its fresh ones. None if no fault fired."""
        if (self.shared_turns and pairing != "shared") or (twin and play.fault == NO_FAULT):
            self.shared_turns = 0
        requests = {turn.request for turn in twin.episode.turns} if twin else set()
        self.inherited = bool(twin) and all(turn.request in requests for turn in play.episode.turns)

    def teach(self, variation: Variation) -> None:
        """Add what a placebo shows. One that failed its check may differ from its twin by a mistake."""
        comparison = self.comparison
        if self.is_placebo and comparison.passed and comparison.twin_completed:
            variation.learn(comparison.own, comparison.twins, self.shared_turns or 0)


@dataclass(slots=True)
class TrialSummary(TrialHeader):
    """All that the analysis needs of a trial, so that a run's transcripts need not stay in memory."""

    episodes: dict[Condition, EpisodeSummary]
    twinned: dict[Condition, Twinned] = field(default_factory=dict)
    controls: list[Control] = field(default_factory=list)
    behaviours: dict[Condition, int] = field(default_factory=dict)
    """A hash of what each episode did. A check must judge episodes with equal hashes alike."""
    called: tuple[str, ...] = ()
    """The tools that its clean episodes called, in order."""
    revealed: dict[Condition, dict[str, bool]] = field(default_factory=dict)
    """In a scan, the tools that a faulted episode called and no clean one, each with whether a fault struck it."""
    clean_writes: dict[str, set[str]] = field(default_factory=dict)
    """By arm, the tools with which its clean episode wrote. Empty where a check or a gate judges those episodes."""
    writes_run: Counter[str] = field(default_factory=Counter)
    judge_requests: int = 0
    notes: tuple[str, ...] = ()
    shared_state: str | None = None
    """What shows that its episodes reached each other's state."""
    versions: Versions | None = None
    """Only in a gate."""

    @property
    def placebos(self) -> dict[Condition, EpisodeSummary]:
        """Those that can stand for chance: not void, and beside a twin that completed. The earliest fork is first."""
        own = sorted((c for c, t in self.twinned.items() if t.is_placebo), key=self._shared_turns)
        usable = (c for c in own if self.twinned[c].comparison.twin_completed)
        return {c: self.episodes[c] for c in usable if not self.episodes[c].void}

    @property
    def fresh_tries(self) -> list[EpisodeSummary]:
        """Episodes with no fault and replies of their own, which show whether an agent does the same thing twice."""
        versions = (c for c, t in self.twinned.items() if c.fault == NO_FAULT and t.twin and not t.inherited)
        return list(self.placebos.values()) or [
            self.episodes[c] for c in versions if not self.episodes[c].broke
        ]

    def writes_left_out(self, arm: str, other: str) -> set[str]:
        """The writes of `other`'s clean episode that `arm`'s lacks, if it made none in their place."""
        own, others = (self.clean_writes.get(each, set()) for each in (arm, other))
        return others - own if own < others else set()

    def teach(self, variation: Variation) -> None:
        for each in self.twinned.values():
            each.teach(variation)

    def diagnose(self, variation: Variation) -> None:
        """Set the figures of each episode that rest on its twin."""
        found = {condition: each.comparison.diagnose(variation) for condition, each in self.twinned.items()}
        # A gate plays a placebo only where its versions disagree, so those are no fair sample of chance.
        placebos = [] if self.versions else list(self.placebos)
        for condition, own in found.items():
            changes: dict[str, object] = {
                "completed": own.completed,
                "symptom": own.symptom,
                "deed": own.deed,
            }
            changes |= self._beside_twin(condition, found, placebos)
            vars(self.episodes[condition]).update(changes)  # Setting each field takes several times as long.

    def _beside_twin(
        self, condition: Condition, found: dict[Condition, Diagnosis], placebos: list[Condition]
    ) -> dict[str, object]:
        episode, twinned, own = self.episodes[condition], self.twinned[condition], found[condition]
        if (twin := twinned.twin) is None:
            return {"repeated_writes": own.repeated_writes if condition.fault == NO_FAULT else None}
        counts = episode.injected and found[twin].completed and not episode.void
        changes: dict[str, object] = {
            "recovered": own.completed if counts else None,
            "repeated_writes": own.repeated_writes,
            "spared_a_write": own.completed and own.spared_a_write,
            "inherited": twinned.inherited,
        }
        # A placebo that forks earlier has more room for chance, so it can stand in for a later one.
        shared = -1 if twinned.is_placebo or twinned.shared_turns is None else twinned.shared_turns
        usable = [each for each in placebos if each.arm == twin.arm and self._shared_turns(each) <= shared]
        if usable:
            chance = found[usable[-1]]
            changes |= {"placebo": usable[-1].fault, "placebo_symptom": chance.symptom}
            if not episode.checked:
                spared = bool(chance.repeated_writes) and not twinned.inherited
                changes |= {"placebo_completed": chance.completed, "spared_a_write": spared}
        return changes

    def _shared_turns(self, placebo: Condition) -> int:
        return self.twinned[placebo].shared_turns or 0


def diagnose(trials: Sequence[TrialSummary]) -> None:
    """Give each episode its symptom, by all that the placebos of these trials show."""
    variation = Variation()
    for trial in trials:
        trial.teach(variation)
    for trial in trials if variation.findings else ():
        trial.diagnose(variation)
