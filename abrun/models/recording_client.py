"""The HTTP client that litellm is given, so that what it sends and receives can be recorded."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import httpx
import orjson

from abrun.models.base import Exchange
from abrun.models.failures import ProviderError

_current: ContextVar["Attempt"] = ContextVar("attempt")


@dataclass
class Attempt:
    """Within its `with` block, the client sends one request, and leaves the outcome here."""

    failed_calls: set[str]
    """The ids of calls whose results get Anthropic's `is_error`, which litellm has no way to set."""
    exchange: Exchange | None = None
    failure: Exception | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


class RecordingClient(httpx.AsyncClient):
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        attempt = _current.get()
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
