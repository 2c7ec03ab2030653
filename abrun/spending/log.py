"""`requests.log`: a line before each request is sent and one when its cost is known, so that caps survive a crash.

It also holds what a resumed or later run must know: which of `Model.forms` the provider accepted, and which replies
were reused.
"""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from abrun.errors import UsageError
from abrun.models.prices import Price


class Route(BaseModel):
    """Where a model's requests go, and what they cost."""

    endpoint: str
    price: Price | None
    max_tokens: int | None = None


class Reused(BaseModel):
    """The replies that a run took from an earlier one."""

    run: str
    replies: int
    oldest: str | None
    newest: str | None
    """`oldest` and `newest` say when those replies were first received."""


@dataclass
class RunSpending:
    """The totals of a `requests.log`."""

    requests: int = 0
    paid: float = 0.0
    held: float = 0.0
    """Dollars reserved for requests whose cost never became known. They may have been billed."""
    unsettled: int = 0
    unpriced: bool = False
    """True if some reply had no price or no token counts."""
    reused: list[float] = field(default_factory=list)
    """When each reused reply was first received."""
    forms: dict[str, dict[str, str]] = field(default_factory=dict)
    """By model, the forms of a history that its provider accepted."""
    sampling: dict[str, str] = field(default_factory=dict)
    """By model, a digest of the settings that shape its replies."""
    earlier: str | None = None
    """The folder of the run that is reused, relative to this one's."""

    @property
    def spent_usd(self) -> float | None:
        """The dollars spent, with requests of unknown cost at the most that they can have cost. None if unknown."""
        known = self.unsettled < self.requests or self._held or (self.reused and not self.requests)
        return round(self.paid + self._held, 10) if known and not self.unpriced else None

    @property
    def _held(self) -> float:
        return round(max(self.held, 0), 10) if self.unsettled else 0.0

    def apply(self, line: str) -> None:
        """Add one line of the log to the totals."""
        match line.split(maxsplit=2):
            case ["sent", reserved, _]:
                self.requests += 1
                self.unsettled += 1
                self.held += float(reserved)
            case ["settled", reserved, cost]:
                self.unsettled -= 1
                self.held -= float(reserved)
                self.unpriced |= cost == "?"
                self.paid += 0.0 if cost == "?" else float(cost)
            case ["reused", received]:
                self.reused.append(float(received))
            case ["form", risk, choice]:
                model, form = json.loads(choice)
                self.forms.setdefault(model, {})[risk] = form
            case ["model", digest, name]:
                self.sampling[json.loads(name)] = digest
            case ["earlier", "run", path]:
                self.earlier = json.loads(path)
            case _:
                raise ValueError(line)

    def figures(self, reuse: str | None = None) -> dict[str, object]:
        """The fields of `result.json` that come from this log."""
        oldest, newest = (_date(end(self.reused, default=None)) for end in (min, max))
        return {
            "requests": self.requests,
            "spent_usd": self.spent_usd,
            "unsettled_usd": None if self.spent_usd is None else self._held,
            "reused": reuse and Reused(run=reuse, replies=len(self.reused), oldest=oldest, newest=newest),
            "forms": self.forms,
        }


def sent(reserved: float) -> str:
    return f"sent {reserved!r} 0.0"


def settled(reserved: float, cost: float | None) -> str:
    return f"settled {reserved!r} {'?' if cost is None else repr(cost)}"


def reused(received: float) -> str:
    return f"reused {received!r}"


def form(model: str, risk: str, choice: str) -> str:
    return f"form {risk} {json.dumps([model, choice])}"


def opening(sampling: dict[str, str], earlier: str | None) -> str:
    """The log's first lines."""
    lines = [f"model {digest} {json.dumps(name)}\n" for name, digest in sampling.items()]
    return "".join(lines) + (f"earlier run {json.dumps(earlier)}\n" if earlier else "")


def read(path: Path) -> RunSpending:
    spending = RunSpending()
    if not path.exists():
        return spending
    with path.open("rb") as file:
        for number, entry in enumerate(file, 1):
            if not entry.endswith(b"\n"):  # Cut short by a full disk.
                break
            try:
                spending.apply(entry.decode().strip())
            except (ValueError, TypeError):
                raise UsageError(f"{path} is damaged at line {number}.") from None
    return spending


def _date(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
