"""The route to any OpenAI-compatible server, straight over aiohttp."""

from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from abrun.core.messages import Request
from abrun.models import http
from abrun.models.base import Exchange
from abrun.models.dialect import Dialect
from abrun.models.keys import Key
from abrun.models.replies import with_own_names
from abrun.models.settings import ModelSettings
from abrun.wires.chat import request as chat_request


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
        self._dialect = Dialect(name)

    async def open(self) -> None:
        self._session = http.session(self._url, headers=self._headers)

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        return chat_request.forms(request)

    async def send(self, request: Request) -> Exchange:
        assert self._session
        limit = self._settings.reply_limit(request.max_tokens)
        added = {self._dialect.limit: limit} if limit else {}
        body = chat_request.encoded_pieces(request, self._fixed, added)
        exchange = await http.post(self._session, self._url, *body)
        self._dialect.learn(exchange, added)
        return with_own_names(self._key.check(exchange), request.tools)


def chat_parameters(settings: ModelSettings) -> dict[str, Any]:
    """The user's model settings as fields of a chat request, without the reply limit."""
    return (
        settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True) | settings.params
    )
