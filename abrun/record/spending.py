"""`requests.log`: a line before each request is sent and one when it is settled, so caps outlive a crash."""

from dataclasses import dataclass
from pathlib import Path

from abrun.errors import UsageError


@dataclass
class Spending:
    requests: int = 0
    paid: float = 0.0
    held: float = 0.0
    """Reserved for requests that were never settled. They may have been billed."""
    unpriced: bool = False
    """Some reply had no price or no token counts."""

    @property
    def spent_usd(self) -> float | None:
        return None if self.unpriced or not self.requests else round(self.paid, 10)

    def apply(self, event: str, reserved: float, cost: float | None) -> None:
        if event == "sent":
            self.requests += 1
            self.held += reserved
        else:
            self.held -= reserved
            self.paid += cost or 0.0
            self.unpriced |= cost is None


def line(event: str, reserved: float, cost: float | None) -> bytes:
    return f"{event} {reserved!r} {'?' if cost is None else repr(cost)}\n".encode()


def read(path: Path) -> Spending:
    spending = Spending()
    if not path.exists():
        return spending
    with path.open("rb") as file:
        for number, entry in enumerate(file, 1):
            if not entry.endswith(b"\n"):  # Torn by a full disk.
                break
            try:
                event, reserved, cost = entry.decode().split()
                spending.apply(event, float(reserved), None if cost == "?" else float(cost))
            except ValueError:
                raise UsageError(f"{path} is damaged at line {number}.") from None
    return spending
