"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from abrun.settings import Limits

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder. [default: a new one in runs/]")]
Cassettes = Annotated[
    Path | None, Option(metavar="DIR", help="The cassettes' folder, if not inside the run's.")
]
Concurrency = Annotated[int | None, Option(help="Trials at once. [default: 8, or 1 for the local model]")]
MaxRequests = Annotated[int | None, Option(help="Stop before the whole run sends more requests than this.")]
MaxCost = Annotated[
    float | None, Option(metavar="USD", help="Stop before the whole run costs more than this.")
]
RequestTimeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Wait this long for a reply. [default: 300]")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Play the trials on this Dask scheduler.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate requests and cost, and send nothing.")]
Reuse = Annotated[
    str | None, Option(metavar="RUN", help="Pay for no request that this earlier run recorded.")
]


def limits_of(
    concurrency: int | None, requests: int | None, cost: float | None, timeout: float | None
) -> "Limits":
    from abrun.files import validated
    from abrun.settings import Limits, given

    values = given(concurrency=concurrency, max_requests=requests, max_cost=cost, request_timeout=timeout)
    return validated(Limits, values, "abrun")
