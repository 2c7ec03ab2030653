"""The HTTP client of the routes that use aiohttp."""

from collections.abc import AsyncIterator, Iterable
from itertools import groupby
from typing import Any

import aiohttp
from yarl import URL

from abrun.models.base import Exchange, Model, ReplyFormat
from abrun.models.failures import ProviderError
from abrun.models.proxies import proxy_for

_READ_HEADERS = ("content-type", "retry-after")
_SLICE = 2**18


class HttpModel(Model):
    """A route whose `open` makes an aiohttp session."""

    _session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def session(url: URL, **options: Any) -> aiohttp.ClientSession:
    """A session for one server, with no limit on the number of requests or on their time."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        proxy=proxy_for(url),
        **options,
    )


async def post(session: aiohttp.ClientSession, url: URL, *pieces: bytes) -> Exchange:
    """Send `pieces` as one body. A redirect is not followed, since the key and the user's headers would go with it."""
    size = sum(map(len, pieces))
    data, headers = (
        (b"".join(pieces), None) if size <= _SLICE else (_slices(pieces), {"content-length": str(size)})
    )
    try:
        async with session.post(url, data=data, headers=headers, allow_redirects=False) as response:
            return await exchange("openai", b"".join(pieces).decode(), response)
    except aiohttp.ClientError as error:
        raise connection_failure(error) from None


async def _slices(pieces: Iterable[bytes]) -> AsyncIterator[memoryview]:
    """A long body in slices. Sent whole, it would be copied to join its headers, and held twice until the reply."""
    for long, run in groupby(pieces, lambda piece: len(piece) > _SLICE):
        for piece in run if long else [b"".join(run)]:
            for at in range(0, len(piece), _SLICE):
                yield memoryview(piece)[at : at + _SLICE]


async def exchange(wire: ReplyFormat, sent: str, response: aiohttp.ClientResponse) -> Exchange:
    received = (await response.read()).decode(errors="replace")
    headers = {name: value for name in _READ_HEADERS if (value := response.headers.get(name))}
    return Exchange(wire, str(response.url), sent, response.status, received, headers)


def connection_failure(error: aiohttp.ClientError) -> ProviderError:
    if isinstance(error, aiohttp.ClientConnectorError):
        return ProviderError("unreachable", f"Can't connect to {error.host}:{error.port}: {error.os_error}.")
    return ProviderError("transient", f"The connection failed: {type(error).__name__}.")
