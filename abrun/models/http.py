"""The HTTP client of the routes that use aiohttp."""

from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from abrun.models.failures import ProviderError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def session(url: URL, **options: Any) -> aiohttp.ClientSession:
    """For requests to one server, with no limit of its own on their number or their time."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        proxy=proxy_for(url),
        **options,
    )


def proxy_for(url: URL) -> str | None:
    """Looked up once. aiohttp's `trust_env` would do it for every request, and send `.netrc` passwords too."""
    direct = url.host in _LOOPBACK or proxy_bypass(url.host or "")
    return None if direct else getproxies().get(url.scheme)


def connection_failure(error: aiohttp.ClientError) -> ProviderError:
    if isinstance(error, aiohttp.ClientConnectorError):
        return ProviderError("unreachable", f"Can't connect to {error.host}:{error.port}: {error.os_error}.")
    return ProviderError("transient", f"The connection failed: {type(error).__name__}.")
