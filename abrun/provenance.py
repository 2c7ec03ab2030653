"""Whether a figure was measured, projected or is still pending. Every result that abrun writes says which."""

import os
import platform
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Measured(BaseModel):
    status: Literal["MEASURED"] = "MEASURED"
    disclosure: Statement
    """The machine or endpoint of the run."""


class Projected(BaseModel):
    status: Literal["PROJECTED"] = "PROJECTED"
    basis: Statement
    """What the figure was computed from."""


class Pending(BaseModel):
    status: Literal["PENDING"] = "PENDING"
    claim: Statement
    reproduce: Statement
    blocked_on: Statement


Provenance = Annotated[Measured | Projected | Pending, Field(discriminator="status")]


def this_machine() -> str:
    """The kind of machine, without its name or any path."""
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
