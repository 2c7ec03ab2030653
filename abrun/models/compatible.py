"""Any OpenAI-compatible server, straight over aiohttp."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import aiohttp
import orjson
from pydantic_core import to_json
from yarl import URL

from abrun.core.messages import Request
from abrun.models import http
from abrun.models.base import Exchange, Model, ModelSettings
from abrun.models.failures import ProviderError
from abrun.models.keys import Key
from abrun.models.replies import with_own_names
from abrun.tools.toolbox import Toolbox
from abrun.wires.chat import request as chat_request

# OpenAI's reasoning models refuse `max_tokens`, and servers such as Ollama ignore its successor.
_NEWER_LIMIT = "max_completion_tokens"
_TAKES_NEWER_LIMIT = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_WANTS_NEWER_LIMIT = re.compile(f"use .?{_NEWER_LIMIT}", re.IGNORECASE)


class CompatibleModel(Model):
    def __init__(self, settings: ModelSettings, base_url: str, key: Key | None) -> None:
        self.endpoint = base_url
        self._settings = settings
        self._key = key or Key(None)
        self._url = URL(base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._headers = {"content-type": "application/json"}
        if self._key.value:
            self._headers["authorization"] = f"Bearer {self._key.value}"
        self._headers |= settings.header_values()
        name = settings.name.removeprefix("openai/")
        self._fixed = {"model": name, **chat_parameters(settings)}
        self._limit = _NEWER_LIMIT if _TAKES_NEWER_LIMIT.match(name) else "max_tokens"
        self._session: aiohttp.ClientSession | None = None

    async def open(self) -> None:
        self._session = http.session(self._url, headers=self._headers)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        return chat_request.forms(request)

    async def send(self, request: Request) -> Exchange:
        assert self._session
        body = chat_body(request, self._fixed)
        if limit := self._settings.reply_limit(request.max_tokens):
            body[self._limit] = limit
        exchange = await http.post(self._session, self._url, orjson.dumps(body))
        if (
            exchange.status == 400
            and "max_tokens" in body
            and _WANTS_NEWER_LIMIT.search(exchange.response_body)
        ):
            self._limit = _NEWER_LIMIT
            raise ProviderError("transient", f"The server takes a limit only as {_NEWER_LIMIT}.")
        return with_own_names(self._key.check(exchange), request.tools)


def chat_parameters(settings: ModelSettings) -> dict[str, Any]:
    return (
        settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True) | settings.params
    )


def chat_body(request: Request, fixed: dict[str, Any]) -> dict[str, Any]:
    """For orjson. The conversation comes last, so that a request begins with the one before it."""
    return {**fixed, **_encoded_tools(request.tools), "messages": chat_request.messages(request, _encoded)}


@lru_cache(maxsize=64)
def _encoded_tools(tools: Toolbox) -> dict[str, orjson.Fragment]:
    listed = chat_request.tool_list(tools)
    return {"tools": orjson.Fragment(to_json(listed))} if listed else {}  # OpenAI refuses an empty list.


def _encoded(message: chat_request.Message) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(message))
