"""Keeping secrets out of what is written and printed. Models and tools always get the real text.

A secret is written as `<secret:NAME>`, where NAME is the environment variable that can supply it again.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import accumulate
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from weakref import WeakKeyDictionary

import re2
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind
from pydantic import BaseModel
from pydantic_core import to_json

from abrun.errors import UsageError
from abrun.texts import joined_deltas, replace_across_deltas

ModelT = TypeVar("ModelT", bound=BaseModel)
PLACEHOLDER = re.compile(r"<secret:(\w+)(?::(\d+))?>")
SETTINGS_IN_CODE: WeakKeyDictionary[object, object] = WeakKeyDictionary()
"""Settings that may hold secrets and are in no experiment, such as an MCP server's, by their owner."""

_UNNAMED = "ABRUN_SECRET_"
_HEX_AS_LETTERS = str.maketrans("0123456789", "GHJKLMNPQR")
_SUFFIX = r"(?P<suffix>S?(?:[_\d]\w*)?)$"
_KEY_NAME = re.compile(
    rf".*(API_?KEY|(AUTH|SESSION|BEARER|^HF)_TOKEN|ACCESS_KEY|(?P<password>PASSWORD|PASSWD|_PWD)|^{_UNNAMED}\w+){_SUFFIX}"
)
# These names hold paths and ordinary words too, so the value must also look like a key.
_LIKELY_NAME = re.compile(rf".*(KEY|TOKEN|SECRET|PASS|AUTH|AUTHORIZATION|CREDENTIALS?|COOKIE|_PAT){_SUFFIX}")
_LIKELY_VALUE = re.compile(r"(?![/~.])(?=.*\d)\S{16,}|(?=.*\d)(?=.*[A-Za-z])[^\s/.]{12,}")
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|UR[IL]|NAME|ID|HEADER|ENV|VAR|PREFIX|STDIN)$")
_ORDINARY_SETTING = re.compile(r"\s|://|^[\d.]{0,7}$")
# Stand-ins for a key, such as EMPTY or "anything", would blank out ordinary words.
_STAND_IN = re.compile(r".{0,7}|[A-Za-z]{8,11}")
_WORD = re.compile(r"[^\W_]{0,5}|([A-Z]?[a-z]{1,15}|[A-Z]{1,15})?\d{0,8}")
_SCHEME = r"(?:(?:Bearer|Basic|Token) )?"
# An option, a variable, a header or a key of JSON, in any depth of shell quoting.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?:--(?P<option>[\w-]++)[= ]|(?P<name>[\w-]++)\\*+["']?(?:=| ?: ?| = ))"""
    rf"""(?=(?P<quote>\\*+["'])(?P<quoted>.*?)(?<!\\)(?P=quote)|(?P<bare>{_SCHEME}[^\s"';&|()<>]+))"""
)
_URL_PATH = re.compile(r"https?://[^/\s]+(/[^\s\"'?]*)")
_RANDOM_SEGMENT = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")

# What may stand just before a key: no letter or digit, unless it ends an escape or a terminal's colour.
_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\\u00\w\w|%[0-9A-F]{2}|\[[\d;]*m)"
_ISSUED = (
    r"(?:sk|xai|pplx|nvapi|tvly|csk|pypi|xapp|xox[a-z]|gl(?:pat|dt|rt|ptt)|GOCSPX)-[\w-]{20,}",
    r"(?:g?sk|rk_live|rk_test|github_pat|lsv2|pcsk|sb_secret|lin_api|dop_v1)_\w{24,}",
    r"(?:gh[pousr]|hf|npm|r8|whsec|ntn|shp(?:at|ca|pa|ss)|sbp|dckr_pat)_[A-Za-z0-9]{30,}",
    r"AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}|ABSK[\w+/=]{60,}|dapi[0-9a-f]{32}",
    r"(?:ya29|AQ|SG|hvs)\.[\w-]{20,}(?:\.[\w-]{20,})*",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
)
_TOKEN = r"([\w.~+/=-]{15,}[\w/=])"
_IS = r"""\\*["']? ?[:=] ?\\*["']?"""
_URL_PASSWORD = r"://[^\s/:@\"\\<]*:([^\s/@\"\\<$]+)@"
_SHAPES = (
    # A pattern's group is a secret if it has this many of two signs: a digit, and a part that is no word.
    (_URL_PASSWORD, 0),
    (r"[?&](?:api[_-]?key|key|(?:access_)?token|(?:client_)?secret|password)=([\w.~%-]{12,})", 0),
    (r"PRIVATE KEY-----([A-Za-z0-9+/=\s\\]{40,}[A-Za-z0-9+/=])", 1),
    (f"{_START}({'|'.join(_ISSUED)})", 1),
    (rf"(?:Bearer|(?i:authorization){_IS}(?:Basic|Token)) {_TOKEN}", 1),
    (r"://([\w-]{16,})(?::[^\s/@]*)?@", 1),
    (rf"(?i:(?:api|secret|access|account)[_-]?key|password){_IS}{_TOKEN}", 2),
    (rf"""(?:API_KEY|_TOKEN|_SECRET|PASSWORD)(?:_[A-Z\d]+)?=\\*["']?{_TOKEN}""", 2),
)


class Redactor:
    """Knows the secrets in the environment, in `settings` and in the `.env` files of the project in `folder`.

    It also learns those with a well-known shape, from every text that it is given.
    """

    def __init__(self, settings: Iterable[object] = (), folder: Path = Path()) -> None:
        self._values: dict[str, str] = {}
        """By name."""
        self._replacements: dict[bytes, bytes] = {}
        """For each way to spell a secret."""
        self._finder: tuple[BytesAhoCorasick, list[bytes]] | None = None
        self._started = False
        given = [each for one in (*settings, *SETTINGS_IN_CODE.values()) for each in _strings("", one)]
        variables = [*sorted(os.environ.items()), *dotenv_variables(folder, [text for _, text in given])]
        self._variables = {
            value.strip(): name
            for name, value in reversed(variables)
            if re.fullmatch(rf"{_SCHEME}\S{{12,}}", value.strip())
        }
        """For each value that could be a key or hold one, the name of its variable."""
        for name, value in variables:
            self._consider(name, value, f"{name}=")
        for name, value in variables:
            self._learn_shapes(_encoded(value))
            if name.endswith(("_URL", "_BASE", "_ENDPOINT")):
                self._learn_paths(value)
        for key, text in given:
            self._learn_setting(key, text)
        self._learn_variables_in([text for key, text in given if key != "base_url"])
        self._started = True

    def add(self, secret: str, name: str = "", around: tuple[str, str] | None = None) -> None:
        """Learn a secret. One that could be an ordinary word is replaced only between the two texts of `around`."""
        if not secret or PLACEHOLDER.search(secret) or _encoded(secret) in self._replacements:
            return
        if not _STAND_IN.fullmatch(secret):
            around = ("", "")
        elif not around:
            return
        name, spellings = self._name(secret, name), _spellings(secret)
        for before, spelling, after in zip(
            _spellings(around[0]), spellings, _spellings(around[1]), strict=True
        ):
            if (found := _encoded(before + spelling + after)) not in self._replacements:
                number = spellings.index(spelling)
                placeholder = f"<secret:{name}:{number}>" if number else f"<secret:{name}>"
                self._replacements[found], self._finder = _encoded(before + placeholder + after), None

    def __call__(self, text: str) -> str:
        """The very same object if it holds no secret."""
        data, parts, at = _encoded(text), [], 0
        for start, end, placeholder in self._find(data):
            parts += [data[at:start], placeholder]
            at = end
        return _decoded(b"".join((*parts, data[at:]))) if parts else text

    def in_stream(self, body: str) -> str:
        """Without the secrets that a streamed reply splits over its events."""
        if not (said := _encoded(joined_deltas(body))):
            return body
        found = {_decoded(said[start:end]): _decoded(new) for start, end, new in self._find(said)}
        return replace_across_deltas(body, found)

    def json(self, value: Any, dumped: bytes | None = None) -> Any:
        """With every string redacted. The very same object if none holds a secret. `dumped` is it as JSON."""
        if not self._find(dumped or to_json(value)):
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

    def _find(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Where each secret starts and ends, and what replaces it. One pass, however many secrets are known."""
        self._learn_shapes(data)
        if self._finder is None:
            finder = BytesAhoCorasick(
                self._replacements, MatchKind.LeftmostLongest, Implementation.NoncontiguousNFA
            )
            self._finder = finder, list(self._replacements.values())
        finder, placeholders = self._finder
        found = finder.find_matches_as_indexes(data) if placeholders else []
        return [(start, end, placeholders[number]) for number, start, end in found]

    def _name(self, secret: str, wanted: str) -> str:
        """The variable that has this value, or else a name that no other value has."""
        # Too few digits to confirm a guess at a short password.
        digits = hashlib.sha256(_encoded(secret)).hexdigest()[: 4 if len(secret) < 24 else 10].upper()
        self._values.setdefault(_UNNAMED + digits, secret)
        # A secret that turns up during a run may be new in each episode. If its name looked like a fresh id,
        # episodes would share a reply that holds another episode's secret.
        unnamed = _UNNAMED + (digits.translate(_HEX_AS_LETTERS) if self._started else digits)
        own = (wanted,) if os.environ.get(wanted, "").strip() == secret else ()
        for name in (*own, self._variables.get(secret, ""), _as_variable(wanted)):
            is_free = self._values.get(name, os.environ.get(name, "").strip() or secret) == secret
            if is_free and name.isascii() and name.isidentifier():
                break
        else:
            name = unnamed
        self._values[name] = secret
        return name

    def _consider(self, name: str, value: str, before: str = "") -> None:
        """Learn `value` if `name` is one that secrets have. `before` is the text that gave it that name."""
        words, token = _as_variable(name), re.sub(f"^{_SCHEME}", "", value.strip())
        certain = _KEY_NAME.match(words)
        if not (found := certain or _LIKELY_NAME.match(words)):
            return
        if found["suffix"] and (_ABOUT_A_SECRET.search(words) or _ORDINARY_SETTING.search(token)):
            return
        if certain or (_LIKELY_VALUE.fullmatch(token) and (not found["suffix"] or _is_random(token))):
            self.add(token, name, (before, "") if before and certain and certain["password"] else None)
            for each in token.split(",") if found["suffix"].startswith("S") else ():
                self.add(each)

    def _learn_setting(self, key: str, text: str) -> None:
        if key == "api_key_env":
            self.add(os.environ.get(text, "").strip(), text)
        elif variable := re.fullmatch(r"(?:\w+ )?\$\{?(\w+)\}?", text):  # A header's.
            self.add(os.environ.get(variable[1], "").strip(), variable[1])
        else:
            self._consider(key, text)
        for found in _ASSIGNMENT.finditer(text):
            value = found["quoted"] or (found["bare"] or "").rstrip(",}\\")
            with suppress(ValueError):  # The program will have it without JSON's escapes.
                if found["quote"] == '"' and value in _spellings(plain := json.loads(f'"{value}"')):
                    value = plain
            if not value.startswith("$"):
                self._consider(found["option"] or found["name"], value, found[0] + (found["quote"] or ""))
        self._learn_shapes(_encoded(text))
        self._learn_paths(text)

    def _learn_variables_in(self, texts: list[str]) -> None:
        """A setting may hold a whole variable with a secret inside, such as a database's URL. It can supply both."""
        for value, name in self._variables.items():
            if any(value in text for text in texts) and self(value) is not value:
                self.add(value, name)

    def _learn_paths(self, text: str) -> None:
        for url in _URL_PATH.finditer(text):
            for segment in url[1].split("/"):
                if _RANDOM_SEGMENT.search(segment):
                    self.add(segment)

    def _learn_shapes(self, data: bytes) -> None:
        for number in sorted(_shape_set().Match(data) or ()):
            pattern, signs = _SHAPES[number]
            for secret in map(_decoded, dict.fromkeys(_compiled(pattern).findall(data))):
                if bool(re.search(r"\d", secret)) + _is_random(secret) >= signs:
                    self.add(secret, around=(":", "@") if pattern == _URL_PASSWORD else None)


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
    return model.model_validate_json(Redactor([model]).restore(text, names, escape=True)) if names else model


def with_variables(command: str) -> str:
    """A shell command with each placeholder as its variable, so that it runs. The shell names one that is not set."""

    def expanded(part: re.Match[str]) -> str:
        quote = "'" if part[0].startswith("'") else ""
        text = PLACEHOLDER.sub(rf'{quote}"${{\1:?}}"{quote}', part[0])
        return text if text == part[0] else text.replace("''", "")

    if f"import {restored.__name__};" in command:  # Python puts the secrets back.
        return command
    return re.sub(rf"""'[^']*'|"[^"]*"|{PLACEHOLDER.pattern}""", expanded, command)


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


def _strings(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Each string in some settings, with its key."""
    if isinstance(value, BaseModel):
        yield from _strings(key, value.model_dump())
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(str(name), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(key, item)
    elif isinstance(value, str):
        yield key, value


def dotenv_variables(folder: Path, commands: list[str]) -> Iterator[tuple[str, str]]:
    """The variables in the `.env` files that a program may load: in `folder`, beside a path in `commands`, or above."""
    words = {word for command in commands for word in re.findall(r"[\w./-]+", command)}
    # A module's dots are folders too.
    paths = [folder.absolute() / word for word in ("", *sorted(words | {w.replace(".", "/") for w in words}))]
    files = [path for path in paths if "env" in path.name.split(".")]
    for each in dict.fromkeys(each for path in paths for each in (path, *path.parents)):
        files.append(each / ".env")
        if each.is_relative_to(paths[0]):
            with suppress(OSError):  # A word of a prompt may be too long for a name.
                files += sorted((*each.glob(".env.*"), *each.glob("*.env")))
    for file in dict.fromkeys(files):
        with suppress(OSError):
            if file.is_file() and file.suffix not in (".example", ".sample", ".template"):
                from dotenv.parser import parse_stream

                with file.open(encoding="utf-8-sig", errors="replace") as text:
                    yield from (
                        (line.key, line.value) for line in parse_stream(text) if line.key and line.value
                    )


def _as_variable(name: str) -> str:
    """API_KEY for `api-key` or `apiKey`."""
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()


def _is_random(text: str) -> bool:
    """False for words and numbers that are joined, such as a model's name or a date."""
    return not all(map(_WORD.fullmatch, re.split(r"[-_./:@ ]", text)))


@cache
def _shape_set() -> Any:
    """One pass of the set tells which patterns a text is worth searching with."""
    shapes = re2.Set.SearchSet(_byte_options())
    for pattern, _ in _SHAPES:
        shapes.Add(pattern.encode())
    shapes.Compile()
    return shapes


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _byte_options())


def _byte_options() -> re2.Options:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # type: ignore[attr-defined]
    return options


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


@lru_cache(maxsize=64)
def _spellings(secret: str) -> list[str]:
    """As it is, in a URL, in Python, and in JSON up to four deep. A placeholder holds a position in this list."""
    spellings = [secret, quote(secret, safe="", errors="replace")]
    printed = (secret, repr(secret)[1:-1], ascii(secret)[1:-1])
    for inner in (*printed, *(json.dumps(text)[1:-1] for text in printed), secret.replace("/", "\\/")):
        spellings += accumulate(range(4), lambda text, _: _escaped(text), initial=inner)
    return spellings


def _escaped(text: str) -> str:
    return encode_basestring(text)[1:-1]
