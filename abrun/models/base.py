"""What the loop and a model route say to each other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from abrun.episode import Finish, Turn, Usage
from abrun.models.prices import Price
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox

Wire = Literal["openai", "gemini", "local", "translated"]


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    """The environment variable that holds the key, where it is not the provider's usual one."""
    price: Price | None = None
    temperature: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, gt=0)


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    prompt: str
    tools: Toolbox
    turns: Sequence[Turn]
    echoes: Sequence[Any]
    """For each turn, its reply's `echo`."""
    transcript: str
    """The SHA of the messages so far."""
    seed: int
    """For a route that samples by itself. It differs by trial and turn."""
    encoded: list[Any] = field(default_factory=list)
    """The same list all episode long, in which a route may keep the turns that it has already encoded."""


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


@dataclass(slots=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    finish: Finish = "stop"
    usage: Usage | None = None
    served_model: str = ""
    signed: bool = False
    """The turn carries a provider's signature, so it must go back unedited."""
    echo: Any = None
    """What the route must send back with this turn, in the provider's own form."""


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

    @abstractmethod
    async def send(self, request: Request) -> Exchange:
        """Any HTTP response is an Exchange. No response at all raises ProviderError."""
