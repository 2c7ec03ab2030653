"""The program's provider: where it is, which key it may be sent, and how a request is put to it."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from aiohttp import web
from multidict import CIMultiDict

from abrun.errors import UsageError
from abrun.fixes.arms import Arm
from abrun.models.dialect import Dialect
from abrun.models.keys import PLACEHOLDER, PROVIDERS, Provider, key_for
from abrun.models.prices import Price, listed_price
from abrun.models.settings import ModelSettings, is_local
from abrun.proxy.routes import Address, gemini_model_in, is_harmless, model_in, wire_of, with_model
from abrun.redaction import dotenv_variables
from abrun.settings import PROGRAMS_MODEL
from abrun.wires.base import Wire
from abrun.wires.document import Json

_CREDENTIAL = re.compile(r"authorization|key|token|secret|cookie", re.IGNORECASE)
# With these unset, a cloud's client would reach its model directly, outside the caps, and never be told why not.
_CLOUD_URLS = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL")


@dataclass
class Destinations:
    """What a run's episodes share about where a program's requests and keys may go."""

    moved: dict[str, str] = field(default_factory=dict)
    """The providers that a `.env` file gives another server, each with the variable that does so."""
    owners: dict[str, str] = field(default_factory=dict)
    """For each key that --api-key-env names with no --base-url, the one server that gets it."""

    @staticmethod
    def of(project: Path, arms: Sequence[Arm]) -> "Destinations":
        commands = [text for arm in arms for text in (arm.agent, arm.server) if text]
        folders = {project, *(arm.folder for arm in arms if arm.folder)}
        return Destinations(
            {
                name: variable
                for folder in folders
                for variable, url in dotenv_variables(folder, commands)
                for name, issuer in PROVIDERS.items()
                if variable in issuer.url_variables and not (issuer.stand_in or _is_own(issuer, url))
            }
        )


class Upstream:
    """With `offline`, as in a replay, nothing is sent and no key is needed."""

    def __init__(
        self, settings: ModelSettings, destinations: Destinations | None = None, *, offline: bool = False
    ) -> None:
        self.settings = settings
        self._destinations = destinations or Destinations()
        self.is_reachable = not (offline or is_local(settings.name))
        self._name = re.sub(r"^(openai|anthropic|gemini)/", "", settings.name)
        self._names_model = settings.name != PROGRAMS_MODEL and not is_local(settings.name)
        self._addresses = {
            name: Address(settings.base_url or each.server or "") for name, each in PROVIDERS.items()
        }
        self._keys = {name: key_for(settings, each) for name, each in PROVIDERS.items() if self.is_reachable}
        self._headers = settings.header_values() if self.is_reachable else {}

    def address(self, request: web.BaseRequest) -> Address:
        return self._addresses[_issuer(request)]

    def doubt(self, request: web.BaseRequest) -> str | None:
        """Why this request must not be sent, if it may be meant for another server and hold that server's key."""
        variable = self._destinations.moved.get(_issuer(request))
        if not variable or self.settings.base_url or not self.is_reachable:
            return None
        return (
            f"A .env file of the project sets {variable}. abrun doesn't load that file, and would send the agent's"
            f" request and key to {self.address(request).origin}. Export {variable} with the server that you mean,"
            " or give --base-url."
        )

    def dialect(self, request: web.BaseRequest, model: str) -> Dialect:
        return _dialect(str(self.address(request).of(request.rel_url.raw_path, "")), model)

    def price(self, request: web.BaseRequest, model: str) -> Price | None:
        """The listed price of another model that the program asks, such as one for embeddings."""
        return listed_price(f"{_issuer(request)}/{model}", None, str(self.address(request)))

    def advice(self, request: web.BaseRequest) -> str:
        """What to say if the server wants a key that was kept from it."""
        issuer = _issuer(request)
        if self._is_for_named_key(request):
            return self._keys[issuer].advice
        variable = PROVIDERS[issuer].variables[0]
        return f"The key that --api-key-env names goes to one server only. Export {variable} for this one."

    def placeholders(self) -> dict[str, str]:
        """Stand-in keys for the program's environment. The SDKs want a key even where no server reads it."""
        return {
            next(name for name in issuer.variables[::-1] if name.endswith("_API_KEY")): PLACEHOLDER
            for name, issuer in PROVIDERS.items()
            if not any(map(os.environ.get, issuer.variables))
            and (not self.is_reachable or self._keys[name].value or self._keys[name].advice)
        }

    def addressed(self, request: web.BaseRequest) -> web.BaseRequest:
        """The request with the key that this server may have, the experiment's headers and its model."""
        if not self.is_reachable:
            return request
        key, is_for_key = self._keys[_issuer(request)], self._is_for_named_key(request)
        # The program keeps its variables as they are, since its tools may need them.
        usual = {os.environ.get(name, "").strip() for each in PROVIDERS.values() for name in each.variables}
        swapped = (usual | {PLACEHOLDER}) - {""} if key.advice or self.settings.api_key_env else set()

        def with_key(name: str, value: str) -> str:
            word = value.strip().rpartition(" ")[2]
            is_swapped = is_for_key and word in swapped and _CREDENTIAL.search(name)
            return value.replace(word, key.value or PLACEHOLDER) if is_swapped else value

        headers = CIMultiDict((name, with_key(name, value)) for name, value in request.headers.items())
        headers.update(self._headers if is_for_key else {})
        url = request.rel_url
        if self._names_model and model_in(url.raw_path):
            url = url.with_path(with_model(url.raw_path, self._name), encoded=True, keep_query=True)
        if "key" in url.query:
            url = url.update_query(key=with_key("key", url.query["key"]))
        return request.clone(headers=headers, rel_url=url)

    def _is_for_named_key(self, request: web.BaseRequest) -> bool:
        """False if the user named a key, and it is not this server's. It belongs to the first one that needs it."""
        named, owners = self.settings.api_key_env, self._destinations.owners
        if not named or self.settings.base_url:
            return True
        issuer, server = PROVIDERS[_issuer(request)], self.address(request).origin
        is_anothers = any(named in each.variables for each in PROVIDERS.values() if each is not issuer)
        if is_anothers and not issuer.stand_in:
            return False
        has_own_key = any(os.environ.get(name) for name in issuer.variables if name != named)
        path = request.rel_url.raw_path
        if wire_of(request.method, path) or (is_harmless(request.method, path) and not has_own_key):
            owners.setdefault(named, server)
        return owners.get(named) == server

    def override(self, wire: Wire, request: Json, limit: int | None = None) -> bool:
        """Put the experiment's own settings and the budget's reply `limit` in a request. True if that changed it."""
        settings = self.settings
        options = {
            "model": self._name if self._names_model else None,
            "temperature": settings.temperature,
            "max_tokens": limit or settings.max_tokens,
            "reasoning_effort": settings.reasoning_effort,
        }
        return wire.set_options(request, options | settings.params)


def refuse_own_server(arm: Arm, settings: ModelSettings) -> None:
    """The gateway's URL replaces one in an arm's `env`, so the arm's requests and key would go to another server."""
    for issuer in () if is_local(settings.name) else PROVIDERS.values():
        for variable in filter(arm.env.get, issuer.url_variables):
            urls = (arm.env[variable], settings.base_url or issuer.server or "")
            if len({url.strip().rstrip("/").removesuffix("/v1") for url in urls}) > 1:
                raise UsageError(
                    f"The arm {arm.name} sets {variable} in its `env`, but that variable must lead to abrun. Give the"
                    f' arm its server as model = {{ name = "{PROGRAMS_MODEL}", base_url = "URL" }}.'
                )


def learn_keys(request: web.BaseRequest, learn: Callable[[str], None]) -> None:
    """A program may send a key that is in no variable."""
    for name, value in (*request.headers.items(), *request.query.items()):
        if _CREDENTIAL.search(name) and "idempotency" not in name.lower():
            learn(value.strip().rpartition(" ")[2])


def pointed_at(url: str) -> dict[str, str]:
    """The variables from which the SDKs take their base URL."""
    direct = ",".join(filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1")))
    return {
        **{name: url for name in _CLOUD_URLS if not os.environ.get(name, os.environ.get("AWS_ENDPOINT_URL"))},
        **{name: url for issuer in PROVIDERS.values() for name in issuer.url_variables},
        **dict.fromkeys(PROVIDERS["openai"].url_variables, f"{url}/v1"),
        "ABRUN_GATEWAY_URL": url,
        **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
    }


def _is_own(issuer: Provider, url: str) -> bool:
    try:
        return issuer.owns(url)
    except ValueError:
        return False


@lru_cache(maxsize=256)
def _dialect(url: str, model: str) -> Dialect:
    """What one episode learns of a server holds for all others."""
    return Dialect(model)


def _issuer(request: web.BaseRequest) -> str:
    if "anthropic-version" in request.headers or "/messages" in request.path:
        return "anthropic"
    return (
        "gemini"
        if "x-goog-api-key" in request.headers or gemini_model_in(request.rel_url.raw_path)
        else "openai"
    )
