"""What the loop and a model say to each other, in no provider's format."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from abrun.core.episode import Finish, Turn, Usage
from abrun.tools.calls import Call
from abrun.tools.toolbox import Toolbox

Piece = TypeVar("Piece")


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
    """The seed for a model that samples on this machine. It differs by trial and turn."""
    encoded: list[Any] = field(default_factory=list)
    """The same list all episode long, in which `each_turn` keeps its work."""
    user: str | None = None
    """A user's message that came after the last turn."""
    max_tokens: int | None = None
    """The longest reply that the budget can pay for, where that is below the model's own setting."""
    forms: Mapping[str, str] = field(default_factory=dict)
    """How to write each part of the history that a provider may refuse. See `Model.forms`."""

    def each_turn(self, job: Hashable, work: Callable[[Turn, Any], Piece]) -> list[Piece]:
        """`work` of each turn and its echo. Under one `job`, it is done once for a turn in all the episode."""
        if not self.encoded:
            self.encoded.append({})
        done: list[Piece] = self.encoded[0].setdefault(job, [])
        done += map(work, self.turns[len(done) :], self.echoes[len(done) :])
        return done

    def conversation(self, turns: Sequence[Sequence[Piece]], user: Callable[[str], Piece]) -> list[Piece]:
        """Each turn's pieces in their place among the user's messages."""
        said = [*(turn.user for turn in self.turns), self.user]
        waiting = [self.prompt] if said[0] is None else [self.prompt, said[0]]
        pieces: list[Piece] = []
        for turn, own, answer in zip(self.turns, turns, said[1:], strict=False):
            # Providers refuse an empty turn, and take one that nothing follows for a reply to continue.
            if turn.steps or (turn.text.strip() and answer is not None):
                if waiting:
                    pieces.append(user("\n\n".join(waiting)))  # Some refuse two users' messages in a row.
                    waiting = []
                pieces += own
            if answer is not None:
                waiting.append(answer)
        if waiting:
            pieces.append(user("\n\n".join(waiting)))
        return pieces


@dataclass(slots=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    finish: Finish = "stop"
    usage: Usage | None = None
    served_model: str = ""
    signed: bool = False
    """The turn carries a provider's signature."""
    echo: Any = None
    """What the route must send back with this turn, in the provider's own form."""
