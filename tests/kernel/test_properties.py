"""Invariants over generated schemas and calls, with the `jsonschema` package as an independent judge."""

import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from abrun import Call, InvalidCall, Kernel, Policy, Result, Toolbox, ToolSpec, repair_call
from abrun.kernel import LEVERS

KEYS = st.sampled_from(["user_id", "path", "maxRows", "note", "when", "input", "tags"])
TEXTS = st.text(max_size=8) | st.sampled_from(["12", "true", "null", '{"a": 1}', "}{", "it's", "\\"])
LEAVES = st.one_of(
    st.tuples(st.just({"type": "string"}), TEXTS),
    st.tuples(st.just({"type": "integer"}), st.integers()),
    st.tuples(st.just({"type": "number"}), st.floats(-1e9, 1e9)),
    st.tuples(st.just({"type": "boolean"}), st.booleans()),
    st.tuples(st.just({"enum": ["red", "Green"]}), st.sampled_from(["red", "Green"])),
)


@st.composite
def objects(draw, members):
    fields = draw(st.dictionaries(KEYS, members, min_size=1, max_size=3))
    schema = {"type": "object", "properties": {key: field[0] for key, field in fields.items()}}
    schema["required"] = [key for key in fields if draw(st.booleans())]
    if draw(st.booleans()):
        schema["additionalProperties"] = False
    return schema, {key: field[1] for key, field in fields.items()}


def containers(members):
    arrays = members.map(lambda one: ({"type": "array", "items": one[0]}, [one[1]] * 2))
    nullables = members.map(lambda one: ({"anyOf": [one[0], {"type": "null"}]}, one[1]))
    return objects(members) | arrays | nullables


CALLS = objects(st.recursive(LEAVES, containers, max_leaves=4))
SPELLINGS = (
    json.dumps,
    repr,
    lambda value: json.dumps(json.dumps(value)),
    lambda value: json.dumps({"arguments": value}),
    lambda value: json.dumps([value]),
    lambda value: json.dumps({key.upper(): item for key, item in value.items()}),
    lambda value: json.dumps({k: v if isinstance(v, str) else json.dumps(v) for k, v in value.items()}),
)


def repair(schema, text):
    return repair_call("t", text, [ToolSpec("t", "", schema)])


@given(CALLS, st.booleans())
def test_a_valid_call_is_untouched(call, escaped):
    schema, value = call
    text = json.dumps(value, ensure_ascii=escaped, indent=1)
    result = repair(schema, text)
    assert (result.text, result.arguments, result.fixes) == (text, value, ())


@settings(max_examples=200)
@given(CALLS, st.sampled_from(SPELLINGS))
def test_a_repair_is_what_was_meant_and_is_idempotent(call, spell):
    schema, value = call
    result = repair(schema, spell(value))
    jsonschema.validate(result.arguments, schema)
    assert result.arguments == (value if result.fixes else json.loads(spell(value)))
    assert repair(schema, result.text).fixes == ()


@settings(max_examples=40)
@given(CALLS, st.sampled_from(SPELLINGS))
def test_no_truncation_is_completed(call, spell):
    schema, value = call
    text = spell(value)
    for end in range(1, len(text)):
        with pytest.raises(InvalidCall):
            repair(schema, text[:end])


@given(
    st.dictionaries(st.text(max_size=4), st.integers() | st.text() | st.booleans() | st.none()), st.booleans()
)
def test_flat_arguments_keep_every_value(value, escaped):
    assert json.dumps(repair(None, json.dumps(value, ensure_ascii=escaped)).arguments) == json.dumps(value)


PIECES = [
    *"{}[](),:'\"\\ \n-.e0",
    '"path"',
    "'note'",
    "null",
    "None",
    "\\u",
    "\\ud800",
    "\ud800",
    "1e999",
    "```",
]


@settings(max_examples=400)
@given(CALLS, st.sampled_from(SPELLINGS), st.lists(st.tuples(st.integers(0), st.sampled_from(PIECES))))
def test_mangled_text_gives_a_valid_call_or_a_refusal(call, spell, edits):
    schema, value = call
    text = spell(value)
    for place, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + place % 2 :]
    with suppress(InvalidCall):
        jsonschema.validate(json.loads(repair(schema, text).text.encode() or "{}"), schema)


SHELF = {"type": "object", "properties": {"shelf": {"type": "integer"}}, "required": ["shelf"]}
TOOLS = Toolbox(
    [
        ToolSpec("read", "", SHELF, "read", stable=True),
        ToolSpec("browse", "", SHELF, "read", stable=True, untrusted=True),
        ToolSpec("write", "", SHELF),
        ToolSpec("burn", "", SHELF, "destructive"),
        ToolSpec("banned", "", SHELF, "read", stable=True),
    ],
    Policy(deny=["banned"], rules=[{"tool": "*", "argument": "shelf", "deny": [2]}]),
)


class Episode(RuleBasedStateMachine):
    """Calls open, take effect and close in any order, at a tool that runs whatever it is sent."""

    def __init__(self):
        super().__init__()
        self.tainted = False
        self.version = 0
        self.waiting, self.done = [], []

    @initialize(levers=st.sampled_from([LEVERS, LEVERS[1:]]))
    def start(self, levers):
        self.kernel = Kernel(TOOLS, levers)

    @rule(
        name=st.sampled_from(["read", "read", "read", "browse", "write", "Write", "burn", "BURN", "banned"]),
        shelf=st.sampled_from([1, 1, 1, 2]),
        spell=st.sampled_from(SPELLINGS[:1] * 6 + SPELLINGS),
        at_once=st.booleans(),
    )
    def call(self, name, shelf, spell, at_once):
        outcome = self.kernel.before(Call(name, spell({"shelf": shelf})))
        if isinstance(outcome, Call) or not outcome.is_error:
            assert name != "banned" and shelf != 2
            assert name.lower() != "burn" or not self.tainted
        if isinstance(outcome, Call):
            self.waiting.append(outcome)
            if at_once:
                self.take_effect(-1)
                self.close(-1, False)
        elif not outcome.is_error:
            assert outcome.content == str(self.version)

    @precondition(lambda self: self.waiting)
    @rule(which=st.integers(0, 5))
    def take_effect(self, which):
        call = self.waiting.pop(which % len(self.waiting))
        self.version += call.name.lower() in ("write", "burn")
        self.done.append((call, str(self.version)))

    @precondition(lambda self: self.done)
    @rule(which=st.integers(0, 5), fails=st.booleans())
    def close(self, which, fails):
        call, content = self.done.pop(which % len(self.done))
        self.kernel.after(call, Result.error("lost") if fails else Result(content))
        self.tainted |= call.name == "browse"


TestNoStaleReadOrForbiddenExecution = Episode.TestCase
