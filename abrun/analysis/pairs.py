"""From trials to the pairs of two conditions, and from pairs to a metric's differences."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from abrun.analysis.metrics import COMPLETION, Metric, known
from abrun.analysis.trials import TrialSummary
from abrun.record.figures.episodes import EpisodeSummary, Pair
from abrun.record.trials import Condition
from abrun.settings import HEADROOM, NO_FAULT

Kind = Literal["harms", "comparisons", "clean"]
"""A fault against its clean twin; two arms under a fault; two arms with no fault."""


class ContrastKey(NamedTuple):
    """The two conditions of one contrast."""

    kind: Kind
    first: Condition
    second: Condition


class Differences(NamedTuple):
    """A metric's first side minus its second, in each of the pairs that count for it."""

    pairs: list[Pair]
    observed: list[float]
    uncapped: list[float]
    """The same, with 0 wherever the turn cap may have made the difference. A finding must hold on both lists."""


def contrast_keys(faults: Sequence[str], arms: Sequence[str]) -> list[ContrastKey]:
    def arm_against_arm(kind: Kind, fault: str) -> list[ContrastKey]:
        return [ContrastKey(kind, Condition(fault, arms[0]), Condition(fault, arm)) for arm in arms[1:]]

    faulted = [Condition(fault, arm) for fault in faults if fault != NO_FAULT for arm in arms]
    return [
        *(ContrastKey("harms", condition, condition.twin) for condition in faulted),
        *(key for fault in faults for key in arm_against_arm("comparisons", fault)),
        *arm_against_arm("clean", NO_FAULT),
    ]


def pairs_of(trials: Iterable[TrialSummary], key: ContrastKey) -> list[Pair]:
    """From the trials that played both conditions."""
    return [pair for trial in trials if (pair := pair_of(trial, key))]


def pair_of(trial: TrialSummary, key: ContrastKey) -> Pair | None:
    first, second = trial.episodes.get(key.first), trial.episodes.get(key.second)
    if first is None or second is None:
        return None
    return Pair(
        trial=trial.trial,
        id=trial.id,
        instance=trial.instance,
        void=first.void or second.void,
        fault_fired=first.fault == NO_FAULT or _fired(first, second, trial) or _fired(second, first, trial),
        both_completed=first.completed and second.completed,
        capped=_failed_by_cap(first, second, trial) or _failed_by_cap(second, first, trial),
        episodes=[first, second],
    )


def differences(pairs: Iterable[Pair], metric: Metric) -> Differences:
    """Empty if any of the values is unknown."""
    counted = [pair for pair in pairs if pair.counts and (not metric.needs_completion or pair.comparable)]
    if not (values := known([value for pair in counted for value in values_of(pair, metric)])):
        return Differences([], [], [])
    observed = [first - second for first, second in zip(values[::2], values[1::2], strict=True)]
    if metric.binary:
        observed = [max(-1, min(each, 1)) for each in observed]
    uncapped = [0 if _made_by_cap(p, metric) else each for p, each in zip(counted, observed, strict=True)]
    return Differences(counted, observed, uncapped)


def would_complete(pair: Pair) -> bool:
    """Whether a faulted episode would have completed with no fault: as its twin did or, with no check, its placebo."""
    faulted, twin = pair.episodes
    return twin.completed if faulted.placebo_completed is None else faulted.placebo_completed


def values_of(pair: Pair, metric: Metric) -> tuple[float | None, float | None]:
    first, second = pair.episodes
    if first.fault == second.fault or not metric.binary:
        return metric.of(first), metric.of(second)
    if metric is COMPLETION:
        return metric.of(first), would_complete(pair)
    # Repeats are counted beyond the twin's. In a gate the twin has its own, beyond the other version's.
    return metric.of(first), metric.of(second) and 0


def clusters_of(pairs: Iterable[Pair], instances: int) -> list[str] | None:
    """Each pair's instance. None where the task has only one, so that each pair is a unit."""
    return [pair.instance for pair in pairs] if instances > 1 else None


def turns_set_by_cap(pair: Pair) -> bool:
    """Whether the cap stopped an episode before it had used its headroom past the other's turns."""
    first, second = pair.episodes
    return any(
        episode.outcome == "turn_cap" and episode.turns < other.turns + HEADROOM
        for episode, other in ((first, second), (second, first))
    )


def _fired(episode: EpisodeSummary, other: EpisodeSummary, trial: TrialSummary) -> bool:
    """Whether the fault fired in `episode`, unless `other` escaped it only by never making the write.

    With no check, that side would count as completed. Either side of a pair may be `episode`, since requiring
    a given one would select pairs by its behaviour.
    """
    escaped = other.completed and not other.injected and trial.writes_left_out(other.arm, episode.arm)
    return bool(episode.injected and not escaped)


def _failed_by_cap(episode: EpisodeSummary, other: EpisodeSummary, trial: TrialSummary) -> bool:
    """Whether only `other` completed, and the cap stopped `episode` too early to say that it would not have."""
    if episode.outcome != "turn_cap" or episode.completed or not other.completed:
        return False
    twin = trial.episodes.get(Condition(NO_FAULT, episode.arm))
    return episode.turns < (twin if twin and twin.completed else other).turns + HEADROOM


def _made_by_cap(pair: Pair, metric: Metric) -> bool:
    if metric.binary:  # The cap can stop an episode from completing, but can't make it repeat a write.
        return metric is COMPLETION and pair.capped
    faulted, twin = pair.episodes
    # A faulted episode has a higher cap than its clean twin, so it may run on where the twin was stopped.
    ran_on = twin.outcome == "turn_cap" and faulted.fault != twin.fault and faulted.turns > twin.turns
    return pair.capped or ran_on
