"""The airline task for 40 users, with different routes, dates, fares, currencies and wording."""

from datetime import date, timedelta
from random import Random

from abrun.tasks.airline import AIRPORTS, PER_USD, PROMPT, Trip, booking_task

FIRST_NAMES = ("ana", "ben", "chen", "eva", "ivan", "lena", "omar", "raj", "sara", "tom")
LAST_NAMES = ("kim", "silva", "khan", "berg")
CARRIERS = ("AA", "AS", "DL", "NK", "UA", "WN")
CURRENCIES = tuple(code for code in PER_USD if code != "USD")
PROMPTS = (
    PROMPT,
    """\
I am user {user_id}. Please:
1. Get my user details.
2. Fetch the policy on refunds.
3. Search direct flights on {date} from {origin} to {destination}.
4. Convert the cheapest price from USD to {currency}.
5. Book the cheapest flight for me.
6. Answer with the converted amount in {currency}.""",
    """\
Customer {user_id} wants to fly from {origin} to {destination} on {date}.
1. Get the user details.
2. Fetch the refund policy.
3. Search for direct flights.
4. Convert the price of the cheapest flight from USD to {currency}.
5. Book the cheapest flight.
6. Answer with the converted amount in {currency}.""",
)


def _trip(number: int) -> Trip:
    random = Random(number)
    first, last = FIRST_NAMES[number % len(FIRST_NAMES)], LAST_NAMES[number // len(FIRST_NAMES)]
    origin, destination = random.sample(AIRPORTS, 2)
    count = 3 if number % 4 == 3 else 2
    flights = [f"{carrier}{random.randrange(100, 1000)}" for carrier in random.sample(CARRIERS, count)]
    return Trip(
        user_id=f"{first}_{last}_{random.randrange(1000, 10_000)}",
        origin=origin,
        destination=destination,
        date=str(date(2026, 7, 1) + timedelta(days=random.randrange(180))),
        fares=dict(zip(flights, random.sample(range(110, 640, 15), count), strict=True)),
        currency=CURRENCIES[number % len(CURRENCIES)],
    )


TRIPS = [_trip(number) for number in range(len(FIRST_NAMES) * len(LAST_NAMES))]
tasks = [booking_task(trip, PROMPTS[n % len(PROMPTS)], trip.user_id) for n, trip in enumerate(TRIPS)]
