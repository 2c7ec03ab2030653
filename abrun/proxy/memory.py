"""Finding past rounds in a client's history, and showing the model the history that it saw."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from pydantic_core import to_json

from abrun.proxy.rounds import AS_IT_STANDS, Forms, Round, WireStep, client_calls
from abrun.tools.calls import Call
from abrun.wires.base import Wire
from abrun.wires.document import Json
from abrun.wires.history import History, HistoryEntry, Message, ModelTurn, ToolResult

MAX_BYTES = 64 * 2**20
_ROUND_BYTES = 2000
_MAX_ALIKE = 256
# Some servers number their calls, so that a short id recurs in other conversations.
_RANDOM_ID = re.compile(r"[\w-]{16,}")


@dataclass(slots=True)
class FoundRound:
    """A round in a client's history. `turn` is None where the provider stores it."""

    round: Round
    turn: ModelTurn | None
    results: dict[WireStep, ToolResult] = field(default_factory=dict)
    continued: bool = False
    """The request names it as the stored reply that it goes on from."""


class Memory:
    """Rounds, known again by their calls' ids, or else by all that came before them.

    A `shared` memory serves many conversations. It keeps only the rounds that it must put back, forgets the
    least recently used past `MAX_BYTES`, and never gives one conversation another's round.
    """

    def __init__(self, *, shared: bool = False) -> None:
        self.shared = shared
        self._rounds: dict[Hashable, list[Round]] = {}
        self._kept: OrderedDict[Round, tuple[list[Hashable], int]] = OrderedDict()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._kept)

    def add(self, round_: Round, history: History) -> None:
        """Call when the client gets `round_` as the answer to `history`, with `round_.earlier` set."""
        place = place_after(history.entries)
        if self.shared:
            self.displace(place, ModelTurn([], client_calls(round_.steps), round_.text))
        keys: list[Hashable] = [place, *(each.id for each in round_.sent if self._is_unique(each.id))]
        keys.append(("response", str(round_.response_id)))
        if not self.shared:
            keys.append(None)
        for key in keys:
            self._rounds.setdefault(key, []).append(round_)
        size = sum(map(_size, (round_, *round_.earlier))) if self.shared else 0
        self._kept[round_] = keys, size
        self._bytes += size
        while self._bytes > MAX_BYTES:
            self._forget(next(iter(self._kept)))
        if self.shared and len(alike := self._rounds.get(place, [])) > _MAX_ALIKE:
            self._forget(alike[0])

    def displace(self, place: int, turn: ModelTurn) -> None:
        """Forget older rounds at `place` that look like `turn`, which a client has just been given."""
        for older in [each for each in self._rounds.get(place, ()) if _is_copy(turn, each)]:
            self._forget(older)

    def find(self, history: History) -> list[FoundRound]:
        if not self._kept:
            return []
        found: dict[Round, FoundRound] = {}
        for stored in self._rounds.get(("response", history.continues), ())[-1:] if history.continues else ():
            found[stored] = FoundRound(stored, None, continued=True)
        for entry, place in zip(history.entries, _places(history.entries), strict=False):
            if type(entry) is ModelTurn and (round_ := self._round_of(entry, place, found)):
                _add_turn(found.setdefault(round_, FoundRound(round_, ModelTurn([]))), entry)
            elif type(entry) is ToolResult and entry.call is None:
                stored_rounds = [each.round for each in found.values() if each.turn is None]
                for round_ in self._rounds.get(entry.call_id, stored_rounds)[-1:]:
                    for step in (each for each in round_.sent if each.id == entry.call_id):
                        found.setdefault(round_, FoundRound(round_, None)).results[step] = entry
        for round_ in found:
            self._kept.move_to_end(round_)
        return list(found.values())

    def _round_of(self, turn: ModelTurn, place: int, taken: dict[Round, FoundRound]) -> Round | None:
        for call in turn.calls:
            if rounds := self._rounds.get(call.id):
                if not self.shared:
                    return rounds[-1]
                if len(rounds) == 1 and rounds[0] not in taken and _is_copy(turn, rounds[0]):
                    return rounds[0]
        # An unshared memory also tries all its rounds (key None), since a program may trim or reword its history.
        candidates = [*reversed(self._rounds.get(place, ())), *self._rounds.get(None, ())]
        return next((each for each in candidates if each not in taken and _is_copy(turn, each)), None)

    def _is_unique(self, call_id: str) -> bool:
        return bool(_RANDOM_ID.fullmatch(call_id) if self.shared else call_id)

    def _forget(self, round_: Round) -> None:
        keys, size = self._kept.pop(round_)
        self._bytes -= size
        for key in keys:
            self._rounds[key].remove(round_)
            if not self._rounds[key]:
                del self._rounds[key]


def restore_history(wire: Wire, request: Json, found: list[FoundRound], forms: Forms = AS_IT_STANDS) -> bool:
    """Turn the client's history into the model's, and say whether they differ."""
    items, swaps, lead, renamed = wire.items(request), _Swaps(), [], False
    for each in found:
        round_, turn, results = each.round, each.turn, each.results
        edited = round_.edited or (forms.get("arguments") == "wrapped" and "arguments" in round_.refusable)
        if turn is None:
            round_.as_stored()
            if each.continued and round_.response_id != round_.body.get("id"):
                wire.continue_from(request, round_.body["id"])
                renamed = True
            lead += wire.result_items(round_.holders({})) if round_.answered else []
        elif edited or round_.earlier:
            own = turn.items
            if round_.answered:
                own = round_.items(forms)
            elif edited and (results or not round_.steps):
                own = round_.turn_items(forms)
            hidden = [item for earlier in round_.earlier for item in earlier.items(forms)]
            swaps.put([(items, item) for item in turn.items], hidden + own)
        if results and (round_.edited or any(sent.opened.changed for sent in round_.steps)):
            swaps.put(
                [(given.parent, given.holder) for given in results.values()], round_.holders(results, forms)
            )
    if not (swaps.apply() or lead or renamed):
        return False
    emptied = ({"role": "user", "content": []}, {"role": "user", "parts": []})
    request[wire.history_key] = lead + [item for item in items if item not in emptied]
    return True


def place_after(entries: list[HistoryEntry]) -> int:
    """A hash of all that the model has read. It holds within this process only."""
    *_, last = _places(entries)
    return last


def _places(entries: list[HistoryEntry]) -> Iterator[int]:
    """The place before each entry, and after the last."""
    place = 0
    for entry in entries:
        yield place
        if type(entry) is ModelTurn:
            place = hash((place, entry.text, *[(call.name, call.arguments) for call in entry.calls]))
        elif isinstance(entry, (Message, ToolResult)):
            place = hash((place, entry.text))
    yield place


def _is_copy(turn: ModelTurn, round_: Round) -> bool:
    calls = client_calls(round_.steps)
    if not calls:
        return not turn.calls and turn.text.split() == round_.text.split()
    if not turn.calls:  # smolagents writes the calls out as text.
        return all(call.id in turn.text and call.name in turn.text for call in calls)
    return len(calls) == len(turn.calls) and all(map(_is_same_call, calls, turn.calls))


def _is_same_call(sent: Call, back: Call) -> bool:
    if sent.name != back.name or (sent.id and back.id and sent.id != back.id):
        return False
    return sent.args == back.args or bool(sent.id == back.id and _RANDOM_ID.fullmatch(sent.id))


def _add_turn(found: FoundRound, turn: ModelTurn) -> None:
    """A client may split a turn, and put each call beside its result."""
    found.turn = found.turn or ModelTurn([])
    found.turn.items += turn.items
    sent = found.round.sent
    by_id = {each.id: each for each in sent}
    in_order = len(turn.calls) == len(sent)
    for position, (call, given) in enumerate(zip(turn.calls, turn.results, strict=True)):
        step = by_id.get(call.id) if call.id and len(by_id) == len(sent) else None
        if given and (step or in_order):
            found.results[step or sent[position]] = given


def _size(round_: Round) -> int:
    answers = sum(len(each.step.result.content) for each in round_.steps if each.step.result)
    return _ROUND_BYTES + answers + 3 * len(to_json(round_.body))


class _Swaps:
    """Replacements in the lists of a request, made in one pass over each."""

    def __init__(self) -> None:
        self._lists: dict[int, list[Json]] = {}
        self._new: dict[int, list[Json]] = {}

    def put(self, old: list[tuple[list[Json], Json]], new: list[Json]) -> None:
        """`new` takes the place of the first of `old`, and the others go."""
        for position, (parent, item) in enumerate(old):
            self._lists[id(parent)] = parent
            self._new[id(item)] = [] if position else new

    def apply(self) -> bool:
        for parent in self._lists.values():
            parent[:] = [new for item in parent for new in self._new.get(id(item), (item,))]
        return bool(self._lists)
