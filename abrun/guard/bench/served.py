"""The result of the served-inline trace in `experiments/guard`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.provenance import Measured


class Tally(BaseModel):
    proposed: int = 0
    served: int = 0
    stale: int = 0
    """Served, though the client would have returned something else."""


class Naming(Tally):
    name: str
    policy: str
    by_win_class: dict[str, Tally]


class ServedInlineResult(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: Literal["abrun.served-inline/1"] = Field("abrun.served-inline/1", alias="schema")
    provenance: Measured
    reproduce: str
    namings: list[Naming]
