"""What the loop and a model route say to each other."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from abrun.core.messages import Request
from abrun.errors import UsageError
from abrun.models.prices import Price

Wire = Literal["openai", "gemini", "local", "translated"]
WITHHELD = "<not stored>"
_REFERENCE = re.compile(r"(?P<scheme>(?i:Bearer|Basic|Token) )?\$\{?(?P<name>[A-Za-z_]\w*)\}?")


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    """The environment variable that holds the key, where it is not the provider's usual one."""
    price: Price | None = None
    temperature: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, gt=0)
    reasoning_effort: str | None = Field(None, min_length=1)
    """The provider's own word for how hard to think, such as `low` or `high`."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Other request parameters, by the provider's names."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Added to each request. `$NAME` or `Bearer $NAME` reads a variable. No other value is ever stored."""

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    @field_serializer("headers", when_used="json")
    def _without_secrets(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: value if _REFERENCE.fullmatch(value) else WITHHELD for name, value in headers.items()}

    def header_values(self) -> dict[str, str]:
        """The headers as they are sent, with their variables read."""
        return {name.lower(): _header_value(name, value) for name, value in self.headers.items()}


def _header_value(name: str, value: str) -> str:
    if value == WITHHELD:
        raise UsageError(
            f"The value of the header {name} was not stored, since it may be a secret. "
            f"To be able to resume a run, name a variable in its place: '{name}: $VARIABLE'."
        )
    if found := _REFERENCE.fullmatch(value):
        if not (secret := os.environ.get(found["name"], "").strip()):
            raise UsageError(f"The header {name} reads the variable {found['name']}, which is not set.")
        value = (found["scheme"] or "") + secret
    if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
        raise UsageError(f"The header {name!r} holds characters that HTTP doesn't allow.")
    return value.strip()


@dataclass(frozen=True, slots=True)
class Exchange:
    """One HTTP request and its response, as a cassette stores them."""

    wire: Wire
    uri: str
    request_body: str
    status: int
    response_body: str
    headers: dict[str, str] = field(default_factory=dict)
    """Of the response, in lower case."""
    translation: dict[str, Any] | None = None
    """On the `translated` wire, the response as an OpenAI chat completion."""


class Model(ABC):
    """A route makes one attempt and reports it. Retries, recording and parsing are done elsewhere."""

    endpoint: str
    """Where requests go, fit to publish."""
    concurrency: int = 8
    """The number of trials to run at once, unless the user says otherwise."""

    async def open(self) -> None:  # noqa: B027
        """Get ready for the first request."""

    async def close(self) -> None:  # noqa: B027
        """Release whatever `open` took, even if it failed half-way."""

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        """What in this history a provider may refuse, each with the ways to write it, the most faithful first."""
        return {}

    @abstractmethod
    async def send(self, request: Request) -> Exchange:
        """Any HTTP response is an Exchange. No response at all raises ProviderError."""
