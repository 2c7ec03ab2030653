"""Which paths are guarded, which pass, and where they go. Any other path is refused."""

import re

from yarl import URL

from abrun.errors import UsageError
from abrun.models.http import proxy_for
from abrun.wires.anthropic.codec import Messages
from abrun.wires.base import Wire
from abrun.wires.chat.codec import Chat
from abrun.wires.responses.codec import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
_WIRES: dict[str, Wire] = {"chat/completions": CHAT, "responses": RESPONSES, "messages": MESSAGES}

# No dot segments and no escapes, so the upstream can't read the path as another one.
_SEGMENT = r"[A-Za-z0-9_@-][A-Za-z0-9_@:.-]*"
_PREFIX = rf"(?:(?:/{_SEGMENT}){{0,8}}?/(?:v\d\w*|openai|deployments/{_SEGMENT}))?"
_GUARDED = re.compile(rf"{_PREFIX}/({'|'.join(_WIRES)})/?", re.ASCII)
_MODELS = re.compile(rf"{_PREFIX}/models(?:/{_SEGMENT}(?:(?:/|%2[Ff]|%3[Aa]){_SEGMENT}){{0,4}})?/?", re.ASCII)
_HARMLESS_POSTS = re.compile(
    rf"{_PREFIX}/(?:messages/count_tokens|responses/input_tokens|embeddings|moderations"
    r"|audio/(?:speech|transcriptions|translations)|images/(?:generations|edits|variations))/?",
    re.ASCII,
)
_VERSIONED = re.compile(r"/v\d\w*(?:/openai)?$|/deployments/[^/]+$")


def wire_of(method: str, path: str) -> Wire | None:
    found = _GUARDED.fullmatch(path) if method == "POST" else None
    return _WIRES[found[1]] if found else None


def is_harmless(method: str, path: str) -> bool:
    """Whether the answer can hold no tool call."""
    pattern = {"GET": _MODELS, "HEAD": _MODELS, "POST": _HARMLESS_POSTS}.get(method)
    return bool(pattern and pattern.fullmatch(path))


class Address:
    """An upstream's base URL, which may or may not end in its API's version."""

    def __init__(self, url: str) -> None:
        try:
            base = URL(url.strip())
            usable = base.scheme in ("http", "https") and base.host and base.port
        except ValueError:
            usable = False
        if not usable:
            raise UsageError(
                "The upstream must be an http:// or https:// URL, such as https://api.openai.com."
            )
        if base.user or base.password or base.query_string:
            raise UsageError(
                "The upstream URL can't hold credentials or a query. The client's own are forwarded."
            )
        self.origin = str(base.origin())
        self.proxy = proxy_for(base)
        self._path = re.sub(rf"/(?:{'|'.join(_WIRES)})$", "", base.raw_path.rstrip("/"))
        self._versioned = bool(_VERSIONED.search(self._path))

    def __str__(self) -> str:
        return self.origin + self._path

    def of(self, path: str, query: str) -> URL:
        if path.startswith(self._path + "/"):
            path = path.removeprefix(self._path)
        elif self._versioned and path.startswith("/v1/"):
            path = path.removeprefix("/v1")
        return URL(f"{self}{path}?{query}" if query else f"{self}{path}", encoded=True)
