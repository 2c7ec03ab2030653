"""Keeping secrets out of what is written and printed. Models and tools always get the real text.

A secret is written as `<secret:NAME>`, where NAME is the environment variable that can supply it again.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json

from abrun.errors import UsageError
from abrun.texts import SEARCHED, near_the_ends, replace_across_deltas

ModelT = TypeVar("ModelT", bound=BaseModel)
PLACEHOLDER = re.compile(r"<secret:(\w+)(?::(\d+))?>")
_UNNAMED = "ABRUN_SECRET_"
_KEY_NAME = re.compile(
    rf"(API_?KEY|AUTH_TOKEN|ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN\w*|^HF_TOKEN|PASSWORD|PASSWD|_PWD|^{_UNNAMED}\w+)$"
)
# These names hold paths and ordinary words too, so the value must also look like a key.
_LIKELY_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASS|AUTH|AUTHORIZATION|CREDENTIALS?|COOKIE|_PAT)$")
_LIKELY_VALUE = re.compile(r"(?![/~.])(?=.*\d)\S{16,}|(?=.*\d)(?=.*[A-Za-z])[^\s/.]{12,}")
# Stand-ins for a key, such as EMPTY or "anything", would blank out ordinary words.
_STAND_IN = re.compile(r".{0,7}|[A-Za-z]{8,11}")
_ASSIGNMENT = re.compile(
    r"""(?:^|(?<=[\s"';&|(]))(?:--([\w-]+)[= ]|([\w-]+)(?:=|: ))(?=("[^"]+"|'[^']+'|[^\s"';&|()<>]+))"""
)
_URL_PATH = re.compile(r"https?://[^/\s]+(/[^\s\"'?]*)")
_RANDOM_SEGMENT = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_SHAPES = {
    # Each pattern is tried only on a text that holds its clue.
    clue: re.compile(pattern, re.ASCII)
    for clue, pattern in {
        "@": r"://[^\s/:@\"\\<]*:([^\s/@\"\\<$]+)@",
        "://": r"://((?=[A-Za-z]*\d)[A-Za-z0-9_-]{16,})(?::[^\s/@]*)?@",
        "sk-": _WORD_START + r"(sk-(?=[A-Za-z_-]*\d)[\w-]{20,})",
        "sk_": _WORD_START + r"(g?sk_(?=[A-Za-z_]*\d)\w{24,})",
        "AIza": r"(AIza[\w-]{35})",
        "AKIA": r"(AKIA[A-Z0-9]{16})",
        "ghp_": r"(ghp_[A-Za-z0-9]{30,})",
        "hf_": _WORD_START + r"(hf_[A-Za-z0-9]{30,})",
        "xox": r"(xox[abp]-[\w-]{20,})",
        "Bearer ": r"Bearer ((?=[A-Za-z_.-]*\d)[\w.~+/=-]{16,})",
        "=": r"[?&](?:api[_-]?key|key|(?:access_)?token|secret|password)=([\w.~%-]{12,})",
    }.items()
}


class Redactor:
    """Knows the secrets in the environment and in `settings`, and learns those with a well-known shape."""

    def __init__(self, settings: Iterable[object] = ()) -> None:
        self._values: dict[str, str] = {}
        """By name."""
        self._replacements: dict[str, str] = {}
        """For each way to spell a secret, the longest first."""
        for name, value in sorted(os.environ.items()):
            self._consider(name, value)
        for value in os.environ.values():
            self._learn_shapes(value)
        for name in os.environ:
            if name.endswith(("_URL", "_BASE", "_ENDPOINT")):
                self._learn_paths(os.environ[name])
        for each in settings:
            self._learn_settings("", each.model_dump() if isinstance(each, BaseModel) else each)

    def add(self, secret: str, name: str = "", around: tuple[str, str] | None = None) -> None:
        """One that could be an ordinary word is replaced only between the two texts of `around`."""
        if not secret or PLACEHOLDER.search(secret) or secret in self._replacements:
            return
        if _STAND_IN.fullmatch(secret) and not around:
            return
        before, after = around if around and _STAND_IN.fullmatch(secret) else ("", "")
        if not name or self._values.get(name, secret) != secret:
            # Too few digits to confirm a guess at a short password.
            digits = hashlib.sha256(secret.encode(errors="replace")).hexdigest()[
                : 4 if len(secret) < 24 else 10
            ]
            name = _UNNAMED + digits.upper()
        self._values[name] = secret
        for number, spelling in enumerate(_spellings(secret)):
            placeholder = f"<secret:{name}:{number}>" if number else f"<secret:{name}>"
            self._replacements.setdefault(before + spelling + after, before + placeholder + after)
        self._replacements = dict(sorted(self._replacements.items(), key=lambda item: -len(item[0])))

    def __call__(self, text: str) -> str:
        """The very same object if it holds no secret."""
        self._learn_shapes(text)
        for spelling, placeholder in self._replacements.items():
            if spelling in text:
                text = text.replace(spelling, placeholder)
        return text

    def in_stream(self, body: str) -> str:
        """Without the secrets that a streamed reply splits over its events."""
        return replace_across_deltas(body, self._replacements)

    def json(self, value: Any, dumped: bytes | None = None) -> Any:
        """With every string redacted. The very same object if none holds a secret. `dumped` is it as JSON."""
        dumped = dumped or to_json(value)
        if len(dumped) <= SEARCHED and self(text := dumped.decode()) is text:
            return value
        redacted = self._walk(value)
        return value if redacted == value else redacted

    def model(self, model: ModelT) -> ModelT:
        data = model.model_dump(mode="json")
        redacted = self.json(data)
        return model if redacted is data else model.model_validate(redacted)

    def restore(self, text: str, names: Iterable[str], escape: bool = False) -> str:
        """With the secrets of these names put back, as JSON spells them if `escape`."""
        values = {name: self._values.get(name) or os.environ.get(name, "").strip() for name in names}
        if missing := [name for name, value in values.items() if not value]:
            raise UsageError(
                f"The run holds <secret:{missing[0]}> in place of a secret. "
                f"Set the environment variable {missing[0]} to that secret."
            )

        def secret(found: re.Match[str]) -> str:
            if found[1] not in values:
                return found[0]
            spelling = _spellings(values[found[1]])[int(found[2] or 0)]
            return _escaped(spelling) if escape else spelling

        return PLACEHOLDER.sub(secret, text)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self(value) if len(value) > 3 else value
        if isinstance(value, dict):
            return {key if key.isidentifier() else self(key): self._walk(v) for key, v in value.items()}
        return type(value)(map(self._walk, value)) if isinstance(value, list | tuple) else value

    def _consider(self, name: str, value: str, around: tuple[str, str] | None = None) -> None:
        name = re.sub(r"\W", "_", name)
        value = re.sub(r"^(Bearer|Basic|Token) ", "", value.strip())
        if _KEY_NAME.search(name.upper()):
            self.add(value, name, around if name.upper().endswith(("PASSWORD", "PASSWD", "PWD")) else None)
        elif _LIKELY_NAME.search(name.upper()) and _LIKELY_VALUE.fullmatch(value):
            self.add(value, name)

    def _learn_settings(self, key: str, value: object) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self._learn_settings(str(name), item)
        elif isinstance(value, list | tuple):
            for item in value:
                self._learn_settings(key, item)
        elif isinstance(value, str):
            if key == "api_key_env":
                self.add(os.environ.get(value, "").strip(), value)
            elif variable := re.fullmatch(r"(?:\w+ )?\$\{?(\w+)\}?", value):  # A header's.
                self.add(os.environ.get(variable[1], "").strip(), variable[1])
            else:
                self._consider(key, value)
            for found in _ASSIGNMENT.finditer(value):
                if not (given := found[3].strip("\"'")).startswith("$"):
                    self._consider(found[2] or found[1].upper(), given, (found[0], ""))
            self._learn_shapes(value)
            self._learn_paths(value)

    def _learn_paths(self, text: str) -> None:
        for url in _URL_PATH.finditer(text):
            for segment in url[1].split("/"):
                if _RANDOM_SEGMENT.search(segment):
                    self.add(segment)

    def _learn_shapes(self, text: str) -> None:
        ends = text if len(text) <= SEARCHED else text[: SEARCHED // 2] + text[-SEARCHED // 2 :]
        for clue, pattern in _SHAPES.items():
            if clue in ends:
                for found in near_the_ends(pattern, text):
                    self.add(found[1], around=(":", "@") if clue == "@" else None)


@contextmanager
def redacting_errors(redact: Redactor) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(redact(str(error))) from None


def names_in(text: str) -> set[str]:
    return {found[1] for found in PLACEHOLDER.finditer(text)}


def restored(model: ModelT) -> ModelT:
    """Stored settings, with their secrets read from the environment."""
    text = model.model_dump_json()
    names = names_in(text)
    return model.model_validate_json(Redactor().restore(text, names, escape=True)) if names else model


def same_but_for_secrets(one: str, other: str) -> bool:
    """Whether two texts can be the same, though either may have been redacted."""
    for redacted, plain in ((one, other), (other, one)):
        first, *rest = PLACEHOLDER.split(redacted)[::3]
        if rest and plain.startswith(first) and plain.endswith(rest[-1]):
            at = len(first)
            for part in rest:
                if (at := plain.find(part, at + 1)) < 0:
                    break
                at += len(part)
            else:
                return True
    return one == other


def _spellings(secret: str) -> list[str]:
    """As it is, in a URL, in Python, and in JSON up to four deep. A placeholder holds a position in this list."""
    spellings = [secret, quote(secret, safe="", errors="replace")]
    printed = (secret, repr(secret)[1:-1], ascii(secret)[1:-1])
    for inner in (*printed, *(json.dumps(text)[1:-1] for text in printed), secret.replace("/", "\\/")):
        spellings += accumulate(range(4), lambda text, _: _escaped(text), initial=inner)
    return spellings


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
