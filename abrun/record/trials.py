"""`trials.jsonl`: every episode in full, one trial a line."""

from dataclasses import dataclass, field
from typing import NamedTuple

from abrun.core.episode import VOID_OUTCOMES, Episode
from abrun.record.figures import Control, ControlName, EpisodeSummary
from abrun.settings import NO_FAULT

CONTROLS_TRIAL = 0
"""The number of a trial that holds only controls."""
CONTROL_FAULTS: dict[ControlName, str] = {"every-retry": "alias", "unrepairable": "drop"}
"""The controls that need episodes of their own, each with its injector."""
EVERY_WRITE = "*"
"""The target of `every-retry` where no one tool is known to be needed."""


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
    """The fault's label, `none`, or a control's name."""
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
    twin: Condition | None = None
    """The episode that stands in for its clean twin, in a run that has no clean episodes."""

    @property
    def condition(self) -> Condition:
        return Condition(self.fault, self.arm)


@dataclass(slots=True)
class TrialRecord:
    """The episodes of one trial of one model on one task, in the order they were played."""

    id: str
    model: str
    task: str
    trial: int
    instance: str
    toolset: str
    plays: list[Play]

    def play(self, fault: str, arm: str) -> Play:
        return next(play for play in self.plays if play.condition == (fault, arm))

    @property
    def only_controls(self) -> bool:
        """Such a trial is in no contrast."""
        return self.trial == CONTROLS_TRIAL

    @property
    def void(self) -> bool:
        return any(play.episode.outcome in VOID_OUTCOMES for play in self.plays)


@dataclass(slots=True)
class TrialSummary:
    """All that the analysis needs of a trial, so that a run's transcripts need not stay in memory."""

    id: str
    model: str
    task: str
    trial: int
    instance: str
    toolset: str
    episodes: dict[Condition, EpisodeSummary]
    controls: list[Control] = field(default_factory=list)
    behaviours: dict[Condition, int] = field(default_factory=dict)
    """A hash of what each episode did. A check has no ground to judge two episodes with one hash differently."""
    called: tuple[str, ...] = ()
    """The tools that its clean episodes called, in order."""
    notes: tuple[str, ...] = ()

    @property
    def only_controls(self) -> bool:
        """Such a trial is in no contrast."""
        return self.trial == CONTROLS_TRIAL


def scope(pairing: str, trial: int, fault: str, arm: str) -> str:
    """Episodes of a trial share replies when their scopes are equal. A control always forks from its twin."""
    if pairing == "shared" or trial == CONTROLS_TRIAL:
        return ""
    return f"{NO_FAULT if fault in CONTROL_FAULTS else fault}/{arm}"
