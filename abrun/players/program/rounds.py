"""Two views of one conversation: the calls that the program ran, and the ones that the model is shown."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace

from abrun.core.messages import Reply
from abrun.core.middleware import OpenStep, Pipeline
from abrun.tools.calls import Call, CallIds, Mark, Result, Step
from abrun.wires.base import Edit, History, Returned, Said, Wire
from abrun.wires.document import Json


@dataclass(slots=True)
class Errand:
    """A step, under the id by which the program knows it."""

    id: str
    own: Call
    """The model's call that it came of."""
    opened: OpenStep

    @property
    def step(self) -> Step:
        return self.opened.step


@dataclass(eq=False, slots=True)
class Round:
    """One reply of the model."""

    wire: Wire
    shown: Json
    """The reply as the model is to remember it."""
    errands: list[Errand]
    for_program: Edit | None
    """None when the program gets the reply as it came."""
    edited: bool
    """The program's copy of this turn is not the one for the model."""
    earlier: list["Round"] = field(default_factory=list)
    """The replies just before this one that middleware answered in full, and the program never saw."""

    @property
    def answered(self) -> bool:
        return bool(self.errands) and not any(errand.step.ran for errand in self.errands)

    def holders(self, returned: dict[str, Returned]) -> list[Json]:
        """The results for the model: the program's own, wherever middleware left them alone."""
        holders = []
        for errand in self.errands:
            step, given = errand.step, returned.get(errand.id)
            if not step.shown or step.result is None:
                continue
            if given is None or errand.id != step.call.id:
                holders.append(self.wire.result(step.call, self.shown, step.result))
                continue
            if step.raw is not None:
                self.wire.set_result(given.holder, step.result)
            holders.append(given.holder)
        return holders

    def items(self) -> list[Json]:
        """An answered round, as the history's items."""
        return self.wire.said(self.shown) + self.wire.returned(self.holders({}))


class Rounds:
    """An episode's rounds, found again in each request by their calls' ids."""

    def __init__(self) -> None:
        self._errands: dict[str, tuple[Round, Errand]] = {}
        self._by_text: dict[str, Round] = {}
        self._ids = CallIds()

    def begin(self, wire: Wire, body: Json, reply: Reply, pipeline: Pipeline) -> Round:
        # A cut-off reply's last call may look whole and not be, so none of its calls runs.
        groups = [
            self._errands_of(wire, call, reply.signed, pipeline) if reply.finish == "stop" else []
            for call in reply.calls
        ]
        unchanged = [[call] for call in reply.calls]
        run = [[replace(e.step.ran, id=e.id) for e in group if e.step.ran] for group in groups]
        remembered = [[e.step.call for e in group if e.step.shown] for group in groups]
        shown = deepcopy(body)
        if remembered != unchanged and not reply.signed:
            wire.edit(shown, [Edit(remembered)])
        errands = [errand for group in groups for errand in group]
        edited = not run == remembered == unchanged
        round_ = Round(wire, shown, errands, None if run == unchanged else Edit(run), edited)
        self._errands |= {errand.id: (round_, errand) for errand in errands}
        if not errands:
            self._by_text[reply.text] = round_
        return round_

    def finish(self, history: History, pipeline: Pipeline, read: Callable[[Returned], Result]) -> None:
        """Close each step whose result this request is the first to hold."""
        for entry in history.entries:
            if isinstance(entry, Returned) and entry.call_id in self._errands:
                errand = self._errands[entry.call_id][1]
                if errand.step.result is None and errand.step.ran:
                    pipeline.finish(errand.opened, read(entry))

    def retell(self, wire: Wire, request: Json, history: History) -> bool:
        """Turn the program's history into the model's, and say whether they differ."""
        said: dict[Round, list[Json]] = defaultdict(list)
        returned: dict[Round, dict[str, Returned]] = defaultdict(dict)
        for entry in history.entries:
            if isinstance(entry, Said) and (round_ := self._round_of(entry)):
                said[round_] += entry.items
            elif isinstance(entry, Returned) and entry.call_id in self._errands:
                returned[self._errands[entry.call_id][0]][entry.call_id] = entry
        swaps = _Swaps()
        for round_, items in said.items():
            if round_.edited or round_.earlier:
                hidden = [item for earlier in round_.earlier for item in earlier.items()]
                own = wire.said(round_.shown) if round_.edited else items
                swaps.put([(request[wire.history_key], item) for item in items], hidden + own)
        for round_, results in returned.items():
            if round_ not in said:
                _as_stored(round_)
            if round_.edited or any(errand.step.raw for errand in round_.errands):
                swaps.put([(r.parent, r.holder) for r in results.values()], round_.holders(results))
        if not swaps.apply():
            return False
        request[wire.history_key][:] = [
            i for i in request[wire.history_key] if i.get("content") != [] or "type" in i
        ]
        return True

    def _round_of(self, said: Said) -> Round | None:
        if not said.calls:
            return self._by_text.get(said.text)
        return next((self._errands[call.id][0] for call in said.calls if call.id in self._errands), None)

    def _errands_of(self, wire: Wire, call: Call, signed: bool, pipeline: Pipeline) -> list[Errand]:
        proposed = pipeline.propose(call, signed=signed)
        # The last one keeps the model's id, as it is the one that an unedited turn shows.
        ids = [self._ids.unique(call.id) for _ in proposed][::-1]
        errands = []
        for (step, sent), call_id in zip(proposed, ids, strict=True):
            if not signed:
                step.call = replace(step.call, id=call_id)
            if step.meant and not wire.can_echo(step.call):
                _unedit(step, replace(call, id=call_id))
            opened = pipeline.begin(step, sent)
            if opened.answer:
                pipeline.finish(opened, opened.answer)
            errands.append(Errand(call_id, call, opened))
        return errands


def _unedit(step: Step, own: Call) -> None:
    step.marks += (Mark("unedited", f"{step.call.name} {step.call.arguments}"),)
    step.call = own


def _as_stored(round_: Round) -> None:
    """The provider keeps this turn itself, so the model remembers its own calls after all."""
    for errand, following in zip(round_.errands, [*round_.errands[1:], None], strict=True):
        step = errand.step
        step.shown = following is None or following.own is not errand.own
        if step.meant and not step.has("unedited"):
            _unedit(step, errand.own)
        step.call = errand.own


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
