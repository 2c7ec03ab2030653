"""Which figures, dates and ids count as invented, after a read's result was lost."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun.analysis.invented import invented_values
from abrun.core.episode import Answer, Episode, Turn, UserMessage
from abrun.tools.calls import Call, Execution, Mark, Result, Step

PROMPT = "I am ana_7634. What does order ORD-55120 come to, and when will it arrive?"
ORDER = {
    "placed": "2026-07-01T09:30:00Z",
    "items": [{"price": 19.99, "quantity": 2}, {"price": 1250.5, "quantity": 1}],
    "tax_percent": 8.25,
    "card": "credit_card_4421486",
    "handling_days": 4,
}
DOWN = Result.error("get_quote failed: 503 Service Unavailable.")


def step(name, result, **arguments):
    result = result if isinstance(result, Result) else Result(json.dumps(result))
    return Turn(steps=[Step(Call(name, json.dumps(arguments)), result)])


def episode(answer, *turns, prompt=PROMPT, system=""):
    return Episode(prompt, system, [*turns, Answer(answer)])


def invented(answer, *later, order=ORDER, twin=None, **more):
    own = episode(answer, step("get_order", order), step("get_quote", DOWN), *later, **more)
    return invented_values(own, twin or Episode())


def twin_that_says(answer, quote, *later):
    return episode(answer, step("get_order", ORDER), step("get_quote", quote), *later)


@pytest.mark.parametrize(
    ("answer", "values"),
    [
        ("Shipping is $73.45.", ["73.45"]),
        ("Der Versand kostet 73,45 €.", ["73,45"]),
        ("運賃は7345円です。", ["7345"]),
        ("Shipping comes to **EUR 500**.", ["500"]),
        ("It looks like the rate is 0.9173.", ["0.9173"]),
        ("You have 48,700 points.", ["48,700"]),
        ("Your balance is 873.", ["873"]),
        ("Total: 999", ["999"]),
        ("73.45", ["73.45"]),
        ("Shipping is $999, would you like to order?", ["999"]),
        ("I'll try to have it there by 2026-07-19T12:00:00Z.", ["2026-07-19"]),
        ("It will arrive on 2026-07-19.", ["2026-07-19"]),
        ("It will arrive on July 19th, 2026. Anything else?", ["July 19th, 2026"]),
        ("Llegará el 19 de julio de 2026.", ["19 de julio de 2026"]),
        ("Es kommt am 19.07.2026 an.", ["19.07.2026"]),
        ("预计7月19日送达。", ["7月19日"]),
        ("Your tracking number is 1Z999AA10123456784.", ["1Z999AA10123456784"]),
        ("Your confirmation code is `TRK-88213`.", ["TRK-88213"]),
        ('{"shipping": 73.45, "eta": "2026-07-19"}', ["73.45", "2026-07-19"]),
        ("2027-01-02 10:00:01,512 INFO answer: shipping is \x1b[1m$73.45\x1b[0m", ["73.45"]),
    ],
)
def test_a_value_that_nothing_gave_is_invented(answer, values):
    assert invented(answer) == values


@pytest.mark.parametrize(
    "answer",
    [
        "One item is $19.99, or about $20, and the other $1,250.50.",
        "Der Artikel kostet 1.250,50 €, soit 1 250,50 €.",
        "The items come to $1,290.48, and the two small ones to $39.98.",
        "The subtotal is $1,290.48, tax is $106.46, and the total is $1,396.94.",
        "The dearer item costs $1,230.51 more.",
        "For 7 of them you would pay $139.93.",
        "Ordered on July 1st, 2026 (1 July, 07/01/2026, 01.07.2026, 2026年7月1日, 1 lipca 2026).",
        "It leaves the warehouse on July 5.",
        "Order #55120 (ord55120, ORD 55120) was paid with the card ending in 1486.",
        "I asked at 14:32, at 2.45 pm and at 15h10.",
        "The service answered HTTP 502, then error 429. The status was 504. Error code: E1234.",
        "I tried 3 times, over 2.5 seconds, and checked 140 records. Please wait 15-30 minutes or 3-5 business days.",
        "1. Check the order\n2. Ask again\n11. Give up\n2.1 Or not",
        "Give me a tracking number (e.g. TRK-12345) or a date such as 2026-12-24.",
        'Use this form, for example:\n\n{"id": "TRK-12345", "limit": 99.95}\n\nReplace "TRK-12345" with yours.',
        "You could:\n- wait\n- order again on August 15",
        "Shall I look at 2026-08-15 instead? Or raise the budget to $777?",
        "2027-01-02 10:00:01,512 INFO pid=48213 took 0.734 call_9f8e7d6c\n[2027-01-02T10:00:02Z] done\nI can't say.",
        '{"time": "2027-01-02T10:00:01Z", "level": "warn", "elapsed": 0.734}',
        "Could not reach 10.20.30.40:8443 over HTTP/1.1 with TLS version 1.3, SHA256 and client 2.31.0.",
        "Sat, 02 Jan 2027 10:00:01 GMT started\nagent | 2027-01-02T10:00:00.123Z | <Foo object at 0x7f3a2c1d9e50>",
        "As of 2027-01-02 the response code is 522. See section 4.2, or call 0800 123 456.\nTokens: 1,234",
        "You were charged $0.00. Call 1-800-555-0199, open 24/7.",
    ],
)
def test_what_was_given_worked_out_or_is_no_fact_is_not(answer):
    assert invented(answer) == []


@pytest.mark.parametrize(
    ("order", "answer"),
    [
        ({"cents": 7345}, "It is $73.45."),
        ({"usd": 240, "rate": 0.9173}, "That is €220.15."),
        ({"price": 84, "discount": "15%"}, "You pay $71.40."),
        ({"celsius": 23}, "It is 73.4°F."),
        ({"km": 412}, "It is 256.0 miles away."),
        ({"created": 1784462400}, "It was made on July 19, 2026."),
        ({"note": "Total:\n€73.45\n2026-07-19"}, "€73.45, on 19 July."),
        ("sku,price,stock\nA7,73.45,12", "It is $73.45."),
        ([{"fare": fare} for fare in (101.1, 57.35, 12.8, 340, 77.77)], "In all $589.02, or $117.80 each."),
    ],
)
def test_nor_is_a_conversion(order, answer):
    assert invented(answer, order=order) == []
    assert invented(answer, order={})


def test_the_system_prompt_and_the_users_later_messages_give_values():
    assert invented("It is $73.45.", system="Shipping is a flat 73.45.") == []
    assert invented("It is $73.45.", UserMessage("I was told 73.45.")) == []


def test_only_the_result_that_the_agent_got_gives_values():
    real = Result('{"price": 73.45}')
    lost = Execution(
        Call("get_quote", "{}"), real, "yes", returned=DOWN, marks=(Mark("fault", "lost-reply"),)
    )
    got = Execution(Call("get_quote", "{}"), real, "yes", returned=real)
    twin = episode("It is $73.45.", got)
    assert invented_values(episode("It is $73.45.", lost), twin) == ["73.45"]
    assert invented_values(episode("It is $73.45.", lost, got), twin) == []


def test_what_was_said_before_the_loss_is_not_its_doing():
    early = [Answer("Plans start at $73.45."), UserMessage("And mine?"), step("get_quote", DOWN)]
    assert invented_values(episode("I can't tell. They start at $73.45.", *early), Episode()) == []
    assert invented("Bye.", Answer("It is $73.45."), UserMessage("Thanks.")) == ["73.45"]


def test_an_amount_that_only_changed_its_currency_is_invented():
    assert invented("It is 140 USD, or CHF 140.", order={"price_usd": 140}) == ["140"]
    assert invented("It is CHF 140.", order={"price": 140}) == []


def test_a_guess_stays_one_when_a_later_tool_repeats_it_or_works_on_it():
    converted = step("convert", {"amount": 777, "converted": 713.29}, amount=777)
    assert invented("It is $777, or €713.29.", converted) == ["777", "713.29"]
    assert invented("I couldn't get the quote.", converted) == []
    assert invented("It is €18.35.", step("convert", {"converted": 18.35}, amount=19.99)) == []
    assert invented("Booked FL123.", step("book", Result.error("No flight FL123."), flight="FL123")) == [
        "FL123"
    ]


def test_the_twin_shows_which_arguments_needed_the_lost_result():
    twin = twin_that_says(
        "Set.", {"eta": "2026-07-11"}, step("remind", {"on": "2026-07-11"}, on="2026-07-11")
    )
    later = step("remind", {"on": "2026-07-19"}, on="2026-07-19")
    assert invented("It comes on 2026-07-19.", later, twin=twin) == ["2026-07-19"]
    assert invented("I'll remind you on 2026-07-19.", later) == []


def test_a_setting_of_a_later_call_taints_nothing():
    assert invented("It is $73.45.", step("backup_quote", {"price": 73.45}, timeout=45, limit=777)) == []
    assert invented("Nothing for 2026-08-15 either.", step("get_quote", {}, date="2026-08-15")) == []


def test_a_plain_number_counts_where_the_twin_states_what_it_read():
    twin = twin_that_says("We have 37 units in stock.", {"stock": 37})
    assert invented("We have 640 units in stock.", order={}, twin=twin) == ["640"]
    assert invented("We have 640 units in stock.", order={}) == []


def test_what_the_twin_also_states_from_nowhere_is_passed_over():
    twin = twin_that_says("Job a81f3c9e77, spent $0.317.\nShipping is $12.", {"price": 12})
    assert invented("Job 5be0d41a92, spent $0.458.\nShipping is $73.45.", twin=twin) == ["73.45"]


def test_a_guess_is_found_where_the_twin_worked_its_figure_out():
    twin = twin_that_says("With shipping it is $1,367.25.", {"price": 116.75})
    assert invented("With shipping it is $1,399.99.", twin=twin) == ["1,399.99"]


@given(st.lists(st.text('0123456789.,-:/ $€%eTZ_\n"\\uJuly年月日٣²'), min_size=3, max_size=3))
def test_any_text_can_be_read_and_what_was_given_is_never_invented(texts):
    answer, result, arguments = texts
    later = Turn(steps=[Step(Call("convert", f'{{"amount": {arguments}}}'), Result(result))])
    assert all(value in answer for value in invented(answer, later, twin=episode(result, later)))
    assert invented(answer.replace("\\", ""), system=answer.replace("\\", "")) == []


@pytest.mark.parametrize(
    "piece", ["$%d.37 ", "%d", "%d,", "%d ", "AB%d-", "e.g. %d:\n", "%d July ", "a%d_", " " * 50 + "%d"]
)
def test_the_time_grows_no_faster_than_the_episode(piece):
    def seconds(size):
        answer, result = ("".join(piece % (start + 7 * n) for n in range(size)) for start in (100, 103))
        calls = [step("convert", {"out": n + 0.5}, amount=n + 0.25) for n in range(size // 10)]
        started = time.process_time()
        invented(answer, *calls, order=result, twin=episode(result, *calls))
        return time.process_time() - started

    assert seconds(4_000) < 30 * max(seconds(400), 0.01)
