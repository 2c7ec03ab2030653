"""The program's provider: where it is, which key it may be sent, and how a request is put to it."""

import os
import re
from collections.abc import Callable, Mapping

from aiohttp import web
from multidict import CIMultiDict

from abrun.models.keys import ISSUERS, PLACEHOLDER, key_for
from abrun.models.settings import ModelSettings, is_local
from abrun.proxy.routes import Address, model_in, with_model
from abrun.settings import PROGRAMS_MODEL
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire
from abrun.wires.document import Json

_CREDENTIAL = re.compile(r"authorization|key|token|secret|cookie", re.IGNORECASE)
_GEMINI_CONFIG = "generationConfig"
_LIMITS = {
    CHAT: ("max_tokens",),
    RESPONSES: ("max_output_tokens",),
    ANTHROPIC: ("max_tokens",),
    GEMINI: (_GEMINI_CONFIG, "maxOutputTokens"),
}
_EFFORTS = {
    CHAT: ("reasoning_effort",),
    RESPONSES: ("reasoning", "effort"),
    ANTHROPIC: ("output_config", "effort"),
    GEMINI: (_GEMINI_CONFIG, "thinkingConfig", "thinkingLevel"),
}
_OPENAI = "https://api.openai.com"


class Upstream:
    """An `offline` one is never sent anything, so it needs no key."""

    def __init__(self, settings: ModelSettings, *, offline: bool = False) -> None:
        self.settings = settings
        self.is_reachable = not (offline or is_local(settings.name))
        self._name = re.sub(r"^(openai|anthropic|gemini)/", "", settings.name)
        self._names_model = settings.name != PROGRAMS_MODEL and not is_local(settings.name)
        self._addresses = {
            name: Address(settings.base_url or each.server or "") for name, each in ISSUERS.items()
        }
        self._keys = {name: key_for(settings, each) for name, each in ISSUERS.items() if self.is_reachable}
        self._headers = settings.header_values() if self.is_reachable else {}

    def address(self, request: web.BaseRequest) -> Address:
        return self._addresses[_issuer(request)]

    def advice(self, request: web.BaseRequest) -> str:
        """What to say if the server wants a key that was kept from it."""
        return self._keys[_issuer(request)].advice

    def placeholders(self) -> dict[str, str]:
        """For the program's environment. The SDKs want a key even where no server reads it."""
        return {
            next(name for name in issuer.variables[::-1] if name.endswith("_API_KEY")): PLACEHOLDER
            for name, issuer in ISSUERS.items()
            if not any(map(os.environ.get, issuer.variables))
            and (not self.is_reachable or self._keys[name].value or self._keys[name].advice)
        }

    def addressed(self, request: web.BaseRequest) -> web.BaseRequest:
        """The request with the key that this server may have, the experiment's headers and its model."""
        if not self.is_reachable:
            return request
        key = self._keys[_issuer(request)]
        # The program keeps its variables as they are, since its tools may need them.
        usual = {os.environ.get(name, "").strip() for each in ISSUERS.values() for name in each.variables}
        swapped = (usual | {PLACEHOLDER}) - {""} if key.advice or self.settings.api_key_env else set()

        def with_key(name: str, value: str) -> str:
            word = value.strip().rpartition(" ")[2]
            is_swapped = word in swapped and _CREDENTIAL.search(name)
            return value.replace(word, key.value or PLACEHOLDER) if is_swapped else value

        headers = CIMultiDict((name, with_key(name, value)) for name, value in request.headers.items())
        headers.update(self._headers)
        url = request.rel_url
        if self._names_model and model_in(url.raw_path):
            url = url.with_path(with_model(url.raw_path, self._name), encoded=True, keep_query=True)
        if "key" in url.query:
            url = url.update_query(key=with_key("key", url.query["key"]))
        return request.clone(headers=headers, rel_url=url)

    def override(self, wire: Wire, request: Json) -> bool:
        """Put the experiment's own settings in a request, and say whether that changed it."""
        settings, group = self.settings, (_GEMINI_CONFIG,) if wire is GEMINI else ()
        values = {
            ("model",): self._name if self._names_model and wire is not GEMINI else None,
            (*group, "temperature"): settings.temperature,
            self._limit_place(wire, request): settings.max_tokens,
            _EFFORTS[wire]: settings.reasoning_effort,
            **{(*group, name): value for name, value in settings.params.items()},
        }
        changes = {
            place: value for place, value in values.items() if value not in (None, _get(request, place))
        }
        for place, value in changes.items():
            _put(request, place, value)
        return bool(changes)

    def reply_limit(self, wire: Wire, request: Json) -> int | None:
        limit = _get(request, self._limit_place(wire, request))
        return limit if isinstance(limit, int) else None

    def limit_reply(self, wire: Wire, request: Json, tokens: int) -> None:
        _put(request, self._limit_place(wire, request), tokens)

    def _limit_place(self, wire: Wire, request: Json) -> tuple[str, ...]:
        """OpenAI's reasoning models refuse the older name, and some other servers know no other."""
        is_openai = self._addresses["openai"].origin == _OPENAI and request.get("max_tokens") is None
        newer = "max_completion_tokens"
        return (newer,) if wire is CHAT and (request.get(newer) or is_openai) else _LIMITS[wire]


def learn_keys(request: web.BaseRequest, learn: Callable[[str], None]) -> None:
    """A program may send a key that is in no variable."""
    for name, value in (*request.headers.items(), *request.query.items()):
        if _CREDENTIAL.search(name) and "idempotency" not in name.lower():
            learn(value.strip().rpartition(" ")[2])


def pointed_at(url: str) -> dict[str, str]:
    """The variables from which the SDKs take their base URL."""
    direct = ",".join(filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1")))
    return {
        **{name: url for issuer in ISSUERS.values() for name in issuer.url_variables},
        **dict.fromkeys(ISSUERS["openai"].url_variables, f"{url}/v1"),
        "ABRUN_GATEWAY_URL": url,
        **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
    }


def _issuer(request: web.BaseRequest) -> str:
    if "anthropic-version" in request.headers or "/messages" in request.path:
        return "anthropic"
    return "gemini" if "x-goog-api-key" in request.headers or model_in(request.rel_url.raw_path) else "openai"


def _get(request: object, place: tuple[str, ...]) -> object:
    for key in place:
        request = request.get(key) if isinstance(request, Mapping) else None
    return request


def _put(request: Json, place: tuple[str, ...], value: object) -> None:
    for key in place[:-1]:
        request[key] = request.get(key) or {}
        request = request[key]
    request[place[-1]] = value
