"""`trials.jsonl`: every episode in full, one trial a line."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from abrun.core.episode import VOID_OUTCOMES, Episode
from abrun.record.results import Control, EpisodeSummary

CONTROLS_TRIAL = 0


@dataclass(slots=True)
class Play:
    """One arm's episode under one fault."""

    injector: str
    """The injector's label or, among the controls, the control's name."""
    arm: str
    model: str
    """The label of the model that played: the trial's, unless the arm has its own."""
    episode: Episode


@dataclass(slots=True)
class TrialRecord:
    """All injectors and arms of one trial of one model on one task, in the order they were played."""

    id: str
    model: str
    task: str
    trial: int
    """From 1, or CONTROLS_TRIAL."""
    instance: str
    toolset: str
    plays: list[Play]

    def play(self, injector: str, arm: str) -> Play:
        return next(play for play in self.plays if (play.injector, play.arm) == (injector, arm))

    @property
    def void(self) -> bool:
        return any(play.episode.outcome in VOID_OUTCOMES for play in self.plays)


@dataclass(slots=True)
class TrialSummary:
    """All that the statistics need of a trial, so that a run's transcripts need not stay in memory."""

    id: str
    model: str
    task: str
    trial: int
    instance: str
    episodes: dict[tuple[str, str], EpisodeSummary]
    """By injector and arm."""
    controls: list[Control] = field(default_factory=list)


TRIAL_RECORD = TypeAdapter(TrialRecord)


def scope(pairing: str, trial: int, injector: str, arm: str) -> str:
    """Episodes of a trial share replies when their scopes are equal. The controls always do."""
    return "" if pairing == "shared" or trial == CONTROLS_TRIAL else f"{injector}/{arm}"
