"""The tokens, passwords and cookies in a service's traffic: keeping them out of the record, and telling them apart."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from urllib.parse import unquote

import re2
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from abrun.proxy.hop import ServiceRequest

MASK = b"<credential>"
_NAMES = (
    r"secret|secret[_-]?(?:access[_-]?)?key|password|passwd|passphrase|(?:api|private)[_-]?key|authorization|cookie"
    r"|(?:access|refresh|auth|session|api|bearer|csrf|xsrf|security|private|id|bot|user)[_-]?token"
    r"|assertion|code_verifier|jwt"
)
_IN_A_URL = (
    r"(?:^|[?&]|\\u0026)(?:(?:token|sig|auth|appid|[\w-]*signature)=([^&\s\"\\]+)|key=([^&\s\"\\]{20,}))"
)
_FIELD = re2.compile(
    # In JSON; in JSON or GraphQL that stands inside a JSON string; in a form or a URL.
    rf'(?i)(?:{_NAMES}|"token)"\s*:\s*"((?:[^"\\]|\\.)+)'
    rf'|(?:{_NAMES}|\\"token)(?:\\")?\s*:\s*\\"((?:[^"\\]|\\[^"])+)'
    rf'|(?:{_NAMES})=([^&\s"\\]+)|{_IN_A_URL}'.encode()
)
_ANY_TOKEN = re2.compile(rb"([\w~+/-][\w.~+/=-]{19,})")
_NUMBERED = re.compile(r"<credential (\d+)>")
_NAME = re.compile(rf"(?:{_NAMES}|^token)$", re.IGNORECASE)
_HEADER = re.compile(r"authorization|auth$|token|secret|key$", re.IGNORECASE)
_SESSION_COOKIE = re.compile(r"sess|sid|token|auth", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*(?:\d|[a-z][A-Z]))\S{16,}")
_PLAIN = re.compile(r"[\w.~+/=%-]{16,}", re.ASCII)
_STAND_IN = "credential-no-"
_LONG = 16


def is_credential(field: str) -> bool:
    return _NAME.search(field) is not None


class Credentials:
    """One episode's credentials. Each is passed to `learn` for redaction, since the program may quote or print it.

    One that a service gives out is new in each episode, so it gets one of the `stand_ins` that the model sees.
    """

    def __init__(self, learn: Callable[[str], None], stand_ins: dict[str, str]) -> None:
        self._learn, self._stand_ins = learn, stand_ins
        for earlier in [own for own, stand_in in stand_ins.items() if stand_in.startswith(_STAND_IN)]:
            del stand_ins[earlier]  # A server's folder outlives its episodes.
        self._given_out = count(1)
        self._issued: Counter[str] = Counter()
        self._numbers: dict[object, int] = {}
        self._known: set[str] = set()
        self._latest: list[bytes] = []
        """The latest request's credentials, which its reply may quote."""

    def of_request(self, request: ServiceRequest) -> str:
        """`token 1`, `cookie 2` and so on, for what the request signs in with. Empty if it has nothing.

        A value that the service has issued again counts as a new one, since a test service may have only one.
        """
        headers = request.headers
        tokens = [value.rpartition(" ")[2] for name, value in headers.items() if _holds_token(name)]
        tokens += [unquote(value.decode()) for value in _values(request.query.encode(errors="replace"))]
        cookies = list(self._cookies(headers, "cookie"))
        for token in tokens:
            self._note(token)
        self._latest = [each.encode(errors="replace") for each in (*tokens, *cookies) if len(each) >= _LONG]
        if not (values := tokens or cookies):
            return ""
        state = tuple((value, self._issued[value]) for value in values)
        return f"{'token' if tokens else 'cookie'} {self._numbers.setdefault(state, len(self._numbers) + 1)}"

    def in_request(self, body: bytes) -> bytes:
        """`body` with one mask for every credential, so that a write compares equal under a renewed token."""

        def mask(value: bytes, field: bytes) -> bytes:
            self._note(text := _unescaped(value, field))
            # Some services call the id of a thing its token, and two things must stay two.
            is_an_id = field.lower().startswith(b'"token') and text not in self._issued
            return value if is_an_id else MASK

        return _masked(_FIELD, body, mask)

    def in_reply(self, body: bytes, signs_in: bool = False) -> tuple[bytes, list[bytes]]:
        """`body` with a numbered mask for each credential, and the values that `unmasked` puts back."""
        values: list[bytes] = []

        def number(value: bytes, field: bytes) -> bytes:
            text = value.decode(errors="replace")
            if field and _PLAIN.fullmatch(text) and not (text in self._known or text in self._stand_ins):
                self._stand_ins[text] = f"{_STAND_IN}{next(self._given_out):05}"
            # A reply may list hundreds of signed links, each of which would slow the writing of every record.
            if field and not (field.startswith((b"?", b"&")) and text in self._stand_ins):
                self._note(_unescaped(value, field))
            values.append(value)
            return b"<credential %d>" % len(values)

        body = _masked(_FIELD, body, number)
        for sent in self._latest:  # A fault may cut one in two, and half of it would not be redacted.
            body = body.replace(sent, number(sent, b"")) if sent in body else body
        if signs_in:  # Its reply may call the token anything.
            body = _masked(_ANY_TOKEN, body, number)
            self._issued.update(value.decode(errors="replace") for value in values)
        return body, values

    def note_url(self, url: URL) -> None:
        """A service's own URL may hold a key anywhere, as a webhook's does."""
        parts = (url.user or "", *url.parts, *url.query.values())
        for secret in (url.password, *(part for part in parts if _RANDOM.fullmatch(part))):
            self._note(secret or "")
        self.in_request(url.raw_query_string.encode())

    def note_cookies(self, headers: CIMultiDictProxy[str], signs_in: bool) -> None:
        cookies = list(self._cookies(headers, "set-cookie"))
        self._issued.update(cookies if signs_in else ())

    def _cookies(self, headers: CIMultiDict[str] | CIMultiDictProxy[str], header: str) -> Iterator[str]:
        for line in headers.getall(header, ()):
            for cookie in line.split(";")[: 1 if header == "set-cookie" else None]:
                name, _, value = cookie.strip().partition("=")
                # A short one may be a language or a user's name, which must stay readable elsewhere.
                if len(value) >= _LONG or _SESSION_COOKIE.search(name):
                    self._note(value.strip('"'))
                yield value

    def _note(self, secret: str) -> None:
        if secret not in self._known:
            self._known.add(secret)
            self._learn(secret)


def unmasked(text: str, values: list[bytes]) -> str:
    numbered = {str(number): value.decode(errors="replace") for number, value in enumerate(values, 1)}
    return _NUMBERED.sub(lambda found: numbered.get(found[1], found[0]), text) if values else text


@lru_cache(maxsize=1024)
def _holds_token(header: str) -> bool:
    return _HEADER.search(header) is not None and "idempoten" not in header.lower()


def _values(text: bytes) -> list[bytes]:
    return [found[found.lastindex or 0] or b"" for found in _FIELD.finditer(text)] if text else []


def _masked(pattern: "re2._Regexp[bytes]", text: bytes, mask: Callable[[bytes, bytes], bytes]) -> bytes:
    """`mask` is given each value, and the text that names it."""
    pieces, at = [], 0
    for found in pattern.finditer(text) if text else ():
        start, end = found.span(found.lastindex or 0)
        pieces += [text[at:start], mask(text[start:end], text[found.start() : start])]
        at = end
    return b"".join((*pieces, text[at:])) if pieces else text


def _unescaped(value: bytes, field: bytes) -> str:
    text = value.decode(errors="replace")
    return unquote(text) if field.endswith(b"=") else text.replace("\\/", "/")
