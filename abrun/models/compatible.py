"""Any OpenAI-compatible server, straight over aiohttp."""

from functools import lru_cache
from typing import Any

import aiohttp
import orjson
from pydantic_core import to_json
from yarl import URL

from abrun.core.messages import Request
from abrun.models import http
from abrun.models.base import Exchange, Model, ModelSettings, Wire
from abrun.models.failures import ProviderError
from abrun.tools.toolbox import Toolbox
from abrun.wires.chat import request as chat_request


class CompatibleModel(Model):
    wire: Wire = "openai"

    def __init__(self, settings: ModelSettings, base_url: str, key: str | None) -> None:
        self.settings = settings
        self.endpoint = base_url
        self._url = URL(base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {key}"} if key else {}
        )
        self._objects_only = False
        self._session: aiohttp.ClientSession | None = None

    async def open(self) -> None:
        self._session = http.session(self._url, headers=self._headers)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def body(self, request: Request) -> dict[str, Any]:
        return {
            "model": self.settings.name.removeprefix("openai/"),
            "messages": chat_request.messages(request, objects_only=self._objects_only),
            "tools": _encoded_tools(request.tools),
            **self.settings.model_dump(include={"temperature", "max_tokens"}, exclude_none=True),
        }

    async def send(self, request: Request) -> Exchange:
        assert self._session
        body, as_it_was = orjson.dumps(self.body(request)), not self._objects_only
        try:
            async with self._session.post(self._url, data=body, allow_redirects=False) as response:
                text = (await response.read()).decode(errors="replace")
        except aiohttp.ClientError as error:
            raise http.connection_failure(error) from None
        if response.status in (400, 422, 500) and as_it_was and _holds_broken_arguments(request):
            self._objects_only = True  # As vLLM, Ollama and llama.cpp need.
            raise ProviderError("transient", "The server refused a history with broken arguments.", delay=0)
        headers = {name.lower(): value for name, value in response.headers.items()}
        return Exchange(self.wire, str(self._url), body.decode(), response.status, text, headers)


def _holds_broken_arguments(request: Request) -> bool:
    calls = (step.call for turn in request.turns for step in turn.steps)
    return any(not call.args and call.arguments.strip() != "{}" for call in calls)


@lru_cache(maxsize=64)
def _encoded_tools(tools: Toolbox) -> orjson.Fragment:
    return orjson.Fragment(to_json(chat_request.tool_list(tools)))
