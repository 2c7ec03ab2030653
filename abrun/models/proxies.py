"""The user's own HTTP proxy. It is apart from `http.py`, whose aiohttp is slow to import."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL

from abrun.models.prices import LOOPBACK


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment sets for `url`. aiohttp's `trust_env` is slow, and sends `.netrc` passwords."""
    direct = url.host in LOOPBACK or proxy_bypass(url.host or "")
    return None if direct else getproxies().get(url.scheme)
