"""The interface of a route: the code that sends a request to one kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from abrun.core.messages import Request
from abrun.tools.toolbox import Toolbox

ReplyFormat = Literal["openai", "gemini", "translated"]


@dataclass(frozen=True, slots=True)
class Exchange:
    """One HTTP request and its response, as a cassette stores them."""

    wire: ReplyFormat
    uri: str
    request_body: str
    status: int
    response_body: str
    headers: dict[str, str] = field(default_factory=dict)
    """The response's headers, with names in lower case."""
    translation: dict[str, Any] | None = None
    """A body to parse in place of `response_body`: converted to a chat completion, or with tool names restored."""


class Model(ABC):
    """A route to a model. `send` makes one attempt. Retries, recording and parsing are done elsewhere."""

    endpoint: str
    """Where requests go. It is published in reports, so it must hold no secret."""
    concurrency: int = 8
    """The number of trials to run at once, unless the user says otherwise."""

    def fit(self, system: str, prompt: str, tools: Toolbox) -> None:  # noqa: B027
        """Called for each task before `open`. Either may raise UsageError if a task is too long for the model."""

    async def open(self) -> None:  # noqa: B027
        """Get ready for the first request."""

    async def close(self) -> None:  # noqa: B027
        """Release whatever `open` took, even if it failed half-way."""

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        """What a provider may reject in this history, each with the ways to write it, the most faithful first."""
        return {}

    @abstractmethod
    async def send(self, request: Request) -> Exchange:
        """Return the exchange, whatever its HTTP status. Raise ProviderError if no response came."""
