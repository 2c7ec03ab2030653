"""Gemini, through google-genai."""

import warnings
from contextvars import ContextVar
from functools import lru_cache
from itertools import chain
from typing import Any

import aiohttp
from google import genai
from google.genai import types
from yarl import URL

from abrun.core.messages import Request
from abrun.models import http
from abrun.models.base import Exchange, Model, ModelSettings
from abrun.models.failures import ProviderError
from abrun.tools.toolbox import Toolbox
from abrun.wires.gemini import request as gemini_request

_PART_FIELDS = {field.alias for field in types.Part.model_fields.values()}
_heard: ContextVar[list[Exchange]] = ContextVar("heard")
# A finish reason that the SDK doesn't know yet is a named outcome here, not a warning.
warnings.filterwarnings("ignore", message=".* is not a valid .*", module="google.genai")


class GeminiModel(Model):
    def __init__(self, settings: ModelSettings, base_url: str, key: str) -> None:
        self.endpoint = base_url
        self._settings = settings
        self._key = key
        self._session: aiohttp.ClientSession | None = None
        self._config = lru_cache(maxsize=64)(self._make_config)

    async def open(self) -> None:
        self._session = http.session(URL(self.endpoint), middlewares=(_listen,))
        options = types.HttpOptions(
            base_url=self.endpoint,
            api_version="v1beta",
            aiohttp_client=self._session,
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        self._client = genai.Client(api_key=self._key, vertexai=False, http_options=options)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def send(self, request: Request) -> Exchange:
        heard: list[Exchange] = []
        _heard.set(heard)
        try:
            await self._client.aio.models.generate_content(
                model=self._settings.name.removeprefix("gemini/"),
                contents=_contents(request),
                config=self._config(request.system, request.tools),
            )
        except aiohttp.ClientError as error:
            raise http.connection_failure(error) from None
        except Exception as error:
            # With a response in hand, its status and body say more than the SDK's exception.
            if not heard:
                raise ProviderError("rejected", f"google-genai refused the request: {error}") from None
        return heard[-1]

    def _make_config(self, system: str, tools: Toolbox) -> types.GenerateContentConfig:
        declarations = [
            types.FunctionDeclaration(
                name=spec.name, description=spec.description, parameters_json_schema=spec.parameters
            )
            for spec in tools
        ]
        return types.GenerateContentConfig(
            system_instruction=system or None,
            tools=[types.Tool(function_declarations=declarations)],
            temperature=self._settings.temperature,
            max_output_tokens=self._settings.max_tokens,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
        )


def _contents(request: Request) -> list[types.Content]:
    done = len(request.encoded)
    for turn, echo in zip(request.turns[done:], request.echoes[done:], strict=True):
        request.encoded.append([_content(content) for content in gemini_request.turn_contents(turn, echo)])
    return [types.Content(role="user", parts=[types.Part(text=request.prompt)]), *chain(*request.encoded)]


def _content(content: dict[str, Any]) -> types.Content:
    """The SDK refuses fields that are newer than it is, and a reply may hold some."""
    parts = [{key: value for key, value in part.items() if key in _PART_FIELDS} for part in content["parts"]]
    return types.Content.model_validate({"role": content["role"], "parts": parts})


async def _listen(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    response = await send(request)
    sent = request.body.decode() if request.body else ""
    received = (await response.read()).decode(errors="replace")
    headers = {name.lower(): value for name, value in response.headers.items()}
    _heard.get().append(Exchange("gemini", str(request.url), sent, response.status, received, headers))
    return response
