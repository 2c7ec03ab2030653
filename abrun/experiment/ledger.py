"""The one gate that every request of a run passes: caps, back-off on rate limits, and the decision to stop."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from abrun.core.episode import Usage
from abrun.models.failures import ProviderError
from abrun.record import cassette, spending
from abrun.record.cassette import Interaction
from abrun.record.results import Route
from abrun.record.store import REQUESTS, RunFolder
from abrun.record.tape import Stopped, Ticket
from abrun.settings import Limits

_ADVICE = {
    "key": "The provider refused the key for {model}. Check the key.",
    "model": "{endpoint} does not serve {model}. Check the model's name and --base-url.",
    "unreachable": "{endpoint} can't be reached. Check --base-url, and that the server is running.",
    "quota": "The quota for {model} is used up.",
    "rejected": "{endpoint} refused the first request for {model}.",
}


@dataclass
class _Traffic:
    """What one model's requests have shown so far."""

    window: float = float("inf")
    """How many may be in flight. It halves on a rate limit and grows back slowly."""
    in_flight: int = 0
    halved_after: int = 0
    answered: bool = False
    surprise: float = 1.0
    """The most by which a prompt has exceeded its expected tokens, as a ratio."""
    longest_reply: int = 0


class RunLedger:
    def __init__(self, folder: RunFolder, limits: Limits, routes: Mapping[str, Route]) -> None:
        self.stop_reason: str | None = None
        self.stopping = asyncio.Event()
        self.misconfigured = False
        """The stop is the user's to put right: a key, a name or an address."""
        self._folder = folder
        self._limits = limits
        self._routes = routes
        self._traffic: defaultdict[str, _Traffic] = defaultdict(_Traffic)
        self._changed = asyncio.Event()
        log = folder.path / REQUESTS
        self.spending = spending.read(log)
        self._log = log.open("ab", buffering=0)
        self._log.truncate(log.read_bytes().rfind(b"\n") + 1)

    def close(self) -> None:
        self._log.close()

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self.stopping.set()
        self._changed.set()

    async def drained(self) -> None:
        """Wait for the replies that are already paid for."""
        while self._in_flight():
            await self._change()

    async def recorded(self, trial: str) -> list[Interaction]:
        with self.writing():
            return cassette.recover(self._folder.cassette_path(trial))

    async def admit(self, model: str, tokens: int) -> Ticket:
        traffic = self._traffic[model]
        while (reserved := self._room(model, tokens)) is None:
            await self._change()
        self._note("sent", reserved, 0.0)
        traffic.in_flight += 1
        return Ticket(self.spending.requests, model, tokens, reserved)

    async def answered(
        self, ticket: Ticket, trial: str, interaction: Interaction, usage: Usage | None
    ) -> None:
        traffic = self.release(ticket)
        traffic.answered = True
        traffic.window += 1 / traffic.window
        with self.writing():
            cassette.append(self._folder.cassette_path(trial), interaction)
        price = self._routes[ticket.model].price
        self._note("settled", ticket.reserved, price.cost(usage) if price and usage else None)
        if usage:
            traffic.longest_reply = max(traffic.longest_reply, usage.completion_tokens)
            traffic.surprise = max(traffic.surprise, usage.prompt_tokens / (ticket.tokens or 1))
        elif self._limits.max_cost is not None:
            self.stop(f"{ticket.model} reports no token counts, so --max-cost can't be kept.")

    async def failed(self, ticket: Ticket, error: ProviderError) -> None:
        traffic = self.release(ticket)
        if error.kind == "unreadable":  # It may have been billed, so its reservation stands.
            self._note("settled", 0.0, None)
        elif error.kind != "timeout":
            self._note("settled", ticket.reserved, 0.0 if self._routes[ticket.model].price else None)
        # The requests that were in flight beside this one will be refused too, and must not halve it again.
        if error.kind == "rate_limit" and ticket.number > traffic.halved_after:
            traffic.window = max(1.0, min(traffic.window, traffic.in_flight + 1) / 2)
            traffic.halved_after = self.spending.requests
        if error.kind in ("key", "model", "quota") or (error.kind in _ADVICE and not traffic.answered):
            self.misconfigured = error.kind != "quota"
            advice = _ADVICE[error.kind].format(
                model=ticket.model, endpoint=self._routes[ticket.model].endpoint
            )
            self._halt(f"{advice} ({error})")

    def release(self, ticket: Ticket) -> _Traffic:
        """The request is no longer in flight. Its reservation stands until it is settled."""
        traffic = self._traffic[ticket.model]
        traffic.in_flight -= 1
        self._changed.set()
        return traffic

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._halt(f"Can't write in {self._folder.path}: {error.strerror}.")

    def _room(self, model: str, tokens: int) -> float | None:
        """What to reserve for a request that may go now, or None if it must wait."""
        traffic, max_requests, max_cost = (
            self._traffic[model],
            self._limits.max_requests,
            self._limits.max_cost,
        )
        if self.stop_reason:
            raise Stopped
        if max_requests is not None and self.spending.requests >= max_requests:
            self._halt(
                f"The cap of {max_requests} requests was reached. Resume with a higher --max-requests."
            )
        if traffic.in_flight + 1 > traffic.window:
            return None
        if max_cost is None:
            return 0.0
        if traffic.in_flight and not traffic.answered:  # The first reply shows what a request costs.
            return None
        reserved = self._likely_most(model, tokens)
        if self.spending.paid + self.spending.held + reserved <= max_cost:
            return reserved
        if not self._in_flight():
            spent = (
                f"${self.spending.paid:.4g} is spent, and another request might pass the cap of ${max_cost:g}"
            )
            self._halt(f"{spent}. Resume with a higher --max-cost.")
        return None

    def _likely_most(self, model: str, tokens: int) -> float:
        route, traffic = self._routes[model], self._traffic[model]
        assert route.price
        written = route.max_tokens or max(256, 2 * traffic.longest_reply)
        return route.price.cost(Usage(math.ceil(tokens * traffic.surprise), written))

    def _note(self, event: str, reserved: float, cost: float | None) -> None:
        line = spending.line(event, reserved, cost)
        with self.writing():
            while line:
                line = line[self._log.write(line) :]
        self.spending.apply(event, reserved, cost)

    def _in_flight(self) -> bool:
        return any(traffic.in_flight for traffic in self._traffic.values())

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _halt(self, reason: str) -> NoReturn:
        self.stop(reason)
        raise Stopped from None
