"""Which conditions are contrasted with which, and their episodes as pairs."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from abrun.core.episode import VOID_OUTCOMES
from abrun.record.figures import EpisodeSummary, Pair
from abrun.record.trials import Condition, TrialSummary
from abrun.settings import HEADROOM, NO_FAULT

Kind = Literal["harms", "comparisons", "clean"]


class Matchup(NamedTuple):
    """The two conditions of one contrast."""

    kind: Kind
    first: Condition
    second: Condition


def matchups(faults: Sequence[str], arms: Sequence[str]) -> list[Matchup]:
    def arm_against_arm(kind: Kind, fault: str) -> list[Matchup]:
        return [Matchup(kind, Condition(fault, arms[0]), Condition(fault, arm)) for arm in arms[1:]]

    faulted = [Condition(fault, arm) for fault in faults if fault != NO_FAULT for arm in arms]
    return [
        *(Matchup("harms", condition, condition.twin) for condition in faulted),
        *(matchup for fault in faults for matchup in arm_against_arm("comparisons", fault)),
        *arm_against_arm("clean", NO_FAULT),
    ]


def pairs_of(trials: Iterable[TrialSummary], matchup: Matchup) -> list[Pair]:
    """From the trials that played both conditions."""
    return [pair for trial in trials if (pair := pair_of(trial, matchup))]


def pair_of(trial: TrialSummary, matchup: Matchup) -> Pair | None:
    first, second = trial.episodes.get(matchup.first), trial.episodes.get(matchup.second)
    if first is None or second is None:
        return None
    return Pair(
        trial=trial.trial,
        id=trial.id,
        instance=trial.instance,
        void=first.outcome in VOID_OUTCOMES or second.outcome in VOID_OUTCOMES,
        # On either side: asking it of one alone would select pairs by that side's behaviour.
        fault_fired=first.fault == NO_FAULT or bool(first.injected or second.injected),
        both_completed=first.completed and second.completed,
        capped=_cut_short(first, second, trial) or _cut_short(second, first, trial),
        episodes=[first, second],
    )


def clusters_of(pairs: Iterable[Pair], instances: int) -> list[str] | None:
    """Each pair's instance. None where the task has only one, so that each pair is a unit."""
    return [pair.instance for pair in pairs] if instances > 1 else None


def completion_evidence(pair: Pair) -> int:
    """The first side's completion minus the second's, where the turn cap did not decide it."""
    return 0 if pair.capped else pair.episodes[0].completed - pair.episodes[1].completed


def twin_cut(pair: Pair) -> bool:
    """Whether the cap stopped a clean twin, while the faulted episode was let run on."""
    faulted, twin = pair.episodes
    return faulted.fault != twin.fault and twin.outcome == "turn_cap" and faulted.turns > twin.turns


def turns_cut(pair: Pair) -> bool:
    """Whether the cap, and not the agent, set an episode's turns: it had less than its headroom past the other's."""
    first, second = pair.episodes
    return any(
        episode.outcome == "turn_cap" and episode.turns < other.turns + HEADROOM
        for episode, other in ((first, second), (second, first))
    )


def _cut_short(episode: EpisodeSummary, other: EpisodeSummary, trial: TrialSummary) -> bool:
    if episode.outcome != "turn_cap" or episode.completed or not other.completed:
        return False
    twin = trial.episodes.get(Condition(NO_FAULT, episode.arm))
    return episode.turns < (twin if twin and twin.completed else other).turns + HEADROOM
