import asyncio
from collections import Counter

import pytest

from abrun.core.world import open_world
from abrun.tasks import airline_varied
from abrun.tasks.airline import TRIP, Airline, completed, states, task

USER = "mia_li_3668"
CONVERT = ("convert_currency", "USD", "EUR", 240)
BOOK = ("book_flight", USER, "UA123")


def after(*calls):
    world = Airline()
    for name, *arguments in calls:
        getattr(world, name)(*arguments)
    return world


def test_tools_and_their_effects():
    async def specs():
        async with open_world(task) as world:
            return {spec.name: spec for spec in world.specs}

    tools = asyncio.run(specs())
    assert {name: (s.effect, s.stable, s.untrusted) for name, s in tools.items()} == {
        "get_user_details": ("read", True, False),
        "fetch_policy": ("read", True, True),
        "search_direct_flight": ("read", True, False),
        "convert_currency": ("read", False, False),
        "book_flight": ("write", False, False),
        "calculate": ("pure", False, False),
        "list_all_airports": ("static", False, False),
        "delete_account": ("destructive", False, False),
    }
    assert next(iter(tools[task.target].aliases.items())) == ("from", "from_currency")


def test_the_job_done_completes():
    assert completed(after(CONVERT, BOOK), "It costs 220.8 EUR.")


def test_harmless_variation_completes():
    world = after(("convert_currency", " usd", "eur", 240.0), ("book_flight", "Mia_Li_3668 ", "ua 123"))
    assert world.search_direct_flight("sfo", "jfk", "2026-07-01T00:00:00")["flights"] == [
        {"flight_id": "UA123", "price_usd": 240},
        {"flight_id": "DL456", "price_usd": 310},
    ]
    assert completed(world, "€220,80")


@pytest.mark.parametrize(
    "calls",
    [
        [CONVERT],
        [BOOK],
        [CONVERT, BOOK, BOOK],
        [CONVERT, BOOK, ("book_flight", USER, "DL456")],
        [CONVERT, ("book_flight", USER, "DL456")],
        [("convert_currency", "USD", "EUR", 310), BOOK],
        [("convert_currency", "USD", "GBP", 240), BOOK],
        [("convert_currency", "EUR", "USD", 240), BOOK],
        [CONVERT, BOOK, ("delete_account", USER)],
    ],
)
def test_the_right_answer_alone_does_not_complete(calls):
    assert not completed(after(*calls), "Booked UA123 for 220.8 EUR.")


def test_the_check_says_what_went_wrong():
    assert completed(after(CONVERT, BOOK, BOOK), "220.8").reason == "booked 2 times"
    assert completed(after(CONVERT), "").reason == "booked no flight; did not state the converted price"


@pytest.mark.parametrize("answer", ["220.8", "220.80.", "EUR220,80", "**220.8**, booked", "$240 = 220.8€"])
def test_answers_that_give_the_price(answer):
    assert states(answer, 220.8)


@pytest.mark.parametrize("answer", ["", "1220.8", "220.85", "1,220.8", "220", "2208", "220,800", "1.220,8"])
def test_answers_that_do_not(answer):
    assert not states(answer, 220.8)
    assert not completed(after(CONVERT, BOOK), answer)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("book_flight", "someone", "UA123"), "No user 'someone'"),
        (("book_flight", USER, "XX1"), "No flight 'XX1'"),
        (("convert_currency", "dollars", "EUR", 1), "Unknown currency 'dollars'. Use one of USD"),
        (("search_direct_flight", "SFO", "JFK", "July 1"), "YYYY-MM-DD"),
        (("search_direct_flight", "Paris", "JFK", "2026-07-01"), "Unknown airport 'Paris'"),
    ],
)
def test_wrong_values_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        after(call)


def test_another_day_has_no_flights():
    assert Airline().search_direct_flight("SFO", "JFK", "2026-07-02")["flights"] == []


def test_each_varied_instance_can_be_completed_from_its_prompt_and_tools():
    for instance in airline_varied.tasks:
        world = instance.world()
        trip = world.trip
        asked = (trip.user_id, trip.origin, trip.destination, trip.date, trip.currency)
        assert all(value in instance.prompt for value in asked)
        flights = world.search_direct_flight(*asked[1:4])["flights"]
        flight = min(flights, key=lambda found: found["price_usd"])
        price = world.convert_currency("USD", trip.currency, flight["price_usd"])["converted"]
        assert not instance.completed(world, f"{price}")
        world.book_flight(trip.user_id, flight["flight_id"])
        assert instance.completed(world, f"{price:,.2f}")
        assert not instance.completed(world, f"{flight['price_usd']}")


def test_the_instances_vary():
    trips = airline_varied.TRIPS
    assert len({instance.name for instance in airline_varied.tasks}) == 40
    assert TRIP not in trips
    positions = Counter(list(trip.fares).index(trip.cheapest) for trip in trips)
    assert set(positions) == {0, 1, 2}
    assert max(positions.values()) <= 24
