"""Which paths are guarded, which pass, and where they go. Any other path is refused."""

import re
from contextlib import suppress

from yarl import URL

from abrun.errors import UsageError
from abrun.models.proxies import proxy_for
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire
from abrun.wires.document import Json

_WIRES: dict[str, Wire] = {"chat/completions": CHAT, "responses": RESPONSES, "messages": ANTHROPIC}

# No dot segments and no escapes, so the upstream can't read the path as another one.
_SEGMENT = r"[A-Za-z0-9_@-][A-Za-z0-9_@:.-]*"
_PREFIX = rf"(?:(?:/{_SEGMENT}){{0,8}}?/(?:v\d\w*|openai|deployments/{_SEGMENT}))?"
_GUARDED = re.compile(rf"{_PREFIX}/({'|'.join(_WIRES)})/?", re.ASCII)
# Gemini has the model and the method in the path, and Vertex AI the project before them.
_NAME = r"[A-Za-z0-9_@-][A-Za-z0-9_@.-]*"
_GEMINI_MODEL = rf"(?:/{_NAME}){{0,12}}/(?:models|tunedModels|endpoints)/(?P<model>{_NAME}):"
_GEMINI = re.compile(rf"{_GEMINI_MODEL}(?:generateContent|(?P<stream>streamGenerateContent))")
_MODELS = re.compile(rf"{_PREFIX}/models(?:/{_SEGMENT}(?:(?:/|%2[Ff]|%3[Aa]){_SEGMENT}){{0,4}})?/?", re.ASCII)
_FREE = re.compile(
    rf"{_PREFIX}/(?:messages/count_tokens|responses/input_tokens|moderations)/?|{_GEMINI_MODEL}countTokens",
    re.ASCII,
)
_EMBEDS = re.compile(rf"{_PREFIX}/embeddings/?|{_GEMINI_MODEL}(?:embedContent|batchEmbedContents)", re.ASCII)
_MEDIA = re.compile(
    rf"{_PREFIX}/(?:audio/(?:speech|transcriptions|translations)|images/(?:generations|edits|variations))/?",
    re.ASCII,
)
_UNREAD = {
    re.compile(r"/interactions\b"): "Gemini's Interactions API, which abrun can't read. Use generateContent",
    re.compile(r"/model/.+/(converse|invoke)"): (
        "Amazon Bedrock's API, which abrun can't read. Use Bedrock's OpenAI-compatible endpoint with --base-url. "
        "If only a tool uses Bedrock, set AWS_ENDPOINT_URL_BEDROCK_RUNTIME to its real address"
    ),
    re.compile(
        r":(streamR|r)awPredict"
    ): "Claude on Vertex AI, which abrun can't read. Use Anthropic's own API",
    re.compile(
        r"/api/(chat|generate)"
    ): "Ollama's own API, which abrun can't read. Use its /v1/chat/completions",
}
_VERSION = re.compile(r"\A/v1(?:beta1?|alpha)?(?=/)")
_VERSIONED = re.compile(r"/v\d\w*(?:/openai)?$|/deployments/[^/]+$")


def wire_of(method: str, path: str) -> Wire | None:
    if method != "POST":
        return None
    if found := _GUARDED.fullmatch(path):
        return _WIRES[found[1]]
    return GEMINI if _GEMINI.fullmatch(path) else None


def asks_to_stream(path: str, body: Json) -> bool:
    return path.endswith(":streamGenerateContent") or bool(body.get("stream"))


def model_in(path: str) -> str | None:
    """The model that a Gemini path names."""
    found = _GEMINI.fullmatch(path)
    return found["model"] if found else None


def gemini_model_in(path: str) -> str | None:
    """As `model_in`, but for any of Gemini's methods."""
    found = re.match(_GEMINI_MODEL, path)
    return found["model"] if found else None


def with_model(path: str, model: str) -> str:
    """A Gemini path for another model. Any other path names none, and stays as it is."""
    found = _GEMINI.fullmatch(path)
    return path[: found.start("model")] + model + path[found.end("model") :] if found else path


def is_harmless(method: str, path: str) -> bool:
    """Whether the answer can hold no tool call."""
    pattern = {"GET": _MODELS, "HEAD": _MODELS, "POST": _FREE}.get(method)
    return bool(pattern and pattern.fullmatch(path)) or is_billed(method, path)


def is_billed(method: str, path: str) -> bool:
    """Whether a request that asks for no turn of the model costs money all the same."""
    return method == "POST" and (embeds(path) or _MEDIA.fullmatch(path) is not None)


def embeds(path: str) -> bool:
    return _EMBEDS.fullmatch(path) is not None


def unread_wire(path: str) -> str | None:
    """The name of the API that a path is part of and what to use instead, if it is a known one with no codec."""
    return next((advice for pattern, advice in _UNREAD.items() if pattern.search(path)), None)


def http_url(text: str) -> URL | None:
    with suppress(ValueError):
        url = URL(text.strip())
        return url if url.scheme in ("http", "https") and url.host and url.port else None
    return None


class Address:
    """An upstream's base URL, which may or may not end in its API's version."""

    def __init__(self, url: str) -> None:
        if not (base := http_url(url)):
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
        if self._path and path.startswith(self._path + "/"):
            path = path.removeprefix(self._path)
        elif self._versioned:
            path = _VERSION.sub("", path)
        elif path.startswith("/messages"):  # Vercel's AI SDK takes a base URL to hold the version.
            path = f"/v1{path}"
        elif path.startswith("/models/") and gemini_model_in(path):
            path = f"/v1beta{path}"
        return URL(f"{self}{path}?{query}" if query else f"{self}{path}", encoded=True)
