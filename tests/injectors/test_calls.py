import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun import Call, InvalidCall, Toolbox, ToolSpec, repair_call
from abrun.injectors import INJECTORS

ARGS = {"from_currency": "USD", "to_currency": "EUR", "amount": 240}
CONVERT = Call("convert_currency", json.dumps(ARGS), "c1")
MALFORMED = ["alias", "drop", "key-case", "stringify", "double-encode", "wrap", "truncate", "misspell"]


def struck(name, tools, call=CONVERT, **options):
    return INJECTORS[name](tools, name=name, **options).propose(call)[-1]


def repaired(call, tools):
    try:
        fixed = repair_call(call.name, call.arguments, tools)
    except InvalidCall:
        return None
    return fixed.name, fixed.arguments


def test_alias_uses_the_first_declared_alias(airline):
    assert struck("alias", airline).args == {"from": "USD", "to_currency": "EUR", "amount": 240}


def test_alias_invents_a_name_where_none_is_declared(airline):
    assert struck("alias", airline, Call("get_user_details", '{"user_id": "u"}')).args == {"user": "u"}


def test_drop_leaves_optional_arguments():
    tools = Toolbox([ToolSpec("t", parameters={"properties": {"a": {}, "b": {}}, "required": ["b"]})])
    for seed in range(10):
        assert struck("drop", tools, Call("t", '{"a": 1, "b": 2}'), seed=seed).args == {"a": 1}


@pytest.mark.parametrize("name", MALFORMED)
@given(
    args=st.dictionaries(st.text(max_size=8), st.integers(-9, 9) | st.text(max_size=4), max_size=4),
    seed=st.integers(),
    strict=st.booleans(),
)
def test_a_fault_fires_exactly_when_it_breaks_the_call(name, args, seed, strict):
    properties = {key: {"type": "integer" if isinstance(v, int) else "string"} for key, v in args.items()}
    schema = {"type": "object", "properties": properties, "required": list(args)} if strict else {}
    tools = Toolbox([ToolSpec("doIt_now", parameters=schema)])
    call = Call("doIt_now", json.dumps(args), "c1")
    injector = INJECTORS[name](tools, seed=seed)
    (sent,) = injector.propose(call)
    assert bool(injector.fired) == (not injector.is_valid(sent)) == (sent is not call)
    assert sent.id == "c1"
    assert INJECTORS[name](tools, seed=seed).propose(call)[0] == sent


@pytest.mark.parametrize("name", [*MALFORMED, "duplicate"])
def test_a_call_that_the_model_broke_itself_is_left_alone(name, airline):
    broken = CONVERT.with_args({"from_currency": "USD", "amount": 1})
    assert struck(name, airline, broken, target=CONVERT.name) is broken


@pytest.mark.parametrize("name", MALFORMED)
def test_once_or_on_every_retry(name, airline):
    for every_retry, expected in [(False, 1), (True, 3)]:
        injector = INJECTORS[name](airline, every_retry=every_retry)
        assert sum(bool(injector.propose(CONVERT)[0].marks) for _ in range(3)) == expected


def test_probability_is_seeded(airline):
    def fired():
        return [bool(struck("alias", airline, seed=seed, probability=0.3).marks) for seed in range(300)]

    assert fired() == fired()
    assert 60 < sum(fired()) < 120


def test_misspell_has_forms_that_are_repaired_and_typos_that_are_refused(airline):
    outcomes = [repaired(struck("misspell", airline, seed=seed), airline) for seed in range(60)]
    assert 15 < outcomes.count(None) < 45
    assert all(outcome in (None, (CONVERT.name, ARGS)) for outcome in outcomes)


@pytest.mark.parametrize("name", ["alias", "key-case", "stringify", "double-encode", "wrap"])
def test_what_loses_nothing_is_repaired(name, airline):
    for seed in range(20):
        assert repaired(struck(name, airline, seed=seed), airline) == (CONVERT.name, ARGS)


@pytest.mark.parametrize("name", ["drop", "truncate"])
def test_lost_information_is_not_repaired(name, airline):
    assert not any(repaired(struck(name, airline, seed=seed), airline) for seed in range(30))


def test_duplicate_strikes_a_write_and_marks_one_copy(airline):
    injector = INJECTORS["duplicate"](airline, name="duplicate")
    book = Call("book_flight", '{"user_id": "u", "flight_id": "f"}')
    assert injector.propose(CONVERT) == (CONVERT,)
    assert injector.propose(book) == (book, book.marked("fault", "duplicate"))


def test_on_other_schemas_a_fault_is_undone_or_refused(shared_data):
    cases = map(json.loads, (shared_data / "field-calls.jsonl").read_text(encoding="utf-8").splitlines())
    fired = set()
    for seed, case in enumerate(case for case in cases if isinstance(case["expect"], dict)):
        tools, meant = Toolbox(case["tools"]), (case["expect"]["name"], case["expect"]["arguments"])
        for name in MALFORMED:
            sent = struck(name, tools, Call(meant[0], json.dumps(meant[1])), seed=seed)
            fired.update(mark.detail for mark in sent.marks)
            assert repaired(sent, tools) in (None, meant), sent
    assert fired == set(MALFORMED)


@pytest.mark.parametrize("name", MALFORMED)
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize(
    ("schema", "value"),
    [(None, None), ({"type": "integer"}, 1), ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "a")],
)
def test_a_fault_suits_the_tools_that_it_can_strike(name, closed, required, schema, value):
    properties = {"order_id": schema} if schema else {}
    parameters = {"properties": properties, "required": [*properties] if required else []}
    tool = ToolSpec("get_order", "", parameters | {"additionalProperties": not closed})
    call = Call(tool.name, json.dumps(dict.fromkeys(properties, value)))
    assert INJECTORS[name].suits(tool) == bool(struck(name, Toolbox([tool]), call, target=tool.name).marks)


def test_each_built_in_fault_has_its_own_phrase():
    phrases = {injector.phrase for injector in INJECTORS.values()}
    assert len(phrases) == len(INJECTORS)
    assert not any("meets the fault" in phrase for phrase in phrases)
