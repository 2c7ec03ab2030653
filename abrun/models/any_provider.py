"""Any provider, through litellm."""

import json
import os
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any

# Without these, importing litellm fetches prices from the network and loads any .env file in reach.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")

import httpx
import httpx2
import litellm
from litellm.llms.custom_httpx.async_client_cleanup import close_litellm_async_clients

from abrun.core.messages import Request
from abrun.errors import UsageError, nearest
from abrun.models.base import Exchange, Model, ModelSettings
from abrun.models.failures import ProviderError
from abrun.models.replies import read_body, unreadable
from abrun.wires.chat import request as chat_request

_TAKES_ANY_ARGUMENTS = ("openai", "azure")
_NEEDS_MAX_TOKENS = {
    "anthropic": 8192
}  # Else litellm asks for the model's most, which counts against rate limits.
_heard: ContextVar[list[Exchange | Exception] | None] = ContextVar("heard", default=None)


class AnyProviderModel(Model):
    def __init__(self, settings: ModelSettings, key: str | None) -> None:
        litellm.suppress_debug_info = True
        try:
            self._provider = litellm.get_llm_provider(settings.name)[1]
        except Exception:
            hint = nearest(settings.name, ["local", "gemini-2.5-flash", *litellm.model_cost])
            raise UsageError(
                f"Unknown model '{settings.name}'. {hint if hint.startswith('Did') else ''} Name it as "
                "PROVIDER/NAME, or as openai/NAME with --base-url for your own server."
            ) from None
        needs = litellm.validate_environment(settings.name, api_key=key, api_base=settings.base_url)
        if missing := [name for name in needs["missing_keys"] if not name.endswith("_API_BASE")]:
            raise UsageError(
                f"{settings.name} needs a key. Set {' and '.join(missing)}, or use --model local."
            )
        self.endpoint = settings.base_url or f"{self._provider}, through litellm"
        self._options = {
            "model": settings.name,
            "api_base": settings.base_url,
            "api_key": key,
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens or _NEEDS_MAX_TOKENS.get(self._provider),
            "max_retries": 0,
            "num_retries": 0,
            "timeout": 86_400,  # The caller's own time limit is the one that counts.
        }

    async def close(self) -> None:
        await close_litellm_async_clients()

    async def send(self, request: Request) -> Exchange:
        # litellm would mend truncated arguments, and so hide the fault from the model.
        messages = chat_request.messages(request, objects_only=self._provider not in _TAKES_ANY_ARGUMENTS)
        heard: list[Exchange | Exception] = []
        token = _heard.set(heard)
        try:
            tools = json.loads(json.dumps(chat_request.tool_list(request.tools)))  # Some providers edit them.
            response = await litellm.acompletion(messages=messages, tools=tools, **self._options)
        except Exception as error:
            if heard and isinstance(heard[-1], Exchange) and heard[-1].status != 200:
                return heard[-1]
            raise _failure(error, heard) from None
        finally:
            _heard.reset(token)
        if not heard or not isinstance(heard[-1], Exchange):
            raise ProviderError(
                "model", f"litellm does not reach {self._provider} over HTTP, so it can't be recorded."
            )
        return replace(heard[-1], translation=_translation(response, heard[-1]))


def _translation(response: Any, exchange: Exchange) -> dict[str, Any]:
    fields = response.model_dump(include={"model", "choices", "usage"}, exclude_none=True, warnings=False)
    # For some providers litellm reports the name that was asked for, not the one that answered.
    fields["model"] = chat_request.as_object(exchange.response_body).get("model") or fields.get("model")
    translation: dict[str, Any] = read_body(json.dumps(fields, default=str))
    return translation


def _failure(error: Exception, heard: list[Exchange | Exception]) -> ProviderError:
    if heard and isinstance(heard[-1], Exchange):
        return unreadable(heard[-1])
    message = " ".join(str(error).split())[:400]
    if heard:
        refused = "Connect" in type(heard[-1]).__name__
        return ProviderError("unreachable" if refused else "transient", f"The connection failed: {heard[-1]}")
    return ProviderError("key" if getattr(error, "status_code", None) == 401 else "rejected", message)


def _listen_to(client: Any) -> None:
    """litellm builds its own clients, differently for each provider, so the one place to listen is their base.

    Requests made outside `AnyProviderModel.send` pass untouched.
    """
    send = client.send

    @wraps(send)
    async def listening(self: Any, request: Any, **options: Any) -> Any:
        heard = _heard.get()
        if heard is None:
            return await send(self, request, **options)
        if heard and isinstance(heard[-1], Exception):
            raise heard[-1]  # litellm's own second try on a dropped connection would escape the caps.
        try:
            response = await send(self, request, **options)
            received = (await response.aread()).decode(errors="replace")
        except Exception as error:
            heard.append(error)
            raise
        sent, headers = request.content.decode(errors="replace"), dict(response.headers)
        heard.append(Exchange("translated", str(request.url), sent, response.status_code, received, headers))
        return response

    client.send = listening


_listen_to(httpx.AsyncClient)
_listen_to(httpx2.AsyncClient)
