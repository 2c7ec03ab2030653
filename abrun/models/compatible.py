"""The route to any OpenAI-compatible server, straight over aiohttp."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from abrun.core.messages import Request
from abrun.models import http
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError
from abrun.models.keys import Key
from abrun.models.replies import with_own_names
from abrun.models.settings import ModelSettings
from abrun.wires.chat import request as chat_request
from abrun.wires.chat.codec import NEWER_LIMIT

_TAKES_NEWER_LIMIT = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_WANTS_NEWER_LIMIT = re.compile(f"use .?{NEWER_LIMIT}", re.IGNORECASE)


class CompatibleModel(http.HttpModel):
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
        self._limit = NEWER_LIMIT if _TAKES_NEWER_LIMIT.match(name) else "max_tokens"

    async def open(self) -> None:
        self._session = http.session(self._url, headers=self._headers)

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        return chat_request.forms(request)

    async def send(self, request: Request) -> Exchange:
        assert self._session
        name, limit = self._limit, self._settings.reply_limit(request.max_tokens)
        body = chat_request.encoded_pieces(request, self._fixed, {name: limit} if limit else {})
        exchange = await http.post(self._session, self._url, *body)
        if (
            exchange.status == 400
            and name != NEWER_LIMIT
            and _WANTS_NEWER_LIMIT.search(exchange.response_body)
        ):
            self._limit = NEWER_LIMIT
            raise ProviderError("transient", f"The server takes a limit only as {NEWER_LIMIT}.")
        return with_own_names(self._key.check(exchange), request.tools)


def chat_parameters(settings: ModelSettings) -> dict[str, Any]:
    """The user's model settings as fields of a chat request, without the reply limit."""
    return (
        settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True) | settings.params
    )
