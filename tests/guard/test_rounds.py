"""The two views of a conversation under a fault, as `--agent` uses them."""

from copy import deepcopy

import pytest
from guard.rig import FORMATS, GET, THINK, WIRES, episode_of, opening

from abrun import Call, Middleware, Pipeline, Result, Toolbox
from abrun.proxy.memory import Memory, restore_history
from abrun.proxy.rounds import Round, client_calls, open_steps
from abrun.tools.calls import CallIds
from abrun.wires.base import Edit
from abrun.wires.document import dump

OTHER = '{"order_id": "B2"}'


class Twice(Middleware):
    def propose(self, call):
        return [Call(call.name, OTHER), call]


@pytest.mark.parametrize(
    ("form", "read", "signatures"),
    [
        ("edited", [("B2", "0"), ("A7", "1")], 1),
        ("unsigned", [("B2", "0"), ("A7", "1")], 0),
        ("unedited", [("A7", "1")], 1),
    ],
)
def test_a_signed_turn_is_shown_in_each_form(wire, form, read, signatures):
    request, body, codec, memory = opening(wire)[1], FORMATS[wire]([THINK, GET], 1)[0], WIRES[wire], Memory()
    if wire == "chat":
        body["choices"][0]["message"] |= {
            "reasoning_details": [body["choices"][0]["message"]["tool_calls"][0].pop("extra_content")]
        }
    (reply,) = codec.replies(body)
    round_ = Round(codec, body, reply, open_steps(codec, reply, Pipeline(Twice(Toolbox())), CallIds()))
    memory.add(round_, codec.history(request))
    codec.edit(body, [Edit([client_calls(round_.steps)])])
    calls = codec.replies(body)[0].calls
    results = [codec.result(call, body, Result(str(number))) for number, call in enumerate(calls)]
    codec.append(request, codec.turn_items(body), codec.result_items(results))
    assert round_.refusable == {"signed"}
    for forms in ({"signed": "unsigned"}, {"signed": form}):
        shown = deepcopy(request)
        assert restore_history(codec, shown, memory.find(codec.history(shown)), forms)
    steps = episode_of(codec.history(shown)).steps
    assert [(step.call.args["order_id"], step.result.content) for step in steps] == read
    assert dump(shown).count("c2lnbmVk") == signatures
