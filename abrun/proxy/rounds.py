"""One reply of the model in two views: the calls that the client is to run, and what the model is shown."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from abrun.core.messages import Reply
from abrun.core.middleware import OpenStep, Pipeline
from abrun.tools.calls import Call, CallIds, Mark, Step
from abrun.wires.base import Edit, Wire, as_object
from abrun.wires.chat.request import plain_name
from abrun.wires.document import Json, dump
from abrun.wires.history import ToolResult

Forms = Mapping[str, str]
"""How to write what a provider may refuse in a history: see `wires.chat.request.FORMS`."""
AS_IT_STANDS: Forms = {}


@dataclass(eq=False, slots=True)
class WireStep:
    """A step, under the id by which the client knows it."""

    id: str
    own: Call
    """The model's call that this step came from."""
    opened: OpenStep

    @property
    def step(self) -> Step:
        return self.opened.step


def client_calls(steps: Iterable[WireStep]) -> list[Call]:
    """The calls that the client is to run, under the ids by which it knows them."""
    return [replace(each.step.ran, id=each.id) for each in steps if each.step.ran]


def open_steps(
    wire: Wire, reply: Reply, pipeline: Pipeline, ids: CallIds | None = None
) -> list[list[WireStep]]:
    """The steps that each of a reply's calls becomes. With `ids`, empty and repeated ids are replaced."""
    # A cut-off reply's last call may look whole and not be, so none of its calls runs.
    if reply.finish != "stop":
        return [[] for _ in reply.calls]
    return [_open(wire, call, pipeline, ids) for call in reply.calls]


def _open(wire: Wire, call: Call, pipeline: Pipeline, ids: CallIds | None) -> list[WireStep]:
    proposed = pipeline.propose(call)
    # The last one keeps the model's id, as it is the one that an unedited turn shows.
    names = [ids.unique(call.id) if ids and (call.id or wire.needs_ids) else call.id for _ in proposed][::-1]
    steps = []
    for (step, sent), call_id in zip(proposed, names, strict=True):
        if step.call.id != call_id:
            step.call = replace(step.call, id=call_id)
        steps.append(WireStep(call_id, call, pipeline.begin(step, sent)))
    return steps


class Round:
    def __init__(self, wire: Wire, body: Json, reply: Reply, groups: Sequence[Sequence[WireStep]]) -> None:
        """`groups` come from `open_steps`. `body` is left as it is."""
        unchanged = [[call] for call in reply.calls]
        run = [client_calls(group) for group in groups]
        self.wire = wire
        self.body = deepcopy(body)
        self.steps = [step for group in groups for step in group]
        self._groups = groups
        self._signed = reply.signed
        self._as_written = [[each.step.call for each in group] for group in groups] == unchanged
        self.edited = run != unchanged or not self._as_written
        """The client's copy of this turn is not the one for the model."""
        self.text = reply.text
        """The text of the client's copy."""
        self.response_id = body.get("id")
        """The id of the client's copy."""
        self.earlier: Sequence[Round] = ()
        """The replies just before this one that were answered in full, and that the client never saw."""
        self._stored = False

    @property
    def sent(self) -> list[WireStep]:
        """The steps that the client is to run."""
        return [each for each in self.steps if each.step.ran]

    @property
    def answered(self) -> bool:
        """Whether middleware answered all of its calls, so that the model must be asked again."""
        return bool(self.steps) and not self.sent

    @property
    def refusable(self) -> set[str]:
        """What a provider may refuse in a history that holds this round, and the ones hidden before it."""
        parts = {part for earlier in self.earlier for part in earlier.refusable}
        if self._signed and self.steps and not self._as_written and not self._stored:
            parts.add("signed")
        if self.wire.text_arguments and any(is_broken(each.step.call) for each in self.steps):
            parts.add("arguments")
        return parts

    def follow_up(self, request: Json, forms: Forms = AS_IT_STANDS) -> None:
        """Turn the request that got this answered round into the one that lets the model go on."""
        results = self.wire.result_items(self.holders({}, forms))
        self.wire.append(request, self.turn_items(forms), results, self.body.get("id", ""))

    def items(self, forms: Forms = AS_IT_STANDS) -> list[Json]:
        """An answered round, as the history's items."""
        return self.turn_items(forms) + self.wire.result_items(self.holders({}, forms))

    def turn_items(self, forms: Forms = AS_IT_STANDS) -> list[Json]:
        """The reply as the model is to remember it."""
        body = deepcopy(self.body)
        if self._groups:
            self.wire.edit(body, [Edit([[call for call, _ in group] for group in self._shown(forms)])])
        if self._signed_form(forms) == "unsigned":
            self.wire.unsign(body)
        return self.wire.turn_items(body)

    def holders(self, results: dict[WireStep, ToolResult], forms: Forms = AS_IT_STANDS) -> list[Json]:
        """The results for the model: the client's own, wherever middleware left them alone."""
        holders = []
        for call, each in (pair for group in self._shown(forms) for pair in group):
            step, given = each.step, results.get(each)
            if step.result and (given is None or each.id != call.id):
                holders.append(self.wire.result(call, self.body, step.result))
            elif given:
                if step.result and each.opened.changed:
                    self.wire.set_result(given.holder, step.result)
                holders.append(self.wire.result_for(given.holder, call))
        return holders

    def as_stored(self) -> None:
        """The provider keeps this turn itself, so the model remembers its own calls after all."""
        self._stored = True
        for group in self._groups:
            for each in group:
                step = each.step
                step.shown = each is group[-1]
                if step.meant and not step.has("unedited"):
                    step.marks += (Mark("unedited", f"{step.call.name} {step.call.arguments}"),)
                step.call = each.own

    def _signed_form(self, forms: Forms) -> str | None:
        return forms.get("signed") if self._signed and not self._as_written else None

    def _shown(self, forms: Forms) -> list[list[tuple[Call, WireStep]]]:
        """For each of the model's calls, those that it is shown in its place."""
        if self._stored or self._signed_form(forms) == "unedited":
            return [[(each.own, each) for each in group[-1:]] for group in self._groups]
        return [[(_written(each, forms), each) for each in group] for group in self._groups]


def _written(each: WireStep, forms: Forms) -> Call:
    call = each.step.call
    if call.name != each.own.name:
        call = replace(call, name=acceptable_name(call.name))
    if forms.get("arguments") == "wrapped" and is_broken(call):
        call = replace(call, arguments=dump(as_object(call.arguments)))
    return call


def acceptable_name(name: str) -> str:
    """Providers check the names in a history too."""
    return plain_name(name) or "_"


def is_broken(call: Call) -> bool:
    return as_object(call.arguments) == {"INVALID_JSON": call.arguments}
