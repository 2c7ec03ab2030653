"""The ledger, which admits each request of a run. It keeps the caps, backs off on rate limits, and stops the run."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from abrun.core.episode import Usage
from abrun.models.failures import ProviderError
from abrun.models.settings import ModelSettings
from abrun.settings import Limits
from abrun.spending import log as spending
from abrun.spending.budget import Allowance, Budget
from abrun.spending.log import Route
from abrun.spending.reservations import PendingRequest, Reservation, Stopped

_STOP_MESSAGES = {
    "key": "The provider refused the key for {model}. Check the key.",
    "model": "{endpoint} does not serve {model}. Check the model's name and --base-url.",
    "unreachable": "{endpoint} can't be reached. Check --base-url, and that the server is running.",
    "quota": "The quota for {model} is used up.",
}
_OTHER = ""
"""In place of a model's label, for requests that ask for no reply, such as embeddings."""
_FIRST_REFUSED = "{endpoint} refused the first request for {model}."


@dataclass
class _Traffic:
    """The state of the requests to one model."""

    window: float = float("inf")
    """How many requests may be in flight. It halves on a rate limit and grows back slowly."""
    in_flight: int = 0
    halved_after: int = 0
    last_answered: int = 0
    """The number of the latest request that got a reply."""
    probing: bool = False
    """True while a request is in flight that shows whether the provider accepts one of `Model.forms`."""


@dataclass
class OtherSpending:
    """A trial's requests that ask for no reply of the model, such as embeddings."""

    requests: int = 0
    cost: float | None = 0.0


class RunLedger:
    """The `Ledger` of a run. That protocol documents the methods that a request's sender calls."""

    def __init__(
        self,
        log: Path,
        limits: Limits,
        routes: Mapping[str, Route],
        models: Mapping[str, ModelSettings],
        has_replies: bool,
    ) -> None:
        self.stop_reason: str | None = None
        self.stopping = asyncio.Event()
        self.changed = asyncio.Event()
        self.misconfigured = False
        """True if the run stopped for something that the user must correct: a key, a model's name or an address."""
        self.most_in_flight = float("inf")
        self.replies = 0
        self.troubled = False
        """True once a request has failed in a way that may be caused by that request, or by the provider."""
        self.on_warning: Callable[[str], None] = lambda warning: None
        self.others: defaultdict[str, OtherSpending] = defaultdict(OtherSpending)
        """By trial."""
        self._warned: set[str] = set()
        self._folder = log.parent
        self._limits = limits
        self._routes = routes
        self._budgets = {name: Budget(r.price, models[name]) for name, r in routes.items() if r.price}
        self._traffic: defaultdict[str, _Traffic] = defaultdict(_Traffic)
        self._in_flight: dict[int, Reservation] = {}
        self._has_replies = has_replies
        self.spending = spending.read(log)
        self._log = log.open("ab", buffering=0)
        self._unwritten = b""
        self._log.truncate(log.read_bytes().rfind(b"\n") + 1)

    def close(self) -> None:
        with suppress(Stopped):
            self._flush_log()
        self._log.close()

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self.stopping.set()
        self.changed.set()

    async def drained(self) -> None:
        """Wait for the replies that are already paid for."""
        while self._in_flight:
            await self.wait_for_change()

    async def wait_for_change(self) -> None:
        self.changed.clear()
        await self.changed.wait()

    async def admit(self, trial: str, pending: PendingRequest) -> Reservation:
        while not (allowance := self._allowance_now(pending)):
            await self.wait_for_change()
        settled = self.spending.forms.get(pending.model, {})
        forms = {risk: settled.get(risk, left[0]) for risk, left in pending.forms.items()}
        unsettled = tuple(risk for risk in forms if risk not in settled)
        self._traffic[pending.model].probing |= bool(unsettled)
        return self._reserve(trial, pending, allowance, forms, unsettled)

    async def admit_other(self, trial: str, most: float) -> Reservation:
        while most > self._free():
            self._halt_unless_in_flight()
            await self.wait_for_change()
        return self._reserve(trial, PendingRequest(_OTHER, 0), Allowance(most, None), {}, ())

    async def settle_other(self, reservation: Reservation, cost: float | None) -> None:
        self.abandon(reservation)
        others = self.others[reservation.trial]
        others.requests += 1
        others.cost = None if cost is None or others.cost is None else others.cost + cost
        # Where the cost is unknown, what was reserved still counts against the cap.
        self._note(spending.settled(0.0 if cost is None else reservation.reserved, cost))

    async def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self.on_warning(warning)

    async def answered(
        self, reservation: Reservation, usage: Usage | None, *, refused: bool, cut: bool
    ) -> None:
        self.abandon(reservation)
        self.replies += 1
        traffic, price = self._traffic[reservation.model], self._routes[reservation.model].price
        traffic.last_answered = max(traffic.last_answered, reservation.number)
        traffic.window += 1 / traffic.window
        self._settle(reservation.model, {risk: reservation.forms[risk] for risk in reservation.unsettled})
        capped = self._limits.max_cost is not None
        if price and usage:
            self._note(spending.settled(reservation.reserved, price.cost(usage)))
            self._budgets[reservation.model].learn(reservation, usage, cut)
            if (
                reservation.max_tokens
                and usage.completion_tokens > reservation.max_tokens
                and price.cost(usage) > reservation.reserved
            ):
                self.stop(f"{reservation.model} wrote past its reply limit, so --max-cost can't be kept.")
        elif not (price and refused):  # With no token counts, the reserved amount counts as spent.
            self._note(spending.settled(0.0, None))
            if capped:
                self.stop(f"{reservation.model} reports no token counts, so --max-cost can't be kept.")

    async def failed(
        self, reservation: Reservation, error: ProviderError, *, billed: bool, final: bool
    ) -> None:
        self.abandon(reservation)
        traffic, route = self._traffic[reservation.model], self._routes[reservation.model]
        self.troubled |= _may_be_request_specific(error)
        if not (billed and route.price):
            self._note(spending.settled(reservation.reserved, 0.0 if route.price else None))
        # The requests that were in flight beside this one will be refused too, and must not halve it again.
        if error.kind == "rate_limit" and reservation.number > traffic.halved_after:
            traffic.window = max(1.0, min(traffic.window, traffic.in_flight + 1) / 2)
            traffic.halved_after = self.spending.requests
        refused = error.kind in ("rejected", "declined") or error.status == 413
        first = not traffic.last_answered and (
            error.kind == "unreachable" or (refused and final and not self._has_replies)
        )
        if first or error.kind in ("key", "model", "quota"):
            self.misconfigured = error.kind != "quota"
            advice = _STOP_MESSAGES.get(error.kind, _FIRST_REFUSED)
            self._halt(f"{advice.format(model=reservation.model, endpoint=route.endpoint)} ({error})")

    async def limit_refused(self, reservation: Reservation, *, too_low: bool = False) -> None:
        self._budgets[reservation.model].learn_refusal(reservation, too_low)

    async def settle(self, model: str, forms: Mapping[str, str]) -> None:
        self._settle(model, forms)

    async def gave_up(self, first: Reservation, error: ProviderError) -> None:
        # If later requests were answered, only this one is at fault, and stopping would stop every resume too.
        others_answered = self._traffic[first.model].last_answered > first.number
        if not (_may_be_request_specific(error) and others_answered):
            self._halt(f"{first.model} is not taking requests. Resume when it is back. ({error})")

    def abandon(self, reservation: Reservation) -> None:
        """Note that a request is no longer in flight. Its money stays reserved until its cost is known."""
        if self._in_flight.pop(reservation.number, None):
            traffic = self._traffic[reservation.model]
            traffic.in_flight -= 1
            traffic.probing &= not reservation.unsettled
            self.changed.set()

    def end_trial(self, trial: str) -> None:
        for reservation in [
            reservation for reservation in self._in_flight.values() if reservation.trial == trial
        ]:
            self.abandon(reservation)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Stop the run if the block can't write to the run's folder."""
        try:
            yield
        except OSError as error:
            self._cannot_write(error)

    def _reserve(
        self,
        trial: str,
        pending: PendingRequest,
        allowance: Allowance,
        forms: Mapping[str, str],
        unsettled: tuple[str, ...],
    ) -> Reservation:
        self._note(spending.sent(allowance.reserved))
        number, model, tokens = self.spending.requests, pending.model, pending.tokens
        self._traffic[model].in_flight += 1
        self._in_flight[number] = reservation = Reservation(
            number, trial, model, tokens, allowance.reserved, allowance.max_tokens, forms, unsettled
        )
        return reservation

    def _free(self) -> float:
        """The dollars left under the cap. Raises Stopped if no more requests may be sent."""
        limits, spent = self._limits, self.spending
        if self.stop_reason:
            raise Stopped
        if limits.max_requests is not None and spent.requests >= limits.max_requests:
            self._halt(
                f"The cap of {limits.max_requests} requests was reached. Resume with a higher --max-requests."
            )
        return math.inf if limits.max_cost is None else max(limits.max_cost - spent.paid - spent.held, 0)

    def _halt_unless_in_flight(self) -> None:
        """For a request that the money left can't pay for. Those in flight may yet return some."""
        if not self._in_flight:
            self._halt(
                f"${self.spending.paid + max(self.spending.held, 0):.4g} is spent, and another request might pass "
                f"the cap of ${self._limits.max_cost:g}. Resume with a higher --max-cost."
            )

    def _allowance_now(self, pending: PendingRequest) -> Allowance | None:
        """The allowance for a request that may be sent now, or None if it must wait."""
        traffic, free = self._traffic[pending.model], self._free()
        if traffic.in_flight + 1 > traffic.window or len(self._in_flight) >= self.most_in_flight:
            return None
        if traffic.probing and pending.forms.keys() - self.spending.forms.get(pending.model, {}).keys():
            return None
        budget = self._budgets.get(pending.model)
        if self._limits.max_cost is None or budget is None:
            return budget.estimate(pending) if budget else Allowance(0.0, None)
        if traffic.in_flight and not traffic.last_answered:  # The first reply shows what a request costs.
            return None
        if not (allowance := budget.allowance(pending, free, len(self._in_flight))):
            self._halt_unless_in_flight()
        return allowance

    def _settle(self, model: str, forms: Mapping[str, str]) -> None:
        """Record the forms that the provider accepted. The rest of the run writes its histories that way."""
        for risk, form in forms.items():
            if risk not in self.spending.forms.get(model, {}):
                self._note(spending.form(model, risk, form))

    def _note(self, line: str) -> None:
        """Add a line to the log. A `settled` line is buffered: if a crash loses it, the higher reservation counts."""
        self._unwritten += f"{line}\n".encode()
        if not line.startswith("settled"):
            self._flush_log()
        self.spending.apply(line)

    def _flush_log(self) -> None:
        try:
            while self._unwritten:
                self._unwritten = self._unwritten[self._log.write(self._unwritten) :]
        except OSError as error:
            self._cannot_write(error)

    def _cannot_write(self, error: OSError) -> NoReturn:
        self._halt(f"Can't write in {self._folder}: {error.strerror}.")

    def _halt(self, reason: str) -> NoReturn:
        self.stop(reason)
        raise Stopped from None


def _may_be_request_specific(error: ProviderError) -> bool:
    return error.maybe_billed or (error.retryable and error.status == 500)
