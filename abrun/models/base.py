"""What the loop and a model route say to each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from abrun.core.messages import Request
from abrun.tools.toolbox import Toolbox

ReplyFormat = Literal["openai", "gemini", "local", "translated"]


@dataclass(frozen=True, slots=True)
class Exchange:
    """One HTTP request and its response, as a cassette stores them."""

    wire: ReplyFormat
    uri: str
    request_body: str
    status: int
    response_body: str
    headers: dict[str, str] = field(default_factory=dict)
    """Of the response, in lower case."""
    translation: dict[str, Any] | None = None
    """What to read in the response's place: another format as a chat completion, or tools by their own names."""


class Model(ABC):
    """A route makes one attempt and reports it. Retries, recording and parsing are done elsewhere."""

    endpoint: str
    """Where requests go, fit to publish."""
    concurrency: int = 8
    """The number of trials to run at once, unless the user says otherwise."""

    def fit(self, system: str, prompt: str, tools: Toolbox) -> None:  # noqa: B027
        """Told of each task before `open`. Either of the two may refuse one that the context can't hold."""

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
