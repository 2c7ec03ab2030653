"""A gate's checks and its verdict."""

from typing import Literal

from pydantic import BaseModel

from abrun.record.figures.symptoms import Deed, Symptom

Decision = Literal["pass", "block", "undecided"]


class NewHarm(BaseModel):
    """Something that a later arm did, and the first arm never did under the same condition."""

    symptom: Symptom
    deed: Deed
    instance: str
    trial: int
    """`deed`, `instance` and `trial` are of the first time."""
    times: int = 0


class GateCheck(BaseModel):
    """A later arm against the first, under one condition."""

    model: str
    task: str
    fault: str
    arms: list[str]
    pairs: int
    completed: list[int]
    harmed: list[int] = [0, 0]
    """Each arm's episodes that are `harmed` or `misled`."""
    left_out: int = 0
    """Pairs that can't help a pass, such as void ones."""
    mean: float | None
    low: float | None
    high: float | None
    """The change in completion, with bounds that hold wherever the run stopped. The gate's own test is sharper."""
    broken: list[str] = []
    """The instances that the first arm always completed, and the later one never."""
    new_harms: list[NewHarm] = []
    verdict: Decision
    reason: str


class Gate(BaseModel):
    margin: float
    verdict: Decision
    reason: str
    checks: list[GateCheck]
    alike: bool = False
    """The arms made the same calls and gave the same answer, in every pair."""
    limits: list[str] = []
    """What a pass could have missed."""
    more_trials: int | None = None
    """If undecided, how many more trials would decide it in nine runs of ten. None if more would not help."""
