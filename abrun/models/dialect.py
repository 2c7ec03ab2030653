"""What one OpenAI-compatible server takes in a chat request, as far as its refusals have shown."""

import re
from collections.abc import Collection

from abrun.models.base import Exchange
from abrun.models.failures import ProviderError
from abrun.wires.chat.codec import NEWER_LIMIT
from abrun.wires.document import Json

_TAKES_NEWER_LIMIT = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_WANTS_NEWER_LIMIT = re.compile(f"use .?{NEWER_LIMIT}", re.IGNORECASE)
_ABOUT_USAGE = re.compile("stream_options|include_usage")


class Dialect:
    def __init__(self, model: str = "") -> None:
        """A model's name is only a first guess, since a deployment may be called anything."""
        self.limit = NEWER_LIMIT if _TAKES_NEWER_LIMIT.match(model) else "max_tokens"
        """The key of the reply limit."""
        self.reports_usage = True
        """Whether a stream may be asked for its token counts."""

    def word(self, request: Json, own: Json) -> bool:
        """Adapt what abrun adds to a program's `own` request to this server. Return whether `request` changed."""
        renames = self.limit != "max_tokens" and request.get("max_tokens") and not own.get("max_tokens")
        if renames:
            request[self.limit] = request.pop("max_tokens")
        if asks := self.reports_usage and streams_without_usage(request):
            request["stream_options"] = (request.get("stream_options") or {}) | {"include_usage": True}
        return bool(renames or asks)

    def learn(self, exchange: Exchange, added: Collection[str]) -> None:
        """Raise ProviderError, so that the request is sent again, if the server refused a key that abrun `added`."""
        if exchange.status not in (400, 422):
            return
        if "max_tokens" in added and _WANTS_NEWER_LIMIT.search(exchange.response_body):
            self.limit = NEWER_LIMIT
            raise ProviderError("reworded", f"The server takes a limit only as {NEWER_LIMIT}.")
        if "include_usage" in added and _ABOUT_USAGE.search(exchange.response_body):
            self.reports_usage = False
            raise ProviderError("reworded", "The server can't be asked for a stream's token counts.")


def streams_without_usage(request: Json) -> bool:
    return bool(request.get("stream")) and not (request.get("stream_options") or {}).get("include_usage")
