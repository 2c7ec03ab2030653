"""The result of the served-inline trace in `experiments/guard`."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from abrun.provenance import Measured


class ServedCalls(BaseModel):
    proposed: int = 0
    served: int = 0
    stale: int = 0
    """Served, though the client would have returned something else."""


class Naming(ServedCalls):
    """The whole trace, with its tools under one set of names."""

    name: str
    policy: str
    by_win_class: dict[str, ServedCalls]

    @model_validator(mode="after")
    def _derive(self) -> Self:
        for name in ServedCalls.model_fields:
            setattr(self, name, sum(getattr(calls, name) for calls in self.by_win_class.values()))
        if not all(
            0 <= calls.stale <= calls.served <= calls.proposed for calls in self.by_win_class.values()
        ):
            raise ValueError("it has more calls served than proposed, or more stale than served")
        return self


class ServedInlineResult(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: Literal["abrun.served-inline/1"] = Field("abrun.served-inline/1", alias="schema")
    provenance: Measured
    reproduce: str
    namings: list[Naming]
