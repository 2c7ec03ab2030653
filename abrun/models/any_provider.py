"""The route to any provider, through litellm."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

# Without these, importing litellm fetches prices from the network and loads any .env file in reach.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")

import aiohttp
import httpx
import litellm
import orjson
from litellm.constants import openai_compatible_providers
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER
from litellm.llms.azure.common_utils import BaseAzureLLM, default_azure_api_version
from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from litellm.main import responses_api_bridge_check
from openai import AsyncOpenAI

from abrun.core.messages import Request
from abrun.errors import UsageError, nearest
from abrun.models.base import Exchange, Model
from abrun.models.compatible import chat_parameters
from abrun.models.dialect import Dialect
from abrun.models.failures import ProviderError
from abrun.models.keys import PLACEHOLDER, PROVIDERS, Key, Provider, key_for
from abrun.models.prices import listing
from abrun.models.replies import read_body, unreadable, with_own_names
from abrun.models.settings import ModelSettings
from abrun.wires.base import as_object
from abrun.wires.chat import request as chat_request
from abrun.wires.responses.from_chat import as_completion, as_responses_request

_ACCEPT_BROKEN_ARGUMENTS = ("openai", "azure")
# A cloud's own SDK finds credentials in more places than variables, and says when there are none.
_CLOUDS = ("azure", "azure_ai", "bedrock", "sagemaker", "vertex_ai")
# These have no single server, so a base URL names the user's own, and the provider's key is meant for it.
_SELF_HOSTED = (*_CLOUDS, "databricks", "watsonx", "hosted_vllm", "litellm_proxy", "lm_studio", "llamafile")
_NO_TIME_LIMIT = 86_400  # The caller applies the timeout.
_WANTS_SDK = re.compile("AsyncHTTPHandler|not an instance of AsyncAzureOpenAI")
_current_attempt: ContextVar["_Attempt"] = ContextVar("attempt")


class AnyProviderModel(Model):
    def __init__(self, settings: ModelSettings) -> None:
        litellm.suppress_debug_info = True
        try:
            self._name, self._provider, found_key, usual_url = litellm.get_llm_provider(settings.name)
        except Exception:
            hint = nearest(settings.name, ["local", "gemini-3.8-flash", *litellm.model_cost])
            raise UsageError(
                f"Unknown model '{settings.name}'. {hint if hint.startswith('Did') else ''} Name it as "
                "PROVIDER/NAME, or as openai/NAME with --base-url for your own server."
            ) from None
        prefix = self._provider.upper()
        issuer = PROVIDERS.get(self._provider) or Provider(
            (f"{prefix}_API_KEY",), usual_url, (f"{prefix}_API_BASE",)
        )
        self._settings = settings
        self._url = settings.base_url or issuer.server
        self._key = self._find_key(issuer, found_key)
        override = f" ({issuer.stand_in})" if issuer.stand_in else ""
        self.endpoint = settings.base_url or f"{self._provider}{override}, through litellm"
        self._caches = "claude" in settings.name and bool(
            self._provider == "anthropic" or listing(settings.name).get("supports_prompt_caching")
        )
        self._options = {
            **chat_parameters(settings),
            "model": settings.name,
            "api_base": settings.base_url,
            "api_key": self._key.value,
            "extra_headers": settings.header_values() or None,
            "max_retries": 0,
            "num_retries": 0,
            "timeout": _NO_TIME_LIMIT,
        }
        self._dialect = Dialect()  # litellm goes by a model's name already.
        self._http: Any = None  # OpenAI's SDK takes httpx's client, though its types name only httpx2's.

    def _find_key(self, issuer: Provider, found: str | None) -> Key:
        """A Key with no value leaves it to litellm to find the provider's credentials."""
        settings = self._settings
        if settings.api_key_env:
            return key_for(settings, issuer)
        if self._provider in _CLOUDS:
            return Key(None)
        if self._provider not in _SELF_HOSTED and (advice := key_for(settings, issuer).advice):
            return Key(PLACEHOLDER, advice)
        needs = litellm.validate_environment(settings.name, api_key=found, api_base=settings.base_url)
        if missing := [name for name in needs["missing_keys"] if not name.endswith("_API_BASE")]:
            raise UsageError(
                f"{settings.name} needs a key. Set {' and '.join(missing)}, or use --model local."
            )
        if self._provider in ("openai", *openai_compatible_providers):
            # Given none, litellm would send OpenAI's key to any of these.
            return Key(
                found or key_for(settings.model_copy(update={"base_url": None}), issuer).value or PLACEHOLDER
            )
        return Key(found)

    async def open(self) -> None:
        # With many requests in flight, httpx's own pool takes more CPU than all the rest.
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        self._http = _RecordingClient(timeout=_NO_TIME_LIMIT, transport=LiteLLMAiohttpTransport(session))
        self._handler = AsyncHTTPHandler(client=self._http)
        self._sdk: AsyncOpenAI | None = None

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()
            await GLOBAL_LOGGING_WORKER.flush()  # Otherwise litellm warns about its queue in the next run.

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        forms = chat_request.forms(request)
        if self._provider not in _ACCEPT_BROKEN_ARGUMENTS:
            forms.pop("arguments", None)
        return forms

    async def send(self, request: Request) -> Exchange:
        added = [self._dialect.limit] if self._settings.reply_limit(request.max_tokens) else []
        try:
            exchange = await self._attempt(request)
        except ProviderError as error:
            # litellm reaches some models through OpenAI's SDK, and says which only by refusing the other client.
            if error.status or not _WANTS_SDK.search(error.message):
                raise
            self._sdk = self._sdk or self._sdk_client()
            exchange = await self._attempt(request)
        self._dialect.learn(exchange, added)
        return with_own_names(self._key.check(exchange), request.tools)

    async def _attempt(self, request: Request) -> Exchange:
        failed = {step.call.id for turn in request.turns for step in turn.steps if step.failed}
        with _Attempt(failed if self._provider == "anthropic" else set()) as attempt:
            try:
                response = await self._call(request)
            except Exception as error:
                if attempt.exchange and attempt.exchange.status != 200:
                    return attempt.exchange
                raise _failure(error, attempt) from None
        if attempt.exchange is None:
            raise ProviderError("model", f"abrun can't record litellm's requests to {self._provider}.")
        return _with_translation(attempt.exchange, response)

    async def _call(self, request: Request) -> Any:
        body = self._options | self._body(request)
        # litellm's own bridge to the Responses API would send the request without the recording client.
        needs, name = responses_api_bridge_check(
            self._name,
            self._provider,
            tools=body["tools"],
            reasoning_effort=self._settings.reasoning_effort,
            api_base=self._settings.base_url,
        )
        if needs.get("mode") == "responses":
            body = as_responses_request(body | {"model": f"{self._provider}/{name}"})
            return await litellm.aresponses(client=self._handler, **body)
        body[self._dialect.limit] = body.pop("max_tokens")
        return await litellm.acompletion(
            client=self._sdk or self._handler, _skip_responses_api_bridge=True, **body
        )

    def _body(self, request: Request) -> dict[str, Any]:
        if self._provider not in _ACCEPT_BROKEN_ARGUMENTS:
            # litellm would mend truncated arguments, and so hide the fault from the model.
            request = replace(request, forms={**request.forms, "arguments": "wrapped"})
        # Copies, since litellm edits what it is given.
        messages, tools = deepcopy((chat_request.messages(request), chat_request.tool_list(request.tools)))
        if self._caches:
            # Mark two prefixes for the prompt cache: one for this episode's next turn, and one for other trials.
            for marked in (messages[-1], *(messages[:1] if request.system else tools[-1:])):
                marked["cache_control"] = {"type": "ephemeral"}
        limit = self._settings.reply_limit(request.max_tokens)
        return {"messages": messages, "tools": tools or None, "max_tokens": limit}

    def _sdk_client(self) -> AsyncOpenAI:
        if self._provider != "azure":
            key = self._key.value or PLACEHOLDER
            return AsyncOpenAI(api_key=key, base_url=self._url, http_client=self._http, max_retries=0)
        key = (
            self._key.value or os.environ.get("AZURE_OPENAI_API_KEY") or os.environ.get("AZURE_API_KEY") or ""
        )
        version = self._options.get("api_version") or default_azure_api_version(
            self._url, os.environ.get("AZURE_API_VERSION")
        )
        token: dict[str, object] = {} if key else {"azure_ad_token": os.environ.get("AZURE_AD_TOKEN")}
        try:
            client = BaseAzureLLM().get_azure_openai_client(
                key or None, self._url, version, litellm_params=token, _is_async=True
            )
        except Exception as error:
            raise ProviderError(
                "key", f"Set AZURE_API_KEY, and --base-url or AZURE_API_BASE. ({error})"
            ) from None
        assert isinstance(client, AsyncOpenAI)
        return client.with_options(http_client=self._http, max_retries=0)


def _with_translation(exchange: Exchange, response: Any) -> Exchange:
    """Add a chat completion to an exchange in another format. litellm's version of one would lose its reasoning."""
    body = as_object(exchange.response_body)
    if "choices" in body:
        return replace(exchange, wire="openai")
    if exchange.uri.partition("?")[0].endswith("/responses"):
        try:
            return replace(exchange, translation=as_completion(read_body(exchange.response_body)))
        except (ValueError, LookupError, TypeError):
            raise unreadable(exchange) from None
    fields = response.model_dump(include={"model", "choices", "usage"}, exclude_none=True, warnings=False)
    # For some providers litellm reports the name that was asked for, not the one that answered.
    fields["model"] = body.get("model") or fields.get("model")
    return replace(exchange, translation=read_body(json.dumps(fields, default=str)))


@dataclass
class _Attempt:
    """One request by `_RecordingClient`, which leaves the outcome here. Use it as a `with` block."""

    failed_calls: set[str]
    """The ids of calls whose results get Anthropic's `is_error`, which litellm has no way to set."""
    exchange: Exchange | None = None
    failure: Exception | None = None

    def __enter__(self) -> Self:
        self._token = _current_attempt.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current_attempt.reset(self._token)


class _RecordingClient(httpx.AsyncClient):
    """The HTTP client that litellm is given, so that what it sends and receives can be recorded."""

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        attempt = _current_attempt.get()
        if attempt.exchange or attempt.failure:
            raise ProviderError("transient", "A second try of litellm's own would escape the caps.")
        if attempt.failed_calls:
            request = _with_errors_flagged(request, attempt.failed_calls)
        try:
            # A redirect would take the key and the user's headers along.
            options["follow_redirects"] = False
            response = await super().send(request, **options)
            received = (await response.aread()).decode(errors="replace")
        except Exception as error:
            attempt.failure = error
            raise
        sent, headers = request.content.decode(errors="replace"), dict(response.headers)
        attempt.exchange = Exchange(
            "translated", str(request.url), sent, response.status_code, received, headers
        )
        return response


def _with_errors_flagged(request: httpx.Request, failed_calls: set[str]) -> httpx.Request:
    body = request.content
    for call_id in map(orjson.dumps, failed_calls):
        # Inside a string these quotes would be escaped, so only a result's own field can match.
        for field in (b'"tool_use_id":' + call_id, b'"tool_use_id": ' + call_id):
            body = body.replace(field, field + b',"is_error":true')
    del request.headers["content-length"]
    return httpx.Request(
        request.method, request.url, headers=request.headers, content=body, extensions=request.extensions
    )


def _failure(error: Exception, attempt: _Attempt) -> ProviderError:
    if attempt.exchange:
        return unreadable(attempt.exchange)
    if attempt.failure:
        refused = "Connect" in type(attempt.failure).__name__
        return ProviderError(
            "unreachable" if refused else "transient", f"The connection failed: {attempt.failure}"
        )
    message = " ".join(str(error).partition("Traceback")[0].split())[:400]
    keyless = getattr(error, "status_code", None) == 401 or "credentials" in message.lower()
    return ProviderError("key" if keyless else "rejected", message)
