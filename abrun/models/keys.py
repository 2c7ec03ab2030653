"""Decides which API key a server may be sent, so that a provider's key never goes to another server."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from abrun.errors import UsageError
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, failure_in
from abrun.models.settings import ModelSettings

PLACEHOLDER = "EMPTY"
"""A dummy key, for an SDK that requires one or would look for one by itself."""


@dataclass(frozen=True)
class Provider:
    """A provider: the variables that hold its key, its usual URL, and the variables that override that URL."""

    variables: tuple[str, ...]
    url: str | None
    url_variables: tuple[str, ...]

    @property
    def stand_in(self) -> str | None:
        """The URL that a variable such as OPENAI_BASE_URL gives in place of the usual one."""
        return next(filter(None, map(os.environ.get, self.url_variables)), None)

    @property
    def server(self) -> str | None:
        """Where requests go when the user gives no base URL."""
        return self.stand_in or self.url

    def owns(self, url: str) -> bool:
        """Whether this provider's key may be sent to `url`."""
        servers = [self.url, *map(os.environ.get, self.url_variables)]
        return _origin(url) in {_origin(home) for home in servers if home}


PROVIDERS = {
    "openai": Provider(
        ("OPENAI_API_KEY",), "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")
    ),
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "https://api.anthropic.com",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    ),
    "gemini": Provider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
    ),
}


@dataclass(frozen=True)
class Key:
    value: str | None
    advice: str = ""
    """Set if the provider's key was withheld from this server. It is shown if the server then asks for a key."""

    def check(self, exchange: Exchange) -> Exchange:
        """Return `exchange`, unless it asks for the key that was withheld. Then raise ProviderError with `advice`."""
        if self.advice and (error := failure_in(exchange)) and error.kind == "key":
            raise ProviderError("key", f"{error} {self.advice}", status=error.status)
        return exchange


def key_for(settings: ModelSettings, issuer: Provider) -> Key:
    """The key that the user named, or else the issuer's usual one, which goes only to the issuer's server."""
    if settings.api_key_env:
        if key := _read(settings.api_key_env):
            return Key(key)
        raise UsageError(f"The variable that api_key_env names for {settings.name} is not set.")
    if not settings.base_url or issuer.owns(settings.base_url):
        return Key(next(filter(None, map(_read, issuer.variables)), None))
    variable = next(filter(os.environ.get, issuer.variables), issuer.variables[0])
    return Key(
        None,
        f"abrun sent no key: {variable} goes only to its own provider, or to the server in "
        f"{issuer.url_variables[0]}. Name this server's key with --api-key-env, as in --api-key-env {variable}.",
    )


def _read(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no key has. Set it again.")
    return key


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url.strip().lower())
    server = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
    # OpenAI's regional hosts count as its own.
    return parts.scheme, "api.openai.com" if server.endswith(".api.openai.com") else server
