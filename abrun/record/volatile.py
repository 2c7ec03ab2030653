"""Clocks and fresh ids: the values in which two requests may differ and still be the same request.

`blank` takes out everything that could be one. Whether two values that stood in the same place really are
alike is decided with both in hand, by `compare`. Where in doubt they are not, and a request is paid for.
Cassettes store what `blank` found, so a change in what it finds ends the sharing with earlier runs.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from itertools import pairwise
from math import ceil

from abrun.texts import near_the_ends

_DAY = 86_400
_SKEW = 2.0
"""Seconds by which a tool's clock may be off."""
_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_CLOCK = (
    rf"\d{{4}}-\d\d-\d\d(?:[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?)?|{_TIME}|[12]\d{{9}}(?:\.\d+|(?:\d{{3}}){{0,3}})"
    rf"|[A-Z][a-z]{{2}}(?:, \d\d [A-Z][a-z]{{2}} \d{{4}} {_TIME}| [A-Z][a-z]{{2}} [ \d]\d {_TIME} \d{{4}})"
)
# A word with six letters and digits in a row, one of them a digit; or a long one with a digit or in mixed case.
_ID = (
    r"(?=[\w-]{6})(?:(?=(?:[A-Za-z\d]*+[_-])*?(?=[A-Za-z\d]{6})[A-Za-z]*+\d)"
    r"|(?=[\w-]{16})(?=[\w-]*?(?:\d|[a-z][A-Z])))[\w-]++"
)
_VALUE = re.compile(
    # A colour or a JSON escape is passed over, and no value starts within a word.
    rf"\\u\w{{4}}|\\.|#\w{{6}}\b|(?:(?<!\w)|(?<=\\[nrt]))(?P<value>(?:{_CLOCK})(?![\w:]|-[A-Za-z])|{_ID})",
    re.ASCII,
)
_REACH = 48
# A stretch that may hold values, give or take _REACH. It is found many times faster than they are.
_CLUE = re.compile(r"[\dA-Z](?:(?<=\w\w\d)|(?<=\d)[\w:-]{3}|(?<=[a-z][A-Z]))(?:\D{0,100}+\d++)*+", re.ASCII)
_NUMBERED = re.compile(r"[A-Za-z]+[_-][1-9]\d{5,}")
_WHOLE_CLOCK = re.compile(_CLOCK)


def blank(text: str) -> tuple[str, list[str]]:
    """The text without the values that could be clocks or ids, and those values."""
    kept, values, at = [], [], 0
    for clue in near_the_ends(_CLUE, text):
        for found in _VALUE.finditer(text, max(at, clue.start() - _REACH), clue.end() + _REACH):
            if found.lastindex and found.start() < clue.end():
                kept.append(text[at : found.start()])
                values.append(found[0])
                at = found.end()
    return "\0".join((*kept, text[at:])) if values else text, values


def is_clock(value: str) -> bool:
    return _WHOLE_CLOCK.fullmatch(value) is not None


def substitute(text: str, replacements: dict[str, str]) -> str:
    return _VALUE.sub(lambda found: replacements.get(found[0], found[0]), text) if replacements else text


def line(values: Sequence[str], since: float, pinned: bool) -> str:
    """One text's values, with when its clocks were read. `pinned` ids came with the task, and so are not fresh."""
    when = f"{since:.1f} {time.time():.1f} {time.localtime().tm_gmtoff} {int(pinned)}"
    return "\t".join(("\n" + when, *values))


@dataclass
class Renaming:
    """Pairs each clock and id of a recorded request with that of a live one."""

    ids: set[tuple[str, str]] = field(default_factory=set)
    clocks: set[tuple[str, str]] = field(default_factory=set)
    """`ids` and `clocks` also hold the pairs that are equal."""
    listed: bool = False
    """Some result lists several fresh ids of one kind."""

    def may_have_chosen(self, said: str) -> bool:
        """Whether the reply may rest on a choice among fresh ids, such as the lowest, which new ids would change."""
        return self.listed or any(core.lower() in said.lower() for core in _alternatives(self.ids))

    def of(self, said: str, strict: bool) -> dict[str, str] | None:
        """What to replace in a reply. None if it holds something worked out from a value that has changed."""
        if strict and self.may_have_chosen(said):
            return None
        fresh = dict(_cores(old, new) for old, new in self.ids if old != new)
        fresh = {old.upper(): new.upper() for old, new in fresh.items()} | fresh
        moved = [(old, new) for old, new in self.clocks if old != new]
        ids, replacements = dict(self.ids), {}
        for value in {found[0] for found in _VALUE.finditer(said) if found.lastindex}:
            readings = sorted(new for old, new in self.clocks if old == value)
            if readings:
                if strict and len(readings) > 1:
                    return None
                replacements[value] = readings[-1]
            elif value in ids:
                replacements[value] = ids[value]
            elif core := next((old for old in fresh if old in value), None):
                replacements[value] = value.replace(core, fresh[core])
            elif strict and (own := _instant(value, 0)) and any(_ticked(*pair, own[1]) for pair in moved):
                return None
        rest = substitute(said, dict.fromkeys(replacements, "")).lower()
        if strict and fresh and _quotes_a_part(rest, fresh):
            return None
        return {old: new for old, new in replacements.items() if old != new}


def compare(recorded: Sequence[str], live: Sequence[str]) -> Renaming | None:
    """None unless each value is the same, or the same clock read at another time, or an id drawn afresh."""
    if len(recorded) != len(live):
        return None
    renaming = Renaming()
    for pairs in map(_compare_lines, recorded, live):
        if pairs is None:
            return None
        renaming.ids |= pairs.ids
        renaming.clocks |= pairs.clocks
        renaming.listed |= pairs.listed
    # An id that comes twice must do so in both, and two ids must stay two.
    ids = dict(renaming.ids)
    return renaming if len(renaming.ids) == len(ids) == len(set(ids.values())) else None


@lru_cache(maxsize=4096)
def _compare_lines(recorded: str, live: str) -> Renaming | None:
    (then, *olds), (now, *news) = recorded.split("\t"), live.split("\t")
    if len(olds) != len(news):
        return None
    pairs, pinned = Renaming(), "1" in (then[-1], now[-1])
    for old, new in zip(olds, news, strict=True):
        if is_clock(old) and is_clock(new):
            if old != new and not _same_clock(old, then, new, now):
                return None
            pairs.clocks.add((old, new))
        else:
            if old != new and (pinned or not _fresh(old, new)):
                return None
            pairs.ids.add((old, new))
    pairs.listed = bool(_alternatives(pairs.ids))
    return pairs


def _alternatives(ids: Iterable[tuple[str, str]]) -> list[str]:
    """The random parts of the changed ids that have the same length and prefix as another."""
    kinds: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    for old, new in ids:
        if old != new:
            core = _cores(old, new)[0]
            kinds[len(old), old.partition(core)[0]].append(core)
    return [core for cores in kinds.values() if len(cores) > 1 for core in cores]


def _quotes_a_part(text: str, ids: Iterable[str]) -> bool:
    """Such as an id's last four characters, or the id in capitals or without its dashes."""
    plain = [re.sub("[_-]", "", each).lower() for each in ids]
    if any(part in text for each in plain for part in (each[:6], each[-6:])):
        return True
    joined = " ".join(plain)
    return any(word in joined for word in set(re.findall(r"[a-z0-9]{4,}", text)))


def _fresh(old: str, new: str) -> bool:
    differing = [at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    enough = len(old) == len(new) and len(differing) >= max(4, (differing[-1] - differing[0]) / 2)
    numbered = _NUMBERED.fullmatch(old) and _NUMBERED.fullmatch(new) and _cores(old, new)[0].isdigit()
    return enough and bool(numbered or _random(*_cores(old, new)))


def _cores(old: str, new: str) -> tuple[str, str]:
    """The two ids without a prefix or suffix that both have, such as `order_`."""
    ends = [at for at in range(len(old)) if old[at] in "_-" and old[at] == new[at]]
    start = max((at + 1 for at in ends if old[:at] == new[:at]), default=0)
    stop = min((at for at in ends if old[at:] == new[at:]), default=len(old))
    return old[start:stop], new[start:stop]


def _random(old: str, new: str) -> bool:
    """Digits alone may be an amount or a count, and words with a number may mean something."""
    both = f"{old}-{new}"
    if len(set(both)) < 6 or not re.search("[A-Za-z]", both):
        return False
    if re.fullmatch(r"[0-9a-f-]+", both):
        return True
    kinds = ["0" if c.isdigit() else "A" if c.isupper() else "a" if c.islower() else "" for c in both]
    changes = sum(a != b and a + b not in ("Aa", a, b) for a, b in pairwise(kinds))
    return changes >= max(3 if re.fullmatch(r"[0-9A-F-]+", both) else 5, min(len(both), 48) / 6)


def _same_clock(old: str, then: str, new: str, now: str) -> bool:
    """Whether each was the time of its own episode, or the same round distance from it, as an expiry is."""
    for local in (False, True):
        lows, highs = [], []
        for value, when in ((old, then), (new, now)):
            since, until, zone, _ = map(float, when.split())
            if not (instant := _instant(value, until, zone if local else 0)):
                return False
            seconds, resolution = instant
            lows.append(seconds - until - _SKEW)
            highs.append(seconds + resolution - since + _SKEW)
        distance = abs(lows[0])
        step = _DAY if resolution == _DAY else 30 if distance < 300 else 300 if distance < _DAY else 3600
        if ceil(max(lows) / step) * step <= min(highs):
            return True
    return False


def _ticked(old: str, new: str, resolution: float) -> bool:
    was, now = _instant(old, 0), _instant(new, 0)
    return not (was and now) or was[0] // resolution != now[0] // resolution


def _instant(value: str, near: float, zone: float = 0) -> tuple[float, float] | None:
    """Unix time, and the seconds that the last digit stands for. `zone` is for a value that names none."""
    if not is_clock(value):
        return None
    resolution = 1e-6 if "." in value else 1 if re.search(r"(?<![+-])\d\d:\d\d:\d\d", value) else 60
    if ":" not in value and "-" not in value:
        scale = 10 ** (len(value.partition(".")[0]) - 10)
        return float(value) / scale, 1e-6 if "." in value else 1 / scale
    with suppress(ValueError):
        if value[2] == ":":
            seconds = datetime.fromisoformat(f"1970-01-01T{value}Z").timestamp() - zone
            return seconds + round((near - seconds) / _DAY) * _DAY if near else seconds, resolution
        moment = datetime.fromisoformat(value) if value[0].isdigit() else parsedate_to_datetime(value)
        seconds = moment.timestamp() if moment.tzinfo else moment.replace(tzinfo=UTC).timestamp() - zone
        return seconds, resolution if ":" in value else _DAY
    return None
