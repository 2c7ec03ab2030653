"""A request to a service as a tool call, and its reply as that call's result."""

import codecs
import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.parser import BytesParser
from functools import reduce
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import orjson

from abrun.players.program import graphql, mcp_results
from abrun.players.program.credentials import MASK, Credentials, is_credential
from abrun.players.program.endpoints import Endpoints, PathIds
from abrun.players.program.toolbox import IDEMPOTENCY_KEY
from abrun.proxy.hop import ServiceRequest, decompressed
from abrun.proxy.server import MAX_REQUEST_BYTES
from abrun.tools.calls import Result, TookEffect
from abrun.tools.failure import is_failure
from abrun.tools.spec import Effect

KEPT_BYTES = 2**16
"""How much of a body the record keeps."""
_HEAD = 300
_FORM = "application/x-www-form-urlencoded"
_EFFECTS: dict[str, Effect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "read"),
    **dict.fromkeys(("PUT", "PATCH"), "write"),
    "DELETE": "destructive",
}
_KEY_HEADER = re.compile(r"idempoten|^(?:paypal|repeatability)-request-id$", re.IGNORECASE)
# Further down a path, as in /payments/auth or /cache/refresh, these words may name a write.
_SIGN_IN = re.compile(
    r"(?:/(?:log|sign)[_-]?in|/auth/sessions?|(?:^|/(?:api|v\d+|auth|oauth2?|token|session))"
    r"/(?:(?:access|refresh)?[_-]?token|refresh|auth|authenticate))/?$",
    re.IGNORECASE,
)
_NEVER_RAN = (301, 307, 308, 501, 505)
_REFUSE = re.compile(r"reject(?:ions?)?|decline|deny|refuse")
_FAIL = re.compile(r"fail")
_FAILED = {"failed": _FAIL, "failure": _FAIL, "declined": _REFUSE, "rejected": _REFUSE}
"""The statuses of a write that was not made, each with the words of a request that asks for that very status."""
_ACTIONS = ("action", "decision", "event")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass
class ServiceCall:
    request: ServiceRequest
    name: str
    arguments: dict[str, Any]
    effect: Effect | None
    """None where neither the method nor the protocol says."""
    path_ids: PathIds = field(default_factory=dict)
    inside: tuple[str, ...] = ()
    """The keys that lead to the arguments in a JSON body."""
    is_graphql: bool = False
    signs_in: bool = False
    mcp_tool: dict[str, Any] | None = None
    """For a call to an MCP server: the tool as it is announced. `mcp_id` is then the call's JSON-RPC id."""
    mcp_id: object = None

    @property
    def is_idempotent(self) -> bool:
        return self.request.method in ("PUT", "DELETE")

    def outcome(self, status: int, reason: str, text: str | None) -> tuple[Result, TookEffect]:
        """`text` is the reply's body, or None if that could not be read."""
        if status >= 400 or status in _NEVER_RAN:
            error = Result.error(f"HTTP {status} {reason}".strip() + (f": {text}" if text else ""))
            return error, "no" if status < 500 or status in _NEVER_RAN else "unknown"
        # After a write, 302 leads to its result or to a sign-in page.
        if text is None or (status == 302 and self.effect != "read"):
            return Result(text or ""), "unknown"
        document = parsed(text) if (self.effect != "read" or self.is_graphql) and "}" in text[-9:] else None
        if self.is_graphql and isinstance(document, dict):
            data = document.get("data")
            refused = isinstance(data, dict) and data and all(map(self._reports_failure, data.values(), data))
            effect = graphql.errors_effect(document) if document.get("errors") else "yes"
            effect = "no" if refused and self.effect != "read" else effect
        else:
            failed = is_failure(text[:_HEAD]) if document is None else self._reports_failure(document)
            effect = "no" if failed else "yes"
        return Result(text, is_error=effect != "yes"), effect

    def _reports_failure(self, reply: object, mutation: str = "") -> bool:
        if not isinstance(reply, dict):
            return False
        # A reply may echo what was written, such as a job's status.
        said = {key: value for key, value in reply.items() if value != self.arguments.get(key)}
        flags = {key: value for key, value in said.items() if key == "error" or isinstance(value, str | bool)}
        lists_errors = said.get("userErrors") or (isinstance(said.get("errors"), list) and said["errors"])
        asking = _FAILED.get(str(said.get("status")))
        has_failed = asking and not any(map(asking.fullmatch, self._action(mutation)))
        return bool(lists_errors or has_failed or is_failure(orjson.dumps(flags).decode()))

    def _action(self, mutation: str) -> list[str]:
        """The words that say what the request does, such as `reject` in `POST /expenses/{id}/reject`."""
        last = self.name.replace("/{id}", "").rpartition("/")[2]
        texts = (last, mutation, *(self.arguments.get(name) for name in _ACTIONS))
        return [word.lower() for text in texts if isinstance(text, str) for word in _WORD.findall(text)]

    def changed(self, arguments: dict[str, Any], keys: dict[str, str]) -> ServiceRequest:
        """The request with a fix's `arguments`. `keys` are the idempotency keys so far, by their hashes."""
        request = replace(self.request, headers=self.request.headers.copy())
        query, form, body = pairs(request.query), _is_form(request), _plain_body(request)
        # Not with orjson, which would round a very large integer.
        document = pairs(body.decode(errors="replace")) if form else mcp_results.parsed(body)
        fields = document
        for step in self.inside if isinstance(document, dict) else ():
            fields[step] = fields = fields.get(step) or {}
        for name in sorted(arguments.keys() | self.arguments.keys()):
            if (value := arguments.get(name, ...)) == self.arguments.get(name, ...):
                continue
            in_body = isinstance(fields, dict) and name not in query
            if name == IDEMPOTENCY_KEY and not (in_body and name in fields):
                header = next(filter(_KEY_HEADER.search, request.headers), "Idempotency-Key")
                request.headers.popall(header, None)
                request.headers.update({} if value is ... else {header: keys.get(str(value), str(value))})
            elif name in self.path_ids:
                old = re.escape(quote(self.path_ids[name], safe=""))
                request.path = re.sub(
                    rf"(?<=/){old}(?![^/:.])", quote(str(value), safe=""), request.path, count=1
                )
            elif in_body:
                _put(fields, name, value)
                request.pieces = [
                    (urlencode(document, doseq=True) if form else json.dumps(document)).encode()
                ]
                request.headers.popall("content-length", None)
                request.headers.popall("content-encoding", None)
            else:
                _put(query, name, value)
                request.query = urlencode(query, doseq=True)
        return request


class CallReader:
    """Reads the requests of one episode."""

    def __init__(self, endpoints: Endpoints, credentials: Credentials) -> None:
        self.endpoints, self.credentials = endpoints, credentials
        self.keys: dict[str, str] = {}
        """The idempotency keys, by the hashes that the record has."""

    def fields(self, request: ServiceRequest) -> dict[str, Any]:
        """The body's fields. A large body becomes a checksum, unless it is MCP or GraphQL and so names the call."""
        pieces = [_plain_body(request)] if "content-encoding" in request.headers else request.pieces
        if not pieces:
            return {}
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith("multipart/"):  # Its boundary differs each time.
            return _grouped(_parts(request.headers["content-type"], b"".join(pieces)))
        is_mcp = any(name.lower().startswith("mcp-") for name in request.headers)
        if sum(map(len, pieces)) > KEPT_BYTES and not (is_mcp or "graphql" in request.path.lower()):
            return {"body": _fingerprint(*pieces)}
        body = self.credentials.in_request(b"".join(pieces))
        if (document := parsed(body)) is not None:
            return document if isinstance(document, dict) else {"body": document}
        if kind.startswith(_FORM):
            return pairs(body.decode(errors="replace"))
        return {"query" if "graphql" in kind else "body": as_text(body) or _fingerprint(body)}

    def call(self, request: ServiceRequest, fields: dict[str, Any], base: str) -> ServiceCall:
        query = pairs(self.credentials.in_request(request.query.encode(errors="replace")).decode())
        if operation := graphql.operation_in(fields or query):
            variables = (fields or query).get("variables")
            variables = parsed(variables) if isinstance(variables, str) else variables
            arguments = _joined(
                variable=variables, document={"query": operation.document}, key=self._key(request)
            )
            effect: Effect = "write" if operation.kind == "mutation" else "read"
            return ServiceCall(
                request, operation.row, arguments, effect, inside=("variables",), is_graphql=True
            )
        name, ids = self.endpoints.of(request.method, request.path, base)
        if request.method in ("GET", "POST") and _signs_in(request.path, fields | query):
            grant = {key: value for key, value in fields.items() if key == "grant_type"}
            return ServiceCall(request, name, grant, "read", signs_in=True)
        arguments = _joined(path=ids, body=fields, query=query, key=self._key(request))
        return ServiceCall(request, name, arguments, _EFFECTS.get(request.method), ids)

    def _key(self, request: ServiceRequest) -> dict[str, str]:
        if not (key := next((v for name, v in request.headers.items() if _KEY_HEADER.search(name)), None)):
            return {}
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        self.keys[digest] = key
        return {IDEMPOTENCY_KEY: digest}


def parsed(text: str | bytes) -> Any:
    """None if it is not JSON."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


def pairs(text: str) -> dict[str, Any]:
    return _grouped(parse_qsl(text, keep_blank_values=True)) if text else {}


def as_text(body: bytes) -> str | None:
    """None for bytes that are no text. The body may be cut inside a character."""
    with suppress(UnicodeDecodeError):
        return codecs.utf_8_decode(body)[0]
    return None


def _signs_in(path: str, fields: dict[str, Any]) -> bool:
    opens_session = path.rstrip("/").endswith(("/session", "/sessions")) and "password" in fields
    return opens_session or "grant_type" in fields or _SIGN_IN.search(path) is not None


def _joined(**places: object) -> dict[str, Any]:
    """The arguments from each place. A name that is taken gets its place before it, as in `body.id`."""
    joined: dict[str, Any] = {}
    for place, arguments in places.items():
        for name, value in arguments.items() if isinstance(arguments, dict) else ():
            joined[f"{place}.{name}" if name in joined else name] = value
    return joined


def _grouped(found: Iterable[tuple[str, str]]) -> dict[str, Any]:
    lists: dict[str, list[str]] = {}
    for name, value in found:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


def _parts(content_type: str, body: bytes) -> Iterator[tuple[str, str]]:
    head = BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace"))
    for part in body.split(b"--" + head.get_boundary("").encode(errors="replace"))[1:-1]:
        lines, _, content = part.removesuffix(b"\r\n").partition(b"\r\n\r\n")
        headers = BytesParser().parsebytes(lines.lstrip())
        name = str(headers.get_param("name", "part", "content-disposition"))
        text = None if headers.get_filename() or len(content) > KEPT_BYTES else as_text(content)
        yield name, MASK.decode() if is_credential(name) else _fingerprint(content) if text is None else text


def _fingerprint(*pieces: bytes) -> str:
    checksum = reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
    return f"<{sum(map(len, pieces))} bytes, CRC {checksum:08x}>"


def _plain_body(request: ServiceRequest) -> bytes:
    coding = request.headers.get("content-encoding", "")
    return (coding and decompressed(request.body, coding, MAX_REQUEST_BYTES)) or request.body


def _is_form(request: ServiceRequest) -> bool:
    return request.headers.get("content-type", "").lower().startswith(_FORM) and parsed(request.body) is None


def _put(fields: dict[str, Any], name: str, value: object) -> None:
    if value is ...:
        fields.pop(name, None)
    else:
        fields[name] = value
