"""Picks the route for a model's name. A route is imported only when it is picked, since the SDKs load slowly."""

from urllib.parse import urlsplit

from abrun.errors import UsageError
from abrun.models.base import Model
from abrun.models.keys import PROVIDERS, key_for
from abrun.models.settings import ModelSettings, is_local


def route(settings: ModelSettings) -> Model:
    """The route for these settings. It sends nothing, but raises UsageError for a model that lacks its key."""
    name, base_url = settings.name, settings.base_url
    if is_local(name):
        if base_url:
            raise UsageError("The local model has its own server. With --base-url, use --model openai/NAME.")
        from abrun.models.local.model import LocalModel

        return LocalModel(settings)
    if name.startswith(("gemini-", "gemini/")):
        key = key_for(settings, PROVIDERS["gemini"])
        if not (key.value or key.advice):
            raise UsageError(
                f"{name} needs a key. Set GEMINI_API_KEY, or use --model local, which needs none."
            )
        from abrun.models.gemini import GeminiModel

        url = base_url or checked_url(PROVIDERS["gemini"].server or "")
        return GeminiModel(settings, url.rstrip("/").removesuffix("/v1beta"), key)
    if name.startswith("openai/") and base_url:
        from abrun.models.compatible import CompatibleModel

        return CompatibleModel(settings, base_url, key_for(settings, PROVIDERS["openai"]))
    from abrun.models.any_provider import AnyProviderModel

    return AnyProviderModel(settings)


def checked_url(url: str) -> str:
    """Return `url` if it is a base URL with no password or query. It is recorded, so it must hold no secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if "@" in url or "?" in url:
        advice = "--param api_version=VERSION" if "api-version=" in url else "--api-key-env"
        raise UsageError(f"A base URL is recorded, so it can't hold a password or a query. Use {advice}.")
    if not valid:
        raise UsageError(f"'{url}' is not a base URL. It should look like http://localhost:8000/v1.")
    return url
