"""A model's name picks its route. Each route is imported only when it is picked."""

import os
from urllib.parse import urlsplit

from abrun.errors import UsageError
from abrun.models.base import Model, ModelSettings

_GEMINI_URL = "https://generativelanguage.googleapis.com"


def is_local(name: str) -> bool:
    return name == "local" or name.startswith("local/")


def route(settings: ModelSettings) -> Model:
    """Sends nothing, but refuses a model that could not work, such as one without its key."""
    name, base_url = settings.name, settings.base_url
    if is_local(name):
        if base_url:
            raise UsageError("The local model has its own server. With --base-url, use --model openai/NAME.")
        from abrun.models.local.model import LocalModel

        return LocalModel(settings)
    if name.startswith(("gemini-", "gemini/")):
        key = _key(settings, "GOOGLE_API_KEY", "GEMINI_API_KEY")
        if not key:
            raise UsageError(
                f"{name} needs a key. Set GEMINI_API_KEY, or use --model local, which needs none."
            )
        from abrun.models.gemini import GeminiModel

        url = base_url or checked_url(os.environ.get("GOOGLE_GEMINI_BASE_URL") or _GEMINI_URL)
        return GeminiModel(settings, url.rstrip("/").removesuffix("/v1beta"), key)
    if name.startswith("openai/") and base_url:
        from abrun.models.compatible import CompatibleModel

        return CompatibleModel(settings, base_url, _key(settings, "OPENAI_API_KEY"))
    from abrun.models.any_provider import AnyProviderModel

    return AnyProviderModel(settings, _key(settings))


def checked_url(url: str) -> str:
    """A base URL goes into the record, so it must hold no secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if "@" in url or "?" in url:
        raise UsageError("A base URL is recorded, so it can't hold a password or a query. Use --api-key-env.")
    if not valid:
        raise UsageError(f"'{url}' is not a base URL. It should look like http://localhost:8000/v1.")
    return url


def _key(settings: ModelSettings, *usual: str) -> str | None:
    for variable in [settings.api_key_env] if settings.api_key_env else usual:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds characters that no key has. Set it again.")
            return key
    if settings.api_key_env:
        raise UsageError(f"The variable that api_key_env names for {settings.name} is not set.")
    return None
