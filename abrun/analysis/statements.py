"""Which of the figures, dates and ids in an answer are facts that its user may rely on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

from abrun.analysis.given import CURRENCY, Given, Unit, currency_beside
from abrun.analysis.values import Value, is_log_line, values_in

SMALL = 10
"""A whole number up to this may be a count, or match something that was given by chance."""
_NEAR = 40
_STATUS_CODES = frozenset(map(int, HTTPStatus))
_EXAMPLE = re.compile(
    r"(?:\b(?:e\. ?g|examples?|for instance|such as|like(?= \W?[\w-]{0,9}\d)|format|try(?! to| again)"
    r"|you (?:could|might)|z\. ?B|beispiel|exempl[eo]|ejemplo|p\. ?e[jx]|esempio|bijvoorbeeld"
    r"|например)\b\.?|例如|例えば|比如)"
    # To the end of its sentence, or of the paragraph that it introduces.
    r"(?:[^.!?。)\n]|\.(?=\S))*+(?:(?<=:)\n++(?:.++\n?)*+)?",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"(?!, (?!or ))(?:[^.!?。\uff1f\n]|\.(?=\S)){0,200}+[?\uff1f](?!\w)")
_SIGN = r"[$€£¥₹₩₽₺₪฿]"
_MONEY_BEFORE = re.compile(rf"(?:{_SIGN}|{CURRENCY.pattern})[\s*]{{0,3}}\Z")
_MONEY_AFTER = re.compile(rf"[\s*]{{0,3}}(?:{_SIGN}|{CURRENCY.pattern}|[円元]|(?i:dollars?|euros?|yen)\b)")
_PERCENT = re.compile(r"\s?(?:%|percent\b)")
_DEGREES = re.compile(r"\s?(?:°|degrees\b)")
_ROUGHLY = re.compile(r"(?:~|≈|\b(?:about|around|roughly|approx\w*|nearly|almost|over|under|ca))\W{0,4}\Z")
_TIME_OR_SIZE = re.compile(
    r"(?:\s?[-–]\s?\d+)?[\s-]?(?:[mµnu]?s|h|x|[kmg]i?b|bytes?|tokens?|(?:milli)?se[ckg]\w*|min\w*|hours?|hrs?)\b",
    re.IGNORECASE,
)
_DIAGNOSTIC = re.compile(
    r"\b(?:error|status|(?:error|status|response|exit)[ _]code(?: is| was)?|http|version|section|step"
    r"|as of|timestamp|tokens|elapsed|latency|took|duration|idempotency[ _-]?key"
    r"|(?:request|trace|run|session|thread|call)[ _-]?id)\W{0,4}\Z|\w/\Z",
    re.IGNORECASE,
)
_ODD_SECONDS = re.compile(r"\A.\d+:\d\d:(?!00(?![.,]0*[1-9]))")
"""Only a clock gives such a time."""
_AS_A_FACT = re.compile(
    r"(?:\b(?:is|was|are|were|price|total|amount|cost|fare|balance)\W{1,4}|#)\Z", re.IGNORECASE
)
_ID = re.compile(
    r"(?!(?i:sha|iso|rfc|aes|http|err|python|gpt|claude|gemini|chatcmpl|0x|x\d))"
    r"(?=.*[A-Za-z])(?:(?:\D*\d){3}|[A-Z\d]{6,}\Z)"
)
_WORD = re.compile(r"(?<![A-Za-z\d])[A-Za-z]++(?!\d)|[^\W\dA-Za-z_]+")
"""Letters that are no part of an id."""
Place = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Statement:
    """A value in an answer, with the text on either side of it."""

    value: Value
    before: str
    after: str
    in_a_log: bool

    @property
    def place(self) -> Place:
        """The words around it, by which the twin's value in the same place is found."""
        return (*_WORD.findall(self.before)[-2:], self.value.kind, *_WORD.findall(self.after)[:1])

    @property
    def currency(self) -> str:
        return currency_beside(self.before, self.after)

    @property
    def unit(self) -> Unit:
        if _MONEY_BEFORE.search(self.before) or _MONEY_AFTER.match(self.after):
            return "money"
        return "percent" if _PERCENT.match(self.after) else "other"

    def follows_from(self, given: Given) -> bool:
        return given.explains(self.value, self.unit, is_rough=bool(_ROUGHLY.search(self.before)))

    @property
    def is_a_claim(self) -> bool:
        """Whether its form alone shows that it is a fact for the user, and no count, code or time."""
        value = self.value
        if _DIAGNOSTIC.search(self.before):
            return False
        if value.kind == "date":
            is_timestamp = value.time and (self.in_a_log or _ODD_SECONDS.search(value.time))
            return 0 < len(value.days) <= 2 and not is_timestamp
        if value.kind == "id":
            return not self.in_a_log and bool(_ID.match(value.text))
        if self.unit == "money":
            return True
        if self.in_a_log or _TIME_OR_SIZE.match(self.after):
            return False
        if self.unit == "percent" or _DEGREES.match(self.after):
            return not (self.unit == "percent" and value.text == "100")  # As in "100% sure".
        if not value.text.isdecimal():  # It has decimals, or its thousands are set apart.
            is_numbering = not self.before.strip("#* ") and bool(self.after)
            return not (is_numbering or " " in value.text or self.before.endswith("-"))
        amount = value.amounts[0]
        if amount in _STATUS_CODES or 1900 <= amount <= 2100 or re.match(r"-|\s?\w", self.after):
            return False
        return amount > SMALL and bool(_AS_A_FACT.search(self.before))


def statements_in(answer: str) -> Iterator[Statement]:
    """The values in an answer, except for examples, suggestions and those in a question."""
    examples = {value.text for example in _EXAMPLE.findall(answer) for value in values_in(example)}
    for line in answer.splitlines():
        in_a_log = is_log_line(line)
        for value in values_in(line):
            is_zero = value.kind == "figure" and not any(value.amounts)
            if not (is_zero or value.text in examples or _QUESTION.match(line, value.end)):
                before = line[max(0, value.start - _NEAR) : value.start]
                yield Statement(value, before, line[value.end : value.end + _NEAR], in_a_log)
