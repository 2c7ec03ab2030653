"""One reply of the model in two views: the calls that the client is to run, and what the model is shown."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from abrun.core.messages import Reply
from abrun.core.middleware import OpenStep, Pipeline
from abrun.tools.calls import Call, CallIds, Mark, Step
from abrun.wires.base import Edit, Wire
from abrun.wires.document import Json
from abrun.wires.history import ToolResult


@dataclass(eq=False, slots=True)
class WireStep:
    """A step, under the id by which the client knows it."""

    id: str
    own: Call
    """The model's call that it came of."""
    opened: OpenStep

    @property
    def step(self) -> Step:
        return self.opened.step


def open_steps(
    wire: Wire, reply: Reply, pipeline: Pipeline, ids: CallIds | None = None
) -> list[list[WireStep]]:
    """The steps that each of a reply's calls becomes. With `ids`, empty and repeated ids are replaced."""
    # A cut-off reply's last call may look whole and not be, so none of its calls runs.
    if reply.finish != "stop":
        return [[] for _ in reply.calls]
    return [_open(wire, call, reply.signed, pipeline, ids) for call in reply.calls]


def _open(wire: Wire, call: Call, signed: bool, pipeline: Pipeline, ids: CallIds | None) -> list[WireStep]:
    proposed = pipeline.propose(call, signed=signed)
    # The last one keeps the model's id, as it is the one that an unedited turn shows.
    names = [ids.unique(call.id) if ids and (call.id or wire.needs_ids) else call.id for _ in proposed][::-1]
    steps = []
    for (step, sent), call_id in zip(proposed, names, strict=True):
        if not signed:
            step.call = replace(step.call, id=call_id)
        if step.meant and not wire.can_echo(step.call):
            _unedit(step, replace(call, id=call_id))
        opened = pipeline.begin(step, sent)
        if opened.answer:
            pipeline.finish(opened, opened.answer)
        steps.append(WireStep(call_id, call, opened))
    return steps


class Round:
    def __init__(self, wire: Wire, body: Json, reply: Reply, groups: Sequence[Sequence[WireStep]]) -> None:
        """`groups` come from `open_steps`. `body` is left as it is."""
        unchanged = [[call] for call in reply.calls]
        run = [[replace(s.step.ran, id=s.id) for s in group if s.step.ran] for group in groups]
        remembered = [[s.step.call for s in group if s.step.shown] for group in groups]
        self.wire = wire
        self.steps = [step for group in groups for step in group]
        self.edit = None if run == unchanged else Edit(run)
        """What makes the client's copy of the reply, unless that is the reply as it came."""
        self.edited = not run == remembered == unchanged
        """The client's copy of this turn is not the one for the model."""
        self.text = reply.text
        """The text of the client's copy."""
        self.response_id = body.get("id")
        """The id of the client's copy."""
        self.shown = deepcopy(body)
        """The reply as the model is to remember it."""
        if remembered != unchanged and not reply.signed:
            wire.edit(self.shown, [Edit(remembered)])
        self.earlier: Sequence[Round] = ()
        """The replies just before this one that were answered in full, and that the client never saw."""

    @property
    def sent(self) -> list[WireStep]:
        """The steps that the client is to run."""
        return [each for each in self.steps if each.step.ran]

    @property
    def answered(self) -> bool:
        """It made calls, and middleware answered them all, so the model must be asked again."""
        return bool(self.steps) and not self.sent

    def follow_up(self, request: Json) -> None:
        """Turn the request that got this answered round into the one that lets the model go on."""
        self.wire.append(request, self.wire.turn_items(self.shown), self.wire.result_items(self.holders({})))

    def items(self) -> list[Json]:
        """An answered round, as the history's items."""
        return self.wire.turn_items(self.shown) + self.wire.result_items(self.holders({}))

    def holders(self, results: dict[WireStep, ToolResult]) -> list[Json]:
        """The results for the model: the client's own, wherever middleware left them alone."""
        holders = []
        for each in self.steps:
            step, given = each.step, results.get(each)
            if not step.shown:
                continue
            if step.result and (given is None or each.id != step.call.id):
                holders.append(self.wire.result(step.call, self.shown, step.result))
            elif given:
                if step.result and step.raw:
                    self.wire.set_result(given.holder, step.result)
                holders.append(self.wire.answering(given.holder, step.call))
        return holders

    def as_stored(self) -> None:
        """The provider keeps this turn itself, so the model remembers its own calls after all."""
        for each, following in zip(self.steps, [*self.steps[1:], None], strict=False):
            step = each.step
            step.shown = following is None or following.own is not each.own
            if step.meant and not step.has("unedited"):
                _unedit(step, each.own)
            step.call = each.own


def _unedit(step: Step, own: Call) -> None:
    step.marks += (Mark("unedited", f"{step.call.name} {step.call.arguments}"),)
    step.call = own
