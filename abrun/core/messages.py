"""What the loop and a model say to each other, in no provider's format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from abrun.core.episode import Finish, Turn, Usage
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox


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
    user: str | None = None
    """A user's message that came after the last turn."""
    max_tokens: int | None = None
    """The longest reply that the budget can pay for, where that is below the model's own setting."""
    forms: Mapping[str, str] = field(default_factory=dict)
    """For each of `Model.forms`' questions, the form in which to write the history."""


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
