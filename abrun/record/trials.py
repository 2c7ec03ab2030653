"""`trials.jsonl`: every episode in full, one trial a line."""

from dataclasses import dataclass
from typing import NamedTuple

from abrun.core.episode import VOID_OUTCOMES, Episode
from abrun.record.figures.episodes import ControlName
from abrun.settings import NO_FAULT

CONTROLS_TRIAL = 0
"""The number of a trial that holds only controls."""
CONTROL_FAULTS: dict[ControlName, str] = {"every-retry": "alias", "unrepairable": "drop"}
"""The controls that need episodes of their own, each with its injector."""
EVERY_WRITE = "*"
"""The target of `every-retry` where no one tool is known to be needed."""
PLACEBO = "placebo@"
"""Begins the label of a fork with no fault. The rest is how many replies it shares with its twin."""
RERUN = "rerun@"
"""Begins the label of a clean episode played again on the same replies, to see whether it finds the same world."""


class Condition(NamedTuple):
    """What an episode is played under. The fault's label says where it strikes."""

    fault: str
    arm: str

    @property
    def twin(self) -> "Condition":
        return Condition(NO_FAULT, self.arm)


@dataclass(slots=True)
class Play:
    """One episode, with what it was played under."""

    fault: str
    """The fault's label, `none`, a control's name, or a label that starts with `PLACEBO` or `RERUN`."""
    arm: str
    model: str
    """The label of the model that played: the trial's, unless the arm has its own."""
    episode: Episode
    max_turns: int = 0
    target: str | None = None
    at: int | None = None
    """Where the fault was aimed, if the trial's clean episodes decided that."""
    user_model: str | None = None
    """The label of a simulated user's model."""
    judge_model: str | None = None
    """The label of the judge's model, where that is not the agent's."""
    twin: Condition | None = None
    """The episode that stands in for its clean twin, as the old version's does for a new one's."""
    fresh_from: int | None = None
    """Of a placebo: how many replies it shares with its twin. Later ones are asked for anew."""
    lasting: bool = False
    """Its fault strikes every retry too, or it has two faults."""

    @property
    def condition(self) -> Condition:
        return Condition(self.fault, self.arm)

    def scope_at(self, turns: int, pairing: str, trial: int) -> str:
        """Episodes of a trial share a reply only if their scopes are equal. `turns` have come before this one."""
        fresh = self.fault if self.fresh_from is not None and turns >= self.fresh_from else ""
        if pairing == "shared" or trial == CONTROLS_TRIAL:
            return fresh
        return f"{fresh or (self.fault if is_fault(self.fault) else NO_FAULT)}/{self.arm}"


@dataclass(slots=True)
class TrialHeader:
    """Which trial of a run this is."""

    id: str
    model: str
    task: str
    trial: int
    instance: str
    toolset: str

    @property
    def only_controls(self) -> bool:
        """Such a trial is in no contrast."""
        return self.trial == CONTROLS_TRIAL


@dataclass(slots=True)
class TrialRecord(TrialHeader):
    """The episodes of one trial of one model on one task, in the order they were played."""

    plays: list[Play]

    def play(self, fault: str, arm: str) -> Play:
        return next(play for play in self.plays if play.condition == (fault, arm))

    @property
    def void(self) -> bool:
        return any(play.episode.outcome in VOID_OUTCOMES for play in self.plays)


def is_fault(label: str) -> bool:
    """False for a clean episode, a control, a placebo and a rerun."""
    return not (label == NO_FAULT or label in CONTROL_FAULTS or label.startswith((PLACEBO, RERUN)))
