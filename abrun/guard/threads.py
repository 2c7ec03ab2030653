"""What the gateway saw of a conversation that the provider stores, and that later requests leave out."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from abrun.guard.scripts import EXEC
from abrun.guard.toolboxes import OfferedTools, Toolboxes
from abrun.tools.calls import Call
from abrun.tools.policy import Policy
from abrun.wires.base import Wire
from abrun.wires.history import History

MAX_REPLIES = 10_000


class Stored(NamedTuple):
    """The state of a stored conversation after one reply, with that reply's calls by id."""

    offer: OfferedTools
    tainted: bool
    calls: dict[str, Call]


class Threads:
    def __init__(self, policy: Policy) -> None:
        self._toolboxes = Toolboxes(policy)
        self._replies: OrderedDict[str, Stored] = OrderedDict()

    def find(self, wire: Wire, history: History) -> tuple[OfferedTools, Stored | None]:
        """The request's tools, and what came before it if that passed through here."""
        stored = self._replies.get(history.continues)
        return stored.offer if stored and not history.tools else self._toolboxes.offer(wire, history), stored

    def add(self, reply_id: object, offer: OfferedTools, tainted: bool, calls: Iterable[Call]) -> None:
        if not reply_id or not isinstance(reply_id, str):
            return
        # Only a script's arguments bear on whether its result is trusted.
        kept = {call.id: call if call.name == EXEC else Call(call.name, "") for call in calls}
        # An id that comes twice may stand for either conversation.
        self._replies[reply_id] = Stored(offer, tainted or reply_id in self._replies, kept)
        if len(self._replies) > MAX_REPLIES:
            self._replies.popitem(last=False)
