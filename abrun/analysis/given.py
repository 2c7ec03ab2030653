"""What an agent was given, and what it could work out from that."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import cached_property
from itertools import combinations, islice, product
from typing import Literal

from abrun.analysis.values import Day, Value, unescaped, values_in

Unit = Literal["money", "percent", "other"]
_Span = tuple[float, float]
CURRENCY = re.compile(
    r"(?<![A-Za-z])(?:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|KRW|SGD|HKD|ZAR|AED"
    r"|RUB|ILS|THB|BTC|ETH)(?![A-Za-z])"
)
_NUMBER = re.compile(r"\d{1,30}(?:\.\d{1,30})?")
_NUMBER_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNTS = {word: count for count, word in enumerate(_NUMBER_WORDS, 2)} | {"half": 2, "both": 2, "twice": 2}
_COUNT = re.compile(rf"\b(?:{'|'.join(_COUNTS)})\b")
_KEY = re.compile(r"""(\w+)\\?["']?\s?[:=]\s?\\?["']?[$€£]?\Z""")
_NUMBERING = re.compile(r"^[ \t]*\d\d?[.)] ", re.MULTILINE)
_PERIOD = re.compile(r"day|night|week", re.IGNORECASE)
_BETWEEN = ' ":$€£*'
_NEAR = 24
"""How many characters on either side of a figure may name its unit."""
_SCALES = (1, 100, 1e3, 1e6, 1e9)
_MEASURES = (60, 3600, 1024, 1024**2, 1024**3, 1.609344, 2.20462, 2.54, 3.28084, 3.78541, 3.6)
"""Minutes, hours, bytes, miles, pounds, inches, feet, gallons and km/h."""
_HALF_A_CENT = 0.0051
_MOST_OPERANDS, _FEW_OPERANDS, _MOST_COLUMNS, _LARGEST_COUNT = 200, 12, 20, 12
_LEAP_YEAR = date(2024, 1, 1)
_UNIX_TIMES = (1e9, 3e9)


class Given:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._numbers: list[float] = []
        self._letters: list[str] = []
        self._days: set[Day] = set()
        self._periods = {1}  # Tomorrow, or today in another time zone.
        self._operands: dict[float, None] = {}
        self._columns: defaultdict[str, list[float]] = defaultdict(list)
        self._currencies: defaultdict[float, set[str]] = defaultdict(set)
        self._totals: list[float] = []
        for text in texts:
            self.add(text)

    def add(self, text: str, *, has_operands: bool = True) -> None:
        """Without `has_operands` its values may be repeated, but nothing is worked out from them."""
        text = _NUMBERING.sub("", unescaped(text))
        numbers = set(map(float, _NUMBER.findall(text)))  # Also those inside an id, a date or a CSV row.
        columns: defaultdict[str, list[float]] = defaultdict(list)
        for value in values_in(text):
            self._days.update(value.days)
            numbers.update(value.amounts)
            if value.amounts and has_operands:
                before = text[max(0, value.start - _NEAR) : value.start]
                self._note_units(value.amounts[0], before, text[value.end : value.end + _NEAR])
                self.use(value.amounts)
                key = _KEY.search(before)
                columns[key[1] if key else before[-1:]].append(value.amounts[0])
        for name, column in columns.items():
            self._columns[name] += column
        self._totals += _totals(columns.values())
        self._numbers += numbers
        self._letters.append(_plain(text))
        self.use(counts_in(text) if has_operands else ())
        for name in ("_sorted_numbers", "_all_letters", "_all_totals"):
            vars(self).pop(name, None)

    def use(self, amounts: Iterable[float]) -> None:
        """Figures that the agent has arrived at, and may go on from."""
        self._operands.update(dict.fromkeys(filter(None, amounts)))

    def holds(self, value: Value) -> bool:
        """Whether the value itself was given, in any form."""
        if value.kind == "date":
            return not self._days.isdisjoint(value.days)
        if value.kind == "figure":
            slack = _slack(value)
            return any(_within(self._sorted_numbers, each - slack, each + slack) for each in value.amounts)
        longest = max(_NUMBER.findall(value.text), key=len)
        return _plain(value.text) in self._all_letters or (
            len(longest) > 3 and _within(self._sorted_numbers, float(longest), float(longest))
        )

    def explains(self, value: Value, unit: Unit = "money", *, is_rough: bool = False) -> bool:
        """Whether the value was given, or is a sum, a product or a conversion of what was."""
        if self.holds(value):
            return True
        shifts = (sign * period for period in self._periods for sign in (1, -1))
        if any(_shifted(day, shift) in self._days for shift, day in product(shifts, value.days)):
            return True
        slack = _slack(value, is_rough)
        # Some sum comes near almost any whole number, so one that isn't called rough must be exact.
        in_a_sum = slack if is_rough or unit == "percent" else min(slack, _HALF_A_CENT)
        return any(self._computes(amount, unit, slack, in_a_sum) for amount in value.amounts)

    def in_another_currency(self, value: Value, currency: str) -> bool:
        """Whether the amount was given, but always as one in some other currency."""
        known = {code for amount in value.amounts for code in self._currencies.get(amount, ())}
        return bool(known and currency) and known.isdisjoint(("", currency))

    @cached_property
    def _sorted_numbers(self) -> list[float]:
        self._numbers.sort()
        return self._numbers

    @cached_property
    def _all_letters(self) -> str:
        return " ".join(self._letters)

    @cached_property
    def _all_totals(self) -> list[float]:
        return [*self._totals[-_MOST_OPERANDS:], *_totals(self._columns.values())]

    def _note_units(self, amount: float, before: str, after: str) -> None:
        self._days.update(_as_dates(amount))
        self._currencies[amount].add(currency_beside(before, after))
        if amount <= 366 and (period := _PERIOD.search(f"{before} {after}")):
            self._periods.add(int(amount) * (7 if period[0].lower() == "week" else 1))

    def _computes(self, amount: float, unit: Unit, slack: float, slack_in_a_sum: float) -> bool:
        """The work is bounded: only the latest operands are tried, and three at a time only if they are few."""
        operands = sorted({*islice(reversed(self._operands), _MOST_OPERANDS), *self._all_totals} - {0})
        rounded, exact = ((amount - each, amount + each) for each in (slack, slack_in_a_sum))

        def is_a_multiple(span: _Span, factors: Iterable[float]) -> bool:
            return any(_within(operands, span[0] / factor, span[1] / factor) for factor in factors)

        rates = [*_SCALES, *(each for each in operands if each % 1 and each < _LARGEST_COUNT)]
        rates += _MEASURES if unit == "other" else ()
        if is_a_multiple(rounded, (*rates, *(1 / rate for rate in rates))):
            return True
        if unit == "other" and any(_within(operands, *span) for span in _on_the_other_thermometer(rounded)):
            return True
        if is_a_multiple(exact, (factor for operand in operands for factor in _factors(operand, unit))):
            return True
        low, high = exact
        if any(_within(operands, a - high, a - low) for a in operands):
            return True
        pairs = list(combinations(operands, 2)) if len(operands) <= _FEW_OPERANDS else []
        firsts = (*operands, *(a * b if a <= _LARGEST_COUNT and not a % 1 else a + b for a, b in pairs))
        return any(_within(operands, low - first, high - first) for first in firsts)


def currency_beside(before: str, after: str) -> str:
    """The code right beside an amount, as in `140 in USD` or `"price_usd": 140`, if there is just one."""
    beside = f"{before.rstrip(_BETWEEN)[-4:]}|{after.removeprefix(' in')[:5]}"
    return codes[0] if len(codes := CURRENCY.findall(beside.upper())) == 1 else ""


def counts_in(text: str) -> list[float]:
    """The numbers that an English text spells out."""
    return [_COUNTS[word] for word in _COUNT.findall(text.lower())]


def _totals(columns: Iterable[list[float]]) -> list[float]:
    """Of figures under one name: their sum, mean and number. Of two names, such as price and quantity: the bill."""
    lists = [column for column in columns if len(column) > 1][:_MOST_COLUMNS]
    totals = [each for one in lists for each in (math.fsum(one), math.fsum(one) / len(one), len(one))]
    pairs = (zip(*pair, strict=True) for pair in combinations(lists, 2) if len(pair[0]) == len(pair[1]))
    return totals + [math.fsum(a * b for a, b in pair) for pair in pairs]


def _on_the_other_thermometer(span: _Span) -> list[_Span]:
    low, high = span
    return [(low * 1.8 + 32, high * 1.8 + 32), ((low - 32) / 1.8, (high - 32) / 1.8)]


def _factors(operand: float, unit: Unit) -> Iterator[float]:
    """What it may mean to multiply or divide by a count, a rate or a percentage."""
    yield from (operand, 100 / operand if unit == "percent" else 1 / operand)
    if operand < 100:
        share = operand if operand < 1 else operand / 100
        yield from (share, 1 + share, 1 - share)


def _slack(value: Value, is_rough: bool = False) -> float:
    """How far rounding may have moved a figure."""
    if decimals := re.search(r"(?:\A0[.,]|[.,](?!\d{3}\Z))(\d+)\Z", value.text):
        return 0.51 / math.pow(10, len(decimals[1]))
    if any(amount % 1 for amount in value.amounts):  # Such as 1,250.
        return _HALF_A_CENT
    return max(0.51, max(value.amounts, default=0) / 20 if is_rough else 0)


def _within(ordered: Sequence[float], low: float, high: float) -> bool:
    position = bisect_left(ordered, low)
    return position < len(ordered) and ordered[position] <= high


def _as_dates(amount: float) -> Iterator[Day]:
    """A figure as a Unix time, in seconds or milliseconds, and as a date without its dashes."""
    for seconds in (amount, amount / 1000):
        if _UNIX_TIMES[0] <= seconds < _UNIX_TIMES[1]:
            day = date(1970, 1, 1) + timedelta(seconds=seconds)
            yield day.month, day.day
    if 1900_01_01 <= amount <= 2100_01_01:
        yield int(amount) // 100 % 100, int(amount) % 100


def _shifted(day: Day, days: int) -> Day:
    moved = _LEAP_YEAR.replace(month=day[0]) + timedelta(day[1] - 1 + days)
    return moved.month, moved.day


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()
