"""The figures, dates and ids in a text, whichever way each is written."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

Day = tuple[int, int]
"""A month and a day. Answers often leave the year out."""

# In English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = (
    "jan|january|januar|janvier|enero|janeiro|gennaio|januari",
    "feb|february|februar|février|febrero|fevereiro|febbraio|februari",
    "mar|march|märz|mars|marzo|março|maart",
    "apr|april|avril|abril|aprile",
    "may|mai|mayo|maio|maggio|mei",
    "jun|june|juni|juin|junio|junho|giugno",
    "jul|july|juli|juillet|julio|julho|luglio",
    "aug|august|août|agosto|augustus",
    "sep|sept|september|septembre|septiembre|setembro|settembre",
    "oct|october|oktober|octobre|octubre|outubro|ottobre",
    "nov|november|novembre|noviembre|novembro",
    "dec|december|dezember|décembre|diciembre|dezembro|dicembre",
)
_MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split("|")}
_MONTH = rf"(?i:{'|'.join(_MONTH_NUMBERS)})\b"
_DAY = r"\d\d?(?:st|nd|rd|th|er)?(?![\d:])"
_YEAR = r"(?:\.?,? (?:de )?(?:19|20)\d\d(?!\d))?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_VALUE = re.compile(
    rf"""(?<![A-Za-z0-9])(?:
      (?P<date>
        \d{{4}}[-/.]\d\d?[-/.]\d\d?(?!\d) | \d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)(?![.\d]?\d)
        | (?:\d{{4}}[年년]\ ?)?\d\d?[月월]\ ?\d\d?[日일]
        | (?-x:{_DAY}\.?[ -](?:of |de )?{_MONTH}{_YEAR}|(?=[A-Za-z]+\.? \d){_MONTH}\.? {_DAY}{_YEAR})
        | \d\d?\.?\ [^\W\d]{{3,12}}\ 20\d\d(?!\d)
      )(?P<time>[T\ ]{_CLOCK})?
      | {_CLOCK} | \d\d?(?:[.h]\d\d)?\ ?[ap]\.?m\b | \d\d?h\d\d\b
      | (?P<figure>
          \d{{1,3}}(?:[\ \u00a0\u202f']\d{{3}})++(?:[.,]\d++)? | \d++(?:[.,]\d++)*+
        )(?![A-Za-z]*+\d|[_-][A-Za-z]*+\d[A-Za-z\d_-]{{3}})
      | (?P<word>[A-Za-z\d]++(?:[_-][A-Za-z\d]++)*+(?:(?<=\d)(?:\.\d++)++)?)
    )""",
    re.VERBOSE,
)
_DIGITS = re.compile(r"\d+")
_HAS_A_DIGIT = re.compile(r"^[^\d\n]*+\d.*", re.MULTILINE)
_LONGEST_FIGURE = 30
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_COLOUR = re.compile(r"\x1b\[[\d;?]*+[A-Za-z]")
_LOG_LINE = re.compile(
    r"\W{0,3}(?:(?:[\d/-]{8,10}[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d|(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR)\b)"
    r"""|\[(?i:trace|debug|info|warn|warning|error)\]|.{0,80}?\b(?:level|levelname|severity)["']?[=:]"""
)


@dataclass(frozen=True, slots=True)
class Value:
    kind: Literal["figure", "date", "id"]
    text: str
    start: int
    amounts: tuple[float, ...] = ()
    """What a figure may mean: 1,250 is another amount in Berlin than in Boston."""
    days: tuple[Day, ...] = ()
    """What a date may mean."""
    time: str = ""
    """The time of day that follows a date."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def values_in(text: str) -> Iterator[Value]:
    """Clock times are passed over. An id is any other word with a digit in it."""
    for line in _HAS_A_DIGIT.finditer(text):
        for found in _VALUE.finditer(text, *line.span()):
            if date := found["date"]:
                yield Value("date", date, found.start(), days=_days(date), time=found["time"] or "")
            elif figure := found["figure"]:
                yield Value("figure", figure, found.start(), _amounts(figure))
            elif (word := found["word"]) and _DIGITS.search(word):
                yield Value("id", word, found.start())


def unescaped(text: str) -> str:
    """The characters that JSON's escapes stand for, since an escape would run into the value after it."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text)


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def is_log_line(line: str) -> bool:
    """Whether a line that a program printed starts with a time to the second, or names a log level."""
    return _LOG_LINE.match(line) is not None


def _days(date: str) -> tuple[Day, ...]:
    numbers = [int(digits) for digits in _DIGITS.findall(date)]
    if words := re.findall(r"[^\W\d]{3,}", date):
        month = _MONTH_NUMBERS.get(words[-1].lower())
        days = [(each, numbers[0]) for each in ([month] if month else range(1, 13))]
    elif numbers[0] > 31 or len(numbers) == 2:
        days = [(numbers[-2], numbers[-1])]
    else:
        days = [(numbers[0], numbers[1]), (numbers[1], numbers[0])]
    return tuple((month, day) for month, day in days if 1 <= month <= 12 and 1 <= day <= 31)


def _amounts(figure: str) -> tuple[float, ...]:
    """Empty for what is no number, such as a version or an IP address."""
    amounts = []
    for group, point in (",.", ".,") if len(figure) <= _LONGEST_FIGURE else ():
        whole, _, fraction = re.sub(r"[^\d.,]", "", figure).partition(point)
        if group not in whole or re.fullmatch(rf"(?!0)\d{{1,3}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}", whole):
            with suppress(ValueError):
                amounts.append(float(f"{whole.replace(group, '')}.{fraction}"))
    return tuple(dict.fromkeys(amounts))
