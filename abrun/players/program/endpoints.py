"""Naming a path as an endpoint, such as `/v1/orders/{id}/refunds`, alike in every episode and case."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

_WORD = r"(?:[a-z]+|[A-Z][a-z]{2,})(?:[A-Z][a-z]{2,}|By|Id|To|In|Up|Of|On)*"
_WORDS = re.compile(rf"[_.$]?{_WORD}(?:[_.-]{_WORD})*")
_PREFIX = re.compile(r"api|rest|oauth2?|[vV]\d+(?:\.\d+)*(?:[a-z]+\d*)?|")
# Google's custom methods and Rails's formats.
_SUFFIX = re.compile(rf"(?::{_WORD}|\.(?:json|xml))$")
_PLACEHOLDER = re.compile(r"\{([^/{}]+)\}")
_GIVEN_ID = re.compile(r'(?:"id|_id|Id|"slug)"\s*:\s*"([A-Za-z_.-]+)"')

PathIds = dict[str, str]


class Endpoints:
    """A segment is an id unless it is made of words. So is a word that the task, the model or the service supplied.

    `named` are the names that the user has written, which go first. `supplied` gives the values in play just now.
    """

    def __init__(self, named: Iterable[str], supplied: Callable[[], Iterable[object]]) -> None:
        self._templates = {name: _pattern(name) for name in named if "{" in name and "*" not in name}
        self._supplied = supplied
        self._created: set[str] = set()
        self._unread: list[str] = []
        self._known: dict[tuple[str, str, str], tuple[str, PathIds]] = {}

    def of(self, method: str, path: str, base: str = "") -> tuple[str, PathIds]:
        """The name, and the ids as arguments. Those in the service's `base` path may be keys, and are left out."""
        if (key := (method, path, base)) not in self._known:
            self._known[key] = self._as_written(f"{method} {path}") or self._worked_out(*key)
        return self._known[key]

    def note_ids(self, reply: str) -> None:
        """A write's reply may give a fresh id that happens to have no digit."""
        self._unread.append(reply)

    def _as_written(self, line: str) -> tuple[str, PathIds] | None:
        for name, pattern in self._templates.items():
            if found := pattern.fullmatch(line):
                return name, _numbered(zip(_PLACEHOLDER.findall(name), found.groups(), strict=True))
        return None

    def _worked_out(self, method: str, path: str, base: str) -> tuple[str, PathIds]:
        while self._unread:
            self._created.update(value.casefold() for value in _GIVEN_ID.findall(self._unread.pop()))
        supplied = self._created | {text.casefold() for text in _texts(list(self._supplied()))}
        in_base = base.count("/") if f"{path}/".startswith(f"{base}/") else 0
        parts, ids, may_be_id = [], [], False
        for position, segment in enumerate(path.split("/")):
            stem = _SUFFIX.sub("", segment)
            is_prefix, is_words = _PREFIX.fullmatch(stem), _WORDS.fullmatch(stem)
            is_id = not is_prefix and (not is_words or (may_be_id and stem.casefold() in supplied))
            parts.append("{id}" + segment[len(stem) :] if is_id else segment)
            if position > in_base:
                ids += [("id", stem)] * is_id
                # The first word names a collection, and one after a plain id names an action, such as `refund`.
                may_be_id = bool(is_words and not is_prefix)
        return f"{method} {'/'.join(parts)}", _numbered(ids)


def _numbered(ids: Iterable[tuple[str, str]]) -> PathIds:
    numbered: PathIds = {}
    for name, value in ids:
        numbered[f"{name}{len(numbered) + 1}" if name in numbered else name] = unquote(value)
    return numbered


@lru_cache(maxsize=1024)
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile("([^/]+)".join(map(re.escape, _PLACEHOLDER.split(name)[::2])), re.IGNORECASE)


def _texts(values: list[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and len(value) < 200:
            yield from value.split("/") if value.count("/") == 1 else (value,)
