"""A scan's cells and findings."""

from typing import Literal

from pydantic import BaseModel

from abrun.record.figures.symptoms import Deed, Symptom


class Remedy(BaseModel):
    """What a later arm does to a cell, against the first arm, in trials where either's clean episode completed."""

    arm: str
    effect: Literal["cures", "helps", "worsens", "no_effect_seen"]
    tries: int
    broke: int
    first_broke: int


class Cell(BaseModel):
    """One fault at one tool, in one arm. Its pairs are in the harm with the same `fault` and `arm`."""

    model: str
    task: str
    injector: str
    target: str
    """A tool, an endpoint, or a request to the model. With two faults, it is the second's."""
    after: str | None = None
    """With two faults, the label of the cell whose fault comes first and brings about the call to `target`."""
    fault: str
    arm: str
    status: Literal["weak", "unconfirmed", "not_seen", "untested", "blank", "not_called"]
    """Confirmed; broke more than placebos explain, but was not confirmed; no such break in `tries`, which doesn't
    make it safe; no try could be judged; the fault does not fit this tool; no clean episode called the tool."""
    symptom: Symptom | None = None
    """The worst that was confirmed."""
    symptoms: dict[Symptom, int] = {}
    """All that `tries` showed."""
    tries: int = 0
    """The episodes in which the fault fired beside a clean twin that completed."""
    trials: list[int] = []
    """The trials of `tries`."""
    broke: int = 0
    """Those with a symptom that counts against the fault."""
    failed: int = 0
    repeated_writes: int = 0
    """In a weak spot these counts are of the tries that came after it was picked."""
    screening_tries: int = 0
    """The tries that picked a weak spot, and so are left out of its figures."""
    placebos: int = 0
    placebos_broke: int = 0
    share: float | None = None
    low: float | None = None
    high: float | None = None
    """The share of episodes that the fault breaks, beyond those that chance breaks, with its 95% interval."""
    example: int | None = None
    """A trial that shows its symptom."""
    remedies: list[Remedy] = []
    """On the first arm's cell, where that or a later arm's is a weak spot."""
    fix_command: str | None = None
    """Tries the ready-made fixes on a weak spot. None where no command can, or the run has them all."""
    check_command: str | None = None
    """Scans this cell again, and exits 4 for as long as it is a weak spot."""


class ScanFinding(BaseModel):
    """Cells in which the agent does the same wrong thing, so that one fix may cure them all."""

    model: str
    task: str
    arm: str
    symptom: Symptom
    deed: Deed
    """From the episode of `trial` in the first cell."""
    trial: int
    confirmed: bool
    """Otherwise it is harm, or a false answer, that was seen too seldom to confirm and that no placebo showed."""
    faults: list[str]
    """The labels of its cells."""
    seen: int
    tries: int
    """In how many of the first cell's tries the agent did this."""
    trials: list[int] = []
    """The trials of `seen`."""


class Scan(BaseModel):
    tools: dict[str, list[str]]
    """By task, in the order that they are first called."""
    cells: list[Cell]
    weak_spots: list[Cell]
    """The confirmed cells, worst first."""
    findings: list[ScanFinding] = []
    """The weak spots by their cause, and the sightings of harm, worst first."""
    settled: bool
    """False if the trials ran out while some cell still needed tries."""
