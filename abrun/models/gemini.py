"""The route to Gemini, through google-genai."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import aiohttp
from google import genai
from google.genai import types
from pydantic import ValidationError
from yarl import URL

from abrun.core.messages import Request
from abrun.errors import UsageError
from abrun.models import http
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError
from abrun.models.keys import PLACEHOLDER, Key
from abrun.models.replies import with_own_names
from abrun.models.settings import THINKING_BUDGETS, ModelSettings
from abrun.tools.toolbox import Toolbox
from abrun.wires.chat.request import tool_list
from abrun.wires.document import Json
from abrun.wires.gemini import request as gemini_request

_PART_FIELDS = {field.alias for field in types.Part.model_fields.values()}
_exchanges: ContextVar[list[Exchange]] = ContextVar("exchanges")


class GeminiModel(http.HttpModel):
    def __init__(self, settings: ModelSettings, base_url: str, key: Key) -> None:
        self.endpoint = base_url
        self._settings = settings
        self._name = settings.name.removeprefix("gemini/")
        self._key = key
        self._headers = settings.header_values()
        self._config = _config(settings, self._name)

    async def open(self) -> None:
        self._session = http.session(URL(self.endpoint), middlewares=(_record,))
        options = types.HttpOptions(
            base_url=self.endpoint,
            api_version="v1beta",
            headers=self._headers,
            aiohttp_client=self._session,
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        key = self._key.value or PLACEHOLDER
        self._client = genai.Client(api_key=key, vertexai=False, http_options=options)

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        return gemini_request.forms(request)

    async def send(self, request: Request) -> Exchange:
        exchanges: list[Exchange] = []
        _exchanges.set(exchanges)
        changes = {
            "system_instruction": request.system or None,
            "tools": _tools(request.tools),
            "max_output_tokens": self._settings.reply_limit(request.max_tokens),
        }
        try:
            await self._client.aio.models.generate_content(
                model=self._name,
                contents=gemini_request.contents(request, _content),
                config=self._config.model_copy(update=changes),
            )
        except aiohttp.ClientError as error:
            raise http.connection_failure(error) from None
        except Exception as error:
            # If a response came, its status and body say more than the SDK's exception.
            if not exchanges:
                raise ProviderError("rejected", f"google-genai refused the request: {error}") from None
        return with_own_names(self._key.check(exchanges[-1]), request.tools)


def _config(settings: ModelSettings, name: str) -> types.GenerateContentConfig:
    config: dict[str, Any] = {
        "temperature": settings.temperature,
        "automatic_function_calling": {"disable": True},
        "automatic_continuation": False,
        # abrun parses the recorded response itself. The SDK's parser would warn about unknown fields.
        "should_return_http_response": True,
    }
    if settings.reasoning_effort:
        config["thinking_config"] = _thinking(settings.reasoning_effort.lower(), name)
    try:
        return types.GenerateContentConfig.model_validate(config | settings.params)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(
            f"{name} can't take the parameter '{'.'.join(map(str, problem['loc']))}': {problem['msg']}. "
            "Parameters are the fields of google-genai's GenerateContentConfig."
        ) from None


def _thinking(effort: str, name: str) -> dict[str, Any]:
    """Gemini 2.5 takes a number of tokens, and later models a level."""
    choices: dict[str, dict[str, Any]]
    if name.startswith("gemini-2"):
        choices = {level: {"thinking_budget": n} for level, n in ({"none": 0} | THINKING_BUDGETS).items()}
    else:
        choices = {level: {"thinking_level": level.upper()} for level in ("minimal", "low", "medium", "high")}
    if effort not in choices:
        raise UsageError(f"{name} has no reasoning effort '{effort}'. Choose from: {', '.join(choices)}.")
    return choices[effort]


@lru_cache(maxsize=64)
def _tools(tools: Toolbox) -> list[types.Tool] | None:
    declarations = [
        types.FunctionDeclaration(
            name=tool["name"], description=tool["description"], parameters_json_schema=tool["parameters"]
        )
        for tool in (listed["function"] for listed in tool_list(tools))
    ]
    return [types.Tool(function_declarations=declarations)] if declarations else None


def _content(role: str, parts: list[Json]) -> types.Content:
    """A Content without the fields that the SDK doesn't know, since it rejects them and a reply may hold some."""
    known = [{key: value for key, value in part.items() if key in _PART_FIELDS} for part in parts]
    return types.Content.model_validate({"role": role, "parts": known})


async def _record(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    exchanges = _exchanges.get()
    if exchanges:
        raise ProviderError("model", "A redirect is not followed, since the key would go with it.")
    response = await send(request)
    exchanges.append(await http.exchange("gemini", request.body.decode() if request.body else "", response))
    return response
