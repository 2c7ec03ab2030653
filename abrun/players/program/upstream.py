"""The program's provider: where it is, what a request to it says, and what must not be recorded."""

import json
import os
import re

from aiohttp import web

from abrun.errors import UsageError
from abrun.guard.routes import CHAT, MESSAGES, RESPONSES, Address
from abrun.models.base import ModelSettings
from abrun.models.routes import is_local
from abrun.record.secrets import Redactor
from abrun.settings import PROGRAMS_MODEL
from abrun.wires.base import Said, Wire
from abrun.wires.document import Json

# What a client makes up for each run, and the model never reads.
_LABELS = ("user", "metadata", "prompt_cache_key", "safety_identifier")
_CREDENTIAL = re.compile(r"authorization|key|token|secret|cookie", re.IGNORECASE)


class Upstream:
    def __init__(self, settings: ModelSettings) -> None:
        if is_local(settings.name):
            raise UsageError(
                "The local model speaks only abrun's own loop. Give --agent a provider, or a --base-url."
            )
        if settings.api_key_env and not os.environ.get(settings.api_key_env):
            raise UsageError(f"The variable that api_key_env names for {settings.name} is not set.")
        self.settings = settings
        self._openai = self._address("OPENAI_BASE_URL", "OPENAI_API_BASE", "https://api.openai.com/v1")
        self._anthropic = self._address(
            "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "https://api.anthropic.com"
        )

    def address(self, request: web.BaseRequest) -> Address:
        anthropic = "anthropic-version" in request.headers or "/messages" in request.path
        return self._anthropic if anthropic else self._openai

    def keys(self) -> dict[str, str]:
        """For the program's environment. The SDKs want a key even for a server that needs none."""
        names = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
        if self.settings.api_key_env:
            return dict.fromkeys(names, os.environ[self.settings.api_key_env])
        return {name: "EMPTY" for name in names if self.settings.base_url and not os.environ.get(name)}

    def override(self, wire: Wire, request: Json) -> bool:
        """Put the experiment's own settings in a request, and say whether there were any."""
        settings = self.settings
        limit = {CHAT: "max_tokens", RESPONSES: "max_output_tokens", MESSAGES: "max_tokens"}[wire]
        if "max_completion_tokens" in request:
            limit = "max_completion_tokens"
        name = re.sub(r"^(openai|anthropic|gemini)/", "", settings.name)
        values = {
            "model": None if settings.name == PROGRAMS_MODEL else name,
            "temperature": settings.temperature,
            limit: settings.max_tokens,
        }
        changes = {key: value for key, value in values.items() if value not in (None, request.get(key))}
        request |= changes
        return bool(changes)

    def _address(self, variable: str, older: str, usual: str) -> Address:
        return Address(self.settings.base_url or os.environ.get(variable) or os.environ.get(older) or usual)


def what_it_says(wire: Wire, request: Json) -> str:
    """Equal for requests that differ only in what the model doesn't read, or in their calls' ids."""
    text = json.dumps({key: value for key, value in request.items() if key not in _LABELS}, sort_keys=True)
    calls = (
        call for entry in wire.history(request).entries if isinstance(entry, Said) for call in entry.calls
    )
    numbers = {json.dumps(call.id): str(number) for number, call in enumerate(calls)}
    text = re.sub(
        r'("(?:id|call_id|tool_call_id|tool_use_id)": )("[^"]*")',
        lambda found: f"{found[1]}<call {numbers[found[2]]}>" if found[2] in numbers else found[0],
        text,
    )
    return f"{wire.name}\n{text}"


def learn_keys(redactor: Redactor, request: web.BaseRequest) -> None:
    """A program may send a key that is in no variable."""
    for name, value in (*request.headers.items(), *request.query.items()):
        if _CREDENTIAL.search(name) and "idempotency" not in name.lower():
            redactor.add(value.strip().rpartition(" ")[2])
