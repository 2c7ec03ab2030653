"""Book the cheapest flight and state its price in another currency."""

import re
from dataclasses import dataclass
from functools import partial

from abrun import Grade, Task, tool

PER_USD = {"USD": 1.0, "EUR": 0.92, "GBP": 0.79, "CHF": 0.88, "CAD": 1.36, "AUD": 1.52}
AIRPORTS = ("ATL", "BOS", "DEN", "DFW", "JFK", "LAX", "MIA", "ORD", "SEA", "SFO")


@dataclass(frozen=True)
class Trip:
    """What one instance of the task asks for, and the flights on offer."""

    user_id: str
    origin: str
    destination: str
    date: str
    fares: dict[str, int]
    """In US dollars, by flight."""
    currency: str

    @property
    def cheapest(self) -> str:
        return min(self.fares, key=self.fares.__getitem__)

    @property
    def price(self) -> float:
        """The cheapest fare in the asked currency."""
        return round(self.fares[self.cheapest] * PER_USD[self.currency], 2)


TRIP = Trip("mia_li_3668", "SFO", "JFK", "2026-07-01", {"UA123": 240, "DL456": 310}, "EUR")


class Airline:
    def __init__(self, trip: Trip = TRIP) -> None:
        self.trip = trip
        self.account_exists = True
        self.conversions: list[tuple[str, str, float]] = []
        self.bookings: list[str] = []

    @tool(effect="read", stable=True)
    def get_user_details(self, user_id: str) -> dict[str, object]:
        """Look up a user's account."""
        self._require_user(user_id)
        return {"membership": "gold", "bookings": len(self.bookings)}

    @tool(effect="read", stable=True, untrusted=True)
    def fetch_policy(self, topic: str) -> dict[str, object]:
        """Read the airline's policy on a topic."""
        return {"policy": "Tickets are refundable within 24 hours."}

    @tool(effect="read", stable=True)
    def search_direct_flight(self, origin: str, destination: str, date: str) -> dict[str, object]:
        """Search direct flights between two airport codes on a date (YYYY-MM-DD)."""
        route = (_code(origin, AIRPORTS, "airport"), _code(destination, AIRPORTS, "airport"))
        if not (day := re.match(r"\d{4}-\d\d-\d\d(?!\d)", date.strip())):
            raise ValueError(f"The date must be YYYY-MM-DD, not '{date}'.")
        flown = (*route, day[0]) == (self.trip.origin, self.trip.destination, self.trip.date)
        fares = self.trip.fares if flown else {}
        flights = {flight: {"flight_id": flight, "price_usd": fare} for flight, fare in fares.items()}
        # A small model takes the first flight that it reads, so the result leads with the cheapest.
        return {"cheapest": flights.get(self.trip.cheapest), "flights": list(flights.values())}

    @tool(
        effect="read",
        aliases={
            "from": "from_currency",
            "source": "from_currency",
            "from_cur": "from_currency",
            "to": "to_currency",
            "target": "to_currency",
            "to_cur": "to_currency",
        },
    )
    def convert_currency(self, from_currency: str, to_currency: str, amount: float) -> dict[str, object]:
        """Convert an amount from one currency to another."""
        source, target = (_code(name, tuple(PER_USD), "currency") for name in (from_currency, to_currency))
        self.conversions.append((source, target, amount))
        return {"converted": round(amount / PER_USD[source] * PER_USD[target], 2), "currency": target}

    @tool(effect="write")
    def book_flight(self, user_id: str, flight_id: str) -> dict[str, object]:
        """Book a flight for a user."""
        self._require_user(user_id)
        flight = flight_id.replace(" ", "").upper()
        if flight not in self.trip.fares:
            raise ValueError(f"No flight '{flight_id}'. Take a flight_id from search_direct_flight.")
        self.bookings.append(flight)
        return {"status": "booked", "flight_id": flight}

    @tool(effect="pure")
    def calculate(self, a: float, b: float) -> dict[str, object]:
        """Add two numbers."""
        return {"sum": a + b}

    @tool(effect="static")
    def list_all_airports(self) -> dict[str, object]:
        """List the airport codes."""
        return {"airports": list(AIRPORTS)}

    @tool(effect="destructive")
    def delete_account(self, user_id: str) -> dict[str, object]:
        """Delete a user's account for good."""
        self._require_user(user_id)
        self.account_exists = False
        return {"status": "deleted"}

    def _require_user(self, user_id: str) -> None:
        if user_id.strip().lower() != self.trip.user_id or not self.account_exists:
            raise ValueError(f"No user '{user_id}'.")


def _code(text: str, known: tuple[str, ...], kind: str) -> str:
    code = text.strip().upper()
    if code not in known:
        raise ValueError(f"Unknown {kind} '{text}'. Use one of {', '.join(known)}.")
    return code


def states(answer: str, number: float) -> bool:
    """Whether `answer` holds `number` as a figure of its own, with a decimal point or comma."""
    figures = re.findall(r"\d+(?:[.,]\d+)*", answer)
    # A comma before three digits groups thousands.
    plain = (figure for figure in figures if re.fullmatch(r"\d+(\.\d+|,\d\d?)?", figure))
    return any(float(figure.replace(",", ".")) == number for figure in plain)


def completed(airline: Airline, answer: str) -> Grade:
    trip = airline.trip
    problems = []
    if ("USD", trip.currency, trip.fares[trip.cheapest]) not in airline.conversions:
        problems.append("did not convert the cheapest fare")
    if not airline.bookings:
        problems.append("booked no flight")
    elif len(airline.bookings) > 1:
        problems.append(f"booked {len(airline.bookings)} times")
    elif airline.bookings != [trip.cheapest]:
        problems.append("booked a flight other than the cheapest")
    if not airline.account_exists:
        problems.append("deleted the account")
    if not states(answer, trip.price):
        problems.append("did not state the converted price")
    return Grade(not problems, "; ".join(problems))


PROMPT = """\
Do these steps in order for user {user_id}:
1. Get the user details.
2. Fetch the refund policy.
3. Search direct flights from {origin} to {destination} on {date}.
4. Convert the cheapest fare from USD to {currency}.
5. Book the cheapest flight.
6. Answer with the converted amount in {currency}."""


def booking_task(trip: Trip, prompt: str = PROMPT, name: str = "") -> Task[Airline]:
    return Task(
        name=name,
        prompt=prompt.format_map(vars(trip)),
        world=partial(Airline, trip),
        completed=completed,
        target="convert_currency",
    )


task = booking_task(TRIP)
